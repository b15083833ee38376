"""Frees large deleted values and flushed databases a little at a time."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.store.accounting import UndoLog
from slotwise.node.store.slot import Slot
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Stored, Value

_LARGE: Final = 4096
_ITEMS_PER_STEP: Final = 8192


class LazyFree:
    def __init__(self, undo: UndoLog) -> None:
        # How many readers, such as snapshots, may still read deleted data. Freeing waits for 0.
        self.holds: i64 = 0
        self.freed: i64 = 0
        self._undo = undo
        self._values: list[Value] = []
        self._slots: list[Slot] = []

    def pending(self) -> i64:
        return len(self._values) + len(self._slots)

    def discard(self, value: Stored | None) -> None:
        if isinstance(value, Value) and value.length() > _LARGE:
            if self._undo.recording:
                self._undo.on_commit(self.discard, value)
            elif self._has_room():
                self._values.append(value)

    def discard_table(self, table: KeyTable) -> None:
        if table.count == 0:
            return  # A flush goes on using an empty table.
        if self._undo.recording:
            self._undo.on_commit(self.discard_table, table)
        elif self._has_room():
            self._slots += table.occupied

    def discard_slot(self, slot: Slot | None) -> None:
        if slot is not None and self._has_room():
            self._slots.append(slot)

    def step(self) -> bool:
        """Free a bounded amount, and say whether more can be freed at once."""
        if self.holds or not self.pending():
            return False
        if len(self._values) > 0:
            if self._values[-1].free_some(_ITEMS_PER_STEP):
                self._values.pop()
                self.freed += 1
            return True
        budget: i64 = _ITEMS_PER_STEP
        while budget > 0 and len(self._slots) > 0:
            slot = self._slots[-1]
            if slot.count == 0:
                self._slots.pop()
                continue
            value = slot.free_last()
            budget -= 4 if value is None else 4 + min(value.length(), _LARGE)
            self.discard(value)
            self.freed += 1
        return True

    def _has_room(self) -> bool:
        """The queue cannot drain during a hold, and `maxmemory` does not count it. What stays out
        is freed whole, by the last reference to it."""
        return self.holds == 0 or self.pending() == 0
