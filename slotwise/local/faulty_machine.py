"""What a launched process is given in place of the real clock and disk."""

from functools import partial
from pathlib import Path
from time import time

from slotwise.local.faulty_disk import FaultyDisk
from slotwise.local.machine_faults import MachineFaults
from slotwise.node.engine.interfaces import Clock


class FaultyClock(Clock):
    def __init__(self, faults: MachineFaults) -> None:
        self._faults = faults

    def wall(self) -> float:
        return time() + self._faults.clock_offset


def faulty_parts(role: str, folder: Path) -> dict[str, object]:
    """Keywords for the server's `main`."""
    clock = FaultyClock(MachineFaults(folder))
    if role == "proxy":
        return {"clock": clock}
    return {"clock": clock, "open_disk": partial(FaultyDisk, folder)}
