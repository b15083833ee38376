"""CLUSTER's commands that change the map."""

from msgspec import msgpack

from slotwise.cluster.map import Address
from slotwise.cluster.orders import AnyOrder
from slotwise.cluster.ranges import bits_of, lowest
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.clustering.settings import BUS_PORT_OFFSET, HostName
from slotwise.node.commands.arguments import as_int, as_int_between, syntax_error
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import replaying_node_of
from slotwise.node.handlers.server.cluster import cluster_of, family, topology_of
from slotwise.node.handlers.server.help import subcommand_error
from slotwise.node.migration.admin import MigrationAdmin
from slotwise.node.wire.errors import CommandError, text

_CHANGE = "admin stale no_async_loading"
_QUOTED_LIMIT = 128


def _admin(client: Client) -> MigrationAdmin:
    return cluster_of(client).migration_admin


def _quoted(arg: bytes) -> str:
    return text(arg[:_QUOTED_LIMIT])


def _as_slot(arg: bytes) -> int:
    return as_int_between(arg, 0, SLOT_COUNT - 1, "ERR Invalid or out of range slot")


def _as_slots(args: list[bytes]) -> int:
    """As bits."""
    name = text(args[1]).lower()
    if name.endswith("range") and len(args) % 2:
        raise wrong_arity(f"cluster|{name}")
    numbers, slots = list(map(_as_slot, args[2:])), 0
    edges = (numbers[::2], numbers[1::2]) if name.endswith("range") else (numbers, numbers)
    for first, last in zip(*edges, strict=True):
        if first > last:
            raise CommandError(
                f"ERR start slot number {first} is greater than end slot number {last}"
            )
        more = bits_of([(first, last)])
        if again := slots & more:
            raise CommandError(f"ERR Slot {lowest(again)} specified multiple times")
        slots |= more
    return slots


@family.command("cluster|addslots slot ...", -3, _CHANGE, summary="Take slots that have no owner.")
@family.command(
    "cluster|addslotsrange <slot slot> ...", -4, _CHANGE, summary="ADDSLOTS for ranges."
)
def addslots(client: Client, args: list[bytes]) -> None:
    _admin(client).add_slots(client, _as_slots(args))


@family.command("cluster|delslots slot ...", -3, _CHANGE, summary="Leave slots without an owner.")
@family.command(
    "cluster|delslotsrange <slot slot> ...", -4, _CHANGE, summary="DELSLOTS for ranges."
)
def delslots(client: Client, args: list[bytes]) -> None:
    _admin(client).delete_slots(client, _as_slots(args))


@family.command("cluster|flushslots", 2, _CHANGE, summary="Give up an empty shard's slots.")
def flushslots(client: Client, args: list[bytes]) -> None:
    _admin(client).flush_slots(client)


@family.command(
    "cluster|setslot slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>",
    -4,
    _CHANGE,
    summary="Move a slot with all its keys (MIGRATING, NODE), or cancel its move (STABLE).",
)
def setslot(client: Client, args: list[bytes]) -> None:
    admin, topology = _admin(client), topology_of(client)
    if topology.my_shard and topology.my_shard.primary != topology.my_id:
        raise CommandError("ERR Please use SETSLOT only with masters.")
    slot, action, node = _as_slot(args[2]), args[3].lower(), _quoted(args[-1])
    is_mine = admin.own_slots() >> slot & 1
    if len(args) == 4 and action == b"stable":
        admin.keep_slot(client, slot)
    elif len(args) != 5 or action not in (b"importing", b"migrating", b"node"):
        raise CommandError(
            "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP"
        )
    elif action == b"importing" and is_mine:
        raise CommandError(f"ERR I'm already the owner of hash slot {slot}")
    elif action == b"migrating" and not is_mine:
        raise CommandError(f"ERR I'm not the owner of hash slot {slot}")
    else:
        admin.require_node(node, "Unknown node" if action == b"node" else "I don't know about node")
        if action == b"importing":
            client.reply.ok()
        else:
            admin.move_slot(client, slot, node)


@family.command(
    "cluster|meet host port [bus-port]",
    -4,
    _CHANGE,
    summary="Join this node and another in one cluster. One of the two must be in none.",
)
def meet(client: Client, args: list[bytes]) -> None:
    admin = _admin(client)
    if len(args) > 5:
        raise subcommand_error(args)
    port = as_int(args[3], f"ERR Invalid base port specified: {_quoted(args[3])}")
    bus_port = port + BUS_PORT_OFFSET
    if len(args) == 5:
        bus_port = as_int(args[4], f"ERR Invalid bus port specified: {_quoted(args[4])}")
    try:
        if not (HostName().parse(text(args[2])) and 0 < port < 2**16 and 0 < bus_port < 2**16):
            raise ValueError
    except ValueError:
        raise CommandError(
            f"ERR Invalid node address specified: {_quoted(args[2])}:{port}"
        ) from None
    admin.meet(client, Address(text(args[2]), bus_port))


@family.command(
    "cluster|replicate node-id", 3, _CHANGE, summary="Become a replica of that primary."
)
def replicate(client: Client, args: list[bytes]) -> None:
    _admin(client).replicate(client, _quoted(args[2]))


@family.command("cluster|forget node-id", 3, _CHANGE, summary="Remove a node from the cluster.")
def forget(client: Client, args: list[bytes]) -> None:
    _admin(client).forget(client, _quoted(args[2]))


@family.command(
    "cluster|reset [HARD | SOFT]",
    -2,
    "admin noscript stale",
    summary="Leave the cluster, and become an empty node with a new id.",
)
def reset(client: Client, args: list[bytes]) -> None:
    admin = _admin(client)
    if len(args) > 3:
        raise subcommand_error(args)
    if len(args) == 3 and args[2].lower() not in (b"hard", b"soft"):
        raise syntax_error()
    admin.reset(client)


@family.command(
    "cluster|order order", 3, _CHANGE, summary="Carry out an encoded order of `slotwise cluster`."
)
def order(client: Client, args: list[bytes]) -> None:
    admin = _admin(client)
    try:
        given = msgpack.decode(args[2], type=AnyOrder)
    except ValueError:
        raise CommandError("ERR The order is malformed, or from a later release") from None
    admin.submit_order(client, given)


@family.command(
    "cluster|set-config-epoch integer", 3, _CHANGE, summary="Accepted; the map has the one epoch."
)
def set_config_epoch(client: Client, args: list[bytes]) -> None:
    cluster = topology_of(client).map
    if (epoch := as_int(args[2])) < 0:
        raise CommandError(f"ERR Invalid config epoch specified: {epoch}")
    if cluster and len(cluster.members) > 1:
        raise CommandError(
            "ERR The user can assign a config epoch only when the node does not know any "
            "other node."
        )
    client.reply.ok()


@family.command(
    "cluster|bumpepoch",
    2,
    f"{_CHANGE} nondeterministic_output",
    summary="Give this shard's term, which needs no raising.",
)
def bumpepoch(client: Client, args: list[bytes]) -> None:
    shard = topology_of(client).my_shard
    client.reply.status(b"STILL %d" % (shard.term if shard else 0))


@family.command("cluster|saveconfig", 2, _CHANGE, summary="Accepted; the map is always saved.")
def saveconfig(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    client.reply.ok()


@family.command(
    "cluster|count-failure-reports node-id",
    3,
    "admin loading stale nondeterministic_output",
    summary="1 if the map marks that node as failed, else 0.",
)
def count_failure_reports(client: Client, args: list[bytes]) -> None:
    node, cluster = _quoted(args[2]), topology_of(client).map
    _admin(client).require_node(node, "Unknown node")
    client.reply.integer(int(cluster is not None and cluster.members[node].failed))


@Family("server").command(
    "movelog kind value",
    3,
    "admin noscript loading stale skip_slowlog",
    summary="A slot move's record in the log. Clients cannot run it.",
)
def movelog(client: Client, args: list[bytes]) -> None:

    replaying_node_of(client, "MOVELOG").round_log.replay(args)
    client.reply.ok()
