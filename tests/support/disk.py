"""A disk in memory that loses what a real one may, and a worker that runs when it is told to."""

import errno
import os
from collections import deque

from slotwise.node.system.disk import Worker

SECTOR = 512


class PowerCut(BaseException):
    """Raised by the change that `MemoryDisk.changes_left` ran out on, and by all later ones."""


def _error(number):
    return OSError(number, os.strerror(number))


class _Inode:
    def __init__(self, content=b""):
        self.content = bytearray(content)
        self.durable = bytearray(content)
        # Unsynced changes in order: (position, a sector as it then was), or (size, None).
        self.pending = []

    def keep(self, changes):
        for position, data in changes:
            _change(self.durable, position, data)
        self.pending = []


def _change(content, position, data):
    content.extend(bytes(max(0, position - len(content))))
    if data is None:
        del content[position:]
    else:
        content[position : position + len(data)] = data


class MemoryFile:
    def __init__(self, disk, inode):
        self._disk = disk
        self._inode = inode
        disk.open_files.add(self)

    def size(self):
        return len(self._open().content)

    def read(self, position, size):
        return bytes(self._open().content[position : position + size])

    def write(self, position, *parts):
        inode, data = self._open(), b"".join(parts)
        self._disk.count_change()
        fits = bytes(data[: max(0, len(inode.content) + self._disk.room() - position)])
        if fits:
            _change(inode.content, position, fits)
            for start in range(position - position % SECTOR, position + len(fits), SECTOR):
                inode.pending.append((start, inode.content[start : start + SECTOR]))
        if len(fits) < len(data):
            raise _error(errno.ENOSPC)

    def truncate(self, size):
        inode = self._open()
        self._disk.count_change()
        inode.pending.append((size, None))
        _change(inode.content, size, None)

    def allocate(self, size):
        self.write(self.size(), bytes(size - self.size()))

    def sync(self):
        """As on Linux, a failure forgets the unsynced writes, yet they can still be read."""
        inode = self._open()
        self._disk.count_change()
        if self._disk.fails_syncs:
            inode.pending = []
            raise _error(errno.EIO)
        inode.keep(inode.pending)

    def uncache(self):
        self._open()

    def close(self):
        self._disk.open_files.discard(self)

    def _open(self):
        if self not in self._disk.open_files:
            raise _error(errno.EBADF)
        return self._inode


class MemoryDisk:
    def __init__(self, files=None):
        # Faults: the bytes that fit; whether syncs fail; changes until PowerCut is raised.
        self.capacity = None
        self.fails_syncs = False
        self.changes_left = None
        self.open_files = set()
        self._files = {name: _Inode(content) for name, content in (files or {}).items()}
        self._durable = dict(self._files)
        # Unsynced changes of names, each a {name: inode or None} that happens as one.
        self._pending = []

    def contents(self):
        return {name: bytes(inode.content) for name, inode in self._files.items()}

    def kill(self):
        """The process dies and the machine does not: nothing is lost, and nothing is synced."""
        self.changes_left = None
        self.open_files.clear()

    def cut_power(self, random):
        """Any subset of the unsynced sectors and changes of names survives."""
        self.kill()
        share = random.choice([0.0, 0.5, 0.9, 1.0])
        self._keep_names([change for change in self._pending if random.random() < share])
        self._files = dict(self._durable)
        for inode in self._files.values():
            share = random.choice([0.0, 0.5, 0.9, 1.0])
            inode.keep([change for change in inode.pending if random.random() < share])
            inode.content = bytearray(inode.durable)

    def room(self):
        if self.capacity is None:
            return 2**62
        return max(0, self.capacity - sum(len(inode.content) for inode in self._files.values()))

    def count_change(self):
        if self.changes_left == 0:
            raise PowerCut
        if self.changes_left is not None:
            self.changes_left -= 1

    def names(self):
        return sorted(self._files)

    def open(self, name):
        return MemoryFile(self, self._find(name))

    def create(self, name):
        self._change_names({name: _Inode()})
        return self.open(name)

    def rename(self, old, new):
        self._change_names({old: None, new: self._find(old)})

    def remove(self, name):
        self._change_names({name: None})

    def sync_names(self):
        self.count_change()
        if self.fails_syncs:
            raise _error(errno.EIO)
        self._keep_names(self._pending)

    def describe(self, name):
        return name

    def _find(self, name):
        if name not in self._files:
            raise _error(errno.ENOENT)
        return self._files[name]

    def _change_names(self, change):
        self.count_change()
        self._pending.append(change)
        self._files = _renamed(self._files, change)

    def _keep_names(self, changes):
        for change in changes:
            self._durable = _renamed(self._durable, change)
        self._pending = []


def _renamed(files, change):
    return {name: inode for name, inode in (files | change).items() if inode is not None}


class ManualWorker(Worker):
    """A call is made by one `step` and reported by the next, as anything may happen between."""

    def __init__(self):
        self._waiting = deque()
        self._report = None

    def run(self, work, done):
        self._waiting.append((work, done))

    def step(self):
        """Says whether there was anything to do."""
        if self._report is not None:
            (done, error), self._report = self._report, None
            done(error)
        elif self._waiting:
            work, done = self._waiting.popleft()
            try:
                work()
                self._report = done, None
            except OSError as error:
                self._report = done, error
        else:
            return False
        return True

    def finish(self):
        while self.step():
            pass
