"""Packs short strings into one bytes object, which saves about 50 bytes on each.

Each follows its length: one byte, or a marker and two more.
"""

from typing import Final

from librt.strings import BytesWriter, read_u16_le, write_u16_le
from mypy_extensions import i64, u8, u16

# The longest value in a key's record. Longer ones come from the C allocator, which merges what is
# freed. Python's own keeps a page of objects of one size for as long as any is alive.
LONGEST_IN_RECORD: Final = 511
# The most items of a collection in a record.
MOST_IN_RECORD: Final = 128

_LONG: Final = 0xFF


def pack(items: list[bytes]) -> bytes:
    """Each is shorter than 64 kB."""
    out = BytesWriter()
    pack_into(out, items)
    return out.getvalue()


def pack_into(out: BytesWriter, items: list[bytes]) -> None:
    for item in items:
        _write(out, item)


def unpack(data: bytes, offset: i64, count: i64, into: list[bytes]) -> list[bytes]:
    while count > 0:
        into.append(item_at(data, offset))
        offset = _after(data, offset)
        count -= 1
    return into


def offset_of(data: bytes, index: i64) -> i64:
    return skip(data, 0, index)


def skip(data: bytes, offset: i64, count: i64) -> i64:
    while count > 0:
        offset = _after(data, offset)
        count -= 1
    return offset


def item_at(data: bytes, offset: i64) -> bytes:
    start = offset + _prefix_size(data[offset])
    return data[start : _after(data, offset)]


def find(data: bytes, item: bytes, first: i64 = 0) -> i64:
    """The lowest index of `item` from `first` on, or -1."""
    length: i64 = len(item)
    room = length + _prefix_size(length)
    offset, index = offset_of(data, first), first
    while offset < len(data):
        end = _after(data, offset)
        if end - offset == room:
            # From the end, where numbered names differ.
            left = length
            while left > 0 and data[end - length + left - 1] == item[left - 1]:
                left -= 1
            if left == 0:
                return index
        offset = end
        index += 1
    return -1


def replaced(data: bytes, index: i64, item: bytes | None) -> bytes:
    """With another item at `index`, which may be just past the last, or with none there."""
    offset = offset_of(data, index)
    out = BytesWriter()
    out.write(data)
    out.truncate(offset)
    if item is not None:
        _write(out, item)
    if offset < len(data):
        out.write(data[_after(data, offset) :])
    return out.getvalue()


def _prefix_size(length: i64) -> i64:
    return i64(1) if length < _LONG else i64(3)


def _after(data: bytes, offset: i64) -> i64:
    length: i64 = data[offset]
    if length == _LONG:
        return offset + 3 + i64(read_u16_le(data, offset + 1))
    return offset + 1 + length


def _write(out: BytesWriter, item: bytes) -> None:
    length: i64 = len(item)
    out.append(u8(min(length, i64(_LONG))))
    if length >= _LONG:
        write_u16_le(out, u16(length))
    out.write(item)
