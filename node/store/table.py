"""All keys of one database, by slot. Keys change only through these methods."""

from typing import Final

from librt.random import Random
from mypy_extensions import i32, i64

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.store.accounting import MemoryAccount, UndoLog, bytes_size
from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.slot import NEVER, Slot
from slotwise.node.store.value import UNATTACHED, Stored, Value, size_of

# A key's share of its slot's dict and arrays, and what an occupied slot costs by itself.
KEY_OVERHEAD: Final = 72
_SLOT_OVERHEAD: Final = 480
_SLOT_BITS: Final = 14


class KeyTable:
    """Knows nothing of the time: expired keys stay until the Database removes them."""

    def __init__(self, undo: UndoLog, width: i64) -> None:
        """With a `width` below the number of hash slots, several share each Slot."""
        self.width = width
        self.account = MemoryAccount(undo)
        self.slots: list[Slot | None] = [None] * width
        self.occupied: list[Slot] = []
        self.count: i64 = 0
        self.expiring: i64 = 0
        # No key's deadline is earlier than this.
        self.earliest: i64 = NEVER
        # For each key whose members expire, when the first one does.
        self.member_deadlines: Deadlines[bytes] = Deadlines()
        self._is_occupied = bytearray(width)

    def number_of(self, key: bytes) -> i64:
        return key_slot(key) & (self.width - 1)

    def add(self, number: i64, key: bytes, value: Stored, stamp: i32, deadline: i64) -> None:
        """Store a key that is absent from slot `number`, which is its slot."""
        slot = self.slots[number]
        if slot is None:
            slot = Slot(number)
            self._open_slot(slot)
        position = slot.add(key, value, stamp)
        self.count += 1
        self.account.used += KEY_OVERHEAD + bytes_size(key)
        self._attach(key, value)
        if deadline:
            self._store_deadline(slot, position, deadline)
        if self.account.undo.recording:
            self.account.undo.note(self._restore, key, None, 0, 0)

    def replace(self, slot: Slot, position: i64, value: Stored) -> None:
        self._note_state(slot, position)
        key = slot.keys[position]
        self._detach(key, slot.values[position])
        slot.values[position] = value
        self._attach(key, value)

    def remove(self, slot: Slot, position: i64) -> None:
        if self.account.undo.recording:
            self.account.undo.note(self._put_back, slot.number, position)
        self._note_state(slot, position)
        key = slot.keys[position]
        self._store_deadline(slot, position, 0)
        self._detach(key, slot.values[position])
        self.account.used -= KEY_OVERHEAD + bytes_size(key)
        self.count -= 1
        slot.remove(position)
        if len(slot.keys) == 0:
            self._close_slot(slot)

    def set_deadline(self, slot: Slot, position: i64, deadline: i64) -> None:
        self._note_state(slot, position)
        self._store_deadline(slot, position, deadline)

    def set_member_deadline(self, key: bytes, when: i64) -> None:
        deadlines = self.member_deadlines
        if when or deadlines.soonest:
            if self.account.undo.recording:
                self.account.undo.note(self.set_member_deadline, key, deadlines.get(key))
            deadlines.set(key, when)

    def take_slot(self, number: i64) -> Slot | None:
        """Remove all keys of a slot at once. They stay in it, for whoever may still read them."""
        slot = self.slots[number]
        if slot is not None:
            self._close_slot(slot)
            self.count -= len(slot.keys)
            self.expiring -= slot.expiring
            for position, key in enumerate(slot.keys):
                self.account.used -= KEY_OVERHEAD + bytes_size(key)
                self._detach(key, slot.values[position])
        return slot

    def put_slot(self, slot: Slot) -> None:
        """Adopt what `take_slot` gave, where there is no key of that slot."""
        self._open_slot(slot)
        self.count += len(slot.keys)
        self.expiring += slot.expiring
        self.earliest = min(self.earliest, slot.earliest)
        for position, key in enumerate(slot.keys):
            self.account.used += KEY_OVERHEAD + bytes_size(key)
            self._attach(key, slot.values[position])

    def peek(self, key: bytes) -> Stored | None:
        """The value under `key`, expired or not."""
        slot = self.slots[self.number_of(key)]
        if slot is None:
            return None
        position = slot.find(key)
        return None if position < 0 else slot.values[position]

    def random_slot(self, random: Random) -> Slot:
        return self.occupied[random.randrange(len(self.occupied))]

    def next_occupied(self, number: int) -> Slot | None:
        """The first occupied slot from `number` on."""
        found = self._is_occupied.find(1, number)
        return None if found < 0 else self.slots[found]

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        """Up to `count` keys and the next cursor, which is 0 at the end. A cursor's low bits
        name a slot; the rest says how many of its keys remain, with 0 for all."""
        number = cursor & (SLOT_COUNT - 1)
        remaining = cursor >> _SLOT_BITS
        found: list[bytes] = []
        while (slot := self.next_occupied(number)) is not None:
            if len(found) == count:
                return int(slot.number), found
            stop = len(slot.keys)
            if remaining and slot.number == number:
                stop = min(stop, remaining)
            start = max(0, stop - (count - len(found)))
            found += slot.keys[start:stop]
            if start > 0:
                return start << _SLOT_BITS | int(slot.number), found
            number, remaining = slot.number + 1, 0
        return 0, found

    def _open_slot(self, slot: Slot) -> None:
        slot.rank = len(self.occupied)
        self.slots[slot.number] = slot
        self.occupied.append(slot)
        self._is_occupied[slot.number] = 1
        self.account.used += _SLOT_OVERHEAD

    def _close_slot(self, slot: Slot) -> None:
        last = self.occupied.pop()
        if last is not slot:
            last.rank = slot.rank
            self.occupied[slot.rank] = last
        self.slots[slot.number] = None
        self._is_occupied[slot.number] = 0
        self.account.used -= _SLOT_OVERHEAD

    def _attach(self, key: bytes, value: Stored) -> None:
        self.account.used += size_of(value)
        if isinstance(value, Value):
            value.account = self.account
            self.account.newest_rdb_values += 1 if value.needs_newest_rdb() else 0
            self.set_member_deadline(key, value.next_member_expiry())

    def _detach(self, key: bytes, value: Stored) -> None:
        self.account.used -= size_of(value)
        if isinstance(value, Value):
            value.account = UNATTACHED
            self.account.newest_rdb_values -= 1 if value.needs_newest_rdb() else 0
            self.set_member_deadline(key, 0)

    def _store_deadline(self, slot: Slot, position: i64, deadline: i64) -> None:
        change: i64 = (1 if deadline else 0) - (1 if slot.deadline(position) else 0)
        slot.expiring += change
        self.expiring += change
        slot.set_deadline(position, deadline)
        if deadline:
            slot.earliest = min(slot.earliest, deadline)
            self.earliest = min(self.earliest, deadline)

    def _note_state(self, slot: Slot, position: i64) -> None:
        if self.account.undo.recording:
            key = slot.keys[position]
            # `_restore` takes the member deadline from the value, which may not be restored yet.
            self.account.undo.note(self.set_member_deadline, key, self.member_deadlines.get(key))
            self.account.undo.note(
                self._restore,
                key,
                slot.values[position],
                slot.stamps[position],
                slot.deadline(position),
            )

    def _put_back(self, number: i64, position: i64) -> None:
        """A restored key stands last, where a scan under way would miss it."""
        slot = self.slots[number]
        assert slot is not None
        slot.move_last_to(position)

    def _restore(self, key: bytes, value: Stored | None, stamp: i32, deadline: i64) -> None:
        number = self.number_of(key)
        slot = self.slots[number]
        position: i64 = -1 if slot is None else slot.find(key)
        if slot is None or position < 0:
            if value is not None:
                self.add(number, key, value, stamp, deadline)
        elif value is None:
            self.remove(slot, position)
        else:
            self.replace(slot, position, value)
            self._store_deadline(slot, position, deadline)
