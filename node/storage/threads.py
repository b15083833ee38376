"""The real Workers: threads that report back through the reactor."""

import os
import select
import threading
import time
from collections.abc import Callable
from math import inf
from typing import Final

from mypy_extensions import i64

from slotwise.node.system.disk import Done
from slotwise.node.wire.reactor import READABLE, Reactor, Watcher

# A busy engine drops the GIL only for instants, too short for a waiting thread to take it. So
# while the thread has work, the engine sleeps for a moment this often.
_YIELD_EVERY_SECONDS: Final = 0.001
_YIELD_SECONDS: Final = 0.00001
# Beside a call that is longer than this, the two wake-ups for a thread count for little.
_QUICK_SECONDS: Final = 0.001

_monotonic: Final[Callable[[], float]] = time.monotonic
_signal: Final[Callable[[int, int], None]] = os.eventfd_write
_await_signal: Final[Callable[[int], int]] = os.eventfd_read


class _Call:
    def __init__(self, work: Callable[[], object], done: Done) -> None:
        self.work = work
        self.done = done
        self.error: Exception | None = None
        self.seconds = 0.0

    def make(self) -> None:
        started = _monotonic()
        try:
            self.work()
        except Exception as error:
            self.error = error
        self.seconds = _monotonic() - started


class ThreadWorker(Watcher):
    """Each thread wakes the other through an eventfd. Unlike a queue's lock, that drops the GIL,
    so the one that is woken does not go back to sleep for it."""

    def __init__(self, reactor: Reactor) -> None:
        self._waiting: list[_Call] = []
        self._finished: list[_Call] = []
        self._unfinished: i64 = 0
        self._next_yield = 0.0
        self._was_quick = False
        self._bug: Exception | None = None
        self._to_thread = os.eventfd(0, os.EFD_CLOEXEC)
        self._to_engine = os.eventfd(0, os.EFD_CLOEXEC)
        # Edge-triggered, so that it need not be read.
        reactor.watch(self._to_engine, self, READABLE | select.EPOLLET)
        reactor.before_sleep.append(self._end_turn)
        threading.Thread(target=self._work, daemon=True).start()

    def run(self, work: Callable[[], object], done: Done) -> None:
        if self._unfinished == 0:
            self._next_yield = _monotonic() + _YIELD_EVERY_SECONDS
        self._unfinished += 1
        self._waiting.append(_Call(work, done))
        _signal(self._to_thread, 1)

    def run_or_call(self, work: Callable[[], object], done: Done) -> None:
        if self._unfinished == 0 and self._was_quick:
            call = _Call(work, done)
            call.make()
            self._report(call)
        else:
            self.run(work, done)

    def ready(self, events: i64) -> None:
        while len(self._finished) > 0 and self._bug is None:
            self._unfinished -= 1
            self._report(self._finished.pop(0))

    def _report(self, call: _Call) -> None:
        error, call.error = call.error, None
        self._was_quick = call.seconds < _QUICK_SECONDS
        try:
            if error is not None and not isinstance(error, OSError):
                raise error
            call.done(error)
        except Exception as bug:
            # The reactor would log it and go on, but storage in an unknown state must stop.
            self._bug = bug

    def _end_turn(self) -> float:
        if self._bug is not None:
            raise self._bug
        if self._unfinished > 0 and _monotonic() >= self._next_yield:
            time.sleep(_YIELD_SECONDS)
            self._next_yield = _monotonic() + _YIELD_EVERY_SECONDS
        return inf

    def _work(self) -> None:
        while True:
            _await_signal(self._to_thread)
            while len(self._waiting) > 0:
                self._make_next_call()
                _signal(self._to_engine, 1)

    def _make_next_call(self) -> None:
        call = self._waiting.pop(0)
        call.make()
        self._finished.append(call)
