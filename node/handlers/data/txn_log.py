"""TXNLOG, which a replica replays with nearly every write that comes through a proxy."""

from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.wire.errors import CommandError


@Family("server").command(
    "txnlog kind value ...",
    -3,
    "admin noscript loading stale",
    summary="A record of a transaction or a proxy in the log. Clients cannot run it.",
)
def txnlog(client: Client, args: list[bytes]) -> None:
    if client.id != 0 or not client.engine.space.replaying:
        raise CommandError("ERR TXNLOG is only for the log")
    node_of(client).txn_records.replay(args)
    client.reply.ok()
