"""A point-in-time scan of the keys without a fork: a key is saved just before it changes."""

from __future__ import annotations

from collections.abc import Iterable

from mypy_extensions import i64

from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.slot import Slot
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Stored


class _Unvisited:
    """The slots of one table that are not finished. It follows the table through a flush or
    SWAPDB, and keeps the number that its database had at the start."""

    def __init__(self, database: i64, slots: list[Slot | None]) -> None:
        self.database = database
        self.slots = slots
        self.marks: dict[int, bytearray] = {}

    def marks_of(self, slot: Slot) -> bytearray:
        """Made before the slot first changes, and from then on kept in step by the slot."""
        marks = self.marks.get(slot.number)
        if marks is None:
            marks = self.marks[slot.number] = bytearray(b"\x01" * int(slot.count))
            slot.unsaved = [marks] if slot.unsaved is None else slot.unsaved + [marks]
        return marks

    def release(self, slot: Slot) -> None:
        marks = self.marks.pop(slot.number)
        slot.unsaved = [other for other in slot.unsaved or [] if other is not marks] or None


class SnapshotScan(KeyListener):
    """Calls `save` once for each key: in `advance`, or just before the key first changes."""

    def __init__(self, space: Keyspace, slots: Iterable[int] | None) -> None:
        self._space = space
        self._unvisited: dict[KeyTable, _Unvisited] = {}
        chosen = None if slots is None else list(slots)
        for db in space.databases:
            if db.table.count:
                self._unvisited[db.table] = _Unvisited(db.index, _select(db.table, chosen))
        self._is_open = True
        space.listen(self)
        space.lazy_free.holds += 1

    def save(self, database: i64, key: bytes, value: Stored, deadline: i64) -> bool:
        """Take what is needed of the value now. Returning False ends the running `advance`."""
        raise NotImplementedError

    def advance(self, budget: i64) -> bool:
        """Visit up to `budget` keys and slots, and say whether any remain."""
        while len(self._unvisited) > 0:
            table = next(iter(self._unvisited))
            unvisited = self._unvisited[table]
            while len(unvisited.slots) > 0:
                slot = unvisited.slots[-1]
                budget = budget - 1 if slot is None else self._visit(unvisited, slot, budget)
                if budget <= 0:
                    return True
                unvisited.slots.pop()
                if slot is not None:
                    unvisited.release(slot)
            del self._unvisited[table]
        return False

    def before_change(self, db: Database, key: bytes) -> None:
        unvisited = self._unvisited.get(db.table)
        number = db.slot_number(key)
        if unvisited is None or number >= len(unvisited.slots):
            return
        slot = unvisited.slots[number]
        if slot is None:
            return
        marks = unvisited.marks_of(slot)
        position = slot.find(key)
        if 0 <= position < len(marks) and marks[position]:
            marks[position] = 0
            self.save(unvisited.database, key, slot.value(position), slot.deadline(position))

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._space.stop_listening(self)
        self._space.lazy_free.holds -= 1
        for unvisited in self._unvisited.values():
            for number in list(unvisited.marks):
                slot = unvisited.slots[number]
                assert slot is not None
                unvisited.release(slot)
        self._unvisited = {}

    def _visit(self, unvisited: _Unvisited, slot: Slot, budget: i64) -> i64:
        """From the end, since a removal moves keys only towards the start."""
        marks = unvisited.marks_of(slot)
        database = unvisited.database
        position: i64 = len(marks)
        while position > 0 and budget > 0:
            position -= 1
            budget -= 1
            if marks[position] and not self.save(
                database, slot.key(position), slot.value(position), slot.deadline(position)
            ):
                budget = 0
        del marks[position:]
        return budget


def _select(table: KeyTable, numbers: list[int] | None) -> list[Slot | None]:
    if numbers is None:
        return table.slots.copy()
    slots: list[Slot | None] = [None] * len(table.slots)
    for number in numbers:
        slots[number] = table.slots[number]
    return slots
