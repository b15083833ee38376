"""The options of one experiment."""

import secrets
from dataclasses import dataclass, field
from math import inf
from typing import Literal, get_args

Workload = Literal["direct", "proxy", "bank"]


def new_seed() -> int:
    return secrets.randbelow(10**6)


@dataclass(frozen=True)
class Options:
    """Raises ValueError."""

    workload: Workload = "direct"
    seed: int = field(default_factory=new_seed)
    # For how long random faults go on.
    seconds: float = 20.0
    # The user's shell command, and for how long it may go on once the cluster has recovered.
    run: str | None = None
    run_wait: float = 30.0
    # For how long the load runs before the scenario.
    warm_up: float = 2.0

    def __post_init__(self) -> None:
        if self.workload not in get_args(Workload):
            raise ValueError(f"the workloads are {', '.join(get_args(Workload))}")
        for name in ("seconds", "run_wait", "warm_up"):
            if not 0 <= getattr(self, name) < inf:
                raise ValueError(f"{name.replace('_', '-')} must be a time of 0 seconds or more")
        if self.run is not None and not self.run.strip():
            raise ValueError("the command to run is empty")
