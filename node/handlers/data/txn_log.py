"""TXNLOG, which a replica replays with nearly every write that comes through a proxy."""

from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import replaying_node_of


@Family("server").command(
    "txnlog kind value ...",
    -3,
    "admin noscript loading stale",
    summary="A record of a transaction or a proxy in the log. Clients cannot run it.",
)
def txnlog(client: Client, args: list[bytes]) -> None:
    replaying_node_of(client, "TXNLOG").txn_records.replay(args)
    client.reply.ok()
