"""What the engine does between requests: expiry, and freeing what was deleted."""

from slotwise.node.engine.seams import Job
from slotwise.node.store.expiry import Sweep
from slotwise.node.store.keyspace import Keyspace


class Upkeep(Job):
    def __init__(self, space: Keyspace) -> None:
        self._space = space
        self._sweeps: list[Sweep] = []

    def plan(self) -> bool:
        """Look for work, and say whether there is any."""
        space = self._space
        if (
            len(self._sweeps) == 0
            and space.sweeps
            and space.removes_expired
            and not space.replaying
        ):
            self._sweeps = [Sweep(db) for db in space.databases if Sweep.is_needed(db)]
        return len(self._sweeps) > 0 or space.reaper.pending() > 0

    def step(self) -> bool:
        if self._space.replaying or not self._space.removes_expired:
            self._sweeps = []
        if len(self._sweeps) > 0 and not self._sweeps[-1].step():
            self._sweeps.pop()
        return self._space.reaper.step() or len(self._sweeps) > 0
