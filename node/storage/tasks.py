"""Runs storage's long procedures, written as generators, one at a time and between turns."""

from collections import deque
from collections.abc import Callable, Generator
from enum import Enum, auto
from typing import TypeVar

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import Job
from slotwise.node.storage.disk import Worker


class Until(Enum):
    NEXT_TURN = auto()
    WOKEN = auto()


T = TypeVar("T")

# A procedure yields how long to pause, or a blocking call, whose OSError is raised at the yield.
Steps = Generator[Until | Callable[[], object], None, T]


class TaskQueue(Job):
    def __init__(self, engine: Engine, worker: Worker) -> None:
        self._engine = engine
        self._worker = worker
        self._tasks: deque[Steps[None]] = deque()
        self._is_blocked = False
        self._error: OSError | None = None

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def add(self, task: Steps[None]) -> None:
        self._tasks.append(task)
        self.wake()

    def wake(self) -> None:
        if self._tasks and not self._is_blocked:
            self._engine.start(self)

    def step(self) -> bool:
        task = self._tasks[0]
        error, self._error = self._error, None
        try:
            pause = next(task) if error is None else task.throw(error)
        except StopIteration:
            self._tasks.popleft()
            return not self.is_idle
        if callable(pause):
            self._is_blocked = True
            self._worker.run(pause, self._unblock)
        return pause is Until.NEXT_TURN

    def _unblock(self, error: OSError | None) -> None:
        self._is_blocked = False
        self._error = error
        self.wake()
