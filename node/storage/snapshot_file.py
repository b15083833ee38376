"""Writes a snapshot to a file in the background."""

import contextlib
import sys
import threading
from functools import partial

from slotwise.node.engine.engine import Engine
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.system import reserve_file
from slotwise.node.system.disk import Disk, Done, File, Worker, publish
from slotwise.node.system.scheduler import Steps, Until

_MOST_UNWRITTEN = 4 * 2**20
# One large sync at the end would hold up the log's small ones.
_SYNC_EVERY = 8 * 2**20


def write_at_once(engine: Engine, disk: Disk, name: str) -> int:
    """Durably. Returns the file's size. Blocks."""
    # Not the temporary name of a cancelled SnapshotFile, which its worker has yet to remove.
    temporary, size = f"{name}.last.tmp", 0
    with contextlib.closing(Snapshot(engine)) as snapshot:
        try:
            with contextlib.closing(disk.create(temporary)) as file:
                while not snapshot.done:
                    file.write(size, data := snapshot.step())
                    size += len(data)
                publish(disk, file, temporary, name)
        finally:
            disk.remove(temporary)
    return size


def write_unchanging(engine: Engine, disk: Disk, name: str) -> Steps[int]:
    """Durably, while no command runs and no log is open. Returns the file's size."""
    size = 0
    with (
        contextlib.closing(Snapshot(engine)) as snapshot,
        contextlib.closing(disk.create(name)) as file,
    ):
        while not snapshot.done:
            yield partial(file.write, size, data := snapshot.step())
            size += len(data)
        yield file.sync
    yield disk.sync_names
    return size


class SnapshotFile:
    """Make it in the same turn as the snapshot. The file gets its name only when it is durable and
    all that it holds is committed. Then, or after a failure, `done` is called; after `cancel` it
    is not."""

    def __init__(
        self,
        engine: Engine,
        snapshot: Snapshot,
        disk: Disk,
        worker: Worker,
        name: str,
        done: Done,
        floor: int = sys.maxsize,
    ) -> None:
        """On a full disk it draws on the reserve, down to `floor`."""
        self._floor = floor
        self.snapshot = snapshot
        self.size = 0
        self._disk = disk
        self._worker = worker
        self._name = name
        self._temporary = f"{name}.tmp"
        self._done = done
        self._unwritten = 0
        self._is_committed = False
        # The worker's thread reads this, and renames the file only while it holds the lock.
        self._is_over = False
        self._lock = threading.Lock()
        # Only the worker's thread uses these.
        self._file: File | None = None
        self._synced = 0
        self._task = engine.scheduler.spawn(self._run())
        engine.outbox.after_commit(self._committed)

    @property
    def awaits_commit(self) -> bool:
        return self.snapshot.done and not self._is_committed

    def cancel(self) -> None:
        with self._lock:
            self._is_over = True
        self._task.cancel()
        self.snapshot.close()
        self._worker.run(self._discard, lambda error: None)

    def _committed(self) -> None:
        self._is_committed = True
        self._task.wake()

    def _written(self, size: int, error: OSError | None) -> None:
        self._unwritten -= size
        if error is None:
            self._task.wake()
        else:
            self._end(error)

    def _run(self) -> Steps[None]:
        while not self.snapshot.done:
            if data := self.snapshot.step():
                write = partial(self._write, self.size, data)
                self.size += len(data)
                self._unwritten += len(data)
                self._worker.run(write, partial(self._written, len(data)))
            yield Until.NEXT_TURN
            while self._unwritten > _MOST_UNWRITTEN:
                yield Until.WOKEN
        while self._unwritten or not self._is_committed:
            yield Until.WOKEN
        self._worker.run(self._publish, self._end)

    def _end(self, error: OSError | None) -> None:
        if self._is_over:
            return
        if error is not None:
            self.cancel()
        self._is_over = True
        self._done(error)

    def _write(self, position: int, data: bytes) -> None:
        if self._is_over:
            return
        if self._file is None:
            self._file = self._disk.create(self._temporary)
        reserve_file.write(self._disk, self._floor, self._file, position, data)
        if position - self._synced >= _SYNC_EVERY:
            self._synced = position
            self._file.sync()

    def _publish(self) -> None:
        assert self._file is not None
        with contextlib.closing(self._file) as file:
            file.sync()
        self._file = None
        with self._lock:
            if not self._is_over:
                self._disk.rename(self._temporary, self._name)
        self._disk.sync_names()

    def _discard(self) -> None:
        if self._file is not None:
            self._file.close()
        self._disk.remove(self._temporary)
