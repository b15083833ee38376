"""A block of an array: some of its values, packed as a list's are, and their indexes."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.list_blocks import BLOCK_ITEMS, ListBlock, block_of

# The block, its first and last index, and its two entries in the array's lists.
_OVERHEAD: Final = 144
_INDEXES_OVERHEAD: Final = 80


@mypyc_attr(acyclic=True)
class ArrayBlock:
    """Never empty, and never changed, so copies of an array share it."""

    def __init__(self, first: int, indexes: array[int] | None, values: ListBlock) -> None:
        """`indexes` ascend from `first`. They are None if, and only if, they leave no gap."""
        self.first = first
        self.last: int = first + int(values.count) - 1 if indexes is None else indexes[-1]
        self.values = values
        self._indexes = indexes

    def size(self) -> i64:
        size = _OVERHEAD + self.values.size
        return size if self._indexes is None else size + _INDEXES_OVERHEAD + 8 * self.values.count

    def rank(self, index: int) -> i64:
        """How many of its indexes are lower."""
        if index <= self.first:
            return 0
        if index > self.last:
            return self.values.count
        return index - self.first if self._indexes is None else bisect_left(self._indexes, index)

    def index_at(self, rank: i64) -> int:
        return self.first + int(rank) if self._indexes is None else self._indexes[rank]

    def has(self, index: int, rank: i64) -> bool:
        """`rank` is that of `index`."""
        return rank < self.values.count and self.index_at(rank) == index

    def value_at(self, rank: i64) -> bytes:
        return self.values.collect(rank, rank + 1, [])[0]

    def indexes(self) -> list[int]:
        return self.indexes_between(0, self.values.count)

    def indexes_between(self, start: i64, stop: i64) -> list[int]:
        """Those of a range of ranks."""
        if self._indexes is None:
            return [self.first + int(rank) for rank in range(start, stop)]
        return self._indexes[start:stop].tolist()

    def with_run(self, start: int, values: list[bytes]) -> ArrayBlock | None:
        """With consecutive indexes set, unless it would then have a gap or be too long."""
        if self._indexes is not None or not self.first <= start <= self.last + 1:
            return None
        rank = i64(start - self.first)
        stop = rank + len(values)
        if stop > BLOCK_ITEMS:
            return None
        return ArrayBlock(
            self.first, None, self._edited(rank, min(stop, self.values.count), values)
        )

    def with_value(self, rank: i64, value: bytes) -> ArrayBlock:
        return ArrayBlock(self.first, self._indexes, self._edited(rank, rank + 1, [value]))

    def with_entry(self, rank: i64, index: int, value: bytes) -> ArrayBlock:
        """For a block that has room, and lacks `index`."""
        values = self._edited(rank, rank, [value])
        if self._indexes is None and self.first - 1 <= index <= self.last + 1:
            return ArrayBlock(min(self.first, index), None, values)
        indexes = self._copy_indexes()
        indexes.insert(rank, index)
        return _block(indexes, values)

    def without(self, start: i64, stop: i64) -> ArrayBlock:
        """Without a range of ranks, which is not all of them."""
        values = self._edited(start, stop, [])
        if self._indexes is None and (start == 0 or stop == self.values.count):
            return ArrayBlock(self.index_at(stop) if start == 0 else self.first, None, values)
        indexes = self._copy_indexes()
        del indexes[start:stop]
        return _block(indexes, values)

    def _copy_indexes(self) -> array[int]:
        return array("Q", self.indexes()) if self._indexes is None else self._indexes[:]

    def _edited(self, start: i64, stop: i64, values: list[bytes]) -> ListBlock:
        edited = self.values.edited(start, stop, values)
        if edited is not None:
            return edited
        old = self.values.items()
        return block_of(old[:start] + values + old[stop:])


def array_block(indexes: list[int], values: list[bytes]) -> ArrayBlock:
    """Takes `values` over."""
    return _block(array("Q", indexes), block_of(values))


def _block(indexes: array[int], values: ListBlock) -> ArrayBlock:
    has_gaps = indexes[-1] - indexes[0] >= len(indexes)
    return ArrayBlock(indexes[0], indexes if has_gaps else None, values)
