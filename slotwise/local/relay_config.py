"""The relay's routes and delays. A process is named by its client port."""

from dataclasses import dataclass, field
from math import inf

CUT = inf


@dataclass
class RelayConfig:
    host: str
    # The relay's port, the port that it leads to, and the process there.
    routes: list[tuple[int, int, int]] = field(default_factory=list)
    # Each process's id and name.
    pids: list[tuple[int, int]] = field(default_factory=list)
    # Some processes, and the seconds that data takes between them and the others.
    delays: list[tuple[list[int], float]] = field(default_factory=list)

    def delay(self, one: int | None, other: int) -> float:
        """An unknown process might be on either side, so every delay applies to it."""
        return sum(
            seconds
            for side, seconds in self.delays
            if one is None or (one in side) != (other in side)
        )
