"""What happened in one experiment. Times are seconds since its clients started."""

import time
from dataclasses import dataclass, field
from typing import Literal

from slotwise.chaos.history import ListAppend, Operation
from slotwise.local.fault_log import Fault

Role = Literal["primary", "replica", "spare", "removed"]
# Pinned clients stay with one node on purpose, so their failures say nothing about the cluster.
Route = Literal["direct", "proxy", "pinned"]
Source = Literal["stdout", "stderr", "scenario"]

NOT_SENT = "not sent"
NO_ANSWER = "no answer"
# Errors that promise that nothing was done. After any other, a write may yet take effect.
_REFUSALS = {"CLUSTERDOWN", "EXECABORT", "LOADING", "MOVED", "NOREPLICAS", "READONLY", "TRYAGAIN"}


@dataclass
class RoleChange:
    node: str
    role: Role
    time: float


@dataclass
class Failure:
    """A request that got an error reply, or none."""

    start: float
    end: float
    # The error reply, NOT_SENT or NO_ANSWER.
    message: str
    route: Route
    is_write: bool

    @property
    def is_reply(self) -> bool:
        return self.message not in (NOT_SENT, NO_ANSWER)

    @property
    def code(self) -> str:
        return self.message.partition(" ")[0] if self.is_reply else self.message

    @property
    def is_refusal(self) -> bool:
        if self.code == "MISCONF":
            return "may or may not" not in self.message
        return self.code == NOT_SENT or self.code in _REFUSALS


@dataclass
class Line:
    """Of the program's output, or a scenario's note."""

    time: float
    source: Source
    text: str


@dataclass
class ProgramRun:
    start: float
    end: float = 0.0
    # Negative for a signal. None if it gave no status, as it ended by the experiment's SIGTERM.
    status: int | None = None
    # It was still running at the end, and was sent SIGTERM.
    was_stopped: bool = False
    # How many lines of its output are only in its log.
    omitted_lines: int = 0


@dataclass
class Record:
    history: list[Operation] = field(default_factory=list)
    # Acknowledged writes, except those of clients pinned to a deposed primary.
    served: list[ListAppend] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    roles: list[RoleChange] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    program: ProgramRun | None = None
    # Violations that the final data does not show: the kind, and what was seen.
    findings: list[tuple[str, str]] = field(default_factory=list)
    # Violations that the counters, balances and queue show. The lists are judged later.
    wrong_data: list[tuple[str, str]] = field(default_factory=list)
    # What else has removed keys meanwhile, such as FLUSHALL.
    interference: str = ""
    # Why the scenario did not run to its end, if that was its own mistake.
    error: str = ""
    # What a reader must know before trusting the figures.
    caveats: list[str] = field(default_factory=list)
    # The longest that the clients were themselves kept from running.
    client_stall: float = 0.0
    seconds: float = 0.0
    origin: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        return time.monotonic() - self.origin
