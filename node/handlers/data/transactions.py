"""MULTI, EXEC and WATCH."""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Command, Family
from slotwise.node.engine.client import Client, Transaction
from slotwise.node.wire.errors import CommandError

family: Final = Family("transactions")

_EFFECTS: Final = table.WRITE | table.READONLY | table.DENYOOM | table.MAY_REPLICATE
_ANY_TIME: Final = "noscript loading stale fast allow_busy"


def _as_queued(client: Client, command: Command, args: list[bytes]) -> Command:
    """EXEC with the combined flags of the queued commands, for the guards to check."""
    transaction = client.transaction
    queued = 0 if transaction is None else transaction.flags & _EFFECTS
    return command.with_flags(command.flags | queued) if queued else command


@family.command(
    "multi",
    1,
    f"{_ANY_TIME} unqueued",
    summary="Start queueing a transaction.",
    via_proxy=ViaProxy.LOCAL,
)
def multi(client: Client, args: list[bytes]) -> None:
    if client.transaction is not None:
        raise CommandError("ERR MULTI calls can not be nested")
    client.transaction = Transaction()
    client.reply.ok()


@family.command(
    "exec",
    1,
    "noscript loading stale skip_slowlog unqueued",
    summary="Run the queued commands as one, unless a watched key has changed.",
    via_proxy=ViaProxy.COMMIT,
    refine=_as_queued,
)
def exec_(client: Client, args: list[bytes]) -> None:
    transaction = client.transaction
    if transaction is None:
        raise CommandError("ERR EXEC without MULTI")
    intact = client.engine.watches.is_intact(client)
    client.end_transaction()
    client.saw_data = True
    if transaction.failed:
        raise CommandError("EXECABORT Transaction discarded because of previous errors.")
    if not intact:
        client.reply.null_array()
        return
    client.reply.array(len(transaction.requests))
    client.may_block = False
    for command, queued_args in transaction.requests:
        client.engine.dispatcher.call_nested(client, command, queued_args)
    client.may_block = True


@family.command("discard", 1, f"{_ANY_TIME} unqueued", summary="Drop the queued commands.")
def discard(client: Client, args: list[bytes]) -> None:
    if client.transaction is None:
        raise CommandError("ERR DISCARD without MULTI")
    client.end_transaction()
    client.reply.ok()


@family.command(
    "watch key ...",
    -2,
    f"{_ANY_TIME} unqueued",
    [Keys("RO", 1, -1)],
    summary="Make the next EXEC fail if one of these keys changes first.",
)
def watch(client: Client, args: list[bytes]) -> None:
    if client.transaction is not None:
        raise CommandError("ERR WATCH inside MULTI is not allowed")
    for key in args[1:]:
        client.engine.watches.watch(client, key)
    client.reply.ok()


@family.command("unwatch", 1, _ANY_TIME, summary="Stop watching keys.")
def unwatch(client: Client, args: list[bytes]) -> None:
    client.engine.watches.client_reset(client)
    client.reply.ok()
