"""Keeps transactions out of some slots for a moment, for a slot move or an export."""

from collections.abc import Callable, Iterable

from slotwise.cluster.slots import key_slot
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.txn.branch import Branch
from slotwise.node.txn.locks import KeySet
from slotwise.node.txn.readings import Readings


class Hold:
    def __init__(self, slots: frozenset[int], drained: Callable[[], None]) -> None:
        self.slots = slots
        self.drained: Callable[[], None] | None = drained

    def covers(self, keys: KeySet) -> bool:
        return keys.everything or not self.slots.isdisjoint(map(key_slot, keys.keys))


class Holds:
    def __init__(
        self, scheduler: Scheduler, branches: dict[str, Branch], readings: Readings
    ) -> None:
        self.standing: list[Hold] = []
        self._scheduler = scheduler
        self._branches = branches
        self._readings = readings

    def begin(self, slots: Iterable[int], drained: Callable[[], None]) -> Hold:
        """Let no transaction take a new lock in these slots, and call `drained`, between
        commands, once none is held there. It lasts until `end`, or the end of the node's term."""
        hold = Hold(frozenset(slots), drained)
        self.standing.append(hold)
        self._readings.break_all()
        self.review_soon()
        return hold

    def end(self, hold: Hold) -> None:
        self.standing = [each for each in self.standing if each is not hold]

    def bars(self, name: str, wanted: KeySet) -> bool:
        """A transaction may finish with the locks that it has."""
        branch = self._branches.get(name)
        held = branch.held if branch else KeySet(set())
        new = KeySet(wanted.keys - held.keys, wanted.everything)
        return not held.everything and any(hold.covers(new) for hold in self.standing)

    def review_soon(self) -> None:
        if self.standing:
            self._scheduler.soon(self._review)

    def _review(self) -> None:
        for hold in self.standing:
            if hold.drained and not any(hold.covers(each.held) for each in self._branches.values()):
                drained, hold.drained = hold.drained, None
                drained()
