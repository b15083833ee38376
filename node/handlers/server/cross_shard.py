"""CLIENT WHOLE-CLUSTER, CLIENT ONCE and TXNLOG: the commands for requests that span shards."""

from slotwise.node.access.guard import NOT_AUTHENTICATED
from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import LOCAL, ONE_SLOT, WHOLE, Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.client import OWN, family
from slotwise.node.wire.errors import CommandError

_REACHES = {b"on": WHOLE, b"local": LOCAL, b"off": ONE_SLOT}
_LONGEST_TOKEN = 128


def set_reach(client: Client, reach: int) -> None:
    """A node outside a cluster has all keys anyway."""
    client.reach = reach if node_of(client).topology.is_enabled else ONE_SLOT


@family.command(
    "client|whole-cluster <ON | LOCAL | OFF>",
    3,
    f"{OWN} no_multi",
    summary="Let this connection's requests use any keys of the cluster, or of this shard.",
)
def whole_cluster(client: Client, args: list[bytes]) -> None:
    if args[2].lower() not in _REACHES:
        raise syntax_error()
    set_reach(client, _REACHES[args[2].lower()])
    client.reply.ok()


@family.command(
    "client|once token",
    3,
    f"{OWN} no_multi no_auth",
    summary="Name the next write. Sent again under that name, it gets its first reply.",
)
def once(client: Client, args: list[bytes]) -> None:
    if not client.authenticated:
        raise CommandError(NOT_AUTHENTICATED)
    if not client.reach:
        raise CommandError("ERR CLIENT ONCE needs CLIENT WHOLE-CLUSTER")
    if len(args[2]) > _LONGEST_TOKEN:
        raise CommandError(f"ERR a token has at most {_LONGEST_TOKEN} bytes")
    node_of(client).tokens.give(client, args[2])
    client.reply.ok()


@Family("server").command(
    "txnlog kind value ...",
    -3,
    "admin noscript loading stale",
    summary="A transaction's record in the log. Clients cannot run it.",
)
def txnlog(client: Client, args: list[bytes]) -> None:
    if client.id != 0 or not client.engine.space.replaying:
        raise CommandError("ERR TXNLOG is only for the log")
    node_of(client).txn_records.replay(args)
    client.reply.ok()
