"""Makes requests wait, or refuses them, while this node's role is changing or in doubt."""

from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import ROUTING
from slotwise.node.replication.always_allowed import needs_settled_role
from slotwise.node.storage.barrier import Barrier, writes
from slotwise.node.system.scheduler import Scheduler

_SETTLING_TIMEOUTS: Final = 2


class RoleBarriers:
    def __init__(self, engine: Engine, scheduler: Scheduler, timeout: float) -> None:
        # These two run after the router, so they stop only requests that this node would serve.
        self.requests = Barrier(engine, needs_settled_role)
        self.writes = Barrier(engine, writes)
        self._unrouted = Barrier(engine, needs_settled_role, ROUTING - 1)
        self._scheduler = scheduler
        self._longest_hold = _SETTLING_TIMEOUTS * timeout

    def hold_until_settled(self, seconds: float | None = None) -> None:
        """Delay requests before routing, as the map is about to change and would redirect them
        wrongly."""
        self._unrouted.delay()
        self._scheduler.after(seconds or self._longest_hold, self.settle)

    def settle(self) -> None:
        self._unrouted.lift()
        self._scheduler.cancel(self.settle)
