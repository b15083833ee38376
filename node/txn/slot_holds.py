"""Stops transactions from taking new locks in some slots, for a slot move or an export."""

from collections.abc import Callable, Iterable

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.txn.branch import Branch
from slotwise.node.txn.locks import KeySet


class SlotHold:
    def __init__(self, slots: frozenset[int], drained: Callable[[], None]) -> None:
        self.slots = slots
        self.drained: Callable[[], None] | None = drained

    @property
    def is_total(self) -> bool:
        """It then also covers a transaction that locks no key here."""
        return len(self.slots) == SLOT_COUNT

    def covers(self, keys: KeySet) -> bool:
        return keys.everything or not self.slots.isdisjoint(map(key_slot, keys.keys))


class SlotHolds:
    def __init__(self, scheduler: Scheduler, branches: dict[str, Branch]) -> None:
        self.active: list[SlotHold] = []
        self._scheduler = scheduler
        self._branches = branches

    def begin(self, slots: Iterable[int], drained: Callable[[], None]) -> SlotHold:
        """Refuse new locks in these slots, and call `drained`, between commands, once none is held
        there. The hold lasts until `end`, or until the node stops leading."""
        hold = SlotHold(frozenset(slots), drained)
        self.active.append(hold)
        self.review_soon()
        return hold

    def end(self, hold: SlotHold) -> None:
        self.active = [each for each in self.active if each is not hold]

    def refuses(self, name: str, wanted: KeySet) -> bool:
        """Only new locks are refused, so a transaction can finish with those it has."""
        branch = self._branches.get(name)
        if branch is None and any(hold.is_total for hold in self.active):
            return True
        held = branch.held if branch else KeySet(set())
        new = KeySet(wanted.keys - held.keys, wanted.everything)
        return not held.everything and any(hold.covers(new) for hold in self.active)

    def review_soon(self) -> None:
        if self.active:
            self._scheduler.soon(self._review)

    def _review(self) -> None:
        for hold in self.active:
            branches = self._branches.values()
            if hold.drained and not any(hold.is_total or hold.covers(b.held) for b in branches):
                drained, hold.drained = hold.drained, None
                drained()
