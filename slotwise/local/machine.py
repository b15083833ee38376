"""The launcher's side of a process's disk and wall clock. Both sides share one folder."""

import shutil
from pathlib import Path

from slotwise.local.machine_faults import FAULTS_FILE, SIZE, MachineFaults
from slotwise.local.synced_copy import SyncedCopy


class Machine:
    def __init__(self, folder: Path, data: Path | None) -> None:
        """`data` is a node's directory. A proxy has none."""
        self.folder = folder
        self._data = data
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        (folder / FAULTS_FILE).write_bytes(bytes(SIZE))
        self.faults = MachineFaults(folder)

    def before_start(self) -> None:
        """All that is in the directory now counts as synced."""
        if self._data is not None:
            SyncedCopy(self.folder).take_from(self._data)

    def drop_unsynced(self) -> None:
        """Only while the process is dead."""
        if self._data is not None:
            SyncedCopy(self.folder).put_back(self._data)
