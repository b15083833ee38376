"""The options of one experiment."""

from dataclasses import dataclass
from typing import Literal

Workload = Literal["direct", "proxy", "bank"]


@dataclass(frozen=True)
class Options:
    shards: int
    replicas: int
    workload: Workload
    seed: int
    seconds: float
    may_move_slots: bool = True
