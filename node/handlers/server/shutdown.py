"""SHUTDOWN."""

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.handlers.context import node_of
from slotwise.node.wire.errors import CommandError

family = Family("server")

_OPTIONS = {b"nosave", b"save", b"now", b"force", b"abort"}


@family.command(
    "shutdown [<NOSAVE | SAVE>] [NOW] [FORCE] [ABORT]",
    -1,
    "admin noscript loading stale no_multi allow_busy",
    summary="Stop the node, after saving a snapshot if one is asked for or configured.",
)
def shutdown(client: Client, args: list[bytes]) -> None:
    engine, options = client.engine, {arg.lower() for arg in args[1:]}
    if options - _OPTIONS or {b"save", b"nosave"} <= options or options > {b"abort"}:
        raise syntax_error()
    if b"abort" in options:
        raise CommandError("ERR No shutdown in progress.")
    if engine.busy and b"nosave" not in options:
        raise node_of(client).scripting.runner.busy_error()
    choice = True if b"save" in options else False if b"nosave" in options else None
    if not node_of(client).saver.before_shutdown(choice) and b"force" not in options:
        raise CommandError("ERR Errors trying to SHUTDOWN. Check logs.")
    # The answer is the end of the connection, which comes when the process has finished.
    engine.park(client, Wait(False))
    engine.host.shut_down()
