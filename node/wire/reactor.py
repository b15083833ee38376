"""The event loop: one Trio task that polls the sockets and serves all ready ones in a batch."""

import logging
import select
import time
from collections.abc import Callable
from typing import Final

import trio
from mypy_extensions import i64, mypyc_attr

from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.trio_tasks import OtherTasks

log: Final = logging.getLogger(__name__)

READABLE: Final = 0x001
WRITABLE: Final = 0x004

# How long the loop may keep Trio's other tasks waiting, and how much of that it spends waiting
# for more input. A trip through Trio's scheduler costs as much as a dozen commands.
_SLICE_SECONDS: Final = 0.002
_LINGER_SECONDS: Final = 0.001
_IDLE_SECONDS: Final = 60.0
_EVENTS_PER_TURN: Final = 256
_monotonic: Final[Callable[[], float]] = time.monotonic


@mypyc_attr(allow_interpreted_subclasses=True)
class Watcher:
    """The owner of a descriptor in the loop."""

    def ready(self, events: i64) -> None:
        raise NotImplementedError

    def fail(self) -> None:
        """`ready` raised an exception, which has been logged."""


class Reactor:
    def __init__(self) -> None:
        # As Redis's beforeSleep: each runs after every batch, and returns the most seconds that may
        # pass until it runs again.
        self.before_sleep: list[Callable[[], float]] = []
        # While this returns True, the turn waits briefly for more input.
        self.should_linger: Callable[[], bool] = bool
        # For sockets' deadlines. Unlike the engine's, it runs during a long script too.
        self.scheduler = Scheduler(time.monotonic, self.wake)
        # The descriptors of closed connections that still wait for their peers to close too.
        self.closing_sockets: set[int] = set()
        self._epoll = select.epoll()
        self._poll: Callable[[float, int], list[tuple[int, int]]] = self._epoll.poll
        self._watchers: dict[int, Watcher] = {}
        self._sleep: trio.CancelScope | None = None
        self._woken = False
        self._delay = 0.0
        self._slice_ended_at = 0.0

    def watch(self, descriptor: int, watcher: Watcher, events: int = READABLE) -> None:
        if descriptor in self._watchers:
            self._epoll.modify(descriptor, events)
        else:
            self._epoll.register(descriptor, events)
        self._watchers[descriptor] = watcher

    def watcher_of(self, descriptor: int) -> Watcher:
        return self._watchers[descriptor]

    def forget(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None) is not None:
            self._epoll.unregister(descriptor)

    def wake(self) -> None:
        """Have the `before_sleep` hooks run soon. For other Trio tasks, not other threads."""
        self._woken = True
        if self._sleep is not None:
            self._sleep.cancel()

    def turn(self, timeout: float) -> bool:
        """Serve one batch, and say whether there was any."""
        was_active = self._serve_ready(timeout)
        if was_active and self.should_linger():
            end = _monotonic() + _LINGER_SECONDS
            while self._serve_ready(_LINGER_SECONDS):
                if not self.should_linger() or _monotonic() >= end:
                    break
        self._woken = False
        now = _monotonic()
        if self.scheduler.is_due(now):
            self.scheduler.run_due(now)
        delay = _IDLE_SECONDS
        for finish_turn in self.before_sleep:
            delay = min(delay, finish_turn())
        self._delay = 0.0 if self._woken else min(delay, self.scheduler.delay(now))
        return was_active

    def _serve_ready(self, timeout: float) -> bool:
        batch = self._poll(timeout, _EVENTS_PER_TURN)
        for descriptor, events in batch:
            watcher = self._watchers.get(descriptor)
            if watcher is not None:
                try:
                    watcher.ready(events)
                except Exception:
                    log.exception("Dropping a connection after an internal error")
                    watcher.fail()
        return len(batch) > 0

    async def run(self) -> None:
        """While no other task needs Trio's scheduler, the loop sleeps outside it."""
        others = OtherTasks()
        with others.watching():
            while True:
                timeout = others.seconds_until_needed()
                if timeout > 0.0:
                    self.turn(max(0.0, min(timeout, self._delay)))
                else:
                    await self._yield_to_trio()
                    self._run_slice()

    async def _yield_to_trio(self) -> None:
        if self._delay <= 0.0:
            await trio.lowlevel.checkpoint()
            return
        with trio.move_on_after(self._delay) as scope:
            self._sleep = scope
            await trio.lowlevel.wait_readable(self._epoll.fileno())
        self._sleep = None

    def _run_slice(self) -> None:
        has_input = self.turn(0.0)
        now = _monotonic()
        slice_end = now + _SLICE_SECONDS
        # After a long sleep, more input is unlikely to follow at once.
        active = has_input and now < self._slice_ended_at + _LINGER_SECONDS
        while (active or self._delay <= 0.0) and now < slice_end:
            active = self.turn(_LINGER_SECONDS if self._delay > 0.0 else 0.0)
            now = _monotonic()
        self._slice_ended_at = now
