"""Writes a snapshot received from another node to a temporary file."""

import contextlib
from collections.abc import Callable
from functools import partial

from slotwise.node.storage.directory import Directory
from slotwise.node.storage.layout import INCOMING
from slotwise.node.system import reserve_file


class IncomingSnapshot:
    """One at a time. Hand it to `Storage.install` after its last bytes, or `discard` it."""

    def __init__(
        self, directory: Directory, offset: int, term: int, written: Callable[[], None]
    ) -> None:
        """`offset` and `term` are from the sender's manifest. `written` is called whenever
        `unwritten`, by which the caller paces the transfer, falls or `error` is set."""
        self.offset = offset
        self.term = term
        self.size = 0
        self.unwritten = 0
        self.error: OSError | None = None
        self._disk = directory.disk
        self._worker = directory.io_worker
        self._written = written
        self._floor = directory.reserve.snapshot_floor()

    def write(self, data: bytes) -> None:
        self._worker.run(partial(self._write, self.size, data), partial(self._wrote, len(data)))
        self.size += len(data)
        self.unwritten += len(data)

    def discard(self) -> None:
        self._worker.run(partial(self._disk.remove, INCOMING), lambda error: None)

    def _write(self, position: int, data: bytes) -> None:
        opener = self._disk.open if position else self._disk.create
        with contextlib.closing(opener(INCOMING)) as file:
            reserve_file.write(self._disk, self._floor, file, position, data)
            file.sync()

    def _wrote(self, size: int, error: OSError | None) -> None:
        self.unwritten -= size
        self.error = self.error or error
        self._written()
