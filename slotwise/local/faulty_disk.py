"""A node's real disk, which the launcher can slow, fill or cut the power of.

Every call goes to the real directory. A sync also brings the `SyncedCopy` up to date, with the
sectors that were written before it began. Nothing else reaches that copy, so a power cut is the
worst that a disk may do: the kernel has written nothing back by itself.
"""

import errno
import os
import time
from contextlib import closing
from math import inf
from pathlib import Path
from threading import Lock

from slotwise.local.machine_faults import MachineFaults
from slotwise.local.synced_copy import SyncedCopy, new_id
from slotwise.node.system.disk import File, RealDisk
from slotwise.node.system.real_file import RealFile

_SECTOR = 512
_CHUNK = 1 << 20
_POLL_SECONDS = 0.005


class _Content:
    """What all open handles of one file share."""

    def __init__(self, copy: Path) -> None:
        self.copy = copy
        # The span that holds every change since the last sync began.
        self.start, self.end = inf, 0.0
        # Held for a change, and to read for the copy, so that no sector is copied half written.
        self.changing = Lock()
        self.syncing = Lock()

    def mark(self, start: float, end: float) -> None:
        self.start, self.end = min(self.start, start), max(self.end, end)


class _Space:
    """On a full disk a file can grow only by what a truncation has freed, which is how a node draws
    on its reserve. Whatever filled the disk takes the space of deleted files."""

    def __init__(self, faults: MachineFaults) -> None:
        self._faults = faults
        self._free = 0

    def give(self, size: int) -> None:
        self._free = self._free + size if self._faults.is_disk_full else 0

    def take(self, size: int) -> None:
        if not self._faults.is_disk_full:
            self._free = 0
        elif size > self._free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif size > 0:
            self._free -= size


class FaultyFile:
    def __init__(self, file: File, content: _Content, faults: MachineFaults, space: _Space) -> None:
        self._file = file
        self._space = space
        self._content = content
        self._faults = faults
        self.size, self.read = file.size, file.read
        self.uncache, self.close = file.uncache, file.close

    def write(self, position: int, *parts: bytes) -> None:
        end = position + sum(map(len, parts))
        self._space.take(end - self.size())
        with self._content.changing:
            self._content.mark(position, end)
            self._file.write(position, *parts)

    def truncate(self, size: int) -> None:
        with self._content.changing:
            if size < self.size():
                self._content.mark(size, self.size())
                self._space.give(self.size() - size)
            self._file.truncate(size)

    def allocate(self, size: int) -> None:
        self._space.take(size - self.size())
        self._file.allocate(size)

    def sync(self) -> None:
        content = self._content
        with content.syncing:
            with content.changing:
                start, end, size = content.start, content.end, self.size()
                content.start, content.end = inf, 0.0
            try:
                _stall(self._faults)
                self._file.sync()
                self._copy(int(min(start, size)), int(end), size)
            except OSError:
                with content.changing:
                    content.mark(start, end)
                raise

    def _copy(self, start: int, end: int, size: int) -> None:
        start, end = start - start % _SECTOR, min(end + -end % _SECTOR, size)
        descriptor = os.open(self._content.copy, os.O_WRONLY | os.O_CREAT, 0o600)
        with closing(RealFile(descriptor)) as copy:
            for position in range(start, end, _CHUNK):
                with self._content.changing:
                    data = self.read(position, min(_CHUNK, end - position))
                copy.write(position, data)
            copy.truncate(size)


class FaultyDisk(RealDisk):
    def __init__(self, folder: Path, path: Path) -> None:
        super().__init__(path)
        self._faults = MachineFaults(folder)
        self._space = _Space(self._faults)
        self._synced = synced = SyncedCopy(folder)
        self._files = {name: _Content(synced.contents / id) for name, id in synced.names().items()}
        self._changing = Lock()
        self._syncing = Lock()

    def open(self, name: str) -> File:
        with self._changing:
            content = self._content_of(name)
            return FaultyFile(super().open(name), content, self._faults, self._space)

    def create(self, name: str) -> File:
        file = super().create(name)
        with self._changing:
            content = self._files[name] = _Content(self._synced.contents / new_id())
        return FaultyFile(file, content, self._faults, self._space)

    def rename(self, old: str, new: str) -> None:
        with self._changing:
            content = self._content_of(old)
            super().rename(old, new)
            del self._files[old]
            self._files[new] = content

    def remove(self, name: str) -> None:
        super().remove(name)
        with self._changing:
            self._files.pop(name, None)

    def sync_names(self) -> None:
        with self._syncing:
            with self._changing:
                names = {name: content.copy.name for name, content in self._files.items()}
            _stall(self._faults)
            super().sync_names()
            self._synced.save_names(names)
            with self._changing:
                copies = set(self._synced.contents.iterdir())
                copies -= {content.copy for content in self._files.values()}
            for copy in copies:
                if copy.name not in names.values():
                    copy.unlink()

    def _content_of(self, name: str) -> _Content:
        """A file that someone else has put here is taken as it is."""
        if name not in self._files:
            id = self._synced.add(Path(self.describe(name)))
            self._files[name] = _Content(self._synced.contents / id)
        return self._files[name]


def _stall(faults: MachineFaults) -> None:
    """It ends early if the disk is repaired."""
    start = time.monotonic()
    while (left := start + faults.sync_delay - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
