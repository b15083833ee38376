"""Which core the commit thread runs on.

That thread wakes three times for each sync, and only briefly. When cores are scarce it queues
behind other programs each time, while the engine sits idle for want of the commit. It may then do
better on the engine's core, so that is tried, and kept for as long as more gets committed."""

import contextlib
import ctypes
import os
import threading
import time
from collections import deque
from typing import NamedTuple

_REVIEW_SECONDS = 0.025
# Syncs this far apart lose nothing to queueing, and what follows may be another load.
_PAUSE_SECONDS = 0.1
# A shared core hides whether it is still needed, so the thread is then set free again.
_SHARING_SECONDS = 2.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 4.0
_LEAST_GAIN = 1.1
# As shares of the time between two reviews.
_LONG_QUEUEING = 0.15
_BUSY_ENGINE = 0.8

_THREADS = "/proc/self/task"
_current_core = ctypes.CDLL(None).sched_getcpu


class Usage(NamedTuple):
    """Running totals."""

    seconds: float
    bytes_synced: int
    engine_seconds: float
    # Of the engine and the commit thread together: ready to run, but without a core.
    seconds_queued: float

    def rate_since(self, earlier: "Usage") -> float:
        return (self.bytes_synced - earlier.bytes_synced) / (self.seconds - earlier.seconds)

    def is_held_up_since(self, earlier: "Usage") -> bool:
        """Whether the threads wait for cores, though the engine has time to spare."""
        seconds = self.seconds - earlier.seconds
        has_time = self.engine_seconds - earlier.engine_seconds < _BUSY_ENGINE * seconds
        return has_time and self.seconds_queued - earlier.seconds_queued > _LONG_QUEUEING * seconds


class Sharing:
    """Decides, at each review, whether the two threads share a core until the next."""

    def __init__(self, usage: Usage) -> None:
        self.is_on = False
        self._last = self._began = usage
        # Bytes a second, at the latest reviews in a row that found the threads held up.
        self._slow_rates: deque[float] = deque(maxlen=2)
        self._retry_at = 0.0
        self._patience = _FIRST_RETRY_SECONDS

    def review(self, usage: Usage) -> None:
        last, self._last = self._last, usage
        if usage.seconds - last.seconds > _PAUSE_SECONDS:
            self._end()
            self._retry_at, self._patience = 0.0, _FIRST_RETRY_SECONDS
        elif self.is_on:
            self._judge(usage)
        elif usage.is_held_up_since(last):
            self._slow_rates.append(usage.rate_since(last))
            # One alone may be a hiccup, which any trial would seem to cure.
            self.is_on = len(self._slow_rates) > 1 and usage.seconds >= self._retry_at
            self._began = usage
        else:
            self._slow_rates.clear()

    def _judge(self, usage: Usage) -> None:
        if usage.rate_since(self._began) < _LEAST_GAIN * max(self._slow_rates):
            self._end()
            self._retry_at = usage.seconds + self._patience
            self._patience = min(2 * self._patience, _LAST_RETRY_SECONDS)
        elif usage.seconds >= self._began.seconds + _SHARING_SECONDS:
            self._end()
            self._patience = _FIRST_RETRY_SECONDS

    def _end(self) -> None:
        self.is_on = False
        self._slow_rates.clear()


class Placement:
    """For the engine's thread. It moves `thread`, and those that the kernel adds for io_uring."""

    def __init__(self, thread: threading.Thread) -> None:
        now = time.monotonic()
        self.sharing = Sharing(Usage(now, 0, 0.0, 0.0))
        self._thread = thread
        self._bytes_synced = 0
        self._next_review = now + _REVIEW_SECONDS
        self._helpers: list[int] = []
        self._core: int | None = None

    def adjust(self, size: int) -> None:
        """After a sync of that many bytes has begun."""
        self._bytes_synced += size
        # A thread may have ended, and not every kernel has these figures or allows the move.
        with contextlib.suppress(OSError):
            if (now := time.monotonic()) >= self._next_review:
                self._next_review = now + _REVIEW_SECONDS
                self._review(now)
            core = _current_core() if self.sharing.is_on else None
            if core != self._core:
                self._core = core
                cores = os.sched_getaffinity(0) if core is None else {core}
                for thread in self._helpers:
                    os.sched_setaffinity(thread, cores)

    def _review(self, now: float) -> None:
        # Emptied first: the id of a thread that has ended may pass to another program.
        self._helpers = []
        for thread in map(int, os.listdir(_THREADS)):
            if thread == self._thread.native_id or _read(thread, "comm").startswith(b"iou-wrk"):
                self._helpers.append(thread)
        threads = (threading.get_native_id(), *self._helpers)
        nanoseconds = sum(int(_read(thread, "schedstat").split()[1]) for thread in threads)
        self.sharing.review(Usage(now, self._bytes_synced, time.thread_time(), nanoseconds / 1e9))


def _read(thread: int, name: str) -> bytes:
    with open(f"{_THREADS}/{thread}/{name}", "rb", buffering=0) as file:
        return file.read()
