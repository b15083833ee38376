"""The CLUSTER subcommands about this node and its place in the map, and ASKING, READONLY and
READWRITE."""

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.clustering import views
from slotwise.node.clustering.topology import Topology
from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.services.node import ClusterServices
from slotwise.node.store.slot import Slot
from slotwise.node.wire.errors import (
    Code,
    CommandError,
    Refusal,
    encoded,
    text,
)

NO_CLUSTER_SUPPORT = "ERR This instance has cluster support disabled"

family = Family("cluster")
family.container("cluster", summary="Look at or change the cluster.")
declare_help(family, "cluster")

VIEW = "loading stale nondeterministic_output"
_QUOTED_LIMIT = 128


def topology_of(client: Client) -> Topology:
    topology = node_of(client).topology
    if not topology.is_enabled:
        raise CommandError(NO_CLUSTER_SUPPORT)
    return topology


def cluster_of(client: Client) -> ClusterServices:
    cluster = node_of(client).cluster
    if cluster is None:
        raise CommandError(NO_CLUSTER_SUPPORT)
    return cluster


def listener_of(client: Client) -> str:
    return topology_of(client).router.listener_of(client.caller or client)


def member_of(client: Client) -> Member:
    me = topology_of(client).me
    if me is None:
        raise Refusal(Code.LOADING, "The node is starting")
    return me


@family.command("cluster|info", 2, VIEW, summary="Say whether every slot is served, with counts.")
def info(client: Client, args: list[bytes]) -> None:
    topology = topology_of(client)
    lines = views.info_view(topology.map, topology.my_id)
    cluster = node_of(client).cluster
    leader = cluster.control.leader if cluster else None
    client.reply.verbatim(encoded(f"{lines}cluster_leader:{leader or ''}\r\n"))


@family.command("cluster|slaves node-id", 3, f"admin {VIEW}", summary="The old name of REPLICAS.")
@family.command(
    "cluster|replicas node-id", 3, f"admin {VIEW}", summary="Describe a primary's replicas."
)
def replicas(client: Client, args: list[bytes]) -> None:
    me, cluster, node = member_of(client), topology_of(client).map, text(args[2][:_QUOTED_LIMIT])
    if node not in (cluster.members if cluster else (me.id,)):
        raise CommandError(f"ERR Unknown node {node}")
    shard = cluster.shard_of_node(node) if cluster else None
    if shard and shard.primary != node:
        raise CommandError("ERR The specified node is not a master")
    client.reply.value(_replica_lines(client, cluster, shard) if cluster and shard else [])


def _replica_lines(client: Client, cluster: ClusterMap, shard: Shard) -> list[str]:
    listener, myself = listener_of(client), member_of(client).id
    members = (cluster.members[node] for node in shard.replicas)
    return [views.node_line(member, shard, listener, myself) for member in members]


@family.command("cluster|myid", 2, "loading stale", summary="Give this node's id.")
def myid(client: Client, args: list[bytes]) -> None:
    client.reply.value(member_of(client).id)


@family.command("cluster|myshardid", 2, VIEW, summary="Give the id of this node's shard.")
def myshardid(client: Client, args: list[bytes]) -> None:
    # To clients, a node outside every shard is a primary without slots, in a shard of its own.
    client.reply.value((topology_of(client).my_shard or member_of(client)).id)


@family.command("cluster|links", 2, VIEW, summary="List the links that keep the map.")
def links(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    cluster = node_of(client).cluster
    client.reply.value(cluster.environment.describe_links() if cluster else [])


@family.command(
    "cluster|watchmap",
    2,
    f"noscript no_multi {VIEW}",
    summary="Send the encoded map, or null while there is none, now and at every change.",
)
def watchmap(client: Client, args: list[bytes]) -> None:
    topology_of(client).watch(client)


@family.command("cluster|keyslot key", 3, "loading stale", summary="Give a key's hash slot.")
def keyslot(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    client.reply.integer(key_slot(args[2]))


@family.command(
    "cluster|countkeysinslot slot",
    3,
    "stale",
    summary="Count a slot's keys here.",
    span=Span.THIS_SHARD,
)
def countkeysinslot(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    slot = _slot_named(client, args[2], "ERR Invalid slot")
    client.reply.integer(slot.count if slot else 0)


@family.command(
    "cluster|getkeysinslot slot count",
    4,
    "stale nondeterministic_output",
    summary="List some of a slot's keys here.",
    span=Span.THIS_SHARD,
)
def getkeysinslot(client: Client, args: list[bytes]) -> None:
    invalid = "ERR Invalid slot or number of keys"
    topology_of(client)
    count, slot = as_int(args[3]), _slot_named(client, args[2], invalid)
    if count < 0:
        raise CommandError(invalid)
    client.reply.bulks(slot.keys_between(0, min(count, slot.count)) if slot else [])


def _slot_named(client: Client, arg: bytes, invalid: str) -> Slot | None:
    number = as_int(arg)
    if not 0 <= number < SLOT_COUNT:
        raise CommandError(invalid)
    client.saw_data = True
    return client.db.table.slots[number]


@family.command("asking", 1, "fast @connection", summary="Accepted; no slot is ever half moved.")
def asking(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    client.reply.ok()


@family.command(
    "readonly", 1, "loading stale fast @connection", summary="Let a replica answer reads."
)
@family.command(
    "readwrite", 1, "loading stale fast @connection", summary="Send reads to the primary again."
)
def choose_reads(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    client.reads_from_replica = args[0].lower() == b"readonly"
    client.reply.ok()
