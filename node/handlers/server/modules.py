"""MODULE LIST, by which tools find out what a server offers."""

from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.server.help import declare_help

family = Family("server")
family.container("module", summary="Modules cannot be loaded.")
declare_help(family, "module")


@family.command(
    "module|list",
    2,
    "admin noscript nondeterministic_output_order",
    summary="An empty list, as modules cannot be loaded.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def list_(client: Client, args: list[bytes]) -> None:
    client.reply.array(0)
