"""Keyspace event classes, and the listener interface for changes to keys."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

if TYPE_CHECKING:
    from slotwise.node.store.database import Database
    from slotwise.node.store.table import KeyTable

# The classes of notify-keyspace-events.
GENERIC: Final = 1 << 0
STRING: Final = 1 << 1
LIST: Final = 1 << 2
SET: Final = 1 << 3
HASH: Final = 1 << 4
ZSET: Final = 1 << 5
STREAM: Final = 1 << 6
EXPIRED: Final = 1 << 7
EVICTED: Final = 1 << 8
MISS: Final = 1 << 9
NEW: Final = 1 << 10
ARRAY: Final = 1 << 11
OVERWRITTEN: Final = 1 << 12
TYPE_CHANGED: Final = 1 << 13
# Follows an event about a hash, while `Keyspace.names_fields`. Its text is made by `with_fields`.
FIELDS: Final = 1 << 14


def with_fields(event: bytes, fields: list[bytes]) -> bytes:
    """Such as `hset|1:a,2:bc`."""
    return event + b"|" + b",".join([str(len(field)).encode() + b":" + field for field in fields])


@mypyc_attr(allow_interpreted_subclasses=True)
class KeyListener:
    """Listen only while there is something to do: every write pays for every listener."""

    def before_change(self, db: Database, key: bytes) -> None:
        """The key, its expiry or its value's content may be about to change."""

    def key_changed(self, db: Database, key: bytes) -> None:
        pass

    def key_event(self, db: Database, key: bytes, event_class: i64, event: bytes) -> None:
        pass

    def keys_unlocked(self, keys: set[bytes], everything: bool) -> None:
        """A transaction that had them has ended."""

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        """All of a database's keys were exchanged at once, by a flush or SWAPDB."""
