"""The log's segment files. Each is preallocated, so a full disk shows before a write needs it."""

import contextlib
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from zlib import crc32

from librt.random import Random

from slotwise.node.storage.layout import SPARE, VERSION, Damage, UnknownVersion, segment_name
from slotwise.node.storage.reserve import Reserve
from slotwise.node.system import reserve_file
from slotwise.node.system.disk import Disk, File, Worker

_MAGIC = b"SLOTWISE-LOG"
# The magic, the version and the marker. Their CRC-32 follows.
_FIELDS = struct.Struct("<12sII")
_HEADER_SIZE = _FIELDS.size + 4
_Write = Callable[[File, int, bytes], None]
_FILL_SIZE = 64 * 2**10
_FILL_SYNC_SIZE = 2 * 2**20


@dataclass(frozen=True)
class Sizes:
    """In bytes. Simulations shrink them."""

    first_segment: int = 64 * 2**10
    smallest_segment: int = 256 * 2**10
    largest_segment: int = 16 * 2**20
    # Writing zeros to a segment first makes each sync cheaper. That pays while syncs are smaller.
    large_sync: int = 128 * 2**10
    # Unsynced bytes at which a sync starts whatever the policy, and at which writes wait.
    early_sync: int = 16 * 2**20
    backlog: int = 64 * 2**20
    # How much log may be kept for replicas and readers, or the snapshot's size if that is larger.
    retention: int = 256 * 2**20

    def room_for(self, frame_size: int) -> int:
        """The least room with which it is worth accepting more frames like this one."""
        return max(self.smallest_segment, min(2 * frame_size, self.largest_segment // 4))


class Segment:
    def __init__(self, name: str, start: int, file: File, marker: int) -> None:
        self.name = name
        self.start = start
        self.file = file
        # Begins every frame. It is random, so that no stored value can be mistaken for a frame.
        self.marker = marker
        # The offset up to which the file has room.
        self.limit = start + file.size() - _HEADER_SIZE

    def position(self, offset: int) -> int:
        return _HEADER_SIZE + offset - self.start


def open_segment(disk: Disk, generation: int, start: int) -> Segment:
    name = segment_name(generation, start)
    with contextlib.ExitStack() as on_failure:
        file = disk.open(name)
        on_failure.callback(file.close)
        header = file.read(0, _HEADER_SIZE)
        _, version, marker = _FIELDS.unpack_from(header.ljust(_HEADER_SIZE))
        if header != _header(version, marker):
            raise Damage(name, 0, "the file's header is damaged")
        if version != VERSION:
            raise UnknownVersion(name, version)
        on_failure.pop_all()
    return Segment(name, start, file, marker)


def create_segment(disk: Disk, generation: int, start: int, size: int, marker: int) -> None:
    """Blocks."""
    name = segment_name(generation, start)
    _write_blank(disk, name, size, marker, partial(reserve_file.write, disk, 0))
    disk.sync_names()


def rebuild_header(disk: Disk, name: str, spare_marker: int) -> None:
    """The marker is copied from the first frame, if there is one. Blocks."""
    with contextlib.closing(disk.open(name)) as file:
        marker = int.from_bytes(file.read(_HEADER_SIZE, 4), "little")
        file.write(0, _header(VERSION, marker or spare_marker))
        file.sync()


def new_marker(random: Random) -> int:
    return random.randint(2**24, 2**32 - 1)


def cut_log(disk: Disk, last: Segment, end: int, later: list[str]) -> None:
    """Durably remove all that follows `end`. A crash meanwhile leaves no gap. Blocks."""
    for name in reversed(later):
        disk.remove(name)
        disk.sync_names()
    last.file.truncate(last.position(end))
    last.file.sync()


class Preallocator:
    """Prepares the next segment in the background, on a full disk from the reserve."""

    def __init__(
        self,
        disk: Disk,
        worker: Worker,
        random: Random,
        reserve: Reserve,
        changed: Callable[[], None],
    ) -> None:
        self.reserve = reserve
        # Why there is no room for more writes, until a segment has been prepared.
        self.error: OSError | None = None
        self.is_preparing = False
        self.writes_zeros = True
        self._disk = disk
        self._worker = worker
        self._random = random
        self._changed = changed
        self._is_ready = False
        self._marker = 0
        self._least = 0

    def prepare(self, size: int, least: int) -> None:
        """On a disk that lacks room for `size`, settle for as little as `least`."""
        if self._is_ready or self.is_preparing:
            return
        self.is_preparing = True
        self._least = least
        self._marker = marker = new_marker(self._random)
        is_drawn = self.reserve.shortage is not None
        write: _Write | None = _write if self.writes_zeros else None
        if is_drawn:
            size, write = self.reserve.unit, self.reserve.write_zeros
        self._worker.run(
            partial(_write_blank, self._disk, SPARE, size, marker, write),
            lambda error: self._prepared(size, is_drawn, error),
        )

    def replace(self, size: int) -> None:
        """Prepare one of this size in place of any that is ready."""
        if self.error is None:
            self._is_ready = False
            self.prepare(size, size)

    def retry(self) -> None:
        if self.error is not None:
            self.prepare(self._least, self._least)

    def fail(self, error: OSError, least: int) -> None:
        """A write did not fit. There is room again once a new segment of `least` bytes does."""
        self.error = error
        self._is_ready = False
        self._least = least

    def take(self, generation: int, start: int) -> Segment | None:
        """Its name is durable only after `Disk.sync_names`."""
        if not self._is_ready:
            return None
        self._is_ready = False
        name = segment_name(generation, start)
        segment = Segment(name, start, self._disk.open(SPARE), self._marker)
        try:
            self._disk.rename(SPARE, name)
        except OSError:
            segment.file.close()
            raise
        return segment

    def _prepared(self, size: int, was_drawn: bool, error: OSError | None) -> None:
        self.is_preparing = False
        if error is not None and size > self._least:
            self.prepare(max(size // 4, self._least), self._least)
        elif error is not None and not was_drawn and self.reserve.begin_shortage(error):
            self.prepare(size, size)
        else:
            self._is_ready = error is None
            self.error = error
        self._changed()


def _header(version: int, marker: int) -> bytes:
    fields = _FIELDS.pack(_MAGIC, version, marker)
    return fields + crc32(fields).to_bytes(4, "little")


def _write(file: File, position: int, data: bytes) -> None:
    file.write(position, data)


def _write_blank(disk: Disk, name: str, size: int, marker: int, write: _Write | None) -> None:
    """Without `write`, its space is only allocated."""
    zeros = bytes(min(size, _FILL_SIZE))
    try:
        with contextlib.closing(disk.create(name)) as file:
            if write is None:
                file.allocate(size)
            else:
                for position in range(0, size, _FILL_SIZE):
                    write(file, position, zeros[: size - position])
                    # One large sync would hold up the log's small ones.
                    if position and position % _FILL_SYNC_SIZE == 0:
                        file.sync()
            file.write(0, _header(VERSION, marker))
            file.sync()
    except OSError:
        disk.remove(name)
        raise
