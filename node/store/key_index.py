"""A dense array of keys with a compact hash index."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.key_hash import key_hash

_FIRST_CELLS: Final = 8
_POSITION_BITS: Final = 0xFFFFFFFF


@mypyc_attr(acyclic=True)
class KeyIndex:
    """The array has no holes: removal moves the last key into the gap. A subclass keeps what
    belongs to each key in parallel arrays.

    The index is a linearly probed table. A cell holds a key's hash above its position plus one,
    or 0. A dict in its place takes three times the memory and three more cache misses a lookup.
    """

    def __init__(self) -> None:
        self._cells = _empty_cells(_FIRST_CELLS)
        self.keys: list[bytes] = []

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

    def guess(self, code: i64) -> i64:
        """The position of a key with this hash, or else of any key."""
        mask: i64 = len(self._cells) - 1
        at = code & mask
        while (cell := self._cells[at]) != 0:
            if cell >> 32 == code:
                return (cell & _POSITION_BITS) - 1
            at = (at + 1) & mask
        return len(self.keys) - 1

    def _add_key(self, key: bytes) -> i64:
        position: i64 = len(self.keys)
        if 4 * (position + 1) > 3 * len(self._cells):
            self._resize(2 * len(self._cells))
        self._insert(key_hash(key) << 32 | (position + 1))
        self.keys.append(key)
        return position

    def _remove_key(self, position: i64) -> bool:
        """Says whether so few are left that the arrays should give their room back."""
        self._vacate(self._cell_of(position))
        last: i64 = len(self.keys) - 1
        if position < last:
            self._cells[self._cell_of(last)] += position - last
            self.keys[position] = self.keys[last]
        self.keys.pop()
        if 8 * (last + _FIRST_CELLS) >= len(self._cells):
            return False
        self._resize(len(self._cells) // 4)
        return True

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
        old, self._cells = self._cells, _empty_cells(size)
        for cell in old:
            if cell != 0:
                self._insert(cell)


def _empty_cells(size: i64) -> vec[i64]:
    cells = vec[i64](capacity=size)
    while len(cells) < size:
        cells = append(cells, 0)
    return cells
