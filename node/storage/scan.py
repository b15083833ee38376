"""Reads a directory's snapshot and log, and changes nothing."""

import contextlib
from collections.abc import Iterator
from functools import cached_property

from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.parser import Parser
from slotwise.node.storage import history
from slotwise.node.storage.frames import HEADER_SIZE, BadFrame, Frame, FrameParser, read_header
from slotwise.node.storage.layout import (
    Damage,
    Manifest,
    Unreplayable,
    segment_name,
    segment_starts,
)
from slotwise.node.storage.segments import Segment, open_segment
from slotwise.node.system.disk import Disk

_READ_SIZE = 256 * 2**10
_SECTOR = 512


def read_snapshot(disk: Disk, name: str, parser: Parser) -> Iterator[int]:
    """Feeds the parser a step at a time, and yields how many bytes were read. Raises Damage."""
    if name not in disk.names():
        raise Damage(name, None, "the file is missing")
    position = 0
    with contextlib.closing(disk.open(name)) as file:
        try:
            while not parser.done:
                if parser.needs_input:
                    if not (chunk := file.read(position, _READ_SIZE)):
                        break
                    position += len(chunk)
                    parser.feed(chunk)
                parser.step()
                yield position
            parser.feed(file.read(position, 1))
            parser.finish()
        except RdbError as error:
            raise Damage(name, None, str(error)) from None


class LogScan:
    """One pass over the log that follows the snapshot. The fields describe what it has read."""

    def __init__(self, disk: Disk, manifest: Manifest) -> None:
        self.manifest = manifest
        self.end = manifest.offset
        # The offset that the log itself shows to have been synced.
        self.synced = manifest.offset
        self.history: history.History = [(manifest.term, manifest.offset)]
        self.segments: list[Segment] = []
        # Whether anything follows `end`, which must go before the log is written again.
        self.has_tail = False
        # Whether a seal follows `end`, which shows that the node wrote nothing more.
        self.is_sealed = False
        # Whether the last file ends where a frame or seal should go on. It was given room ahead,
        # so it has been shortened, or else a crash came just as it outgrew that room.
        self.is_cut_short = False
        self._disk = disk

    @cached_property
    def _starts(self) -> list[int]:
        return segment_starts(self._disk, self.manifest)

    def later_names(self) -> list[str]:
        """Of the segments that the scan has not reached."""
        starts = self._starts[len(self.segments) :]
        return [segment_name(self.manifest.generation, start) for start in starts]

    def estimated_size(self) -> int:
        return max(0, max(self._starts, default=0) - self.manifest.offset)

    def frames(self, stop: int | None = None) -> Iterator[Frame]:
        """Up to the offset `stop`, which must be there, or else all. Raises Damage."""
        generation = self.manifest.generation
        if not self._starts or self._starts[0] > self.end:
            raise Damage(segment_name(generation, self.end), None, "the file is missing")
        problem = ""
        for start, following in zip(self._starts, [*self._starts[1:], None], strict=True):
            if start > self.end:
                break
            self.segments.append(segment := open_segment(self._disk, generation, start))
            if segment.limit < self.end:
                raise Damage(segment.name, segment.file.size(), "the file ends too early")
            ends = [end for end in (stop, following) if end is not None]
            try:
                yield from self._read(segment, min(ends, default=None))
                problem = "the log breaks off"
            except BadFrame as error:
                problem = str(error)
        self.has_tail = stop is not None
        if stop is None:
            self._check_tail(problem)
        elif self.end != stop:
            raise self.damage(problem)

    def damage(self, problem: str) -> Damage:
        """At the end of what has been read and used."""
        last = self.segments[-1]
        return Damage(last.name, last.position(self.end), problem)

    def unreplayable(self, error: Exception) -> Unreplayable:
        """For the frame that was handed out last."""
        problem = f"the batch cannot be replayed: {error}"
        if isinstance(error, IndexError):
            problem = "the batch needs a higher 'databases' setting"
        last = self.segments[-1]
        return Unreplayable(last.name, last.position(self.end), problem)

    def rewind(self) -> None:
        """Go back to the start, after a pass that failed."""
        self.close()
        self.end = self.synced = self.manifest.offset
        self.history = [(self.manifest.term, self.manifest.offset)]
        self.segments = []

    def close(self) -> None:
        for segment in self.segments:
            segment.file.close()

    def _read(self, segment: Segment, stop: int | None) -> Iterator[Frame]:
        parser = FrameParser(self.end)
        position = segment.position(self.end)
        while stop is None or self.end < stop:
            frame = parser.next()
            if frame is not None:
                yield frame
                self.end = parser.offset
                self.synced = max(self.synced, frame.synced)
                history.extend(self.history, frame.term, self.end)
            elif chunk := segment.file.read(position, _READ_SIZE):
                position += len(chunk)
                parser.feed(chunk)
            else:
                return

    def _check_tail(self, problem: str) -> None:
        """Tell a torn write from damage. A crash may lose any of the unsynced sectors, so intact
        frames can follow a torn one. It is damage if one of them shows that this offset had been
        synced, or if no lost sector explains it."""
        last = self.segments[-1]
        tail = _read_from(last, self.end)
        headers = list(_find_headers(last, self.end, tail))
        synced = [frame.synced for frame in headers]
        for start in self._starts[len(self.segments) :]:
            segment = open_segment(self._disk, self.manifest.generation, start)
            with contextlib.closing(segment.file):
                found = _find_headers(segment, start, _read_from(segment, start))
                synced += [frame.synced for frame in found]
        size = headers[0].size if headers and headers[0].offset == self.end else None
        self.is_sealed = is_sealed = size == 0
        self.is_cut_short = len(tail) < HEADER_SIZE + (size or 0)
        gap = next((frame.offset - self.end for frame in headers if frame.offset > self.end), 0)
        is_explained = not gap or is_sealed or _lacks_sector(last.position(self.end), tail[:gap])
        if max(synced, default=0) > self.end or not is_explained:
            raise self.damage(problem)
        self.synced = max([self.synced, *synced])
        rest = tail[HEADER_SIZE:] if is_sealed else tail
        self.has_tail = rest != bytes(len(rest)) or bool(self.later_names())


def _read_from(segment: Segment, offset: int) -> bytes:
    return segment.file.read(segment.position(offset), segment.limit - offset)


def _find_headers(segment: Segment, offset: int, data: bytes) -> Iterator[Frame]:
    marker = segment.marker.to_bytes(4, "little")
    position = data.find(marker)
    while position >= 0:
        if frame := read_header(data, position, offset + position):
            yield frame
        position = data.find(marker, position + 1)


def _lacks_sector(position: int, data: bytes) -> bool:
    """Whether `data`, which starts with a bad frame, could be one with a sector left unwritten."""
    header_is_split = position % _SECTOR + HEADER_SIZE > _SECTOR
    return header_is_split or data.startswith(bytes(HEADER_SIZE)) or bytes(_SECTOR) in data
