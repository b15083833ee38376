"""ROLE and CLUSTER FAILOVER."""

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.cluster import cluster_of, family


@Family("server").command(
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
