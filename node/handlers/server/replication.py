"""ROLE, CLUSTER FAILOVER, and what there is of Redis's own replication commands."""

from slotwise.cluster.ranges import each_slot
from slotwise.node.changes.sync import IS_REPLICA, NO_REPLICAS, TAKES_END_MARK, WANTS_ONLY_RDB
from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import is_at_node, node_of
from slotwise.node.handlers.server.cluster import cluster_of, family
from slotwise.node.wire.errors import CommandError, text

server = Family("server")

_REPLICAOF = "<NO ONE | host port>"
_REPLICAOF_TRAITS = "admin noscript stale no_async_loading"


@server.command(
    "role",
    1,
    "noscript loading stale fast @admin @dangerous",
    summary="Say whether this node is a primary or a replica, with offsets.",
)
def role(client: Client, args: list[bytes]) -> None:
    cluster = node_of(client).cluster
    client.reply.value(
        cluster.replication_admin.role_reply(client) if cluster else ["master", 0, []]
    )


@family.command(
    "cluster|failover [<FORCE | TAKEOVER>]",
    -2,
    "admin stale no_async_loading",
    summary="Make this replica its shard's primary.",
)
def failover(client: Client, args: list[bytes]) -> None:
    admin = cluster_of(client).replication_admin
    options = [arg.lower() for arg in args[2:]]
    if options not in ([], [b"force"], [b"takeover"]):
        raise syntax_error()
    if options:
        admin.force_failover(may_lose_writes=options == [b"takeover"])
    else:
        admin.request_handover()
    client.reply.ok()


@server.command(
    f"replicaof {_REPLICAOF}",
    3,
    _REPLICAOF_TRAITS,
    summary="NO ONE changes nothing. To follow a Redis, use `slotwise import`.",
    via_proxy=ViaProxy.ANY_SHARD,
)
@server.command(
    f"slaveof {_REPLICAOF}",
    3,
    _REPLICAOF_TRAITS,
    summary="The old name of REPLICAOF.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def replicaof(client: Client, args: list[bytes]) -> None:
    if [arg.lower() for arg in args[1:]] != [b"no", b"one"]:
        raise CommandError(
            "ERR Slotwise follows a Redis by `slotwise import redis://HOST:PORT --follow`"
        )
    topology = node_of(client).topology
    if (shard := topology.my_shard) and shard.primary != topology.my_id:
        raise CommandError("ERR This is a replica in a cluster; CLUSTER FAILOVER promotes it")
    client.reply.ok()


@server.command(
    "sync",
    1,
    "admin noscript no_async_loading no_multi",
    summary="An RDB file, as `redis-cli --rdb` asks for it. A standalone node's changes follow.",
)
def sync(client: Client, args: list[bytes]) -> None:
    node = node_of(client)
    if client.muted or client.proxied:
        raise CommandError("ERR SYNC needs a connection of its own")
    # While slots move, a node also has keys that are not its shard's.
    shard = node.topology.my_shard
    slots = list(each_slot(shard.slots)) if shard else None
    node.syncs.start(client, slots, node.libraries.saved_state())


@server.command(
    "replconf [<option value> ...]",
    -1,
    "admin noscript loading stale allow_busy",
    summary="Options for SYNC: `capa eof` and `rdb-only 1`.",
    via_proxy=ViaProxy.LOCAL,
)
def replconf(client: Client, args: list[bytes]) -> None:
    if len(args) % 2 == 0:
        raise syntax_error()
    for name, value in zip(map(bytes.lower, args[1::2]), args[2::2], strict=True):
        if name == b"ack":
            # As in Redis, it has no reply.
            if is_at_node(client):
                node_of(client).syncs.acknowledged(client)
            return
        if name == b"listening-port":
            # Redis goes on to SYNC after an error here.
            client.sync_options |= IS_REPLICA
            raise CommandError(NO_REPLICAS)
        if name == b"capa":
            client.sync_options |= TAKES_END_MARK * (value.lower() == b"eof")
        elif name == b"rdb-only" and value in (b"0", b"1"):
            client.sync_options &= ~WANTS_ONLY_RDB
            client.sync_options |= WANTS_ONLY_RDB * int(value)
        else:
            raise CommandError(f"ERR Unrecognized REPLCONF option: {text(name)}")
    client.reply.ok()
