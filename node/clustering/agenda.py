"""What a cluster node does between commands: events in the order of their arrival, then timers."""

from collections import deque
from collections.abc import Callable
from math import inf

from slotwise.node.engine.engine import Engine

Action = Callable[[], None]


class Agenda:
    """A long script lets sockets be read, but nothing may change under it. So events wait here.

    An action that raises stops the node, whose state is then unknown.
    """

    def __init__(self, engine: Engine) -> None:
        self.now = engine.clock.steady
        self._wake = engine.host.wake
        self._events: deque[Action] = deque()
        self._timers: dict[Action, float] = {}
        # No timer is due before this.
        self._soonest = inf

    def soon(self, action: Action) -> None:
        self._events.append(action)
        self._wake()

    def at(self, when: float, action: Action) -> None:
        """Replaces the timer of an equal action, such as the same method of the same object."""
        self._timers[action] = when
        if when < self._soonest:
            self._soonest = when
            self._wake()

    def after(self, seconds: float, action: Action) -> None:
        self.at(self.now() + seconds, action)

    def cancel(self, action: Action) -> None:
        self._timers.pop(action, None)

    def run(self) -> None:
        self._run_events()
        now = self.now()
        if now >= self._soonest:
            for action in list(self._timers):
                if self._timers.get(action, inf) <= now:
                    del self._timers[action]
                    action()
            self._soonest = min(self._timers.values(), default=inf)
            self._run_events()

    def has_events(self) -> bool:
        return bool(self._events)

    def delay(self) -> float:
        """The seconds until `run` has something to do."""
        return 0.0 if self._events else self._soonest - self.now()

    def _run_events(self) -> None:
        while self._events:
            self._events.popleft()()
