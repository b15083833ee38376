"""Active expiry, lazy freeing and packing, run in small steps between requests."""

from mypy_extensions import i64

from slotwise.node.store.expiry import ExpireCycle
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.system.scheduler import Scheduler, Steps, Until


class ExpiryStats:
    def __init__(self) -> None:
        self.keys: i64 = 0
        self.members: i64 = 0
        # The steps that spent their budget with work left.
        self.full_steps: i64 = 0
        self.seconds = 0.0


class BackgroundExpiry:
    def __init__(self, space: Keyspace, scheduler: Scheduler) -> None:
        self.stats = ExpiryStats()
        self._space = space
        self._scheduler = scheduler
        self._cycles: list[ExpireCycle] = []
        self._task = scheduler.spawn(self._run())

    def tick(self) -> None:
        space = self._space
        if len(self._cycles) == 0 and space.active_expire and self._may_remove():
            self._cycles = [ExpireCycle(db) for db in space.databases if ExpireCycle.is_needed(db)]
        if len(self._cycles) > 0 or space.lazy_free.pending() > 0 or space.packer.is_due(space.now):
            self._task.wake()

    def _run(self) -> Steps[None]:
        while True:
            if not self._may_remove():
                self._cycles = []
            if len(self._cycles) > 0:
                self._step()
            has_more = self._space.lazy_free.step() or len(self._cycles) > 0
            has_more = self._space.packer.step(self._space.now) or has_more
            yield Until.NEXT_TURN if has_more else Until.WOKEN

    def _step(self) -> None:
        space, stats = self._space, self.stats
        keys: i64 = space.expired_keys
        members: i64 = space.expired_members
        started = self._scheduler.now()
        if self._cycles[-1].step():
            stats.full_steps += 1
        else:
            self._cycles.pop()
        stats.keys += space.expired_keys - keys
        stats.members += space.expired_members - members
        stats.seconds += self._scheduler.now() - started

    def _may_remove(self) -> bool:
        return self._space.removes_expired and self._space.expires()
