"""Makes requests wait, or refuses them, while this node's role is changing or in doubt."""

from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import ROUTING
from slotwise.node.replication.harmless import needs_settled_role
from slotwise.node.storage.barrier import Barrier, writes
from slotwise.node.system.scheduler import Scheduler

_SETTLING_TIMEOUTS: Final = 2


class RoleBarriers:
    def __init__(self, engine: Engine, scheduler: Scheduler, timeout: float) -> None:
        # These two stop only requests that the router gives to this node.
        self.requests = Barrier(engine, needs_settled_role)
        self.writes = Barrier(engine, writes)
        self._unrouted = Barrier(engine, needs_settled_role, ROUTING - 1)
        self._scheduler = scheduler
        self._patience = _SETTLING_TIMEOUTS * timeout

    def hold_until_settled(self, seconds: float | None = None) -> None:
        """The map is about to change, and a request routed by this one would go astray."""
        self._unrouted.delay()
        self._scheduler.after(seconds or self._patience, self.settle)

    def settle(self) -> None:
        self._unrouted.lift()
        self._scheduler.cancel(self.settle)
