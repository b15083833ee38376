"""Scripts and functions as the node keeps them, apart from any Lua state."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands import table

NO_WRITES: Final = 1 << 0
ALLOW_OOM: Final = 1 << 1
ALLOW_STALE: Final = 1 << 2
NO_CLUSTER: Final = 1 << 3
ALLOW_CROSS_SLOT_KEYS: Final = 1 << 4
# A script without a `#!` line declares no flags, so each of its commands is checked as it runs.
UNDECLARED: Final = 1 << 5

FLAG_NAMES: Final = {
    b"no-writes": NO_WRITES,
    b"allow-oom": ALLOW_OOM,
    b"allow-stale": ALLOW_STALE,
    b"no-cluster": NO_CLUSTER,
    b"allow-cross-slot-keys": ALLOW_CROSS_SLOT_KEYS,
}


class Program:
    """A script, named by its SHA-1, or a function, whose source is its whole library's."""

    def __init__(self, name: bytes, source: bytes, flags: i64, is_function: bool) -> None:
        self.name = name
        self.source = source
        self.flags = flags
        self.is_function = is_function
        self.description: bytes | None = None
        self.last_use: i64 = 0
        self.is_logged = False

    def as_command(self, command: table.Command) -> table.Command:
        """`command`, which runs this program, with the flags that the program's own imply."""
        if self.flags & UNDECLARED:
            return command
        flags = command.flags & ~(table.STALE | table.MAY_REPLICATE)
        if not self.flags & NO_WRITES:
            flags |= table.WRITE if self.flags & ALLOW_OOM else table.WRITE | table.DENYOOM
        if self.flags & ALLOW_STALE:
            flags |= table.STALE
        return command.with_flags(flags)
