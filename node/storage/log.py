"""The open log. Frames are written on the engine thread, and synced in groups by a worker.

An offset counts the bytes of all frames before it, so it is the same on every copy."""

import contextlib
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

from slotwise.node.storage import history
from slotwise.node.storage.frames import HEADER_SIZE, pack_header
from slotwise.node.storage.scan import LogScan
from slotwise.node.storage.segments import Preallocator, Segment, Sizes, cut_log
from slotwise.node.system.disk import Disk, Worker


class _Write:
    def __init__(self, segment: Segment, position: int, header: bytes, rest: bytes) -> None:
        self.segment = segment
        self.position = position
        self.header = header
        self.rest = rest

    def make(self) -> None:
        # In one write: recovery can tell a lost sector from damage, but not half of a sector.
        self.segment.file.write(self.position, self.header, self.rest)


class Log:
    def __init__(
        self,
        disk: Disk,
        worker: Worker,
        preallocator: Preallocator,
        sizes: Sizes,
        scan: LogScan,
        synced: Callable[[], None],
    ) -> None:
        """Continues a finished scan. `synced` is called after every sync, failed ones too."""
        self.generation = scan.manifest.generation
        self.start = scan.manifest.offset
        self.end = scan.end
        self.durable = scan.synced
        self.history = scan.history
        # The last sync's error. The next sync then rewrites everything after `durable`.
        self.error: OSError | None = None
        self.is_syncing = False
        self._disk = disk
        self._worker = worker
        self._preallocator = preallocator
        self._sizes = sizes
        self._synced = synced
        self._segments = scan.segments
        self._current = current = scan.segments[-1]
        self._sealed_at = -1
        self._uncached_until = 0
        self._wants_sync = False
        self._has_new_names = True
        # A sync may have failed in the last run, which leaves pages that only look written.
        self._must_rewrite = True
        self._unsynced = self._read_back()
        # What the running sync covers. Only the worker uses these meanwhile.
        self._syncing: list[_Write] = []
        self._syncing_to = 0
        self._syncs_names = False
        self._cut: Callable[[], None] | None = None
        if scan.has_tail:
            self._cut = partial(cut_log, disk, current, self.end, scan.later_names())
            current.limit = self.end
        # An append beyond this offset prepares, or switches to, the next segment.
        self._prepare_at = 0 if scan.has_tail else (current.start + current.limit) // 2

    @property
    def term(self) -> int:
        """That of the last frame."""
        return self.history[-1][0]

    def append(self, term: int, payload: bytes, checksum: int) -> bytes:
        """Returns the frame's header. After an OSError the log must be opened anew."""
        offset = self.end
        end = offset + HEADER_SIZE + len(payload)
        if end > self._prepare_at:
            self._make_room(end)
        segment = self._current
        header = pack_header(segment.marker, self.durable, term, offset, len(payload), checksum)
        write = _Write(segment, segment.position(offset), header, payload)
        try:
            write.make()
        except OSError as error:
            reserve = self._preallocator.reserve
            if not reserve.begin_shortage(error):
                raise
            reserve.write_frame(segment.file, write.position, header, payload)
        self._unsynced.append(write)
        self.end = end
        history.extend(self.history, term, end)
        return header

    def sync(self, may_block: bool = False) -> None:
        """Start to make all that has been appended durable, now or after the running sync. With
        `may_block`, that may be over when this returns."""
        if self.is_syncing:
            self._wants_sync = True
        elif self.durable < self.end or self._must_rewrite:
            self.is_syncing, self._wants_sync = True, False
            self._preallocator.writes_zeros = self.end - self.durable < self._sizes.large_sync
            self._syncing, self._unsynced = self._unsynced, self._syncing
            self._syncing_to = self.end
            self._syncs_names, self._has_new_names = self._has_new_names, False
            if may_block and not (self._syncs_names or self._must_rewrite):
                self._worker.run_or_call(self._flush, self._flushed)
            else:
                self._worker.run(self._flush, self._flushed)

    def seal(self) -> None:
        """Record that all is durable, so that recovery does not mistake damage to the last frames
        for a torn write."""
        if self._sealed_at != self.end == self.durable and self._cut is None:
            self._sealed_at = self.end
            segment = self._current
            seal = pack_header(segment.marker, self.end, self.term, self.end, 0, 0)
            with contextlib.suppress(OSError):
                segment.file.write(segment.position(self.end), seal)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes for a FrameParser, from an offset between `start` and `end`."""
        assert self.start <= offset <= self.end
        index = self._segment_at(offset)
        segment = self._segments[index]
        end = self.end if segment is self._current else self._segments[index + 1].start
        return segment.file.read(segment.position(offset), min(size, end - offset))

    def names(self) -> frozenset[str]:
        return frozenset(segment.name for segment in self._segments)

    def end_segment(self) -> None:
        """Switch to the next segment, if it is ready."""
        if self._cut is None and (segment := self._preallocator.take(self.generation, self.end)):
            if self._current.start == segment.start:
                self._worker.run(self._segments.pop().file.close, lambda error: None)
            self._segments.append(segment)
            self._current = segment
            self._has_new_names = True
            self._prepare_at = 0

    def drop_before(self, offset: int) -> list[Segment]:
        """Forget the durable segments that end by `offset`. The caller disposes of them."""
        dropped = []
        while len(self._segments) > 1 and self._segments[1].start <= min(offset, self.durable):
            dropped.append(self._segments.pop(0))
        self.start = max(self.start, self._segments[0].start)
        while self.history[0][1] < self.start:
            del self.history[0]
        return dropped

    def segments_to_uncache(self, offset: int) -> list[Segment]:
        """The durable segments that end by `offset`, each once. The caller uncaches them."""
        last = self._segment_at(min(offset, self.durable))
        found = [each for each in self._segments[:last] if each.start >= self._uncached_until]
        self._uncached_until = max(self._uncached_until, self._segments[last].start)
        return found

    def close(self) -> None:
        """Only while it is not syncing."""
        for segment in self._segments:
            segment.file.close()
        if self.error is not None:
            # Break the reference cycle, as the garbage collector skips old objects.
            self.error.__traceback__ = None

    def sync_seal(self) -> None:
        """Blocks."""
        self._current.file.sync()

    def _segment_at(self, offset: int) -> int:
        return max(bisect_right(self._segments, offset, key=lambda segment: segment.start) - 1, 0)

    def _make_room(self, end: int) -> None:
        if self._cut is not None:
            raise self.error or BlockingIOError("the log's tail has yet to be cut")
        if end > self._current.limit:
            self.end_segment()
        self._prepare_at = (self._current.start + self._current.limit) // 2
        if end > self._prepare_at and self._preallocator.error is None:
            least = self._sizes.room_for(end - self.end)
            wanted = min((end - self.start) // 2, self._sizes.largest_segment)
            self._preallocator.prepare(max(wanted, least), least)
            self._prepare_at = self._current.limit

    def _read_back(self) -> list[_Write]:
        writes: list[_Write] = []
        offset = self.durable
        for segment, following in zip(self._segments, [*self._segments[1:], None], strict=True):
            end = self.end if following is None else following.start
            if offset < end:
                data = self.read(offset, end - offset)
                writes.append(_Write(segment, segment.position(offset), b"", data))
                offset = end
        return writes

    def _flush(self) -> None:
        """On the worker."""
        if self._must_rewrite:
            if self._cut is not None:
                self._cut()
            for write in self._syncing:
                write.make()
        synced: Segment | None = None
        for write in self._syncing:
            if write.segment is not synced:
                synced = write.segment
                synced.file.sync()
        if self._syncs_names:
            self._disk.sync_names()

    def _flushed(self, error: OSError | None) -> None:
        writes, self._syncing = self._syncing, []
        self.is_syncing = self._must_rewrite = False
        self.error = error
        if error is None:
            self.durable = self._syncing_to
            self._cut = None
            if self._wants_sync:
                self.sync()
        else:
            self._unsynced = writes + self._unsynced
            self._must_rewrite = self._has_new_names = True
        self._synced()
