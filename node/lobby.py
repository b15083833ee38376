"""Bounds connections that have yet to show what they want, in number and in time."""

from collections import OrderedDict
from collections.abc import Callable
from math import inf

from slotwise.node.wire.ends import Outlet


class Lobby:
    def __init__(self, capacity: int, seconds: float, now: Callable[[], float]) -> None:
        self._capacity = capacity
        self._seconds = seconds
        self._now = now
        self._deadlines: OrderedDict[Outlet, float] = OrderedDict()

    def enter(self, outlet: Outlet) -> None:
        """The oldest makes room, so that silent connections cannot keep others out."""
        if len(self._deadlines) >= self._capacity:
            self._end_oldest()
        self._deadlines[outlet] = self._now() + self._seconds

    def leave(self, outlet: Outlet) -> None:
        self._deadlines.pop(outlet, None)

    def expire(self) -> float:
        """End those that are overdue. Returns the seconds until the next one is."""
        while self._deadlines:
            left = next(iter(self._deadlines.values())) - self._now()
            if left > 0:
                return left
            self._end_oldest()
        return inf

    def _end_oldest(self) -> None:
        self._deadlines.popitem(last=False)[0].abort()
