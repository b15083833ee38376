"""A stream's entries, in blocks, and its counters."""

from bisect import bisect_right
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.stream_block import (
    MAX_ID,
    StreamBlock,
    StreamEntry,
    empty_block,
    has_names,
)
from slotwise.node.store.stream_group import UNKNOWN
from slotwise.node.store.value import Value
from slotwise.node.wire.numbers import INT64_MAX

DEFAULT_BLOCK_ENTRIES: Final = 100
DEFAULT_BLOCK_BYTES: Final = 4096

# Adding an entry copies its block, so blocks stay small whatever the settings say.
_LARGEST_BLOCK: Final = 64 * 1024


@mypyc_attr(acyclic=True)
class StreamEntries(Value):
    def __init__(self, size: i64) -> None:
        super().__init__(size)
        # No block is empty.
        self.blocks: list[StreamBlock] = []
        self.count: i64 = 0
        self.last_id = 0
        self.entries_added = 0
        self.max_deleted_id = 0
        self._bases: list[int] = []

    def first_id(self) -> int:
        """0 if there are no entries."""
        return self.blocks[0].first_id() if self.count else 0

    def between(self, low: int, high: int, limit: int) -> list[StreamEntry]:
        """The first `limit` entries with ids from `low` to `high`."""
        found: list[StreamEntry] = []
        index = max(0, bisect_right(self._bases, low) - 1)
        while index < len(self.blocks) and len(found) < limit and self._bases[index] <= high:
            block = self.blocks[index]
            if block.last >= low:
                block.collect(block.offsets(low, high, limit - len(found)), found)
            index += 1
        return found

    def between_reversed(self, low: int, high: int, limit: int) -> list[StreamEntry]:
        found: list[StreamEntry] = []
        index = bisect_right(self._bases, high) - 1
        while index >= 0 and len(found) < limit and self.blocks[index].last >= low:
            block = self.blocks[index]
            offsets = block.offsets(low, high, block.count)
            offsets.reverse()
            block.collect(offsets[: min(limit - len(found), len(offsets))], found)
            index -= 1
        return found

    def entry(self, entry_id: int) -> StreamEntry | None:
        found = self.between(entry_id, entry_id, 1)
        return found[0] if found else None

    def position_of(self, entry_id: int) -> int:
        """How many entries were ever added up to an id, or UNKNOWN if deletions hide that."""
        if self.entries_added == 0:
            return 0
        if entry_id > self.last_id:
            return UNKNOWN
        if self.count == 0:
            return self.entries_added
        if 0 < entry_id < self.max_deleted_id:
            return UNKNOWN
        if entry_id == self.last_id:
            return self.entries_added
        first = self.first_id()
        if self.max_deleted_id >= first or entry_id > first:
            return UNKNOWN
        return self.entries_added - int(self.count) + (1 if entry_id == first else 0)

    def has_gap_from(self, entry_id: int) -> bool:
        """Whether an entry at or after an id may have been deleted."""
        return self.count > 0 and self.max_deleted_id > 0 and entry_id <= self.max_deleted_id

    def append(
        self,
        entry_id: int,
        fields: list[bytes],
        block_entries: i64 = DEFAULT_BLOCK_ENTRIES,
        block_bytes: i64 = DEFAULT_BLOCK_BYTES,
    ) -> None:
        """`entry_id` must be above `last_id`. A block limit of 0 is no limit."""
        end: i64 = len(self.blocks)
        if end > 0 and _has_room(self.blocks[-1], fields, block_entries, block_bytes):
            self._replace(end - 1, self.blocks[-1].with_entry(entry_id, fields))
        else:
            is_alike = end > 0 and has_names(fields, self.blocks[-1].names)
            block = empty_block(entry_id, self.blocks[-1].names if is_alike else fields[::2])
            self._splice(end, end, [block.with_entry(entry_id, fields)])
        self.set_counters(entry_id, self.entries_added + 1, self.max_deleted_id)

    def delete(self, entry_id: int) -> bool:
        index = bisect_right(self._bases, entry_id) - 1
        offsets = self.blocks[index].offsets(entry_id, entry_id, 1) if index >= 0 else []
        if not offsets:
            return False
        self._cut(index, offsets[0], 1)
        self.set_counters(self.last_id, self.entries_added, max(self.max_deleted_id, entry_id))
        return True

    def trim(self, keep: int, below: int, whole_blocks: bool, limit: int) -> int:
        """Remove the oldest entries while over `keep` remain and their ids are under `below`,
        `limit` at most. Returns how many went."""
        before = int(self.count)
        allowed = min(before - keep, limit)
        index = 0
        while index < len(self.blocks):
            block = self.blocks[index]
            if int(block.count) > allowed or block.last >= below:
                break
            allowed -= int(block.count)
            index += 1
        if index > 0:
            self._splice(0, index, [])
        if allowed > 0 and self.count > 0 and not whole_blocks:
            self._cut(0, 0, len(self.blocks[0].offsets(0, min(below - 1, MAX_ID), allowed)))
        return before - int(self.count)

    def trim_ids(self, ids: list[int]) -> None:
        """Remove these entries, given in order. Unlike `delete`, this keeps `max_deleted_id`."""
        start = bisect_right(self._bases, ids[0]) - 1
        stop = bisect_right(self._bases, ids[-1])
        kept: list[StreamBlock] = []
        done = 0
        for block in self.blocks[start:stop]:
            end = bisect_right(ids, block.last, done)
            if end - done < int(block.count):
                kept.append(block.without_ids(ids[done:end]))
            done = end
        self._splice(start, stop, kept)

    def set_counters(self, last_id: int, entries_added: int, max_deleted_id: int) -> None:
        if self.recording():
            self.on_undo(self.set_counters, self.last_id, self.entries_added, self.max_deleted_id)
        self.last_id = last_id
        # Counters stop at the largest number that a reply and an RDB file can hold.
        self.entries_added = min(entries_added, INT64_MAX)
        self.max_deleted_id = max_deleted_id

    def _cut(self, index: int, offset: int, count: int) -> None:
        block = self.blocks[index].without(offset, count)
        if block.count:
            self._replace(index, block)
        else:
            self._splice(index, index + 1, [])

    def _replace(self, index: i64, block: StreamBlock) -> None:
        """`block` has the base of the one whose place it takes."""
        old, self.blocks[index] = self.blocks[index], block
        if self.recording():
            self.on_undo(self._replace, index, old)
        self.count += block.count - old.count
        self.grow(block.size() - old.size())

    def _splice(self, start: int, stop: int, blocks: list[StreamBlock]) -> None:
        if self.recording():
            self.on_undo(self._splice, start, start + len(blocks), self.blocks[start:stop])
        for index in range(start, stop):
            self._account(self.blocks[index], -1)
        for block in blocks:
            self._account(block, 1)
        self.blocks[start:stop] = blocks
        self._bases[start:stop] = [block.base for block in blocks]

    def _account(self, block: StreamBlock, sign: i64) -> None:
        self.count += sign * block.count
        self.grow(sign * block.size())


def _has_room(
    block: StreamBlock, fields: list[bytes], block_entries: i64, block_bytes: i64
) -> bool:
    weight = block.weight
    for field in fields:
        weight += len(field)
    return not (weight >= _LARGEST_BLOCK or 0 < block_bytes <= weight) and not (
        0 < block_entries <= block.added
    )
