"""Runs storage's long procedures one at a time."""

from collections import deque

from slotwise.node.system.disk import Worker
from slotwise.node.system.scheduler import Scheduler, Steps, Until


class TaskQueue:
    def __init__(self, scheduler: Scheduler, worker: Worker) -> None:
        self._queue: deque[Steps[None]] = deque()
        self._task = scheduler.spawn(self._run(), worker)

    @property
    def is_idle(self) -> bool:
        return not self._queue

    def add(self, procedure: Steps[None]) -> None:
        self._queue.append(procedure)
        self.wake()

    def wake(self) -> None:
        if self._queue:
            self._task.wake()

    def _run(self) -> Steps[None]:
        while True:
            if self._queue:
                yield from self._queue[0]
                self._queue.popleft()
            yield Until.NEXT_TURN if self._queue else Until.WOKEN
