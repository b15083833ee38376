"""The real Workers: threads that report back through the reactor."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from math import inf
from queue import SimpleQueue

from slotwise.node.system.disk import Done, Worker
from slotwise.node.wire.reactor import Reactor, Watcher

# A busy engine drops the GIL only for instants, too short for a waiting thread to take it. So
# while the thread has work, the engine sleeps for a moment this often.
_YIELD_EVERY_SECONDS = 0.001
_YIELD_SECONDS = 0.00001


class ThreadWorker(Watcher, Worker):
    def __init__(self, reactor: Reactor) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], object], Done]] = SimpleQueue()
        self._finished: deque[tuple[Done, Exception | None]] = deque()
        self._unfinished = 0
        self._next_yield = 0.0
        self._bug: Exception | None = None
        self._signal = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        reactor.watch(self._signal, self)
        reactor.before_sleep.append(self._end_turn)
        threading.Thread(target=self._work, daemon=True).start()

    def run(self, work: Callable[[], object], done: Done) -> None:
        if not self._unfinished:
            self._next_yield = time.monotonic() + _YIELD_EVERY_SECONDS
        self._unfinished += 1
        self._waiting.put((work, done))

    def ready(self, events: int) -> None:
        try:
            os.eventfd_read(self._signal)
        except BlockingIOError:
            # A turn inside a long script came first, and has reported everything.
            return
        while self._finished and self._bug is None:
            self._unfinished -= 1
            self._report(*self._finished.popleft())

    def _report(self, done: Done, error: Exception | None) -> None:
        try:
            if error is not None and not isinstance(error, OSError):
                raise error
            done(error)
        except Exception as bug:
            # The reactor would log it and go on, but storage in an unknown state must stop.
            self._bug = bug

    def _end_turn(self) -> float:
        if self._bug is not None:
            raise self._bug
        if self._unfinished and time.monotonic() >= self._next_yield:
            time.sleep(_YIELD_SECONDS)
            self._next_yield = time.monotonic() + _YIELD_EVERY_SECONDS
        return inf

    def _work(self) -> None:
        while True:
            self._finished.append(_attempt(*self._waiting.get()))
            os.eventfd_write(self._signal, 1)


def _attempt(work: Callable[[], object], done: Done) -> tuple[Done, Exception | None]:
    try:
        work()
    except Exception as error:
        return done, error
    return done, None
