"""The relay's routes and delays. A process is named by its client port."""

from dataclasses import dataclass, field
from math import inf

CUT = inf
# The name of any process that is not the cluster's.
OUTSIDE = 0


@dataclass
class RelayConfig:
    host: str
    # The relay's port, the port that it leads to, and the process there.
    routes: list[tuple[int, int, int]] = field(default_factory=list)
    # Each process's id and name.
    pids: list[tuple[int, int]] = field(default_factory=list)
    # Processes are being started, which `pids` does not have yet.
    is_launching: bool = False
    # Some processes, and the seconds that data takes from them to the others, and back.
    delays: list[tuple[list[int], float, float]] = field(default_factory=list)

    def delay(self, sender: int | None, receiver: int | None) -> float:
        """An unknown process might be on either side, so it is taken to be on the other."""
        total = 0.0
        for side, outgoing, incoming in self.delays:
            sends = receiver not in side if sender is None else sender in side
            if receiver is None or sends != (receiver in side):
                total += outgoing if sends else incoming
        return total

    def delays_between(self, dialler: int | None, target: int) -> tuple[float, float]:
        """There and back. Faults do not touch the connections of outsiders."""
        if dialler == OUTSIDE:
            return 0.0, 0.0
        return self.delay(dialler, target), self.delay(target, dialler)
