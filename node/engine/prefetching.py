"""Tells the `Prefetcher` what the coming requests are likely to use."""

from mypy_extensions import i64

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.store.database import Database
from slotwise.node.store.prefetch import is_worth_prefetching
from slotwise.node.wire.errors import CommandError


def prefetch_requests(db: Database, requests: list[list[bytes]]) -> None:
    """The requests have not been checked yet. A wrong guess only wastes a little time."""
    keys, prefetcher = db.table, db.space.prefetcher
    if not is_worth_prefetching(keys):
        return
    name = b""
    command: Command | None = None
    for args in requests:
        count: i64 = len(args)
        if count < 2:
            continue
        if args[0] != name:
            name = args[0]
            try:
                command = table.lookup(args)
            except CommandError:
                command = None
        if command is None:
            continue
        member: bytes | None = None
        if command.uses_members:
            is_named = 0 < command.sole_key < count - 1
            member = args[command.usual_member] if is_named else b""
        for position in command.usual_keys:
            if position < count:
                prefetcher.add(keys, args[position], member)
    prefetcher.fetch(keys)
