"""Tells a task how long Trio can do without it yielding."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Final

import trio

# Signals and threads report to Trio through a queue, which is looked at this often.
_LONGEST_SECONDS: Final = 0.1


class OtherTasks(trio.abc.Instrument):
    """It knows them all only after the first checkpoint under `watching`."""

    def __init__(self) -> None:
        # Trio's own count leaves out the tasks that follow the running one in its batch.
        self._runnable: set[trio.lowlevel.Task] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        trio.lowlevel.add_instrument(self)
        try:
            yield
        finally:
            trio.lowlevel.remove_instrument(self)

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        self._runnable.add(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._runnable.discard(task)

    def seconds_asleep(self) -> float:
        """How long the caller may go on without yielding. It may be zero or less."""
        state = trio.lowlevel.current_statistics()
        sockets = state.io_statistics
        assert sockets.backend == "epoll"
        # Trio always reads one socket of its own.
        is_waiting = sockets.tasks_waiting_read > 1 or sockets.tasks_waiting_write > 0
        if is_waiting or self._runnable or state.run_sync_soon_queue_size:
            return 0.0
        # A task that has been cancelled learns of it only by yielding.
        is_cancelled = trio.current_effective_deadline() == -inf
        return 0.0 if is_cancelled else min(state.seconds_to_next_deadline, _LONGEST_SECONDS)
