"""The stream type: entries in blocks, counters, and consumer groups."""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.store import events
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.stream_block import (
    MAX_ID,
    StreamBlock,
    StreamEntry,
    empty_block,
    has_names,
)
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Delivery, Group
from slotwise.node.store.value import Value
from slotwise.node.wire.numbers import INT64_MAX

if TYPE_CHECKING:
    from slotwise.node.config.settings import Config

DEFAULT_BLOCK_ENTRIES: Final = 100
DEFAULT_BLOCK_BYTES: Final = 4096

# Adding an entry copies its block, so blocks stay small whatever the settings say.
_LARGEST_BLOCK: Final = 64 * 1024
_STREAM_SIZE: Final = 352
_GROUP_SIZE: Final = 640
_CONSUMER_SIZE: Final = 400
_DELIVERY_SIZE: Final = 160


@mypyc_attr(acyclic=True)
class Stream(Value):
    """Read the attributes freely; change them only through the methods."""

    def __init__(self) -> None:
        super().__init__(_STREAM_SIZE)
        # No block is empty.
        self.blocks: list[StreamBlock] = []
        self.count: i64 = 0
        self.last_id = 0
        self.entries_added = 0
        self.max_deleted_id = 0
        self.groups: dict[bytes, Group] = {}
        self._bases: list[int] = []

    def type_name(self) -> bytes:
        return b"stream"

    def event_class(self) -> i64:
        return events.STREAM

    def encoding(self, config: Config) -> bytes:
        return b"stream"

    def length(self) -> i64:
        """The work of freeing or saving it, so pending entries count too. XLEN is `count`."""
        length = self.count
        for group in self.groups.values():
            length += group.pending.count + len(group.consumers)
        return length

    def should_delete_key(self) -> bool:
        return False

    def copy(self) -> Stream:
        clone = Stream()
        clone._splice(0, 0, self.blocks)
        clone.set_counters(self.last_id, self.entries_added, self.max_deleted_id)
        for group in self.groups.values():
            clone_group = clone.add_group(group.name, group.last_id, group.entries_read)
            for consumer in group.consumers.values():
                clone.add_consumer(clone_group, consumer.name, consumer.seen_at, consumer.active_at)
            for delivery in group.pending.deliveries():
                clone.deliver(clone_group, delivery)
        return clone

    def free_some(self, count: i64) -> bool:
        while count > 0 and len(self.blocks) > 0:
            self.blocks.pop()
            count -= 4
        while count > 0 and len(self.groups) > 0:
            name, group = self.groups.popitem()
            count = _free_group(group, count - 1)
            if count <= 0:
                self.groups[name] = group
        return count > 0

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

    def set_counters(self, last_id: int, entries_added: int, max_deleted_id: int) -> None:
        if self.recording():
            self.on_undo(self.set_counters, self.last_id, self.entries_added, self.max_deleted_id)
        self.last_id = last_id
        # Counters stop at the largest number that a reply and an RDB file can hold.
        self.entries_added = min(entries_added, INT64_MAX)
        self.max_deleted_id = max_deleted_id

    def add_group(self, name: bytes, last_id: int, entries_read: int) -> Group:
        group = Group(name, last_id, entries_read)
        self._attach_group(group)
        return group

    def remove_group(self, group: Group) -> None:
        if self.recording():
            self.on_undo(self._attach_group, group)
        del self.groups[group.name]
        self.grow(-_group_size(group))

    def move_group(self, group: Group, last_id: int, entries_read: int) -> None:
        if self.recording():
            self.on_undo(self.move_group, group, group.last_id, group.entries_read)
        group.last_id = last_id
        group.entries_read = min(entries_read, INT64_MAX)

    def add_consumer(self, group: Group, name: bytes, seen_at: int, active_at: int) -> Consumer:
        consumer = Consumer(name, seen_at, active_at)
        self._attach_consumer(group, consumer)
        return consumer

    def remove_consumer(self, group: Group, consumer: Consumer) -> None:
        """Its pending entries go with it."""
        for delivery in consumer.pending.deliveries():
            self.acknowledge(group, delivery.id)
        if self.recording():
            self.on_undo(self._attach_consumer, group, consumer)
        del group.consumers[consumer.name]
        self.grow(-_CONSUMER_SIZE - bytes_size(consumer.name))

    def stamp_consumer(self, consumer: Consumer, seen_at: int, active_at: int) -> None:
        if self.recording():
            self.on_undo(self.stamp_consumer, consumer, consumer.seen_at, consumer.active_at)
        consumer.seen_at = seen_at
        consumer.active_at = active_at

    def deliver(self, group: Group, delivery: Delivery) -> None:
        """Make an entry pending, in place of any earlier delivery of it."""
        old = group.pending.put(delivery)
        group.consumers[delivery.owner].pending.put(delivery)
        if old is None:
            self.grow(_DELIVERY_SIZE)
        elif old.owner != delivery.owner:
            group.consumers[old.owner].pending.remove(old)
        if self.recording() and old is None:
            self.on_undo(self.acknowledge, group, delivery.id)
        elif self.recording():
            self.on_undo(self.deliver, group, old)

    def acknowledge(self, group: Group, entry_id: int) -> bool:
        delivery = group.pending.get(entry_id)
        if delivery is None:
            return False
        if self.recording():
            self.on_undo(self.deliver, group, delivery)
        group.pending.remove(delivery)
        group.consumers[delivery.owner].pending.remove(delivery)
        self.grow(-_DELIVERY_SIZE)
        return True

    def _attach_group(self, group: Group) -> None:
        if self.recording():
            self.on_undo(self.remove_group, group)
        self.groups[group.name] = group
        self.grow(_group_size(group))

    def _attach_consumer(self, group: Group, consumer: Consumer) -> None:
        if self.recording():
            self.on_undo(self.remove_consumer, group, consumer)
        group.consumers[consumer.name] = consumer
        self.grow(_CONSUMER_SIZE + bytes_size(consumer.name))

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


def _group_size(group: Group) -> i64:
    size = _GROUP_SIZE + bytes_size(group.name) + _DELIVERY_SIZE * group.pending.count
    for name in group.consumers:
        size += _CONSUMER_SIZE + bytes_size(name)
    return size


def _free_group(group: Group, budget: i64) -> i64:
    budget = group.pending.free_some(budget)
    while budget > 0 and len(group.consumers) > 0:
        name, consumer = group.consumers.popitem()
        budget = consumer.pending.free_some(budget - 1)
        if budget <= 0:
            group.consumers[name] = consumer
    return budget
