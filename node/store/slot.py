"""The keys of one hash slot in one database."""

from typing import Final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64, mypyc_attr

from node.store.key_hash import key_hash
from node.store.value import Stored

NEVER: Final = 9223372036854775807

_FIRST_CELLS: Final = 8
_POSITION_BITS: Final = 0xFFFFFFFF


@mypyc_attr(acyclic=True)
class Slot:
    """Parallel arrays without holes: removal moves the last key into the gap. So a random key is
    one pick, and a scan from the end misses no key that stays.

    The index is a linearly probed table. A cell holds a key's hash above its position plus one,
    or 0. A dict in its place takes three times the memory and three more cache misses a lookup.
    """

    def __init__(self, number: i64) -> None:
        self._cells = vec[i64]([0] * _FIRST_CELLS)
        self.keys: list[bytes] = []
        self.values: list[Stored] = []
        self.expiring: i64 = 0
        # How recently or how often each key was used; see Usage.
        self.stamps = vec[i32]()
        # Unix milliseconds, or 0 for a key that does not expire.
        self.deadlines = vec[i64]()
        # No deadline here is earlier than this.
        self.earliest: i64 = NEVER
        # For each snapshot at work here, which of the leading keys it has yet to save.
        self.unsaved: list[bytearray] | None = None
        self.number = number
        # Where this slot stands in its table's list of occupied slots.
        self.rank: i64 = 0

    def find(self, key: bytes) -> i64:
        """The key's position, or -1."""
        code = key_hash(key)
        mask: i64 = len(self._cells) - 1
        at = code & mask
        while (cell := self._cells[at]) != 0:
            if cell >> 32 == code:
                position = (cell & _POSITION_BITS) - 1
                if self.keys[position] == key:
                    return position
            at = (at + 1) & mask
        return -1

    def warm_index(self, code: i64) -> i64:
        """Read the first memory that a lookup of this hash will. See `Prefetcher`."""
        cell = self._cells[code & (len(self._cells) - 1)]
        return cell ^ len(self.keys) ^ len(self.values)

    def guess(self, code: i64) -> i64:
        """The position of a key with this hash, or else of any key."""
        mask: i64 = len(self._cells) - 1
        at = code & mask
        while (cell := self._cells[at]) != 0:
            if cell >> 32 == code:
                return (cell & _POSITION_BITS) - 1
            at = (at + 1) & mask
        return len(self.keys) - 1

    def add(self, key: bytes, value: Stored, stamp: i32) -> i64:
        position: i64 = len(self.keys)
        if 4 * (position + 1) > 3 * len(self._cells):
            self._resize(2 * len(self._cells))
        self._insert(key_hash(key) << 32 | (position + 1))
        self.keys.append(key)
        self.values.append(value)
        self.deadlines = append(self.deadlines, 0)
        self.stamps = append(self.stamps, stamp)
        return position

    def remove(self, position: i64) -> None:
        self._vacate(self._cell_of(position))
        last: i64 = len(self.keys) - 1
        if position < last:
            self._cells[self._cell_of(last)] += position - last
            self.keys[position] = self.keys[last]
            self.values[position] = self.values[last]
            self.deadlines[position] = self.deadlines[last]
            self.stamps[position] = self.stamps[last]
        self.keys.pop()
        self.values.pop()
        self.deadlines = pop(self.deadlines)[0]
        self.stamps = pop(self.stamps)[0]
        if self.unsaved is not None:
            for marks in self.unsaved:
                mark = marks.pop() if len(marks) > last else 0
                if position < len(marks):
                    marks[position] = mark
        if 8 * (last + _FIRST_CELLS) < len(self._cells):
            self._resize(len(self._cells) // 4)
            self.deadlines = self.deadlines[:]
            self.stamps = self.stamps[:]

    def move_last_to(self, position: i64) -> None:
        """It changes places with the key there, which reverses what `remove` did to the order."""
        last: i64 = len(self.keys) - 1
        if position >= last:
            return
        earlier, later = self._cell_of(position), self._cell_of(last)
        self._cells[earlier] += last - position
        self._cells[later] += position - last
        keys, values = self.keys, self.values
        keys[position], keys[last] = keys[last], keys[position]
        values[position], values[last] = values[last], values[position]
        deadline, stamp = self.deadlines[position], self.stamps[position]
        self.deadlines[position], self.stamps[position] = self.deadlines[last], self.stamps[last]
        self.deadlines[last], self.stamps[last] = deadline, stamp
        for marks in self.unsaved or []:
            if position < len(marks) and marks[position]:
                marks.extend(bytes(last + 1 - len(marks)))
                marks[position], marks[last] = 0, 1

    def _cell_of(self, position: i64) -> i64:
        mask: i64 = len(self._cells) - 1
        at = key_hash(self.keys[position]) & mask
        while self._cells[at] & _POSITION_BITS != position + 1:
            at = (at + 1) & mask
        return at

    def _insert(self, cell: i64) -> None:
        mask: i64 = len(self._cells) - 1
        at = (cell >> 32) & mask
        while self._cells[at] != 0:
            at = (at + 1) & mask
        self._cells[at] = cell

    def _vacate(self, hole: i64) -> None:
        """Empty a cell, and move back each later one that a probe could then no longer reach."""
        mask: i64 = len(self._cells) - 1
        at = (hole + 1) & mask
        while (cell := self._cells[at]) != 0:
            if (at - (cell >> 32)) & mask >= (at - hole) & mask:
                self._cells[hole] = cell
                hole = at
            at = (at + 1) & mask
        self._cells[hole] = 0

    def _resize(self, size: i64) -> None:
        old, self._cells = self._cells, vec[i64]([0] * size)
        for cell in old:
            if cell != 0:
                self._insert(cell)
