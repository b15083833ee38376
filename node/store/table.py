"""All keys of one database, by slot. Keys change only through these methods."""

from typing import Final

from librt.random import Random
from librt.strings import BytesWriter
from mypy_extensions import i32, i64

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.store.accounting import MemoryAccount, UndoLog
from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.slot import NEVER, Slot
from slotwise.node.store.value import UNATTACHED, Stored, Value

# What an occupied slot costs by itself.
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
        self._scratch = BytesWriter()

    def number_of(self, key: bytes) -> i64:
        return key_slot(key) & (self.width - 1)

    def add(self, number: i64, key: bytes, value: Stored, stamp: i32, deadline: i64) -> None:
        """Store a key that is absent from slot `number`, which is its slot."""
        slot = self.slots[number]
        if slot is None:
            slot = Slot(number, self._scratch)
            self._open_slot(slot)
        position = slot.add(key, value, stamp)
        self.count += 1
        self._attach(slot, position)
        if deadline:
            self._store_deadline(slot, position, deadline)
        if self.account.undo.recording:
            self.account.undo.note(self._restore, key, None, 0, 0)

    def replace(self, slot: Slot, position: i64, value: Stored) -> None:
        self._note_state(slot, position)
        if not (isinstance(value, bytes) and slot.replace_in_place(position, value)):
            self._detach(slot, position)
            slot.replace(position, value)
            self._attach(slot, position)

    def unpack(self, slot: Slot, position: i64) -> Value:
        """Make a packed collection an object, which commands can change."""
        value = slot.value(position)
        assert isinstance(value, Value)
        self._detach(slot, position)
        slot.replace(position, value)
        self._attach(slot, position)
        return value

    def pack(self, key: bytes) -> bool:
        """Pack the key's value, if it is a small collection. False if that has to wait."""
        slot = self.slots[self.number_of(key)]
        position: i64 = -1 if slot is None else slot.find(key)
        if slot is None or position < 0 or slot.held(position) is None:
            return True
        if slot.is_shared(position):
            return False
        before = slot.memory(position)
        slot.pack(position)
        self.account.used += slot.memory(position) - before
        return True

    def remove(self, slot: Slot, position: i64) -> None:
        if self.account.undo.recording:
            self.account.undo.note(self._put_back, slot.number, position)
        self._note_state(slot, position)
        self._store_deadline(slot, position, 0)
        self._detach(slot, position)
        self.count -= 1
        slot.remove(position)
        if slot.count == 0:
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
            self.count -= slot.count
            self.expiring -= slot.expiring
            for position in range(slot.count):
                self._detach(slot, position)
        return slot

    def put_slot(self, slot: Slot) -> None:
        """Adopt what `take_slot` gave, where there is no key of that slot."""
        self._open_slot(slot)
        self.count += slot.count
        self.expiring += slot.expiring
        self.earliest = min(self.earliest, slot.earliest)
        for position in range(slot.count):
            self._attach(slot, position)

    def all_keys(self) -> list[bytes]:
        """All of them, expired or not."""
        return [key for slot in self.occupied for key in slot.all_keys()]

    def peek(self, key: bytes) -> Stored | None:
        """The value under `key`, expired or not. It may be a copy, so it is only to be read."""
        slot = self.slots[self.number_of(key)]
        if slot is None:
            return None
        position = slot.find(key)
        return None if position < 0 else slot.value(position)

    def has(self, key: bytes) -> bool:
        """Expired or not."""
        slot = self.slots[self.number_of(key)]
        return slot is not None and slot.find(key) >= 0

    def held(self, key: bytes) -> Value | None:
        """`peek` for what is never packed: a stream, or a collection with expiring members."""
        slot = self.slots[self.number_of(key)]
        position: i64 = -1 if slot is None else slot.find(key)
        return None if slot is None or position < 0 else slot.held(position)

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
            stop = int(slot.count)
            if remaining and slot.number == number:
                stop = min(stop, remaining)
            start = max(0, stop - (count - len(found)))
            found += slot.keys_between(start, stop)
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

    def _attach(self, slot: Slot, position: i64) -> None:
        self.account.used += slot.memory(position)
        value = slot.held(position)
        if value is not None:
            value.account = self.account
            self.account.newest_rdb_values += 1 if value.needs_newest_rdb() else 0
            self._schedule_members(slot, position, value.next_member_expiry())

    def _detach(self, slot: Slot, position: i64) -> None:
        self.account.used -= slot.memory(position)
        value = slot.held(position)
        if value is not None:
            value.account = UNATTACHED
            self.account.newest_rdb_values -= 1 if value.needs_newest_rdb() else 0
            self._schedule_members(slot, position, 0)

    def _schedule_members(self, slot: Slot, position: i64, when: i64) -> None:
        if when or self.member_deadlines.soonest:
            self.set_member_deadline(slot.key(position), when)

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
            key = slot.key(position)
            # `_restore` takes the member deadline from the value, which may not be restored yet.
            self.account.undo.note(self.set_member_deadline, key, self.member_deadlines.get(key))
            self.account.undo.note(
                self._restore,
                key,
                slot.value(position),
                slot.stamp(position),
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
