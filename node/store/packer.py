"""Decides when small collections are packed into their keys' records.

Commands work on objects, which take several times the memory. A new collection is packed once a
thousand newer ones exist. A command that looks one up unpacks it, and it then stays an object for
a while, so that keys in steady use seldom pay for this. Packing changes nothing that a command
can see, so it is neither logged nor undone.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

if TYPE_CHECKING:
    from slotwise.node.store.database import Database

_NEW_KEYS: Final = 1024
_UNPACKED_MS: Final = 30_000
_MOST_UNPACKED_BYTES: Final = 256 * 1024**2
_SHARE_OF_LIMIT: Final = 16
_QUEUE_ENTRY: Final = 200
_KEYS_PER_STEP: Final = 256
# More than one, so that a queue that is over its bound shrinks.
_KEYS_PER_ARRIVAL: Final = 2


class Packer:
    """Its queues hold names, not values. A key that has gone since is passed over."""

    def __init__(self, databases: list[Database]) -> None:
        self._databases = databases
        # Each key follows the number of its database.
        self._new: deque[tuple[int, bytes]] = deque()
        # Likewise, and then its size and when it was unpacked.
        self._unpacked: deque[tuple[int, bytes, int, int]] = deque()
        self._unpacked_bytes: i64 = 0
        self._allowance: i64 = _MOST_UNPACKED_BYTES

    def set_memory_limit(self, limit: int) -> None:
        share = limit // _SHARE_OF_LIMIT if limit else _MOST_UNPACKED_BYTES
        self._allowance = min(share, _MOST_UNPACKED_BYTES)

    def note_new(self, database: i64, key: bytes, now: i64) -> None:
        self._new.append((database, key))
        if len(self._new) > _NEW_KEYS:
            self._pack_new(now)

    def note_unpacked(self, database: i64, key: bytes, size: i64, now: i64) -> None:
        for _ in range(_KEYS_PER_ARRIVAL):
            if self._unpacked_bytes > self._allowance:
                self._pack_unpacked(now)
        self._hold(database, key, size, now)

    def is_due(self, now: i64) -> bool:
        # The clock may have been set back.
        return len(self._unpacked) > 0 and abs(self._unpacked[0][3] - int(now)) >= _UNPACKED_MS

    def step(self, now: i64) -> bool:
        """Pack a bounded number of those whose time is up, and say whether more may be."""
        for _ in range(_KEYS_PER_STEP):
            if not self.is_due(now):
                return False
            self._pack_unpacked(now)
        return True

    def pack_early(self, now: i64) -> None:
        """Pack a bounded number because memory is short."""
        for _ in range(min(len(self._unpacked), _KEYS_PER_STEP)):
            self._pack_unpacked(now)
        for _ in range(min(len(self._new), _KEYS_PER_STEP)):
            self._pack_new(now)

    def _pack_new(self, now: i64) -> None:
        database, key = self._new.popleft()
        self._pack(database, key, 0, now)

    def _pack_unpacked(self, now: i64) -> None:
        database, key, size, _ = self._unpacked.popleft()
        self._unpacked_bytes -= size + len(key) + _QUEUE_ENTRY
        self._pack(database, key, size, now)

    def _pack(self, database: i64, key: bytes, size: i64, now: i64) -> None:
        if not self._databases[database].table.pack(key):
            self._hold(database, key, size, now)

    def _hold(self, database: i64, key: bytes, size: i64, now: i64) -> None:
        self._unpacked.append((database, key, size, now))
        self._unpacked_bytes += size + len(key) + _QUEUE_ENTRY
