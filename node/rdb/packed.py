"""Unpacks the intset, and the ziplist and zipmap of Redis before version 7."""

from typing import Final

from slotwise.node.rdb.format import RdbError
from slotwise.node.wire.numbers import format_int

_END: Final = 0xFF
# In place of a one-byte length, this says that four bytes follow.
_LONG: Final = 0xFE
_UNCOUNTED: Final = 0xFFFF
_INTEGER_WIDTHS: Final = {0xFE: 1, 0xC0: 2, 0xF0: 3, 0xD0: 4, 0xE0: 8}


class _Cursor:
    def __init__(self, blob: bytes, name: str) -> None:
        self._blob = blob
        self._name = name
        self._position = 0

    def require(self, truth: bool) -> None:
        if not truth:
            raise RdbError(f"{self._name} is damaged")

    def left(self) -> int:
        return len(self._blob) - self._position

    def take(self, length: int) -> bytes:
        self.require(length <= self.left())
        self._position += length
        return self._blob[self._position - length : self._position]

    def unsigned(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def decimal(self, width: int) -> bytes:
        return format_int(int.from_bytes(self.take(width), "little", signed=True))

    def length(self) -> int:
        first = self.unsigned(1)
        self.require(first != _END)
        return self.unsigned(4) if first == _LONG else first

    def is_at_end(self) -> bool:
        return self.left() == 1 and self._blob[-1] == _END


def unpack_intset(blob: bytes) -> list[bytes]:
    cursor = _Cursor(blob, "an intset")
    width = cursor.unsigned(4)
    count = cursor.unsigned(4)
    cursor.require(width in (2, 4, 8) and width * count == cursor.left())
    return [cursor.decimal(width) for _ in range(count)]


def unpack_ziplist(blob: bytes) -> list[bytes]:
    cursor = _Cursor(blob, "a ziplist")
    cursor.require(cursor.unsigned(4) == len(blob))
    cursor.take(4)  # Where the last item is.
    count = cursor.unsigned(2)
    items: list[bytes] = []
    while not cursor.is_at_end():
        cursor.length()  # Of the item before.
        items.append(_ziplist_item(cursor))
    cursor.require(count in (len(items), _UNCOUNTED))
    return items


def _ziplist_item(cursor: _Cursor) -> bytes:
    first = cursor.unsigned(1)
    if first < 0x40:
        return cursor.take(first)
    if first < 0x80:
        return cursor.take((first & 0x3F) << 8 | cursor.unsigned(1))
    if first < 0xC0:
        return cursor.take(int.from_bytes(cursor.take(4), "big"))
    if first in _INTEGER_WIDTHS:
        return cursor.decimal(_INTEGER_WIDTHS[first])
    cursor.require(0xF0 < first < _LONG)
    return format_int(first - 0xF1)


def unpack_zipmap(blob: bytes) -> list[bytes]:
    """Fields and values, alternating."""
    cursor = _Cursor(blob, "a zipmap")
    count = cursor.unsigned(1)
    items: list[bytes] = []
    while not cursor.is_at_end():
        items.append(cursor.take(cursor.length()))
        length = cursor.length()
        padding = cursor.unsigned(1)
        items.append(cursor.take(length))
        cursor.take(padding)
    cursor.require(count in (len(items) // 2, _LONG))
    return items
