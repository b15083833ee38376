"""Tells the event loop how long it may run without yielding to Trio's other tasks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Final

import trio

# Signals and threads report to Trio through a queue, which is looked at this often.
_LONGEST_SECONDS: Final = 0.1
# Asking Trio is slow, so unless a task has run, its answer is good for this long.
_CACHE_SECONDS: Final = 0.02


class OtherTasks:
    def __init__(self) -> None:
        # Trio's own count leaves out the tasks that follow the running one in its batch.
        self._runnable: set[trio.lowlevel.Task] = set()
        # Those that were runnable before the watch began have all run by the watcher's second step.
        self._watcher = trio.lowlevel.current_task()
        self._steps_to_wait = 2
        self._asked_at = self._needed_at = -inf

    @contextmanager
    def watching(self) -> Iterator[None]:
        instrument = _Instrument(self)
        trio.lowlevel.add_instrument(instrument)
        try:
            yield
        finally:
            trio.lowlevel.remove_instrument(instrument)

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        self._runnable.add(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._runnable.discard(task)
        self._asked_at = -inf
        if self._steps_to_wait and task is self._watcher:
            self._steps_to_wait -= 1

    def seconds_until_needed(self) -> float:
        """How long the caller may go on without yielding. It may be zero or less."""
        if len(self._runnable) > 0 or self._steps_to_wait:
            return 0.0
        now = time.monotonic()
        if now > self._asked_at + _CACHE_SECONDS:
            self._asked_at, self._needed_at = now, now + _ask_trio()
        return min(self._needed_at - now, _LONGEST_SECONDS)


class _Instrument(trio.abc.Instrument):
    """A class of its own, as mypyc cannot make a subclass of Trio's fast."""

    def __init__(self, tasks: OtherTasks) -> None:
        self._tasks = tasks

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        self._tasks.task_scheduled(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._tasks.before_task_step(task)


def _ask_trio() -> float:
    state = trio.lowlevel.current_statistics()
    sockets = state.io_statistics
    assert sockets.backend == "epoll"
    # Trio always reads one socket of its own.
    is_waiting = sockets.tasks_waiting_read > 1 or sockets.tasks_waiting_write > 0
    # A task that has been cancelled learns of it only by yielding.
    is_cancelled = trio.current_effective_deadline() == -inf
    if is_waiting or is_cancelled or state.run_sync_soon_queue_size:
        return 0.0
    return state.seconds_to_next_deadline
