"""The base of every stored value but a plain string, which is just `bytes`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.accounting import MemoryAccount, UndoLog, bytes_size

if TYPE_CHECKING:
    from slotwise.node.config.settings import Config
    from slotwise.node.store.database import Database

# The account of values that no key holds. It is never read.
UNATTACHED: Final = MemoryAccount(UndoLog())
# The members of a collection this short are all prefetched.
PREFETCHED_MEMBERS: Final = 8


@mypyc_attr(acyclic=True)
class Value:
    """A subclass changes only through a few primitives. Each calls `grow`, and while
    `recording` also `on_undo`."""

    def __init__(self, size: i64) -> None:
        self.size = size
        self.account = UNATTACHED

    def type_name(self) -> bytes:
        raise NotImplementedError

    def event_class(self) -> i64:
        """Which flag of notify-keyspace-events covers this type."""
        raise NotImplementedError

    def encoding(self, config: Config) -> bytes:
        """What Redis would report for this value under the same thresholds."""
        raise NotImplementedError

    def length(self) -> i64:
        raise NotImplementedError

    def prefetch(self, step: i64, member: bytes) -> i64:
        """Read memory that a command is likely to: at each step from 0 to 2, what the last one
        leads to. `member` is what it may look up, or empty. See `Prefetcher`."""
        return 0

    def should_delete_key(self) -> bool:
        """True for an emptied collection. Strings and streams keep their key when empty."""
        return self.length() == 0

    def needs_newest_rdb(self) -> bool:
        """Whether only Redis 8.8's RDB version can hold it. If that changes, tell the account."""
        return False

    def copy(self) -> Value:
        """An unattached value that shares nothing mutable with this one."""
        raise NotImplementedError

    def pack_into(self, out: BytesWriter) -> bool:
        """Write the form for a record, or say that there is none. See `packed_values.py`."""
        return False

    def free_some(self, count: i64) -> bool:
        """Free about `count` items of a value that is no longer used. True when none is left."""
        return True

    def next_member_expiry(self) -> i64:
        """When the first member with a time to live expires, or 0."""
        return 0

    def expire_members(self, db: Database, key: bytes, limit: i64) -> None:
        """Remove up to `limit` expired members, log that, and call `db.members_expired`."""

    def grow(self, amount: i64) -> None:
        self.size += amount
        self.account.used += amount

    def recording(self) -> bool:
        return self.account.undo.recording

    def on_undo(self, action: Callable[..., object], *args: object) -> None:
        self.account.undo.note(action, *args)


Stored = bytes | Value


def size_of(value: Stored) -> i64:
    return bytes_size(value) if isinstance(value, bytes) else value.size


def type_name_of(value: Stored) -> bytes:
    return b"string" if isinstance(value, bytes) else value.type_name()


def copy_of(value: Stored) -> Stored:
    return value if isinstance(value, bytes) else value.copy()
