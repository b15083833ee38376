"""Active expiry and lazy freeing, run in small steps between requests."""

from slotwise.node.store.expiry import ExpireCycle
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.system.scheduler import Scheduler, Steps, Until


class BackgroundExpiry:
    def __init__(self, space: Keyspace, scheduler: Scheduler) -> None:
        self._space = space
        self._cycles: list[ExpireCycle] = []
        self._task = scheduler.spawn(self._run())

    def tick(self) -> None:
        space = self._space
        if len(self._cycles) == 0 and space.active_expire and self._may_remove():
            self._cycles = [ExpireCycle(db) for db in space.databases if ExpireCycle.is_needed(db)]
        if len(self._cycles) > 0 or space.lazy_free.pending() > 0:
            self._task.wake()

    def _run(self) -> Steps[None]:
        while True:
            if not self._may_remove():
                self._cycles = []
            if len(self._cycles) > 0 and not self._cycles[-1].step():
                self._cycles.pop()
            has_more = self._space.lazy_free.step() or len(self._cycles) > 0
            yield Until.NEXT_TURN if has_more else Until.WOKEN

    def _may_remove(self) -> bool:
        return self._space.removes_expired and not self._space.replaying
