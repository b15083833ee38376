"""What the second port tells cluster-aware clients."""

from slotwise.cluster.slots import key_slot
from slotwise.node.clustering import views
from slotwise.node.clustering.router import CROSSSLOT, MANY_SLOTS, NO_SLOT, slot_of
from slotwise.node.commands.table import Command
from slotwise.node.handlers.server.cluster import NO_CLUSTER_SUPPORT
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
from slotwise.proxy.pool import Pool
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


@multistep("cluster|slots", "cluster|shards", "cluster|nodes", "cluster|info", "cluster|keyslot")
def describe(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    cluster, listener = current_map(session), session.listener
    match args[1].lower():
        case b"slots":
            return rendered(session, views.slots_view(cluster, listener))
        case b"shards":
            return rendered(session, views.shards_view(cluster, listener))
        case b"nodes":
            return verbatim(session, encoded(views.nodes_view(cluster, listener, "")))
        case b"info":
            return verbatim(session, encoded(views.info_view(cluster, "")))
    return rendered(session, key_slot(args[2]))


@multistep("readonly", "readwrite", "asking")
def accept(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _check(session, args)
    return OK


@multistep("snapshot|sources")
def sources(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    return rendered(session, views.slots_view(current_map(session), session.listener))


def _check(session: Session, args: list[bytes]) -> Steps[None]:
    yield from check_permission(session, args)
    if not session.is_cluster_aware:
        raise CommandError(NO_CLUSTER_SUPPORT)
