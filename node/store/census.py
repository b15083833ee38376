"""Counts the keys by size, and the memory by slot, in a walk that can pause between any two keys.

Writes pay nothing for it. A key that changes during the walk may be missed or counted twice.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.slot import Slot

_BINS: Final = 65
# Reaching a slot takes about as long as counting this many keys.
_SLOT_COST: Final = 4
_LARGEST_KEPT: Final = 10


class Sizes:
    """Of one type in one database. Bin n counts the numbers that have n bits."""

    def __init__(self) -> None:
        self.lengths = vec[i64]([0] * _BINS)
        self.memory = vec[i64]([0] * _BINS)


class Census:
    def __init__(self, space: Keyspace) -> None:
        # By database, and then by the name of the type.
        self.sizes: dict[int, dict[bytes, Sizes]] = {}
        # For each slot that has keys, over all databases.
        self.slot_memory: dict[int, int] = {}
        # The memory, name, database and type of the largest keys, largest first.
        self.largest: list[tuple[int, bytes, int, bytes]] = []
        self._least_large: i64 = 0
        self._databases = space.databases
        self._database: i64 = 0
        self._number: i64 = 0
        # How many keys of that slot are still to count, from its end. 0 stands for all.
        self._remaining: i64 = 0

    def step(self, budget: i64) -> bool:
        """Count up to `budget` keys. True once all are counted."""
        while self._database < len(self._databases):
            table = self._databases[self._database].table
            slot = table.next_occupied(self._number) if table.count > 0 else None
            if slot is None:
                self._database += 1
                self._number = self._remaining = 0
                continue
            if budget <= 0:
                return False
            stop: i64 = slot.count
            if self._remaining > 0 and slot.number == self._number:
                stop = min(stop, self._remaining)
            start = max(i64(0), stop - budget)
            self._count(slot, start, stop)
            budget -= stop - start + _SLOT_COST
            self._number = slot.number if start > 0 else slot.number + 1
            self._remaining = start
        return True

    def _count(self, slot: Slot, start: i64, stop: i64) -> None:
        if self._database not in self.sizes:
            self.sizes[self._database] = {b"string": Sizes()}
        by_type = self.sizes[self._database]
        strings = by_type[b"string"]
        total: i64 = 0
        for position in range(start, stop):
            value = slot.value(position)
            memory = slot.memory(position)
            if isinstance(value, bytes):
                strings.lengths[_bin_of(len(value))] += 1
            else:
                sizes = by_type.get(value.type_name())
                if sizes is None:
                    sizes = by_type[value.type_name()] = Sizes()
                sizes.lengths[_bin_of(value.length())] += 1
                sizes.memory[_bin_of(memory)] += 1
            if memory > self._least_large:
                kind = b"string" if isinstance(value, bytes) else value.type_name()
                self._note_large(memory, slot.key(position), kind)
            total += memory
        self.slot_memory[slot.number] = self.slot_memory.get(slot.number, 0) + total

    def _note_large(self, memory: i64, key: bytes, kind: bytes) -> None:
        self.largest.append((int(memory), key, int(self._database), kind))
        self.largest.sort(reverse=True)
        if len(self.largest) > _LARGEST_KEPT:
            self.largest.pop()
            self._least_large = self.largest[-1][0]


def _bin_of(number: i64) -> i64:
    bits: i64 = 0
    while number > 0:
        number >>= 1
        bits += 1
    return bits
