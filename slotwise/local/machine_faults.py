"""The faults of a process's disk and wall clock.

The launcher and the process map the same file, so a fault is in force once it is stored, also for a
process that is frozen or starts later.
"""

import mmap
from pathlib import Path

FAULTS_FILE = "faults"
SIZE = 24


class _Number:
    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, faults: "MachineFaults", _: type) -> float:
        return faults.numbers[self._index]

    def __set__(self, faults: "MachineFaults", value: float) -> None:
        faults.numbers[self._index] = value


class MachineFaults:
    # Seconds that are added to the wall clock, and to each sync.
    clock_offset = _Number(0)
    sync_delay = _Number(1)
    is_disk_full = _Number(2)

    def __init__(self, folder: Path) -> None:
        with (folder / FAULTS_FILE).open("r+b") as file:
            self.numbers = memoryview(mmap.mmap(file.fileno(), SIZE)).cast("d")

    def clear(self) -> None:
        self.clock_offset = self.sync_delay = self.is_disk_full = 0.0
