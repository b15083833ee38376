"""Reads a backup's directory, also while it is being written.

A chain is a snapshot and the segments of changes after it. It counts from when its snapshot's draft
is renamed, until that is renamed back for deletion. So a file that is missing otherwise is damage.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

from slotwise.backup.segments import Record, SnapshotInfo, read_records
from slotwise.node.storage.layout import Damage
from slotwise.node.system.disk import Disk, read_file

DRAFT = ".tmp"
_NAME = re.compile(r"([0-9]{6,})(?:\.rdb|-([0-9]{6,})\.(?:changes|open))(\.tmp)?")
_READ_SIZE = 2**20


def snapshot_name(chain: int) -> str:
    return f"{chain:06}.rdb"


def segment_name(chain: int, number: int, *, is_open: bool = False) -> str:
    return f"{chain:06}-{number:06}.{'open' if is_open else 'changes'}"


def files_by_chain(disk: Disk) -> dict[int, list[str]]:
    """Oldest first, and with those that do not count. Files of other names are not the backup's."""
    found = defaultdict(list)
    for match in filter(None, map(_NAME.fullmatch, disk.names())):
        found[int(match[1])].append(match[0])
    return dict(sorted(found.items()))


def counts(chain: int, names: list[str]) -> bool:
    return snapshot_name(chain) in names or snapshot_name(chain) + DRAFT not in names


class Extent(NamedTuple):
    """How far a chain is intact."""

    end: int
    damage: Damage | None


class Chain:
    """Its methods raise Damage, except `extent`."""

    def __init__(self, disk: Disk, number: int, names: list[str]) -> None:
        self.number = number
        self.snapshot = snapshot_name(number)
        matches = filter(None, map(_NAME.fullmatch, names))
        numbers = [int(match[2]) for match in matches if match[2] and not match[3]]
        self.last_segment = max(numbers, default=0)
        self._disk = disk

    @property
    def start(self) -> int:
        return self._first.time

    @property
    def info(self) -> SnapshotInfo:
        if (info := self._first.body().snapshot) is None:
            raise Damage(self._first.name, None, "it describes no snapshot")
        return info

    def check_snapshot(self, advance: Callable[[int], None] = lambda size: None) -> None:
        size = checksum = 0
        try:
            with closing(self._disk.open(self.snapshot)) as file:
                while chunk := file.read(size, _READ_SIZE):
                    size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
                    advance(len(chunk))
        except FileNotFoundError:
            raise Damage(self.snapshot, None, "the file is missing") from None
        if (size, checksum) != (self.info.size, self.info.checksum):
            raise Damage(self.snapshot, None, "the size or the checksum is wrong")

    def records(self) -> Iterator[Record]:
        for number in range(self.last_segment + 1):
            yield from self.segment(number)

    def segment(self, number: int) -> Iterator[Record]:
        for record in self._segment(number):
            if record.marker != self._first.marker:
                raise Damage(record.name, None, "it belongs to another backup")
            yield record

    def extent(self) -> Extent:
        """The end is 0 if not even the first record can be read."""
        end = 0
        try:
            for record in self.records():
                end = record.time
        except Damage as damage:
            return Extent(end, damage)
        return Extent(end, None)

    @cached_property
    def _first(self) -> Record:
        return next(self._segment(0))

    def _segment(self, number: int) -> Iterator[Record]:
        # A running backup may finish it meanwhile. A copy of the directory may have both forms.
        for is_open in (False, True, False) if number == self.last_segment else (False,):
            name = segment_name(self.number, number, is_open=is_open)
            try:
                return read_records(name, read_file(self._disk, name), number, is_open)
            except FileNotFoundError:
                continue
        raise Damage(name, None, "the file is missing")


def find_chains(disk: Disk) -> list[Chain]:
    """Oldest first."""
    found = files_by_chain(disk).items()
    return [Chain(disk, number, names) for number, names in found if counts(number, names)]
