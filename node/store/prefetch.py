"""Brings several keys into the processor's cache before commands use them."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.node.store.key_hash import key_hash
from slotwise.node.store.records import OBJECT
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Value

# Of a table with less, what commands use is in the cache anyway.
_FEWEST_KEYS: Final = 64
_FEWEST_BYTES: Final = 512 * 1024
_LONGEST_KEY: Final = 256
_MOST_KEYS: Final = 128
_VALUE_STEPS: Final = 3


def is_worth_prefetching(table: KeyTable) -> bool:
    return table.count >= _FEWEST_KEYS and table.account.used >= _FEWEST_BYTES


class Prefetcher:
    """A lookup is a chain of cache misses, which can be most of a pipelined GET's time. Each short
    loop here takes one step of every key's chain, so the processor overlaps the misses."""

    def __init__(self) -> None:
        self._numbers = vec[i64]([0] * _MOST_KEYS)
        # Each key's hash, and later its position.
        self._codes = vec[i64]([0] * _MOST_KEYS)
        self._members: list[bytes | None] = [None] * _MOST_KEYS
        self._count: i64 = 0
        # This only keeps the reads from being optimised out.
        self._sum: i64 = 0

    def arguments(self, table: KeyTable, requests: list[list[bytes]]) -> None:
        """Prefetch every argument, for requests that name several keys."""
        if is_worth_prefetching(table):
            for args in requests:
                for position in range(1, min(len(args), _MOST_KEYS)):
                    self.add(table, args[position], None)
            self.fetch(table)

    def keys(self, table: KeyTable, args: list[bytes], step: i64) -> None:
        """Prefetch the keys of one request: every `step`th argument."""
        if is_worth_prefetching(table) and len(args) > 2 * step + 1:
            position: i64 = 1
            while position < len(args) and self._count < _MOST_KEYS:
                self.add(table, args[position], None)
                position += step
            self.fetch(table)

    def add(self, table: KeyTable, key: bytes, member: bytes | None) -> None:
        """`member` is as for `Value.prefetch`, or None to leave the value's members alone."""
        if len(key) <= _LONGEST_KEY and self._count < _MOST_KEYS:
            self._numbers[self._count] = table.number_of(key)
            self._codes[self._count] = key_hash(key)
            is_short = member is None or len(member) <= _LONGEST_KEY
            self._members[self._count] = member if is_short else None
            self._count += 1

    def fetch(self, table: KeyTable) -> None:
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
        has_objects = False
        for index in range(count):
            if (slot := slots[numbers[index]]) is not None:
                total ^= slot.prefetch_record(codes[index])
                has_objects |= slot.form(codes[index]) == OBJECT
                if slot.expiring:
                    total ^= slot.deadline(codes[index])
        self._sum = total ^ self._fetch_values(table, count) if has_objects else total

    def _fetch_values(self, table: KeyTable, count: i64) -> i64:
        values: list[Value] = []
        members: list[bytes] = []
        total: i64 = 0
        for index in range(count):
            slot, position = table.slots[self._numbers[index]], self._codes[index]
            if slot is not None and slot.form(position) == OBJECT:
                value, member = slot.value(position), self._members[index]
                if isinstance(value, bytes):
                    total ^= i64(value[-1])
                elif member is not None:
                    values.append(value)
                    members.append(member)
        for step in range(i64(_VALUE_STEPS)):
            for index in range(i64(len(values))):
                total ^= values[index].prefetch(step, members[index])
        return total
