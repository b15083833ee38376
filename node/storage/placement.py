"""Which core the commit thread runs on.

That thread wakes three times for each sync, and only briefly. When cores are scarce it queues
behind other programs each time, while the engine sits idle for want of the commit. It may then do
better on the engine's core, so that is tried, and kept for as long as more gets committed."""

import contextlib
import ctypes
import glob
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
# The rest after a failed trial doubles, until one has gained for this long.
_PROVEN_SECONDS = 0.25
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.125, 4.0
_LEAST_GAIN = 1.1
# An engine that uses less of a core has none to call its own. With more, it has no time to spare.
_LEAST_ENGINE_SHARE, _MOST_ENGINE_SHARE = 0.4, 0.8

_THREADS = "/proc/self/task"
_current_core = ctypes.CDLL(None).sched_getcpu


class Usage(NamedTuple):
    """Running totals."""

    seconds: float
    bytes_synced: int
    engine_seconds: float

    def rate_since(self, earlier: "Usage") -> float:
        return (self.bytes_synced - earlier.bytes_synced) / (self.seconds - earlier.seconds)

    def can_lend_since(self, earlier: "Usage") -> bool:
        share = (self.engine_seconds - earlier.engine_seconds) / (self.seconds - earlier.seconds)
        return _LEAST_ENGINE_SHARE < share < _MOST_ENGINE_SHARE


class Sharing:
    """Decides, at each review, whether the two threads share a core until the next."""

    def __init__(self, usage: Usage) -> None:
        self.is_on = False
        self.next_review = usage.seconds + _REVIEW_SECONDS
        self._last = self._began = usage
        # Bytes a second, at the latest reviews in a row that found time to lend.
        self._rates_apart: deque[float] = deque(maxlen=2)
        self._rest = _SHORTEST_REST_SECONDS

    def review(self, usage: Usage) -> None:
        last, self._last = self._last, usage
        self.next_review = usage.seconds + _REVIEW_SECONDS
        if usage.seconds - last.seconds > _PAUSE_SECONDS:
            self._end()
        elif self.is_on:
            self._judge(usage)
        elif usage.can_lend_since(last):
            self._rates_apart.append(usage.rate_since(last))
            # One alone may be a hiccup, which any trial would seem to cure.
            self.is_on, self._began = len(self._rates_apart) > 1, usage
        else:
            self._end()

    def _judge(self, usage: Usage) -> None:
        seconds = usage.seconds - self._began.seconds
        if usage.rate_since(self._began) < _LEAST_GAIN * max(self._rates_apart):
            self._end()
            self.next_review = usage.seconds + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST_SECONDS)
        elif seconds >= _SHARING_SECONDS:
            self._end()
        elif seconds >= _PROVEN_SECONDS:
            self._rest = _SHORTEST_REST_SECONDS

    def _end(self) -> None:
        self.is_on = False
        self._rates_apart.clear()


class Placement:
    """For the engine's thread. It moves `thread`, and those that the kernel adds for io_uring."""

    def __init__(self, thread: threading.Thread) -> None:
        self.sharing = Sharing(Usage(time.monotonic(), 0, time.thread_time()))
        self._thread = thread
        self._bytes_synced = 0
        self._helpers: list[int] = []
        self._core: int | None = None

    def adjust(self, size: int) -> None:
        """After a sync of that many bytes has begun."""
        self._bytes_synced += size
        is_due = (now := time.monotonic()) >= self.sharing.next_review
        if is_due:
            self.sharing.review(Usage(now, self._bytes_synced, time.thread_time()))
        core = _current_core() if self.sharing.is_on else None
        if core == self._core and (core is None or not is_due):
            return
        self._core = core
        if is_due:
            # Afresh: the id of a thread that has ended may pass to another program.
            self._helpers = self._find_helpers()
        cores = os.sched_getaffinity(0) if core is None else {core}
        for thread in self._helpers:
            # It may have ended, and not every kernel allows the move.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cores)

    def _find_helpers(self) -> list[int]:
        helpers = []
        for folder in glob.glob(f"{_THREADS}/*"):
            thread = int(os.path.basename(folder))
            with contextlib.suppress(OSError), open(f"{folder}/comm", "rb", buffering=0) as name:
                if thread == self._thread.native_id or name.read().startswith(b"iou-wrk"):
                    helpers.append(thread)
        return helpers
