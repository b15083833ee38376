"""The stream type: entries, consumer groups and idempotent producers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.store import events
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.stream_block import MAX_ID
from slotwise.node.store.stream_entries import StreamEntries
from slotwise.node.store.stream_group import Consumer, Delivery, Group
from slotwise.node.store.stream_producers import NO_PRODUCERS, Producers
from slotwise.node.wire.numbers import INT64_MAX, format_int

if TYPE_CHECKING:
    from slotwise.node.config.settings import Config
    from slotwise.node.store.database import Database

_STREAM_SIZE: Final = 352
_GROUP_SIZE: Final = 960
_CONSUMER_SIZE: Final = 400
_DELIVERY_SIZE: Final = 192


@mypyc_attr(acyclic=True)
class Stream(StreamEntries):
    """Read the attributes freely; change them only through the methods."""

    def __init__(self) -> None:
        super().__init__(_STREAM_SIZE)
        self.groups: dict[bytes, Group] = {}
        self.producers = NO_PRODUCERS
        self._needs_newest_rdb = False

    def type_name(self) -> bytes:
        return b"stream"

    def event_class(self) -> i64:
        return events.STREAM

    def encoding(self, config: Config) -> bytes:
        return b"stream"

    def length(self) -> i64:
        """The work of freeing or saving it, so pending entries count too. XLEN is `count`."""
        length = self.count + self.producers.count
        for group in self.groups.values():
            length += group.pending.count + len(group.consumers)
        return length

    def prefetch(self, step: i64, member: bytes) -> i64:
        if step == 0 or len(self.blocks) == 0:
            return len(self.blocks) + len(self.groups) + len(self._bases) + (self.last_id > 0)
        block, group = self.blocks[-1], self.groups.get(member)
        if step == 1:
            return block.count + (self._bases[0] > 0)
        total: i64 = len(block.data) + len(block.names)
        return total if group is None else total + group.pending.count + len(group.consumers)

    def should_delete_key(self) -> bool:
        return False

    def needs_newest_rdb(self) -> bool:
        return self._needs_newest_rdb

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
        if self.producers is not NO_PRODUCERS:
            clone.set_producers(self.producers.copy())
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
        return self.producers.free_some(count) > 0

    def next_member_expiry(self) -> i64:
        return self.producers.deadlines.soonest

    def expire_members(self, db: Database, key: bytes, limit: i64) -> None:
        now = db.space.now
        count = self.expire_ids(db, key, now, limit)
        effect = [b"XCFGSET", key, b"EXPIRE", format_int(now), format_int(count)]
        db.space.effect_buffer.add(db.index, effect)

    def expire_ids(self, db: Database, key: bytes, now: i64, limit: int) -> int:
        """Forget up to `limit` of the producers' ids; returns how many."""
        count = self.producers.expire(self, now, limit)
        db.table.set_member_deadline(key, self.next_member_expiry())
        return count

    def record_id(self, producer: bytes, name: bytes, entry_id: int) -> None:
        if self.producers is NO_PRODUCERS:
            self.set_producers(NO_PRODUCERS.copy())
        self.producers.record(self, producer, name, entry_id)

    def reset_producers(self, duration: int, capacity: int) -> None:
        """Forget their ids, and keep their counters."""
        old = self.producers
        new = Producers(duration, capacity, old.added, old.duplicates)
        self.set_producers(NO_PRODUCERS if new.is_default() else new)

    def set_producers(self, producers: Producers) -> None:
        if self.recording():
            self.on_undo(self.set_producers, self.producers)
        self.grow(_own_size(producers) - _own_size(self.producers))
        self.producers = producers
        self._check_rdb_version()

    def read_by_all(self) -> int:
        """The id up to which every group has read."""
        return min([group.last_id for group in self.groups.values()], default=MAX_ID)

    def is_needed(self, entry_id: int) -> bool:
        """Whether some group has yet to read or acknowledge an entry."""
        return any(
            group.last_id < entry_id or group.pending.get(entry_id) is not None
            for group in self.groups.values()
        )

    def drop_references(self, entry_id: int) -> bool:
        """Acknowledge an entry in every group. Says whether it was pending in any."""
        found = False
        for group in self.groups.values():
            found = self.acknowledge(group, entry_id) or found
        return found

    def add_group(self, name: bytes, last_id: int, entries_read: int) -> Group:
        group = Group(name, last_id, entries_read)
        self._attach_group(group)
        return group

    def remove_group(self, group: Group) -> None:
        if self.recording():
            self.on_undo(self._attach_group, group)
        del self.groups[group.name]
        self.grow(-_group_size(group))
        if group.released > 0:
            self._check_rdb_version()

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
        had_released = group.released > 0
        old = group.put(delivery)
        if had_released != (group.released > 0):
            self._check_rdb_version()
        if old is None:
            self.grow(_DELIVERY_SIZE)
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
        group.remove(delivery)
        if delivery.owner is None and group.released == 0:
            self._check_rdb_version()
        self.grow(-_DELIVERY_SIZE)
        return True

    def _check_rdb_version(self) -> None:
        needs = self.producers is not NO_PRODUCERS
        needs = needs or any(group.released > 0 for group in self.groups.values())
        if needs != self._needs_newest_rdb:
            self._needs_newest_rdb = needs
            self.account.newest_rdb_values += 1 if needs else -1

    def _attach_group(self, group: Group) -> None:
        if self.recording():
            self.on_undo(self.remove_group, group)
        self.groups[group.name] = group
        self.grow(_group_size(group))
        if group.released > 0:
            self._check_rdb_version()

    def _attach_consumer(self, group: Group, consumer: Consumer) -> None:
        if self.recording():
            self.on_undo(self.remove_consumer, group, consumer)
        group.consumers[consumer.name] = consumer
        self.grow(_CONSUMER_SIZE + bytes_size(consumer.name))


def _own_size(producers: Producers) -> i64:
    return i64(0) if producers is NO_PRODUCERS else producers.size


def _group_size(group: Group) -> i64:
    size = _GROUP_SIZE + bytes_size(group.name) + _DELIVERY_SIZE * group.pending.count
    for name in group.consumers:
        size += _CONSUMER_SIZE + bytes_size(name)
    return size


def _free_group(group: Group, budget: i64) -> i64:
    budget = group.by_time.free_some(group.pending.free_some(budget))
    while budget > 0 and len(group.consumers) > 0:
        name, consumer = group.consumers.popitem()
        budget = consumer.pending.free_some(budget - 1)
        if budget <= 0:
            group.consumers[name] = consumer
    return budget
