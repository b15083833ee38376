"""The active expire cycle: removes expired keys and members that no command looks up."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.store.database import Database
from slotwise.node.store.slot import NEVER, Slot
from slotwise.node.store.table import KeyTable

# A step's budget, in units of one deadline looked at: about a millisecond.
_STEP_BUDGET: Final = 400_000
_REMOVAL_COST: Final = 400
_SLOT_COST: Final = 8


class ExpireCycle:
    """One pass over a database. It reads the deadlines only of slots where one may be due."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._table: KeyTable = db.table
        # Both go from the end, like a scan, so removals hide nothing from them.
        self._rank: i64 = len(db.table.occupied) if db.table.earliest < db.space.now else 0
        self._slot: Slot | None = None
        self._position: i64 = 0
        self._budget: i64 = 0
        if self._rank:
            self._table.earliest = NEVER

    @staticmethod
    def is_needed(db: Database) -> bool:
        table, now = db.table, db.space.now
        return (table.expiring > 0 and table.earliest < now) or table.member_deadlines.is_due(now)

    def step(self) -> bool:
        """Do a bounded amount of the pass, and say whether any of it is left."""
        table = self._table
        if table is not self._db.table or not self._db.space.removes_expired:
            self._abandon()
            return False
        self._budget = _STEP_BUDGET
        self._expire_members()
        if self._slot is not None and table.slots[self._slot.number] is not self._slot:
            self._slot = None
        while self._budget > 0:
            if self._slot is not None:
                self._expire_keys(self._slot)
                continue
            self._rank = min(self._rank, len(table.occupied)) - 1
            if self._rank < 0:
                return False
            slot = table.occupied[self._rank]
            self._budget -= _SLOT_COST
            if slot.earliest < self._db.space.now:
                self._slot, self._position = slot, slot.count
                slot.earliest = NEVER
            else:
                table.earliest = min(table.earliest, slot.earliest)
        return True

    def _abandon(self) -> None:
        """Reset the `earliest` bounds that the pass had only partly recomputed."""
        self._table.earliest = 0
        if self._slot is not None:
            self._slot.earliest = 0

    def _expire_keys(self, slot: Slot) -> None:
        now = self._db.space.now
        position = min(self._position, slot.count)
        while position > 0 and self._budget > 0:
            position -= 1
            self._budget -= 1
            deadline = slot.deadline(position)
            if 0 < deadline < now and not self._db.space.is_pinned(slot.key(position)):
                self._db.expire(slot, position)
                self._budget -= _REMOVAL_COST
            elif 0 < deadline < slot.earliest:
                slot.earliest = deadline
        self._position = position
        if position == 0:
            self._slot = None
            self._table.earliest = min(self._table.earliest, slot.earliest)

    def _expire_members(self) -> None:
        deadlines = self._table.member_deadlines
        while self._budget > 0 and deadlines.is_due(self._db.space.now):
            key = deadlines.first()
            if self._db.space.is_pinned(key):
                return
            value = self._table.held(key)
            assert value is not None
            before = value.length()
            self._db.expire_members(key, value, self._budget // _REMOVAL_COST + 1)
            self._budget -= _REMOVAL_COST * (1 + before - value.length())
