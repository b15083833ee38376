"""The bytes of a segment: a header, then checksummed records. See docs/formats.md.

A record is synced before the next is written. So only an open segment's last record can be torn,
and any other fault is damage.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from slotwise.node.changes.types import Change, Configuration
from slotwise.node.storage.layout import Damage, UnknownVersion

VERSION = 1
MARKER_SIZE = 8
_MAGIC = b"SLOTWISE-BACKUP\n"
# The magic, the version, the chain's marker and the segment's number.
_HEADER = struct.Struct(f"<16sI{MARKER_SIZE}sI")
# The marker, the time, whether it is the last, and the body's sizes, unpacked first, and checksum.
_RECORD = struct.Struct(f"<{MARKER_SIZE}sQ?QQI")
_CHECKSUM_SIZE = 4


class SnapshotInfo(msgspec.Struct):
    keys: int
    size: int
    checksum: int
    configuration: Configuration | None


class Body(msgspec.Struct, omit_defaults=True):
    changes: list[Change] = []
    # Where the change stream resumes after this record.
    position: bytes = b""
    # Only in a chain's first record.
    snapshot: SnapshotInfo | None = None


class Record(NamedTuple):
    name: str
    marker: bytes
    # The chain has every change before this moment, once it has this record.
    time: int
    is_last: bool
    unpacked_size: int
    packed: bytes
    # In its file.
    end: int

    def body(self) -> Body:
        try:
            data = self.packed and zlib.decompress(self.packed)
            return msgspec.msgpack.decode(data, type=Body) if data else Body()
        except (zlib.error, msgspec.DecodeError) as error:
            raise Damage(self.name, None, f"a record cannot be read: {error}") from None


def encode_header(marker: bytes, number: int) -> bytes:
    return _with_checksum(_HEADER.pack(_MAGIC, VERSION, marker, number))


def encode_record(
    marker: bytes, time: int, body: Body | None, *, is_last: bool = False
) -> tuple[bytes, int]:
    """Also returns the body's unpacked size."""
    data = b"" if body is None else msgspec.msgpack.encode(body)
    packed = data and zlib.compress(data, 1)
    head = _RECORD.pack(marker, time, is_last, len(data), len(packed), zlib.crc32(packed))
    return _with_checksum(head) + packed, len(data)


def read_records(name: str, data: bytes, number: int, is_open: bool) -> Iterator[Record]:
    """Raises Damage, after the records that come before it."""
    if not data.startswith(_MAGIC) or (header := _checked(data, 0, _HEADER.size)) is None:
        raise Damage(name, 0, "the header is damaged")
    _, version, marker, found_number = _HEADER.unpack(header)
    if version != VERSION:
        raise UnknownVersion(name, version)
    if found_number != number:
        raise Damage(name, None, f"it holds segment {found_number}")
    first = position = _HEADER.size + _CHECKSUM_SIZE
    while (record := _record_at(name, data, position)) is not None and record.marker == marker:
        yield record
        position = record.end
        if record.is_last:
            if position < len(data):
                raise Damage(name, position, "the file goes on after its end")
            return
    # A segment gets its name only with its first record.
    if not is_open or position == first or data.find(marker, position + 1) >= 0:
        is_short = position == len(data)
        raise Damage(
            name, position, "the file ends too early" if is_short else "a record is damaged"
        )


def _record_at(name: str, data: bytes, position: int) -> Record | None:
    if (head := _checked(data, position, _RECORD.size)) is None:
        return None
    marker, time, is_last, unpacked_size, size, checksum = _RECORD.unpack(head)
    start = position + _RECORD.size + _CHECKSUM_SIZE
    packed = data[start : start + size]
    if len(packed) < size or zlib.crc32(packed) != checksum:
        return None
    return Record(name, marker, time, is_last, unpacked_size, packed, start + size)


def _with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_SIZE, "little")


def _checked(data: bytes, position: int, size: int) -> bytes | None:
    found = data[position : position + size + _CHECKSUM_SIZE]
    return found[:size] if found == _with_checksum(found[:size]) else None
