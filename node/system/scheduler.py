"""The one way to do something later: an event, a timer, or a task for work in several steps.

A task is a generator. It works for about a millisecond, and then yields what it waits for:

| yields | goes on |
|---|---|
| `Until.NEXT_TURN` | once clients have had a turn |
| `Until.WOKEN` | after `Task.wake`. It must then check its condition again. |
| a blocking call | once its worker has made the call. An OSError is raised at the yield. |

Whatever raises here stops the process, whose state is then unknown.
"""

from collections.abc import Callable, Generator
from enum import Enum
from heapq import heapify, heappop, heappush
from math import inf
from typing import TypeAlias, TypeVar

from mypy_extensions import i64

from slotwise.node.system.disk import Worker

Action = Callable[[], None]


class Until(Enum):
    NEXT_TURN = 0
    WOKEN = 1


T = TypeVar("T")
Steps: TypeAlias = Generator[Until | Callable[[], object], None, T]


class Scheduler:
    def __init__(self, now: Callable[[], float], wake: Callable[[], None]) -> None:
        """`now` gives steady seconds. `wake` asks the owner for a turn."""
        self.now = now
        self._wake = wake
        self._events: list[Action] = []
        # Each timer's entry in the heap. Replaced entries stay there until they reach the top.
        self._timers: dict[Action, tuple[float, int, Action]] = {}
        self._heap: list[tuple[float, int, Action]] = []
        self._serial: i64 = 0
        self._runnable: list[Task] = []
        self._is_running = False

    def soon(self, action: Action) -> None:
        """Events run in the order of their arrival."""
        self._events.append(action)
        self._request_turn()

    def at(self, when: float, action: Action) -> None:
        """Replaces the timer of an equal action, such as the same method of the same object."""
        if len(self._heap) == 0 or when < self._heap[0][0]:
            self._request_turn()
        self._serial += 1
        entry = self._timers[action] = (when, int(self._serial), action)
        heappush(self._heap, entry)
        self._drop_replaced()

    def after(self, seconds: float, action: Action) -> None:
        self.at(self.now() + seconds, action)

    def cancel(self, action: Action) -> None:
        if self._timers.pop(action, None) is not None:
            self._drop_replaced()

    def spawn(self, steps: Steps[None], worker: Worker | None = None) -> "Task":
        """Its first step is in this turn or the next. `worker` makes its blocking calls."""
        task = Task(self, steps, worker)
        task.wake()
        return task

    def has_events(self) -> bool:
        return len(self._events) > 0

    def has_tasks(self) -> bool:
        """Whether any can take a step."""
        return len(self._runnable) > 0

    def is_due(self, now: float) -> bool:
        return len(self._events) > 0 or (len(self._heap) > 0 and self._heap[0][0] <= now)

    def run_due(self, now: float) -> None:
        """Events, then timers. A timer that these set waits for the next call."""
        self._is_running = True
        self._run_events()
        if self.is_due(now):
            self._run_timers(now)
            self._run_events()
        self._is_running = False

    def run_tasks(self) -> None:
        """One step of each."""
        self._is_running = True
        tasks, self._runnable = self._runnable, []
        for task in tasks:
            task.step()
        self._is_running = False

    def delay(self, now: float) -> float:
        """The seconds until there is something to run."""
        if len(self._events) > 0 or len(self._runnable) > 0:
            return 0.0
        return self._heap[0][0] - now if len(self._heap) > 0 else inf

    def make_runnable(self, task: "Task") -> None:
        self._runnable.append(task)
        self._request_turn()

    def _request_turn(self) -> None:
        # The owner asks for `delay` after it has run the scheduler.
        if not self._is_running:
            self._wake()

    def _run_events(self) -> None:
        while len(self._events) > 0:
            events, self._events = self._events, []
            for action in events:
                action()

    def _run_timers(self, now: float) -> None:
        due: list[tuple[float, int, Action]] = []
        while len(self._heap) > 0 and self._heap[0][0] <= now:
            due.append(heappop(self._heap))
        for entry in due:
            if self._is_current(entry):
                del self._timers[entry[2]]
                entry[2]()
        self._drop_replaced()

    def _is_current(self, entry: tuple[float, int, Action]) -> bool:
        return entry[2] in self._timers and self._timers[entry[2]][1] == entry[1]

    def _drop_replaced(self) -> None:
        if len(self._heap) > 2 * len(self._timers) + 16:
            self._heap = [entry for entry in self._heap if self._is_current(entry)]
            heapify(self._heap)
        while len(self._heap) > 0 and not self._is_current(self._heap[0]):
            heappop(self._heap)


class Task:
    def __init__(self, scheduler: Scheduler, steps: Steps[None], worker: Worker | None) -> None:
        self._scheduler = scheduler
        # None once it has ended. That breaks the reference cycle with its owner, as full garbage
        # collections are off.
        self._steps: Steps[None] | None = steps
        self._worker = worker
        self._is_runnable = False
        self._is_blocked = False
        self._error: OSError | None = None

    def wake(self) -> None:
        if self._steps is not None and not (self._is_runnable or self._is_blocked):
            self._is_runnable = True
            self._scheduler.make_runnable(self)

    def cancel(self) -> None:
        """It takes no further step. It may cancel itself."""
        self._steps = None

    def step(self) -> None:
        steps, self._is_runnable = self._steps, False
        # It may have woken itself before it blocked.
        if steps is None or self._is_blocked:
            return
        error, self._error = self._error, None
        try:
            awaited = next(steps) if error is None else steps.throw(error)
        except StopIteration:
            self._steps = None
            return
        if awaited is Until.NEXT_TURN:
            self.wake()
        elif not isinstance(awaited, Until):
            assert self._worker is not None
            self._is_blocked = True
            self._worker.run(awaited, self._unblock)

    def _unblock(self, error: OSError | None) -> None:
        self._is_blocked, self._error = False, error
        self.wake()
