"""What happened in one experiment. Times are seconds since its clients started."""

import time
from dataclasses import dataclass, field
from typing import Literal

from slotwise.chaos.history import ListAppend, Operation

FaultKind = Literal["dead", "frozen", "cut off", "delayed", "handing over", "moving slots"]
Role = Literal["primary", "replica", "spare", "removed"]


@dataclass
class Fault:
    kind: FaultKind
    process: str
    start: float
    end: float | None = None


@dataclass
class RoleChange:
    node: str
    role: Role
    time: float


@dataclass
class Record:
    history: list[Operation] = field(default_factory=list)
    # Acknowledged writes, except those of clients pinned to a deposed primary.
    served: list[ListAppend] = field(default_factory=list)
    # When a write failed, and the first word of the reason.
    failures: list[tuple[float, str]] = field(default_factory=list)
    # The first error reply with each first word.
    errors: dict[str, str] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    roles: list[RoleChange] = field(default_factory=list)
    # Violations that the history does not show: the kind, and what was seen.
    findings: list[tuple[str, str]] = field(default_factory=list)
    # The longest that the clients were themselves kept from running.
    client_stall: float = 0.0
    seconds: float = 0.0
    origin: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        return time.monotonic() - self.origin
