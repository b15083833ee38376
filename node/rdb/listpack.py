"""Reads and writes listpacks, Redis 7's encoding of small collections and all streams."""

from typing import Final

from librt.strings import BytesWriter, read_u16_le, read_u32_le, write_i64_le
from mypy_extensions import i64

from slotwise.node.rdb.format import RdbError
from slotwise.node.wire.numbers import format_int

_HEADER_SIZE: Final = 6
_END: Final = 0xFF
_UNCOUNTED: Final = 0xFFFF
_LONG_STRING: Final = 0xF0
_INTEGER_64: Final = 0xF4


def unpack(blob: bytes) -> list[bytes]:
    """The items, with integers in decimal."""
    end: i64 = len(blob) - 1
    if end < _HEADER_SIZE or i64(read_u32_le(blob, 0)) != end + 1 or blob[end] != _END:
        raise _damaged()
    items: list[bytes] = []
    position: i64 = _HEADER_SIZE
    while position < end:
        size = _read_item(blob, position, end, items)
        position += size
        if position >= end:
            raise _damaged()
        # At a few sizes, some versions begin the size that follows an item with a needless zero.
        position += _trailer_size(size) + (1 if blob[position] == 0 else 0)
    count = i64(read_u16_le(blob, 4))
    if position != end or (count != len(items) and count != _UNCOUNTED):
        raise _damaged()
    return items


def _read_item(blob: bytes, position: i64, end: i64, items: list[bytes]) -> i64:
    first: i64 = blob[position]
    if first < 0x80:
        items.append(format_int(first))
        return 1
    second: i64 = blob[position + 1]
    if 0xC0 <= first < 0xE0:
        number = (first & 0x1F) << 8 | second
        items.append(format_int(number if number < 4096 else number - 8192))
        return 2
    head: i64 = 1
    length: i64 = first & 0x3F
    if 0xE0 <= first < _LONG_STRING:
        head, length = 2, (first & 0x0F) << 8 | second
    elif first == _LONG_STRING and position + 5 <= end:
        head, length = 5, i64(read_u32_le(blob, position + 1))
    elif _LONG_STRING < first <= _INTEGER_64:
        length = 8 if first == _INTEGER_64 else first - _LONG_STRING + 1
    elif first >= _LONG_STRING:
        raise _damaged()
    if position + head + length > end:
        raise _damaged()
    item = blob[position + head : position + head + length]
    if first > _LONG_STRING:
        item = format_int(int.from_bytes(item, "little", signed=True))
    items.append(item)
    return head + length


def _trailer_size(size: i64) -> i64:
    count: i64 = 1
    while size >> (7 * count):
        count += 1
    return count


def _damaged() -> RdbError:
    return RdbError("a listpack is damaged")


class Packer:
    def __init__(self) -> None:
        self._body = BytesWriter()
        self._count: i64 = 0

    def integer(self, number: i64) -> None:
        start = len(self._body)
        if 0 <= number < 128:
            self._body.append(number)
        elif -4096 <= number < 4096:
            self._body.append(0xC0 | (number >> 8) & 0x1F)
            self._body.append(number & 0xFF)
        else:
            self._body.append(_INTEGER_64)
            write_i64_le(self._body, number)
        self._close_item(start)

    def string(self, data: bytes) -> None:
        start = len(self._body)
        length = len(data)
        if length < 64:
            self._body.append(0x80 | length)
        elif length < 4096:
            self._body.append(0xE0 | length >> 8)
            self._body.append(length & 0xFF)
        else:
            self._body.append(_LONG_STRING)
            self._body.write(length.to_bytes(4, "little"))
        self._body.write(data)
        self._close_item(start)

    def finish(self) -> bytes:
        size = len(self._body) + _HEADER_SIZE + 1
        count = int(min(self._count, _UNCOUNTED))
        header = size.to_bytes(4, "little") + count.to_bytes(2, "little")
        return header + self._body.getvalue() + b"\xff"

    def _close_item(self, start: i64) -> None:
        """An item ends with its size, seven bits a byte, to be read backwards."""
        size: i64 = len(self._body) - start
        shift = 7 * (_trailer_size(size) - 1)
        self._body.append(size >> shift)
        while shift > 0:
            shift -= 7
            self._body.append(0x80 | (size >> shift) & 0x7F)
        self._count += 1
