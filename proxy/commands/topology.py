"""What the second port tells cluster-aware clients.

It calls itself a replica, because some clients count their seed among the nodes, and would scan
or flush it as one more primary.
"""

from msgspec import msgpack

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.cluster.slots import key_slot
from slotwise.node.changes.messages import Layout
from slotwise.node.clustering import views
from slotwise.node.clustering.map_replies import NODES
from slotwise.node.clustering.router import CROSSSLOT, MANY_SLOTS, NO_SLOT, slot_of
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import ONE_SLOT
from slotwise.node.handlers.server.cluster import NO_CLUSTER_SUPPORT
from slotwise.node.proxied.messages import Run
from slotwise.node.wire.errors import (
    Code,
    CommandError,
    Refusal,
    encoded,
)
from slotwise.proxy.multistep import (
    OK,
    Steps,
    check_permission,
    current_map,
    multistep,
    rendered,
    verbatim,
)
from slotwise.proxy.pool import Pool, shard_place
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session


def redirect(pool: Pool, listener: str, command: Command, args: list[bytes]) -> None:
    slot, cluster = slot_of(command, args, NO_SLOT), pool.map
    if slot == NO_SLOT:
        return
    if slot == MANY_SLOTS:
        raise CROSSSLOT.again()
    shard = cluster.shard_of_slot(slot) if cluster else None
    if cluster is None or shard is None or not cluster.is_up(shard):
        raise Refusal(Code.CLUSTERDOWN, "The cluster is down")
    raise Refusal(Code.MOVED, f"{slot} {cluster.members[shard.primary].address(listener)}")


class StreamsToPrimaries:
    """The `PrimaryLinks` of a proxy."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def ping_primaries(self) -> None:
        # No client has the number 0, and a node says so at once.
        for stream in self._pool.streams.values():
            stream.send(Run(self._pool.next_number(), 0, [], ONE_SLOT))

    def primary_heard_at(self, shard: Shard) -> float | None:
        stream = self._pool.streams[shard_place(shard.id)]
        return stream.heard_at if stream.is_open else None


def represented_node(cluster: ClusterMap) -> str:
    """The node that CLUSTER NODES calls `myself`. A line for the proxy itself would need an address
    that clients can dial, which it does not know. A replica is best, as tools count keys only at
    primaries."""
    nodes = [node for shard in cluster.shards for node in shard.replicas]
    nodes += [shard.primary for shard in cluster.shards]
    return min(nodes, key=lambda node: cluster.members[node].failed, default=cluster.voters[0])


@multistep("cluster|slots", "cluster|shards", "cluster|nodes")
def show_map(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    proxy = proxy_of(session)
    proxy.successors.hold(session, session.all_replied)
    try:
        yield []
    finally:
        proxy.successors.forget(session)
    cluster, kind = current_map(session), args[1].lower()
    myself = represented_node(cluster) if kind == NODES else ""
    return proxy.map_replies.reply(session, kind, cluster, session.listener, myself, {})


@multistep("cluster|info")
def info(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    return verbatim(session, encoded(views.info_view(current_map(session), "")))


@multistep("cluster|keyslot")
def keyslot(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    return rendered(session, key_slot(args[2]))


@multistep("role")
def role(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    if not session.is_cluster_aware:
        return rendered(session, ["master", 0, []])
    cluster = current_map(session)
    node = represented_node(cluster)
    shard = cluster.shard_of_node(node)
    primary = cluster.members[shard.primary if shard else node].address(session.listener)
    return rendered(session, ["slave", primary.host, primary.port, "connected", 0])


@multistep("readonly", "readwrite", "asking")
def accept(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    return OK


@multistep("snapshot|sources")
def sources(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    return rendered(session, views.slots_view(current_map(session), session.listener))


@multistep("snapshot|shards")
def shards(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    return rendered(session, msgpack.encode(Layout.of(current_map(session), session.listener)))


def _check(session: Session, args: list[bytes]) -> Steps[None]:
    yield from check_permission(session, args)
    if not session.is_cluster_aware:
        raise CommandError(NO_CLUSTER_SUPPORT)
