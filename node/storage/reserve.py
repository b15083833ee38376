"""Keeps disk space set aside, so that a full disk can be emptied by deleting keys.

A deletion must be logged, and frees the disk only once a new snapshot has replaced the old files.
So the reserve holds the room for that snapshot, and a few segments more.

    state          when                                        the log takes
    whole          the reserve and the next segment fit        every write
    short          they do not; the log draws on the reserve   DEL, UNLINK, FLUSHDB and FLUSHALL
    nearly spent   little of the reserve is left               FLUSHDB and FLUSHALL

Invariants:
- A shortage ends only once the reserve is whole again.
- Each use leaves a floor for those that must follow it: the log for a flush, a flush for the
  snapshot of no keys, and a snapshot for the manifest and the node's state.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.node.system import reserve_file
from slotwise.node.system.disk import Disk, File, Worker

logger: Final = logging.getLogger(__name__)

# In units, each the size of the smallest segment.
_BASE: Final = 8
_SNAPSHOT_FLOOR: Final = 6
_NEARLY_SPENT: Final = 5
_FRAME_FLOOR: Final = 4
_SEGMENT_FLOOR: Final = 2
# What must be free besides for a shortage to end.
_MARGIN: Final = 2
# The share of its size by which it may be off.
_SLACK: Final = 16


class Reserve:
    def __init__(self, disk: Disk, worker: Worker, unit: int) -> None:
        self.shortage: OSError | None = None
        # Called when a shortage has begun or ended in the background.
        self.changed: Callable[[], None] = lambda: None
        self.unit = unit
        self._disk = disk
        self._worker = worker
        # The size that it was last given, or -1 if something may have drawn on it since.
        self._size = -1
        self._is_resizing = False

    def is_nearly_spent(self) -> bool:
        is_short = self.shortage is not None
        return is_short and reserve_file.size(self._disk) < _NEARLY_SPENT * self.unit

    def snapshot_floor(self) -> int:
        size, floor = reserve_file.size(self._disk), _SNAPSHOT_FLOOR * self.unit
        return floor if size >= floor + self.unit else size // 2

    def snapshot_room(self) -> int:
        return reserve_file.size(self._disk) - self.snapshot_floor()

    def write_frame(self, file: File, position: int, header: bytes, payload: bytes) -> None:
        """One that does not fit its segment. Blocks."""
        reserve_file.write(self._disk, _FRAME_FLOOR * self.unit, file, position, header, payload)

    def write_zeros(self, file: File, position: int, zeros: bytes) -> None:
        """Of a new segment. Blocks."""
        reserve_file.write(self._disk, _SEGMENT_FLOOR * self.unit, file, position, zeros)

    def begin_shortage(self, error: OSError) -> bool:
        """Says whether `error` is one. If so, the caller reviews what the log takes."""
        if not reserve_file.is_lack_of_space(error):
            return False
        if self.shortage is None:
            logger.error(
                "Refusing writes but DEL and FLUSHALL, as the disk lacks room for the log and "
                "the next snapshot. Delete keys, or add space"
            )
        # A copy, as the original's traceback holds whatever was being written.
        self.shortage, self._size = OSError(error.errno, error.strerror), -1
        return True

    def hold(self, snapshot_size: int) -> None:
        """Call regularly, with the room that the next snapshot is expected to need."""
        wanted = _BASE * self.unit + snapshot_size
        is_off = abs(wanted - self._size) > max(self.unit, snapshot_size // _SLACK)
        if not self._is_resizing and (is_off or reserve_file.size(self._disk) < self._size):
            self._is_resizing = True
            margin = 0 if self.shortage is None else _MARGIN * self.unit
            resize = partial(reserve_file.resize, self._disk, wanted, margin, self.unit // 4)
            self._worker.run(resize, partial(self._resized, wanted, margin > 0))

    def release(self) -> None:
        """There is no log any more."""
        self.shortage, self._size = None, -1
        self._worker.run(partial(self._disk.remove, reserve_file.NAME), lambda error: None)

    def _resized(self, size: int, had_margin: bool, error: OSError | None) -> None:
        was_short, self._is_resizing = self.shortage is not None, False
        if error is not None:
            self.begin_shortage(error)
        elif had_margin or not was_short:
            self.shortage, self._size = None, size
            if was_short:
                logger.info("The disk has room again")
        if was_short != (self.shortage is not None):
            self.changed()
