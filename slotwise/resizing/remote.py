"""The client by which `slotwise cluster` queries and changes a running cluster."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count
from typing import Any

from msgspec import msgpack

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.moves import must_agree_to_leave
from slotwise.cluster.orders import AnyOrder, Replicate
from slotwise.node.clustering.settings import Seed
from slotwise.primaries import Place, Primaries, TransferError, Unavailable
from slotwise.status.survey import Surveyor

# Longer than the nodes' own timeout for a request to change the cluster.
_REPLY_SECONDS = 15.0
_SURVEY_SECONDS = 3.0
_POLL_SECONDS = 0.03
_SHORTEST_ID = 4
_MEETING_TRIES = 6


class Remote:
    """Its methods raise TransferError."""

    def __init__(self, address: str) -> None:
        self._servers = Primaries(address, _REPLY_SECONDS, moves_data=False)
        self._surveyor = Surveyor(address, _SURVEY_SECONDS)
        self._turns = count()
        self.places: dict[str, Place] = {}
        self.map = self._survey()

    def refresh(self) -> None:
        self.map = max(self.map, self._survey(), key=_epoch)

    def ask(self, node: str, *args: bytes) -> Any:
        if node not in self.places:
            self.map = self._survey()
        if node not in self.places:
            raise Unavailable(f"the address of node {node[:8]} is not known")
        with closing(self._servers.server(self.places[node])) as server:
            return server.checked(server.ask(*args))

    def ask_any(self, *args: bytes, but: str = "") -> Any:
        """For a request that may be sent twice."""
        failure = Unavailable("no node is up")
        for node in self._live_members():
            try:
                if node != but:
                    return self.ask(node, *args)
            except Unavailable as error:
                failure = error
        raise failure

    def order(self, order: AnyOrder) -> None:
        self.ask_any(b"CLUSTER", b"ORDER", msgpack.encode(order))
        epoch = self.map.epoch
        self.wait(lambda cluster: cluster.epoch > epoch and order.is_done(cluster), "it", 10)

    def make_replica(self, node: str, shard_id: str) -> None:
        order, epoch = Replicate(node, shard_id), self.map.epoch
        if not must_agree_to_leave(self.map, node):
            self.order(order)
            return
        self.wait(lambda _: self._epoch_at(node) >= epoch, f"node {node[:8]} to get the map", 10)
        self.ask(node, b"CLUSTER", b"ORDER", msgpack.encode(order))
        self.wait(order.is_done, "it", 10)

    def meet(self, seed: Seed) -> str:
        """Bring a node that has no cluster into this one, and return its id."""
        known = set(self.map.members)
        words = f"CLUSTER MEET {seed.client.host} {seed.client.port} {seed.bus_port}"
        for tries_left in reversed(range(_MEETING_TRIES)):
            try:
                self.ask_any(*words.encode().split())
                break
            except TransferError:
                if not tries_left:
                    raise

        def newcomers(cluster: ClusterMap) -> list[str]:
            return [node for node in cluster.members if node not in known]

        self.wait(lambda cluster: bool(newcomers(cluster)), f"{seed.client} to join", 10)
        return newcomers(self.map)[0]

    def wait(self, condition: Callable[[ClusterMap], bool], what: str, seconds: float) -> None:
        """Asks the nodes in turn, since one that is cut off keeps its old map."""
        started = heard = time.monotonic()
        while not condition(self.map):
            nodes, now = self._live_members(), time.monotonic()
            if now - started > seconds or now - heard > _REPLY_SECONDS * 4:
                raise TransferError(f"gave up waiting for {what}; see `slotwise status`")
            time.sleep(_POLL_SECONDS)
            if cluster := self._map_at(nodes[next(self._turns) % len(nodes)]):
                heard = now
                self.map = max(self.map, cluster, key=_epoch)

    def find_node(self, name: str) -> Member | None:
        """By its name or address, or by the start of its id."""
        found = [
            member
            for node, member in self.map.members.items()
            if _starts(node, name)
            or name in _names_of(member)
            or (node in self.places and name == "{}:{}".format(*self.places[node]))
        ]
        if len(found) > 1:
            raise TransferError(f"{name} could mean {found[0]} or {found[1]}")
        return found[0] if found else None

    def node(self, name: str) -> Member:
        if (member := self.find_node(name)) is None:
            raise TransferError(f"the cluster has no node {name}")
        return member

    def shard(self, name: str) -> Shard:
        """By the start of its id, or by one of its nodes."""
        member = self.find_node(name)
        for shard in self.map.shards:
            if member.id in shard.nodes if member else _starts(shard.id, name):
                return shard
        raise TransferError(f"{name} names no shard, nor a node of one")

    def _map_at(self, node: str) -> ClusterMap | None:
        with suppress(TransferError):
            if encoded := self.ask(node, b"CLUSTER", b"WATCHMAP"):
                return ClusterMap.decode(encoded)
        return None

    def _epoch_at(self, node: str) -> int:
        cluster = self._map_at(node)
        return cluster.epoch if cluster else -1

    def _live_members(self) -> list[str]:
        known = [member for member in self.map.members.values() if member.id in self.places]
        return [member.id for member in known if not member.failed] or list(self.places)

    def _survey(self) -> ClusterMap:
        readings = self._surveyor.survey()
        maps = [reading.cluster for reading in readings if reading.cluster]
        if not maps:
            reading = next((each for each in readings if each.error), readings[0])
            name, why = "{}:{}".format(*reading.place), reading.error or "it is not in a cluster"
            raise TransferError(why if why.startswith(name) else f"{name}: {why}")
        for reading in readings:
            self.places |= reading.addresses
        return max(maps, key=_epoch)


def _names_of(member: Member) -> set[str]:
    addresses = member.listeners.values()
    return {member.name, *map(str, addresses), *(address.host for address in addresses)} - {""}


def _epoch(cluster: ClusterMap) -> int:
    return cluster.epoch


def _starts(full_id: str, name: str) -> bool:
    return len(name) >= _SHORTEST_ID and full_id.startswith(name)
