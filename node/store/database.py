"""One numbered database as commands see it: with lazy expiry and change notifications."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, TypeVar

from mypy_extensions import i32, i64

from slotwise.node.store import events
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.records import PACKED, STRING
from slotwise.node.store.slot import NEVER, Slot
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Stored, Value
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import Reply

if TYPE_CHECKING:
    from slotwise.node.store.keyspace import Keyspace

KEEP_DEADLINE: Final = -1
WRONG_TYPE: Final = "WRONGTYPE Operation against a key holding the wrong kind of value"

Kind = TypeVar("Kind", bound=Value)


def _event_class(value: Stored) -> i64:
    if isinstance(value, Value):
        return value.event_class()
    return events.STRING


class Database:
    """A write handler changes a key, then calls `changed` (or `edited`) once for it."""

    def __init__(self, space: Keyspace, index: i64, table: KeyTable) -> None:
        self.space = space
        self.index = index
        self.table = table
        # Routing and each step of a command ask for the slot of the same key object.
        self._last_key = b""
        self._last_number: i64 = table.number_of(b"")
        # Where `_locate` found its key.
        self._position: i64 = 0

    def slot_number(self, key: bytes) -> i64:
        if key is not self._last_key:
            self._last_key = key
            self._last_number = self.table.number_of(key)
        return self._last_number

    def get(self, key: bytes) -> Stored | None:
        """Look a key up, and update its LRU or LFU stamp."""
        slot = self._locate_used(key)
        return None if slot is None else self._value(slot, key)

    def inspect(self, key: bytes) -> Stored | None:
        """Look a key up without making it recently used, as TYPE does."""
        slot = self._locate_counted(key)
        return None if slot is None else self._value(slot, key)

    def exists(self, key: bytes) -> bool:
        """`inspect` for a caller that does not need the value."""
        return self._locate_counted(key) is not None

    def reply_with_string(self, key: bytes, reply: Reply) -> bool:
        """Look a key up as `get` does, and answer with its string or a null. For a value of
        another type, this answers nothing and says False."""
        slot = self._locate_used(key)
        if slot is None:
            reply.null()
        elif not slot.reply_with(self._position, reply):
            value = self._value(slot, key)
            if not isinstance(value, (bytes, Buffer)):
                return False
            reply.bulk(value if isinstance(value, bytes) else bytes(value.content))
        return True

    def contains(self, key: bytes) -> bool:
        """Unlike `get`, this counts no hit or miss and does not touch the key."""
        return self._locate(key) is not None

    def find(self, key: bytes, kind: type[Kind]) -> Kind | None:
        """The value, if there is one. Raises WRONGTYPE if it is of another type."""
        value = self.get(key)
        if value is None:
            return None
        if type(value) is not kind:
            raise CommandError(WRONG_TYPE)
        return value

    def find_text(self, key: bytes) -> bytes | Buffer | None:
        value = self.get(key)
        if value is None or isinstance(value, (bytes, Buffer)):
            return value
        raise CommandError(WRONG_TYPE)

    def find_string(self, key: bytes) -> bytes | None:
        value = self.find_text(key)
        return bytes(value.content) if isinstance(value, Buffer) else value

    def open_buffer(self, key: bytes) -> Buffer:
        """The string under `key` in the form that changes in place, created if it is absent."""
        value = self.find_text(key)
        if isinstance(value, Buffer):
            return value
        buffer = Buffer(value or b"")
        self.put(key, buffer, KEEP_DEADLINE)
        return buffer

    def put(self, key: bytes, value: Stored, deadline: i64 = 0) -> None:
        """Store `value`, which no other key holds."""
        self._put(self._locate(key), key, value, deadline)

    def overwrite(self, key: bytes, value: Stored, deadline: i64 = 0) -> None:
        """`put` for a value that does not derive from the old one, as in SET."""
        slot = self._locate(key)
        old: Stored | None = None
        if slot is not None and len(self.space.listeners) > 0:
            # Only its type matters.
            old = b"" if slot.form(self._position) == STRING else slot.value(self._position)
        self._put(slot, key, value, deadline)
        self.notify_overwritten(key, old, value)

    def take(self, key: bytes) -> Stored | None:
        """Remove a key and hand over its value."""
        slot = self._locate(key)
        if slot is None:
            return None
        value = slot.value(self._position)
        self.table.remove(slot, self._position)
        return value

    def delete(self, key: bytes) -> bool:
        """Remove a key, and announce that as `del`."""
        slot = self._locate(key)
        if slot is None:
            return False
        self.space.lazy_free.discard(slot.held(self._position))
        self.table.remove(slot, self._position)
        self.changed(key, events.GENERIC, b"del")
        return True

    def store_result(self, key: bytes, value: Value, event: bytes) -> None:
        """Save what a STORE command computed; an empty result deletes the key."""
        if value.should_delete_key():
            self.delete(key)
        else:
            self.overwrite(key, value)
            self.changed(key, value.event_class(), event)

    def deadline(self, key: bytes) -> i64:
        """When the key expires, or 0."""
        slot = self._locate(key)
        return i64(0) if slot is None else slot.deadline(self._position)

    def set_deadline(self, key: bytes, deadline: i64) -> None:
        slot = self._locate(key)
        if slot is not None:
            self.table.set_deadline(slot, self._position, deadline)

    def memory(self, key: bytes) -> i64:
        """What the key and its value count for, or 0."""
        slot = self._locate(key)
        return i64(0) if slot is None else slot.memory(self._position)

    def stamp(self, key: bytes) -> i32:
        slot = self._locate(key)
        return i32(0) if slot is None else slot.stamp(self._position)

    def set_stamp(self, key: bytes, stamp: i32) -> None:
        slot = self._locate(key)
        if slot is not None:
            slot.set_stamp(self._position, stamp)

    def changed(self, key: bytes, event_class: i64, event: bytes) -> None:
        """Have the command logged, and tell watchers, blocked clients and subscribers."""
        self.space.changes += 1
        self._notify_changed(key, event_class, event)

    def edited(
        self, key: bytes, value: Value, event: bytes, members: list[bytes] | None = None
    ) -> None:
        """`changed` for a value that was changed in place. An emptied one loses its key. For a
        hash, `members` are the fields that changed, needed only while `space.names_fields`."""
        self.changed(key, value.event_class(), event)
        if self.space.names_fields and members is not None and value.event_class() == events.HASH:
            self.notify(key, events.FIELDS, events.with_fields(event, members))
        self._after_edit(key, value)

    def notify(self, key: bytes, event_class: i64, event: bytes) -> None:
        """Only publish a keyspace event."""
        for listener in self.space.listeners:
            listener.key_event(self, key, event_class, event)

    def notify_overwritten(self, key: bytes, old: Stored | None, new: Stored) -> None:
        if old is not None:
            self.notify(key, events.OVERWRITTEN, b"overwritten")
            if _event_class(old) != _event_class(new):
                self.notify(key, events.TYPE_CHANGED, b"type_changed")

    def flush(self) -> None:
        old = self.table
        self.replace_table(KeyTable(self.space.undo, old.width) if old.count else old)
        self.space.lazy_free.discard_table(old)
        self.space.changes += 1

    def replace_table(self, table: KeyTable) -> None:
        old, self.table = self.table, table
        if self.space.undo.recording:
            self.space.undo.note(self.replace_table, old)
        for listener in self.space.listeners:
            listener.table_replaced(self, old)

    def remove_and_log(self, slot: Slot, position: i64, event_class: i64, event: bytes) -> None:
        """Remove an expired or evicted key, and log a DEL for it."""
        key = slot.key(position)
        self._before_change(key)
        self.space.lazy_free.discard(slot.held(position))
        self.table.remove(slot, position)
        self.space.effect_buffer.add(self.index, [b"DEL", key])
        self._notify_changed(key, event_class, event)

    def expire(self, slot: Slot, position: i64) -> None:
        self.space.expired_keys += 1
        self.remove_and_log(slot, position, events.EXPIRED, b"expired")

    def expire_members(self, key: bytes, value: Value, limit: i64) -> None:
        self._before_change(key)
        value.expire_members(self, key, limit)

    def members_expired(self, key: bytes, value: Value, event: bytes, members: list[bytes]) -> None:
        """Like `edited`, but does not cause the running command to be logged."""
        changes = self.space.changes
        self.edited(key, value, event, members)
        self.space.changes = changes

    def _put(self, slot: Slot | None, key: bytes, value: Stored, deadline: i64) -> None:
        """`slot` is what `_locate` has just given."""
        space = self.space
        table = self.table
        if slot is None:
            stamp = space.usage.first(space.now)
            table.add(self.slot_number(key), key, value, stamp, max(deadline, 0))
            self.notify(key, events.NEW, b"new")
        else:
            position = self._position
            space.lazy_free.discard(slot.held(position))
            table.replace(slot, position, value)
            if not space.usage.by_frequency:
                slot.set_stamp(position, space.usage.first(space.now))
            if deadline > 0 or (deadline == 0 and slot.expiring > 0):
                table.set_deadline(slot, position, deadline)
        if not isinstance(value, bytes):
            space.packer.note_new(self.index, key, space.now)

    def _value(self, slot: Slot, key: bytes) -> Stored:
        """Of the key that `_locate` has just found, in the form that commands can change."""
        if slot.form(self._position) != PACKED:
            return slot.value(self._position)
        value = self.table.unpack(slot, self._position)
        self.space.packer.note_unpacked(self.index, key, value.size, self.space.now)
        return value

    def _after_edit(self, key: bytes, value: Value) -> None:
        if not value.should_delete_key():
            self.table.set_member_deadline(key, value.next_member_expiry())
            return
        slot = self.table.slots[self.slot_number(key)]
        if slot is not None and slot.find(key) >= 0:
            self.table.remove(slot, slot.find(key))
            self.notify(key, events.GENERIC, b"del")

    def _notify_changed(self, key: bytes, event_class: i64, event: bytes) -> None:
        for listener in self.space.listeners:
            listener.key_changed(self, key)
            listener.key_event(self, key, event_class, event)

    def _before_change(self, key: bytes) -> None:
        for listener in self.space.listeners:
            listener.before_change(self, key)

    def _locate_used(self, key: bytes) -> Slot | None:
        space = self.space
        slot = self._locate_counted(key)
        if slot is not None and space.touching:
            position = self._position
            slot.set_stamp(position, space.usage.touched(slot.stamp(position), space.now))
        return slot

    def _locate_counted(self, key: bytes) -> Slot | None:
        space = self.space
        slot = self._locate(key)
        if space.counting:
            if slot is None:
                space.misses += 1
                self.notify(key, events.MISS, b"keymiss")
            else:
                space.hits += 1
        return slot

    def _locate(self, key: bytes) -> Slot | None:
        """The slot of a live key, with its place there in `_position`."""
        space = self.space
        if space.writing:
            self._before_change(key)
        slot = self.table.slots[self.slot_number(key)]
        if slot is None:
            return None
        position = slot.find(key)
        if position < 0:
            return None
        if slot.expiring > 0 and 0 < slot.deadline(position) < space.now and space.expires():
            if space.removes_expired and not space.is_locked(key):
                self.expire(slot, position)
            return None
        if self.table.member_deadlines.is_due(space.now) and self._members_expire(slot, position):
            return self._locate(key)
        self._position = position
        return slot

    def _members_expire(self, slot: Slot, position: i64) -> bool:
        space = self.space
        value = slot.held(position)
        if value is None or not space.expires() or not space.removes_expired:
            return False
        if not 0 < value.next_member_expiry() <= space.now or space.is_locked(slot.key(position)):
            return False
        self.expire_members(slot.key(position), value, NEVER)
        return True
