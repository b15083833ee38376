"""Interfaces to files and worker threads, and their real implementations.

The simulator substitutes its own. Every method may raise OSError.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from slotwise.node.system import reserve_file
from slotwise.node.system.real_file import RealFile

Done = Callable[[OSError | None], None]


class File(Protocol):
    def size(self) -> int: ...

    def read(self, position: int, size: int) -> bytes:
        """Returns fewer bytes only at the end of the file."""

    def write(self, position: int, *parts: bytes) -> None:
        """As if they were joined. Any of that may have been written if this fails."""

    def truncate(self, size: int) -> None: ...

    def allocate(self, size: int) -> None:
        """Extend the file with zeros whose disk space is reserved but not written. Blocks."""

    def sync(self) -> None:
        """Blocks. After a failure, what was unsynced may be lost even if a retry succeeds."""

    def uncache(self) -> None:
        """A hint that what is synced will not be read soon. Blocks."""

    def close(self) -> None: ...


class Disk(Protocol):
    """One directory. A change of names survives a power cut only after `sync_names`."""

    def names(self) -> list[str]: ...

    def open(self, name: str) -> File: ...

    def create(self, name: str) -> File:
        """A new, empty file in place of any that has this name."""

    def rename(self, old: str, new: str) -> None:
        """Replaces `new` in one step."""

    def remove(self, name: str) -> None:
        """Does nothing if there is no such file. Blocks if the file is large."""

    def sync_names(self) -> None:
        """Blocks."""

    def describe(self, name: str) -> str:
        """The file's path, for messages."""


class Worker(Protocol):
    """Runs blocking calls away from the engine, one at a time and in order."""

    def run(self, work: Callable[[], object], done: Done) -> None:
        """`done` is called later on the engine thread, with what `work` raised, if anything."""

    def run_or_call(self, work: Callable[[], object], done: Done) -> None:
        """For a caller that has nothing else to do. While calls are quick, this may block to make
        the call itself, and then call `done`."""
        self.run(work, done)


class RealDisk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def lock(self) -> None:
        """Claim the directory until `close` or exit. BlockingIOError says that another has it."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self) -> None:
        os.close(self._descriptor)

    def names(self) -> list[str]:
        return sorted(os.listdir(self._path))

    def open(self, name: str) -> File:
        try:
            return RealFile(os.open(self._path / name, os.O_RDWR))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            return RealFile(os.open(self._path / name, os.O_RDONLY))

    def create(self, name: str) -> File:
        self.remove(name)
        return RealFile(os.open(self._path / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))

    def rename(self, old: str, new: str) -> None:
        os.replace(self._path / old, self._path / new)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def sync_names(self) -> None:
        try:
            os.fsync(self._descriptor)
        except OSError as error:
            reason = f"the directory cannot be synced ({error.strerror})"
            raise OSError(error.errno, reason, str(self._path)) from None

    def describe(self, name: str) -> str:
        return str(self._path / name)


def make_directory(path: Path) -> None:
    """With its parents, so that a power cut does not take it away again."""
    for missing in reversed([each for each in (path, *path.parents) if not each.exists()]):
        missing.mkdir(exist_ok=True)
        with contextlib.closing(RealDisk(missing.parent)) as parent:
            parent.sync_names()


def publish(disk: Disk, file: File, draft: str, name: str) -> None:
    """Make `file`, written under the name `draft`, durable as `name`. Blocks."""
    file.sync()
    disk.rename(draft, name)
    disk.sync_names()


def replace_file(disk: Disk, name: str, content: bytes) -> None:
    """Write a small file so that a crash leaves its old content or the new, also on a full disk.
    Blocks."""
    draft = f"{name}.tmp"
    with contextlib.closing(disk.create(draft)) as file:
        reserve_file.write(disk, 0, file, 0, content)
        publish(disk, file, draft, name)


def read_file(disk: Disk, name: str) -> bytes:
    with contextlib.closing(disk.open(name)) as file:
        return file.read(0, file.size())


def size_of(disk: Disk, name: str) -> int:
    with contextlib.closing(disk.open(name)) as file:
        return file.size()
