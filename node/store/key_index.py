"""A compact hash index over a dense array of keys."""

from typing import Final

from librt.vecs import append, extend, pop, vec
from mypy_extensions import i32, i64, mypyc_attr

from slotwise.node.store.key_hash import key_hash

_FIRST_CELLS: Final = 8


@mypyc_attr(acyclic=True)
class KeyIndex:
    """A subclass keeps the keys, and what belongs to each, by position. Positions have no holes:
    removal moves the last key into the gap.

    The index is a linearly probed table. A cell holds a position plus one, or 0. The bits that
    this leaves free hold those of the key's hash. A dict in its place takes five times the memory
    and three more cache misses a lookup.
    """

    def __init__(self) -> None:
        self._cells = vec[i32]([0] * _FIRST_CELLS)
        self.count: i64 = 0
        # Each key's hash.
        self._codes = vec[i32]()
        # The capacity of the arrays. Left to themselves they would double.
        self._room: i64 = 0

    def find(self, key: bytes) -> i64:
        """The key's position, or -1."""
        code = key_hash(key)
        mask: i64 = len(self._cells) - 1
        at = code & mask
        while (cell := i64(self._cells[at])) != 0:
            if cell ^ code <= mask and self._holds((cell & mask) - 1, key):
                return (cell & mask) - 1
            at = (at + 1) & mask
        return -1

    def prefetch_index(self, code: i64) -> i64:
        """Read the first memory that a lookup of this hash will. See `Prefetcher`."""
        return i64(self._cells[code & (len(self._cells) - 1)])

    def guess(self, code: i64) -> i64:
        """The position of a key with this hash, or else of any key."""
        mask: i64 = len(self._cells) - 1
        at = code & mask
        while (cell := i64(self._cells[at])) != 0:
            if cell ^ code <= mask:
                return (cell & mask) - 1
            at = (at + 1) & mask
        return self.count - 1

    def _holds(self, position: i64, key: bytes) -> bool:
        raise NotImplementedError

    def _set_room(self, room: i64) -> None:
        """A subclass gives its own arrays this capacity too."""
        self._room = room
        self._codes = extend(vec[i32](capacity=room), self._codes)

    def _add_key(self, key: bytes) -> i64:
        position = self.count
        if position == self._room:
            self._set_room(position + (position >> 2) + 2)
        if 4 * (position + 1) > 3 * len(self._cells):
            self._resize(2 * len(self._cells))
        self._codes = append(self._codes, i32(key_hash(key)))
        self._insert(position)
        self.count += 1
        return position

    def _remove_key(self, position: i64) -> None:
        """Call it once the subclass's arrays are one shorter."""
        self._vacate(self._cell_of(position))
        self.count -= 1
        last = self.count
        if position < last:
            self._cells[self._cell_of(last)] += i32(position - last)
            self._codes[position] = self._codes[last]
        self._codes = pop(self._codes)[0]
        if 2 * (last + _FIRST_CELLS) < self._room:
            self._set_room(last + (last >> 2) + 2)
        if 8 * (last + _FIRST_CELLS) < len(self._cells):
            self._resize(len(self._cells) // 4)

    def _swap_keys(self, first: i64, second: i64) -> None:
        first_cell, second_cell = self._cell_of(first), self._cell_of(second)
        self._cells[first_cell] += i32(second - first)
        self._cells[second_cell] += i32(first - second)
        self._codes[first], self._codes[second] = self._codes[second], self._codes[first]

    def _cell_of(self, position: i64) -> i64:
        mask: i64 = len(self._cells) - 1
        at = i64(self._codes[position]) & mask
        while i64(self._cells[at]) & mask != position + 1:
            at = (at + 1) & mask
        return at

    def _insert(self, position: i64) -> None:
        mask: i64 = len(self._cells) - 1
        code = i64(self._codes[position])
        at = code & mask
        while self._cells[at] != 0:
            at = (at + 1) & mask
        self._cells[at] = i32(code & ~mask | (position + 1))

    def _vacate(self, hole: i64) -> None:
        """Empty a cell, and move back each later one that a probe could then no longer reach."""
        mask: i64 = len(self._cells) - 1
        at = (hole + 1) & mask
        while (cell := self._cells[at]) != 0:
            home = i64(self._codes[(i64(cell) & mask) - 1])
            if (at - home) & mask >= (at - hole) & mask:
                self._cells[hole] = cell
                hole = at
            at = (at + 1) & mask
        self._cells[hole] = 0

    def _resize(self, size: i64) -> None:
        self._cells = vec[i32]([0] * size)
        for position in range(self.count):
            self._insert(position)
