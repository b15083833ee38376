"""CLIENT PAUSE and UNPAUSE."""

from slotwise.node.commands.arguments import as_int
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of
from slotwise.node.handlers.server.client import OTHERS, family
from slotwise.node.handlers.server.help import subcommand_error
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX


@family.command(
    "client|pause milliseconds [<WRITE | ALL>]",
    -3,
    OTHERS,
    summary="Hold back every request, or every write, for a while.",
)
def pause(client: Client, args: list[bytes]) -> None:
    if len(args) > 4:
        raise subcommand_error(args)
    mode = args[3].lower() if len(args) == 4 else b"all"
    if mode not in (b"write", b"all"):
        raise CommandError("ERR CLIENT PAUSE mode must be WRITE or ALL")
    duration = as_int(args[2], "ERR timeout is not an integer or out of range")
    until = client.engine.space.now + duration
    if duration < 0 or until >= INT64_MAX:
        raise CommandError(f"ERR timeout is {'negative' if duration < 0 else 'out of range'}")
    common_of(client).pause.begin(until, mode == b"all")
    client.reply.ok()


@family.command("client|unpause", 2, OTHERS, summary="End a pause.")
def unpause(client: Client, args: list[bytes]) -> None:
    common_of(client).pause.end()
    client.reply.ok()
