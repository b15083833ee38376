"""Which faults a cluster has had, and when. Times are those of `time.monotonic`."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from slotwise.local.process import Process

FaultKind = Literal[
    "dead",
    "power cut",
    "frozen",
    "cut off",
    "cannot send",
    "cannot receive",
    "delayed",
    "slow disk",
    "full disk",
    "clock jumped",
    "handing over",
    "moving slots",
]
STOPPED: tuple[FaultKind, ...] = ("dead", "power cut")
OF_NETWORK: tuple[FaultKind, ...] = ("cut off", "cannot send", "cannot receive", "delayed")
OF_MACHINE: tuple[FaultKind, ...] = ("slow disk", "full disk", "clock jumped")


@dataclass
class Fault:
    kind: FaultKind
    process: str
    start: float
    end: float | None = None
    # Its size, such as "+3600 s".
    detail: str = ""


class FaultLog:
    def __init__(self) -> None:
        self.faults: list[Fault] = []

    def begin(self, kind: FaultKind, processes: Iterable[Process], detail: str = "") -> list[Fault]:
        begun = [Fault(kind, each.name, time.monotonic(), None, detail) for each in processes]
        self.faults += begun
        return begun

    def end(self, processes: Iterable[Process], *kinds: FaultKind) -> None:
        for process in processes:
            for fault in self.in_force(process, *kinds):
                fault.end = time.monotonic()

    def in_force(self, process: Process, *kinds: FaultKind) -> list[Fault]:
        own = [each for each in self.faults if each.process == process.name]
        return [each for each in own if each.kind in kinds and each.end is None]
