"""Finds the nodes for a new shard or replica."""

from contextlib import suppress
from pathlib import Path

from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.moves import is_vacant
from slotwise.cluster.placement import on_rarest_host
from slotwise.local.errors import LaunchError
from slotwise.local.scaling import LauncherClient
from slotwise.node.clustering.settings import BUS_PORT_OFFSET, Seed, Seeds
from slotwise.node.wire.errors import text
from slotwise.primaries import TransferError
from slotwise.resizing.remote import Remote


class NewNodes:
    """The named nodes; without names, `count` idle ones, and new ones from `slotwise up`."""

    def __init__(self, remote: Remote, names: list[str], count: int, peers: list[Member]) -> None:
        self._remote = remote
        self._chosen: list[Member | Seed] = [self._named(name) for name in dict.fromkeys(names)]
        idle = [each for each in remote.map.members.values() if _is_idle(remote.map, each)]
        idle = [each for each in idle if each not in peers]
        while not names and idle and len(self._chosen) < count:
            peers = [*peers, on_rarest_host(idle, peers)]
            idle.remove(peers[-1])
            self._chosen.append(peers[-1])
        self._lacking = 0 if names else count - len(self._chosen)
        self._launcher = self._find_launcher() if self._lacking else None

    def __str__(self) -> str:
        names = [str(each.client if isinstance(each, Seed) else each) for each in self._chosen]
        return ", ".join(names + ["a new process of `slotwise up`"] * self._lacking)

    def join(self) -> list[str]:
        """Their ids, once all are members."""
        chosen = self._chosen
        if self._launcher is not None:
            try:
                ports = self._launcher.start_nodes(self._lacking)
            except LaunchError as error:
                raise TransferError(str(error)) from None
            chosen += [
                Seed(Address(self._launcher.host, port), port + BUS_PORT_OFFSET) for port in ports
            ]
        return [self._remote.meet(each) if isinstance(each, Seed) else each.id for each in chosen]

    def _named(self, name: str) -> Member | Seed:
        member = self._remote.find_node(name.partition("@")[0])
        if member is None:
            try:
                (seed,) = Seeds().parse(name)
            except ValueError:
                raise TransferError(
                    f"{name} is neither a node's name or id, nor host:port"
                ) from None
            return seed
        if not _is_idle(self._remote.map, member):
            raise TransferError(f"node {member} is down, or has a place in a shard already")
        return member

    def _find_launcher(self) -> LauncherClient:
        for node, member in self._remote.map.members.items():
            with suppress(TransferError):
                _, directory = self._remote.ask(node, b"CONFIG", b"GET", b"dir")
                address = Address(member.bus.host, member.address().port)
                if launcher := LauncherClient.of(Path(text(directory)), node, address):
                    return launcher
                break
        raise TransferError(
            f"this needs {self._lacking} more idle node{'s' * (self._lacking > 1)}: start one with "
            "`slotwise node --cluster-enabled yes` and the cluster's secret, and give its address"
        )


def _is_idle(cluster: ClusterMap, member: Member) -> bool:
    shard = cluster.shard_of_node(member.id)
    is_alone = shard is None or (not shard.replicas and is_vacant(cluster, shard))
    return is_alone and not (member.failed or member.leaving)
