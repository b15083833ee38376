"""The array type: values at any 64-bit indexes, at a cost that depends only on how many there are.

The values stand in blocks, in the order of their indexes. A full block splits, and neighbours
merge once they would fit in half a block.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.config.settings import Config
from slotwise.node.store import events
from slotwise.node.store.array_block import ArrayBlock, array_block
from slotwise.node.store.list_blocks import BLOCK_ITEMS
from slotwise.node.store.value import Value

MAX_INDEX: Final = 18446744073709551614

_OVERHEAD: Final = 208
_HALF: Final = BLOCK_ITEMS // 2


@mypyc_attr(acyclic=True)
class SparseArray(Value):
    def __init__(self) -> None:
        super().__init__(_OVERHEAD)
        # Where ARINSERT writes next. Past MAX_INDEX, it cannot.
        self.cursor = 0
        self._count: i64 = 0
        self._blocks: list[ArrayBlock] = []
        self._firsts: list[int] = []

    def type_name(self) -> bytes:
        return b"array"

    def event_class(self) -> i64:
        return events.ARRAY

    def encoding(self, config: Config) -> bytes:
        return b"sliced-array"

    def needs_newest_rdb(self) -> bool:
        return True

    def length(self) -> i64:
        return self._count

    def prefetch(self, step: i64, member: bytes) -> i64:
        if step == 0 or len(self._blocks) == 0:
            return len(self._blocks) + len(self._firsts)
        values = self._blocks[-1].values
        return values.count + (self._firsts[0] > 0) if step == 1 else len(values.content)

    def copy(self) -> SparseArray:
        clone = SparseArray()
        clone.size, clone.cursor, clone._count = self.size, self.cursor, self._count
        clone._blocks, clone._firsts = self._blocks.copy(), self._firsts.copy()
        return clone

    def free_some(self, count: i64) -> bool:
        while count > 0 and len(self._blocks) > 0:
            count -= self._blocks.pop().values.count
            self._firsts.pop()
        return len(self._blocks) == 0

    def span(self) -> int:
        """The highest index plus one."""
        return self._blocks[-1].last + 1 if len(self._blocks) > 0 else 0

    def get(self, index: int) -> bytes | None:
        if len(self._blocks) == 0:
            return None
        block = self._blocks[self._number_of(index)]
        rank = block.rank(index)
        return block.value_at(rank) if block.has(index, rank) else None

    def blocks(self, start: int, end: int) -> Iterator[ArrayBlock]:
        """Those that may hold indexes from `start` to `end`, in that direction."""
        if len(self._blocks) > 0:
            number, last = self._number_of(start), self._number_of(end)
            while number != last:
                yield self._blocks[number]
                number += 1 if number < last else -1
            yield self._blocks[last]

    def scan(self, start: int, end: int) -> Iterator[tuple[list[int], list[bytes]]]:
        """The indexes and values from `start` to `end`, in that direction, a block at a time."""
        for block in self.blocks(start, end):
            low, high = block.rank(min(start, end)), block.rank(max(start, end) + 1)
            indexes, values = block.indexes_between(low, high), block.values.collect(low, high, [])
            if start > end:
                indexes.reverse()
                values.reverse()
            yield indexes, values

    def values(self, start: int, end: int) -> Iterator[bytes]:
        """`scan` without the indexes, and one at a time."""
        for block in self.blocks(start, end):
            low, high = block.rank(min(start, end)), block.rank(max(start, end) + 1)
            values = block.values.collect(low, high, [])
            if start > end:
                values.reverse()
            for value in values:  # noqa: UP028  `yield from` compiles to far slower code.
                yield value

    def between(self, low: int, high: int) -> list[bytes | None]:
        """What each index from `low` to `high` holds."""
        found: list[bytes | None] = [None] * (high - low + 1)
        for indexes, values in self.scan(low, high):
            for position in range(len(values)):
                found[indexes[position] - low] = values[position]
        return found

    def count_between(self, low: int, high: int) -> i64:
        count: i64 = 0
        for block in self.blocks(low, high):
            count += block.rank(high + 1) - block.rank(low)
        return count

    def seek(self, cursor: int) -> None:
        if self.recording():
            self.on_undo(self.seek, self.cursor)
        self.cursor = cursor

    def set(self, index: int, value: bytes) -> None:
        if len(self._blocks) == 0:
            self._splice(0, 0, [array_block([index], [value])])
        else:
            number = self._number_of(index)
            block = self._blocks[number]
            rank = block.rank(index)
            if block.has(index, rank):
                if self.recording():
                    self.on_undo(self.set, index, block.value_at(rank))
                self._replace(number, block.with_value(rank, value))
                return
            self._insert(number, rank, index, value)
        if self.recording():
            self.on_undo(self.remove, index, index)

    def set_run(self, start: int, values: list[bytes]) -> None:
        """Set consecutive indexes."""
        if len(values) < 4:
            for position in range(len(values)):
                self.set(start + position, values[position])
        elif not self._set_run_in_block(start, values):
            self.remove(start, start + len(values) - 1)
            self.add(list(range(start, start + len(values))), values)

    def add(self, indexes: list[int], values: list[bytes]) -> None:
        """Add at ascending indexes, from the first to the last of which nothing is held."""
        if self.recording():
            self.on_undo(self.remove, indexes[0], indexes[-1])
        start: i64 = 0
        stop: i64 = 0
        if len(self._blocks) > 0:
            start = self._number_of(indexes[0])
            stop = start + 1
            block = self._blocks[start]
            rank, old_indexes = block.rank(indexes[0]), block.indexes()
            old_values = block.values.items()
            indexes = old_indexes[:rank] + indexes + old_indexes[rank:]
            values = old_values[:rank] + values + old_values[rank:]
        blocks = [
            array_block(indexes[at : at + BLOCK_ITEMS], values[at : at + BLOCK_ITEMS])
            for at in range(0, len(values), BLOCK_ITEMS)
        ]
        self._splice(start, stop, blocks)
        self._merge_with_next(start + len(blocks) - 1)

    def remove(self, low: int, high: int) -> None:
        if len(self._blocks) == 0:
            return
        first, last = self._number_of(low), self._number_of(high)
        kept: list[ArrayBlock] = []
        for number in range(first, last + 1):
            block = self._blocks[number]
            start, stop = block.rank(low), block.rank(high + 1)
            if start == stop:
                kept.append(block)
                continue
            if self.recording():
                values = block.values.collect(start, stop, [])
                self.on_undo(self.add, block.indexes_between(start, stop), values)
            if stop - start < block.values.count:
                kept.append(block.without(start, stop))
        self._splice(first, last + 1, kept)
        number = first + len(kept)
        while number >= first:
            number -= 1
            self._merge_with_next(number)

    def _set_run_in_block(self, start: int, values: list[bytes]) -> bool:
        """If the run overwrites or extends one block that has no gaps."""
        if len(self._blocks) == 0 or self.recording():
            return False
        number = self._number_of(start)
        if number + 1 < len(self._blocks) and start + len(values) > self._firsts[number + 1]:
            return False
        block = self._blocks[number].with_run(start, values)
        if block is not None:
            self._replace(number, block)
        return block is not None

    def _number_of(self, index: int) -> i64:
        """The last block that starts at or before `index`, or else the first."""
        return max(bisect_right(self._firsts, index) - 1, 0)

    def _insert(self, number: i64, rank: i64, index: int, value: bytes) -> None:
        block = self._blocks[number]
        if block.values.count < BLOCK_ITEMS:
            self._replace(number, block.with_entry(rank, index, value))
        elif rank == 0 or (rank == BLOCK_ITEMS and number == len(self._blocks) - 1):
            # An array that grows at an end leaves its blocks full.
            number += 1 if rank > 0 else 0
            self._splice(number, number, [array_block([index], [value])])
        else:
            indexes, values = block.indexes(), block.values.items()
            indexes.insert(rank, index)
            values.insert(rank, value)
            lower = array_block(indexes[:_HALF], values[:_HALF])
            self._splice(number, number + 1, [lower, array_block(indexes[_HALF:], values[_HALF:])])

    def _merge_with_next(self, number: i64) -> None:
        if 0 <= number < len(self._blocks) - 1:
            lower, upper = self._blocks[number], self._blocks[number + 1]
            if lower.values.count + upper.values.count <= _HALF:
                values = lower.values.items() + upper.values.items()
                merged = array_block(lower.indexes() + upper.indexes(), values)
                self._splice(number, number + 2, [merged])

    def _replace(self, number: i64, block: ArrayBlock) -> None:
        old = self._blocks[number]
        self._count += block.values.count - old.values.count
        self.grow(block.size() - old.size())
        self._blocks[number], self._firsts[number] = block, block.first

    def _splice(self, start: i64, stop: i64, blocks: list[ArrayBlock]) -> None:
        for old in self._blocks[start:stop]:
            self._count -= old.values.count
            self.grow(-old.size())
        for block in blocks:
            self._count += block.values.count
            self.grow(block.size())
        self._blocks[start:stop] = blocks
        self._firsts[start:stop] = [block.first for block in blocks]
