"""Changes a backup's directory. A crash at any step leaves all that was synced restorable."""

import contextlib
import secrets
import zlib
from collections.abc import Callable

from slotwise.backup import segments
from slotwise.backup.chains import (
    DRAFT,
    Chain,
    counts,
    files_by_chain,
    find_chains,
    segment_name,
    snapshot_name,
)
from slotwise.backup.segments import Body, SnapshotInfo, encode_header, encode_record
from slotwise.backup.times import SECOND
from slotwise.node.changes.types import Change, Configuration
from slotwise.node.storage.layout import Damage
from slotwise.node.system.disk import Disk, File, publish, replace_file

_SEGMENT_BYTES = 32 * 2**20
# How long after its first change a segment is finished, and after its start if it has none.
_SEGMENT_TIME = 60 * SECOND
_IDLE_SEGMENT_TIME = 3600 * SECOND
# A position is far larger than a record that only says how far time has come.
_IDLE_POSITION_TIME = 2 * SECOND
# One large sync at the end would hold up the running chain's small ones.
_SYNC_EVERY = 8 * 2**20


class ChainWriter:
    def __init__(self, disk: Disk, chain: Chain) -> None:
        """Goes on after the chain's last segment, which is finished. Raises Damage."""
        self.number = chain.number
        self.start = chain.start
        self.snapshot_size = chain.info.size
        # Unpacked, as that says how long they take to replay.
        self.changes_size = 0
        self._disk = disk
        for record in chain.records():
            self.changes_size += record.unpacked_size
            if record.packed:
                positioned = record
        # Both as of the last record that is synced.
        self.end = record.time
        self.position = positioned.body().position
        self._marker = record.marker
        self._segment = chain.last_segment
        self._file: File | None = None
        self._size = self._finish_at = self._positioned_at = 0

    def append(self, changes: list[Change], time: int, position: bytes) -> None:
        """Durably. After a failure, the writer must not be used."""
        # A reader that was resumed does not know how far an idle one had come.
        for change in changes:
            change.time = max(change.time, self.end)
        time = max(time, self.end)
        is_positioned = changes or time - self._positioned_at >= _IDLE_POSITION_TIME
        body = Body(changes, position) if is_positioned else None
        data, size = encode_record(self._marker, time, body)
        if self._file is None:
            self._segment += 1
            name = segment_name(self.number, self._segment, is_open=True)
            data = encode_header(self._marker, self._segment) + data
            replace_file(self._disk, name, data)
            self._file, self._size = self._disk.open(name), 0
            self._finish_at = time + _IDLE_SEGMENT_TIME
        else:
            self._file.write(self._size, data)
            self._file.sync()
        self._size += len(data)
        self.changes_size += size
        self.end = time
        if is_positioned:
            self.position, self._positioned_at = position, time
        if changes:
            self._finish_at = min(self._finish_at, time + _SEGMENT_TIME)
        if self._size >= _SEGMENT_BYTES or time >= self._finish_at:
            self.finish_segment()

    def finish_segment(self) -> None:
        if (file := self._file) is not None:
            self._file = None
            with contextlib.closing(file):
                file.write(self._size, encode_record(self._marker, self.end, None, is_last=True)[0])
                _publish_segment(self._disk, file, self.number, self._segment)


class NewChain:
    """Takes the bytes of a snapshot. Unless it is published, `close` leaves nothing."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._number = max(files_by_chain(disk), default=0) + 1
        self._name = snapshot_name(self._number)
        self._file = disk.create(self._name + DRAFT)
        self._size = self._synced = self._checksum = 0

    def write(self, data: bytes) -> None:
        self._file.write(self._size, data)
        self._size += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        if self._size - self._synced >= _SYNC_EVERY:
            self._file.sync()
            self._synced = self._size

    def publish(
        self, time: int, keys: int, configuration: Configuration | None, position: bytes
    ) -> ChainWriter:
        disk, marker = self._disk, secrets.token_bytes(segments.MARKER_SIZE)
        body = Body([], position, SnapshotInfo(keys, self._size, self._checksum, configuration))
        content = encode_header(marker, 0) + encode_record(marker, time, body, is_last=True)[0]
        disk.sync_names()
        replace_file(disk, segment_name(self._number, 0), content)
        publish(disk, self._file, self._name + DRAFT, self._name)
        return ChainWriter(disk, Chain(disk, self._number, []))

    def close(self) -> None:
        self._file.close()
        if self._name not in self._disk.names():
            _delete(self._disk, self._number)


def recover(disk: Disk, warn: Callable[[Damage], None]) -> None:
    """After a kill: delete what was unfinished, and finish the segments that were open."""
    for number, names in files_by_chain(disk).items():
        if not counts(number, names):
            _delete(disk, number)
            continue
        for name in names:
            if name.endswith(DRAFT):
                disk.remove(name)
        chain = Chain(disk, number, names)
        if segment_name(number, chain.last_segment) not in names:
            try:
                _finish_open_segment(disk, chain)
            except Damage as damage:
                warn(damage)


def prune(disk: Disk, cutoff: int) -> None:
    """Delete the chains that a later intact snapshot, itself from before `cutoff`, has replaced."""
    chains = find_chains(disk)
    for index in reversed(range(1, len(chains))):
        with contextlib.suppress(Damage):
            if chains[index].start <= cutoff:
                chains[index].check_snapshot()
                for chain in chains[:index]:
                    _delete(disk, chain.number)
                return


def _delete(disk: Disk, number: int) -> None:
    draft = snapshot_name(number) + DRAFT
    with contextlib.suppress(FileNotFoundError):
        disk.rename(snapshot_name(number), draft)
    disk.sync_names()
    for name in set(files_by_chain(disk).get(number, [])) - {draft}:
        disk.remove(name)
    disk.sync_names()
    disk.remove(draft)


def _finish_open_segment(disk: Disk, chain: Chain) -> None:
    *_, last = chain.segment(chain.last_segment)
    with contextlib.closing(disk.open(last.name)) as file:
        file.truncate(last.end)
        file.sync()
        if not last.is_last:
            file.write(last.end, encode_record(last.marker, last.time, None, is_last=True)[0])
        _publish_segment(disk, file, chain.number, chain.last_segment)


def _publish_segment(disk: Disk, file: File, chain: int, number: int) -> None:
    publish(disk, file, segment_name(chain, number, is_open=True), segment_name(chain, number))
