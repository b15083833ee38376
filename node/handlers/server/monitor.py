"""MONITOR."""

from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.wire.errors import CommandError

family = Family("server")


@family.command(
    "monitor", 1, "admin noscript loading stale", summary="Stream the commands that the node runs."
)
def monitor(client: Client, args: list[bytes]) -> None:
    if not client.may_block:
        raise CommandError("ERR MONITOR isn't allowed for DENY BLOCKING client")
    node_of(client).monitors.add(client)
    client.reply.ok()
