"""Retries blocked stream reads when something other than a new entry can answer them."""

from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.store.database import Database
from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.events import KeyListener

# A reader that is woken early asks again, so the timers of readers that have left do not pile up.
_LONGEST_MILLISECONDS: Final = 10_000


class StreamWakeups:
    """`waiters` are the kinds of listener that retry blocked requests. The others are not told,
    since a change to pending entries trips neither WATCH nor client tracking."""

    def __init__(self, engine: Engine, waiters: tuple[type[KeyListener], ...]) -> None:
        self._space = engine.space
        self._scheduler = engine.scheduler
        self._waiters = waiters
        # By database and key, in milliseconds of the scheduler's clock.
        self._due: Deadlines[tuple[int, bytes]] = Deadlines()

    def wake(self, db: Database, key: bytes) -> None:
        for listener in self._space.registered_listeners:
            if isinstance(listener, self._waiters):
                listener.key_changed(db, key)

    def wake_within(self, db: Database, key: bytes, milliseconds: int) -> None:
        when = self._now() + 1 + min(max(0, milliseconds), _LONGEST_MILLISECONDS)
        if not 0 < self._due.get((db.index, key)) <= when:
            self._due.set((db.index, key), when)
            self._set_timer()

    def _now(self) -> int:
        return round(self._scheduler.now() * 1000)

    def _set_timer(self) -> None:
        if self._due.soonest:
            self._scheduler.at(int(self._due.soonest) / 1000, self._wake_due)

    def _wake_due(self) -> None:
        while self._due.is_due(self._now()):
            index, key = self._due.first()
            self._due.set((index, key), 0)
            self.wake(self._space.databases[index], key)
        self._set_timer()
