"""What a stream remembers of its producers, so that XADD IDMP can recognise a repeat.

Each producer has its idempotent ids in the order of their arrival, and the entry that each one
added. Only the oldest ever goes: when there are more than `capacity`, or `duration` seconds after
the time in its entry's id.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Final

from mypy_extensions import i64, mypyc_attr
from xxhash import xxh3_128_intdigest

from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.stream_block import MAX_PART
from slotwise.node.store.value import Value
from slotwise.node.wire.numbers import INT64_MAX

DEFAULT_DURATION: Final = 100
DEFAULT_CAPACITY: Final = 100
MAX_DURATION: Final = 86_400
MAX_CAPACITY: Final = 10_000

_OVERHEAD: Final = 512
_PRODUCER_SIZE: Final = 480
_ID_SIZE: Final = 144


@mypyc_attr(acyclic=True)
class Producers:
    """Methods that change it take the stream, which counts the memory and records the undo."""

    def __init__(self, duration: int, capacity: int, added: int, duplicates: int) -> None:
        self.duration = duration
        self.capacity = capacity
        self.added = added
        self.duplicates = duplicates
        # No producer is without ids.
        self.ids: dict[bytes, OrderedDict[bytes, int]] = {}
        self.count: i64 = 0
        self.size: i64 = _OVERHEAD
        # For each producer, when its oldest id expires.
        self.deadlines: Deadlines[bytes] = Deadlines()

    def is_default(self) -> bool:
        has_defaults = self.duration == DEFAULT_DURATION and self.capacity == DEFAULT_CAPACITY
        return has_defaults and self.count == 0 and self.added == 0 and self.duplicates == 0

    def copy(self) -> Producers:
        clone = Producers(self.duration, self.capacity, self.added, self.duplicates)
        clone.ids = {producer: ids.copy() for producer, ids in self.ids.items()}
        clone.count, clone.size, clone.deadlines = self.count, self.size, self.deadlines.copy()
        return clone

    def free_some(self, budget: i64) -> i64:
        """Drop about `budget` ids when no longer used; returns what is left of the budget."""
        while budget > 0 and len(self.ids) > 0:
            budget -= len(self.ids.popitem()[1])
            self.deadlines.free_some(2)
        return budget

    def entry_of(self, producer: bytes, name: bytes) -> int | None:
        ids = self.ids.get(producer)
        return None if ids is None else ids.get(name)

    def record(self, stream: Value, producer: bytes, name: bytes, entry_id: int) -> None:
        """`name` must be new to the producer."""
        self.insert(stream, producer, name, entry_id, True)
        self.set_counters(stream, self.added + 1, self.duplicates)
        if len(self.ids[producer]) > self.capacity:
            self._remove(stream, producer, False)

    def expire(self, stream: Value, now: i64, limit: int) -> int:
        """Returns how many ids went."""
        removed = 0
        while removed < limit and self.deadlines.is_due(now):
            self._remove(stream, self.deadlines.first(), False)
            removed += 1
        return removed

    def set_counters(self, stream: Value, added: int, duplicates: int) -> None:
        if stream.recording():
            stream.on_undo(self.set_counters, stream, self.added, self.duplicates)
        self.added, self.duplicates = min(added, INT64_MAX), min(duplicates, INT64_MAX)

    def insert(
        self, stream: Value, producer: bytes, name: bytes, entry_id: int, as_newest: bool
    ) -> None:
        if stream.recording():
            stream.on_undo(self._remove, stream, producer, as_newest)
        if producer not in self.ids:
            self.ids[producer] = OrderedDict()
            self._grow(stream, _PRODUCER_SIZE + bytes_size(producer))
        self.ids[producer][name] = entry_id
        if not as_newest:
            self.ids[producer].move_to_end(name, last=False)
        self.count += 1
        self._grow(stream, _ID_SIZE + bytes_size(name))
        self._set_deadline(producer)

    def _remove(self, stream: Value, producer: bytes, newest: bool) -> None:
        name, entry_id = self.ids[producer].popitem(newest)
        if stream.recording():
            stream.on_undo(self.insert, stream, producer, name, entry_id, newest)
        self.count -= 1
        self._grow(stream, -_ID_SIZE - bytes_size(name))
        if len(self.ids[producer]) > 0:
            self._set_deadline(producer)
        else:
            del self.ids[producer]
            self._grow(stream, -_PRODUCER_SIZE - bytes_size(producer))
            self.deadlines.set(producer, 0)

    def _set_deadline(self, producer: bytes) -> None:
        """Rounded up to a whole second, so that a busy stream logs one expiry a second."""
        milliseconds = next(iter(self.ids[producer].values())) >> 64
        seconds = (milliseconds + 999) // 1000 + self.duration
        self.deadlines.set(producer, min(seconds * 1000, INT64_MAX))

    def _grow(self, stream: Value, amount: i64) -> None:
        self.size += amount
        stream.grow(amount)


# Shared by all the streams that have neither producers nor limits of their own. Never changed.
NO_PRODUCERS: Final = Producers(DEFAULT_DURATION, DEFAULT_CAPACITY, 0, 0)


def content_hash(fields: list[bytes]) -> bytes:
    """IDMPAUTO's id, which ignores the order of the fields. RDB files hold it, so it is Redis's."""
    low_sum, high_sum, mixed = 0, 0, 0
    for position in range(0, len(fields), 2):
        name = fields[position]
        digest = xxh3_128_intdigest(name + len(name).to_bytes(8, "little") + fields[position + 1])
        low_sum += digest & MAX_PART
        high_sum += digest >> 64
        mixed ^= digest
    low = (low_sum ^ _rotated(mixed >> 64)) & MAX_PART
    high = (high_sum ^ _rotated(mixed & MAX_PART)) & MAX_PART
    return (high << 64 | low).to_bytes(16, "little")


def _rotated(word: int) -> int:
    return word << 1 | word >> 63
