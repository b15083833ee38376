"""Reads the lengths, numbers and strings of RDB records from input that arrives in chunks."""

from collections.abc import Generator
from typing import Final

import lzf
from librt.strings import read_f64_le, read_i8, read_i16_le, read_i32_le, read_i64_le, read_u32_be
from mypy_extensions import i64

from slotwise.node.rdb import format
from slotwise.node.rdb.format import RdbError
from slotwise.node.wire.numbers import format_int

# Readers are generators that pause whenever `Input.ready` says no.
Reading = Generator[None, None, None]

_ITEMS_PER_STEP: Final = 2048
_LONGEST: Final = 1 << 60
# Three bytes of LZF stand for at most 264, and its library counts in 32 bits.
_BEST_RATIO: Final = 88
_LONGEST_COMPRESSED: Final = (1 << 31) - 2
_ZERO: Final = 0x30
_NUMBER: Final = 0x6E
_STRING: Final = 0x73
_TEXT_DOUBLE: Final = 0x74
# A score in text has a length below this; from here on are NaN, infinity and its negative.
_SPECIAL_DOUBLES: Final = 253


class Input:
    """Ask `ready` before reading. Only bytes that have arrived are ever allocated for."""

    def __init__(self, data: bytes = b"", version: i64 = 0) -> None:
        self.version = version
        # What was understood but is not kept.
        self.omissions: set[str] = set()
        # How many more bytes decompression may produce.
        self.room: i64 = _LONGEST
        self._data = data
        self._position: i64 = 0
        self._chunks: list[bytes] = []
        self._queued: i64 = 0
        # How many more bytes the reader needs, at least.
        self._missing: i64 = 0
        self._budget: i64 = _ITEMS_PER_STEP
        self._dropped: i64 = 0
        self._dropped_checksum = 0

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._queued += len(chunk)

    def needs_input(self) -> bool:
        return self._missing > self._queued

    def resume(self) -> None:
        """Begin another bounded step."""
        self._budget = _ITEMS_PER_STEP
        if 0 < self._missing <= self._queued:
            self._dropped_checksum = self.checksum()
            self._dropped += self._position
            self._data = b"".join([self._data[self._position :]] + self._chunks)
            self._chunks = []
            self._position = self._queued = self._missing = 0

    def run_to_end(self, reading: Reading) -> None:
        """Run a reader of input that is all here."""
        for _ in reading:
            if self.needs_input():
                raise RdbError("a value ends too early")
            self.resume()

    def offset(self) -> i64:
        return self._dropped + self._position

    def unread(self) -> i64:
        return len(self._data) - self._position + self._queued

    def checksum(self) -> int:
        """Of all that has been read."""
        return format.checksum(memoryview(self._data)[: self._position], self._dropped_checksum)

    def spend(self, items: i64) -> None:
        self._budget -= items

    def ready(self, layout: bytes) -> bool:
        """Whether this step may go on and these have arrived: for `n` a number, for `s` a
        string, for `t` a double in text, and for a digit that many bytes."""
        if self._budget <= 0:
            return False
        end = self._end_of(layout)
        if end > len(self._data):
            self._missing = end - len(self._data)
            return False
        self._budget -= 1 + ((end - self._position) >> 9)
        return True

    def skip(self, layout: bytes) -> None:
        """Pass over items, undecoded, in input that is all here."""
        self._position = self._end_of(layout)
        if self._position > len(self._data):
            raise RdbError("a value ends too early")

    def _end_of(self, layout: bytes) -> i64:
        """A lower bound where the data does not reach."""
        end = self._position
        size: i64 = len(self._data)
        for index in range(len(layout)):
            code: i64 = layout[index]
            if code == _STRING:
                end = self._string_end(end)
            elif code == _NUMBER:
                end = self._number_end(end)
            elif code == _TEXT_DOUBLE:
                length: i64 = self._data[end] if end < size else 0
                end += 1 + (length if length < _SPECIAL_DOUBLES else 0)
            else:
                end += code - _ZERO
            if end > size:
                break
        return end

    def wait(self, layout: bytes) -> Reading:
        while not self.ready(layout):
            yield

    def starts_with(self, prefix: bytes) -> bool:
        return self._data.startswith(prefix, self._position)

    def peek(self) -> i64:
        return self._data[self._position]

    def byte(self) -> i64:
        self._position += 1
        return self._data[self._position - 1]

    def raw(self, length: i64) -> bytes:
        self._position += length
        return self._data[self._position - length : self._position]

    def time(self) -> i64:
        self._position += 8
        return read_i64_le(self._data, self._position - 8)

    def double(self) -> float:
        self._position += 8
        return read_f64_le(self._data, self._position - 8)

    def text_double(self) -> bytes:
        length = self.byte()
        if length < _SPECIAL_DOUBLES:
            return self.raw(length)
        return [b"nan", b"inf", b"-inf"][length - _SPECIAL_DOUBLES]

    def number(self) -> int:
        """Up to 64 bits, without a sign."""
        if self.peek() == format.LENGTH_64:
            return int.from_bytes(self.raw(9)[1:], "big")
        return self.length()

    def length(self) -> i64:
        length = self._length_at(self._position)
        self._position = self._number_end(self._position)
        return length

    def string(self) -> bytes:
        if self.peek() < format.INTEGER_8:
            return self.raw(self.length())
        form = self.byte()
        if form == format.COMPRESSED:
            return self._decompress()
        start = self._position
        self._position += 1 << (form - format.INTEGER_8)
        if form == format.INTEGER_8:
            return format_int(read_i8(self._data, start))
        if form == format.INTEGER_16:
            return format_int(read_i16_le(self._data, start))
        return format_int(read_i32_le(self._data, start))

    def _decompress(self) -> bytes:
        packed_length = self.length()
        length = self.length()
        if not 0 < length <= min(packed_length * _BEST_RATIO, _LONGEST_COMPRESSED):
            raise RdbError("a compressed string has an impossible length")
        self.room -= length
        if self.room < 0:
            raise RdbError("a value is too large when decompressed")
        self._budget -= length >> 9
        try:
            data: bytes | None = lzf.decompress(self.raw(packed_length), length)
        except ValueError:
            data = None
        if data is None or len(data) != length:
            raise RdbError("a compressed string is damaged")
        return data

    def _length_at(self, position: i64) -> i64:
        data = self._data
        first: i64 = data[position]
        if first < 0x40:
            return first
        if first < format.LENGTH_32:
            return (first & 0x3F) << 8 | i64(data[position + 1])
        if first == format.LENGTH_32:
            return i64(read_u32_be(data, position + 1))
        length = int.from_bytes(data[position + 1 : position + 9], "big")
        if length > _LONGEST:
            raise RdbError("a length is impossible")
        return length

    def _number_end(self, position: i64) -> i64:
        """This and `_string_end` give a lower bound where the data does not reach."""
        if position >= len(self._data):
            return position + 1
        first: i64 = self._data[position]
        if first < format.LENGTH_32:
            return position + 1 + (first >> 6)
        if first > format.LENGTH_64:
            raise RdbError("a length is damaged")
        return position + (5 if first == format.LENGTH_32 else 9)

    def _string_end(self, position: i64) -> i64:
        size: i64 = len(self._data)
        first: i64 = self._data[position] if position < size else 0
        if format.INTEGER_8 <= first < format.COMPRESSED:
            return position + 1 + (1 << (first - format.INTEGER_8))
        if first == format.COMPRESSED:
            position += 1
        start = self._number_end(position)
        if first == format.COMPRESSED:
            start = self._number_end(start)
        return start if start > size else start + self._length_at(position)
