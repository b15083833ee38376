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
        start, end = offset + 1, offset + 1 + i64(data[offset])
        if end - start == _LONG:
            start, end = offset + 3, _after_long(data, offset)
        into.append(data[start:end])
        offset = end
        count -= 1
    return into


def offset_of(data: bytes, index: i64) -> i64:
    return skip(data, 0, index)


def skip(data: bytes, offset: i64, count: i64) -> i64:
    while count > 0:
        length: i64 = data[offset]
        offset = offset + 1 + length if length < _LONG else _after_long(data, offset)
        count -= 1
    return offset


def item_at(data: bytes, offset: i64) -> bytes:
    return data[offset + _prefix_size(data[offset]) : skip(data, offset, 1)]


def find(data: bytes, item: bytes) -> i64:
    """The lowest index of `item`, or -1."""
    return find_from(data, item, 0, 0)[0]


def find_from(data: bytes, item: bytes, index: i64, offset: i64) -> tuple[i64, i64]:
    """`find` from an index, which is at `offset`. Also gives the offset after the item."""
    length: i64 = len(item)
    room = length + _prefix_size(length)
    while offset < len(data):
        other: i64 = data[offset]
        end = offset + 1 + other if other < _LONG else _after_long(data, offset)
        if end - offset == room:
            # From the end, where numbered names differ.
            left = length
            while left > 0 and data[end - length + left - 1] == item[left - 1]:
                left -= 1
            if left == 0:
                return index, end
        offset = end
        index += 1
    return -1, offset


def replaced(data: bytes, index: i64, item: bytes | None) -> bytes:
    """With another item at `index`, which may be just past the last, or with none there."""
    offset = offset_of(data, index)
    out = BytesWriter()
    out.write(data)
    out.truncate(offset)
    if item is not None:
        _write(out, item)
    if offset < len(data):
        out.write(data[skip(data, offset, 1) :])
    return out.getvalue()


def _prefix_size(length: i64) -> i64:
    return i64(1) if length < _LONG else i64(3)


def _after_long(data: bytes, offset: i64) -> i64:
    """The loops above step over a short item themselves, as a call would double their time."""
    return offset + 3 + i64(read_u16_le(data, offset + 1))


def _write(out: BytesWriter, item: bytes) -> None:
    length: i64 = len(item)
    out.append(u8(min(length, i64(_LONG))))
    if length >= _LONG:
        write_u16_le(out, u16(length))
    out.write(item)
