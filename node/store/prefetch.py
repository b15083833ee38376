"""Brings several keys into the processor's cache before commands use them."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.node.store.key_hash import key_hash
from slotwise.node.store.table import KeyTable

# A smaller table is in the cache anyway.
_SMALLEST_TABLE: Final = 4096
_LONGEST_KEY: Final = 256
_MOST_KEYS: Final = 128


class Prefetcher:
    """A lookup is a chain of cache misses, which can be most of a pipelined GET's time. Each short
    loop here takes one step of every key's chain, so the processor overlaps the misses."""

    def __init__(self) -> None:
        self._numbers = vec[i64]([0] * _MOST_KEYS)
        # Each key's hash, and later its position.
        self._codes = vec[i64]([0] * _MOST_KEYS)
        self._count: i64 = 0
        # This only keeps the reads from being optimised out.
        self._sum: i64 = 0

    def requests(self, table: KeyTable, requests: list[list[bytes]]) -> None:
        """Prefetch each request's first argument, which is usually its key."""
        if table.count >= _SMALLEST_TABLE:
            for args in requests:
                if len(args) > 1:
                    self._add(table, args[1])
            self._fetch(table)

    def arguments(self, table: KeyTable, requests: list[list[bytes]]) -> None:
        """Prefetch every argument, for requests that name several keys."""
        if table.count >= _SMALLEST_TABLE:
            for args in requests:
                for position in range(1, min(len(args), _MOST_KEYS)):
                    self._add(table, args[position])
            self._fetch(table)

    def keys(self, table: KeyTable, args: list[bytes], step: i64) -> None:
        """Prefetch the keys of one request: every `step`th argument."""
        if table.count >= _SMALLEST_TABLE and len(args) > 2 * step + 1:
            position: i64 = 1
            while position < len(args) and self._count < _MOST_KEYS:
                self._add(table, args[position])
                position += step
            self._fetch(table)

    def _add(self, table: KeyTable, key: bytes) -> None:
        if len(key) <= _LONGEST_KEY and self._count < _MOST_KEYS:
            self._numbers[self._count] = table.number_of(key)
            self._codes[self._count] = key_hash(key)
            self._count += 1

    def _fetch(self, table: KeyTable) -> None:
        slots, numbers, codes = table.slots, self._numbers, self._codes
        count, self._count = self._count, 0
        total: i64 = 0
        for index in range(count):
            if (slot := slots[numbers[index]]) is not None:
                total ^= slot.count ^ slot.expiring ^ slot.rank
        for index in range(count):
            if (slot := slots[numbers[index]]) is not None:
                total ^= slot.prefetch_index(codes[index])
        for index in range(count):
            if (slot := slots[numbers[index]]) is not None:
                codes[index] = slot.guess(codes[index])
                total ^= slot.prefetch_entry(codes[index])
        for index in range(count):
            if (slot := slots[numbers[index]]) is not None:
                total ^= slot.prefetch_record(codes[index])
                if slot.expiring:
                    total ^= slot.deadline(codes[index])
        self._sum = total
