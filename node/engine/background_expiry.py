"""Removes expired keys that nobody reads, and frees what was deleted, between requests."""

from slotwise.node.store.expiry import Sweep
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.system.scheduler import Scheduler, Steps, Until


class BackgroundExpiry:
    def __init__(self, space: Keyspace, scheduler: Scheduler) -> None:
        self._space = space
        self._sweeps: list[Sweep] = []
        self._task = scheduler.spawn(self._run())

    def tick(self) -> None:
        space = self._space
        if len(self._sweeps) == 0 and space.sweeps and self._may_remove():
            self._sweeps = [Sweep(db) for db in space.databases if Sweep.is_needed(db)]
        if len(self._sweeps) > 0 or space.lazy_free.pending() > 0:
            self._task.wake()

    def _run(self) -> Steps[None]:
        while True:
            if not self._may_remove():
                self._sweeps = []
            if len(self._sweeps) > 0 and not self._sweeps[-1].step():
                self._sweeps.pop()
            has_more = self._space.lazy_free.step() or len(self._sweeps) > 0
            yield Until.NEXT_TURN if has_more else Until.WOKEN

    def _may_remove(self) -> bool:
        return self._space.removes_expired and not self._space.replaying
