"""Limits the number and the lifetime of connections that have not finished their handshake."""

from collections import OrderedDict

from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.interfaces import Outlet


class PendingConnections:
    def __init__(self, capacity: int, seconds: float, scheduler: Scheduler) -> None:
        self._capacity = capacity
        self._seconds = seconds
        self._scheduler = scheduler
        self._pending: OrderedDict[Outlet, None] = OrderedDict()

    def add(self, outlet: Outlet) -> None:
        """When full, the oldest is closed, so that silent connections cannot keep others out."""
        if len(self._pending) >= self._capacity:
            oldest = next(iter(self._pending))
            self.discard(oldest)
            oldest.abort()
        self._pending[outlet] = None
        self._scheduler.after(self._seconds, outlet.abort)

    def discard(self, outlet: Outlet) -> None:
        """Call when the connection has finished its handshake, and when it has closed."""
        if outlet in self._pending:
            del self._pending[outlet]
            self._scheduler.cancel(outlet.abort)
