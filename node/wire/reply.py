"""Encodes replies in RESP2 or RESP3."""

from typing import Final

from librt.strings import BytesWriter, write_i16_le, write_i32_le
from librt.vecs import vec
from mypy_extensions import i32, i64, u8

from slotwise.node.wire import words
from slotwise.node.wire.errors import encoded
from slotwise.node.wire.numbers import format_double, write_int

# A few bytes of request can ask for any amount of reply, as in SRANDMEMBER with a negative count.
DEFAULT_REPLY_LIMIT: Final = 2 * 1024**3

_KEPT_CAPACITY: Final = 64 * 1024
# A string this long is kept by reference until `take`, which saves a copy.
_LONG: Final = 8 * 1024
# From this size on, a system call for each piece costs less than joining the pieces.
_HUGE: Final = 512 * 1024
_MOST_PIECES: Final = 16
_LINE_END: Final = 0x0A0D
_ZERO: Final = 0x30


class Reply:
    """A client's unsent output."""

    def __init__(self) -> None:
        self.resp3 = False
        self.limit: i64 = DEFAULT_REPLY_LIMIT
        # Set once output was dropped for passing the limit; the connection must then close.
        self.overflowed = False
        self._out = BytesWriter()
        # What comes before `_out`.
        self._pieces: list[bytes] = []
        self._piece_bytes: i64 = 0

    def size(self) -> i64:
        return self._piece_bytes + len(self._out)

    def take(self) -> bytes:
        data = self._take_written()
        if self._piece_bytes == 0:
            return data
        pieces, self._pieces, self._piece_bytes = self._pieces, [], 0
        if len(data) > 0:
            pieces.append(data)
        return b"".join(pieces)

    def take_some(self) -> bytes:
        """The start of the output, cut so that a huge string is never copied."""
        if self._piece_bytes < _HUGE or len(self._pieces) > _MOST_PIECES:
            return self.take()
        piece = self._pieces.pop(0)
        self._piece_bytes -= len(piece)
        return piece

    def truncate(self, size: i64) -> None:
        while size < self._piece_bytes:
            piece = self._pieces.pop()
            self._piece_bytes -= len(piece)
            self._out.truncate(0)
            if size > self._piece_bytes:
                self._out.write(piece[: size - self._piece_bytes])
        self._out.truncate(size - self._piece_bytes)

    def raw(self, data: bytes) -> None:
        """Bytes that are RESP already."""
        if self.size() > self.limit:
            self.overflowed = True
        else:
            self._write(data)

    def ok(self) -> None:
        self._out.write(b"+OK\r\n")

    def status(self, line: bytes) -> None:
        self._line(0x2B, _one_line(line))

    def error(self, message: str) -> None:
        self._line(0x2D, _one_line(encoded(message)))

    def integer(self, number: int) -> None:
        self._header(0x3A, number)

    def flag(self, truth: bool) -> None:
        """The integer 1 or 0, in both protocols."""
        self._out.write(b":1\r\n" if truth else b":0\r\n")

    def bulk(self, data: bytes) -> None:
        if self.size() > self.limit:
            self.overflowed = True
            return
        self._header(0x24, len(data))
        self._write(data)
        write_i16_le(self._out, _LINE_END)

    def bulk_from_words(self, source: vec[i64], start: i64, length: i64) -> None:
        if self.size() > self.limit:
            self.overflowed = True
            return
        self._header(0x24, length)
        words.write_to(self._out, source, start, length)
        write_i16_le(self._out, _LINE_END)

    def bulk_or_null(self, data: bytes | None) -> None:
        if data is None:
            self.null()
        else:
            self.bulk(data)

    def bulks(self, items: list[bytes]) -> None:
        """An array of bulk strings. A request has this form too."""
        self.array(len(items))
        for item in items:
            self.bulk(item)

    def null(self) -> None:
        self._out.write(b"_\r\n" if self.resp3 else b"$-1\r\n")

    def null_array(self) -> None:
        self._out.write(b"_\r\n" if self.resp3 else b"*-1\r\n")

    def double(self, number: float) -> None:
        self.spelled_double(format_double(number))

    def spelled_double(self, digits: bytes) -> None:
        if self.resp3:
            self._line(0x2C, digits)
        else:
            self.bulk(digits)

    def verbatim(self, data: bytes) -> None:
        """Text meant to be shown as it is, such as INFO's."""
        if self.resp3:
            self._header(0x3D, len(data) + 4)
            self._out.write(b"txt:" + data + b"\r\n")
        else:
            self.bulk(data)

    def array(self, length: i64) -> None:
        self._header(0x2A, length)

    def map(self, pairs: i64) -> None:
        if self.resp3:
            self._header(0x25, pairs)
        else:
            self._header(0x2A, pairs * 2)

    def set(self, length: i64) -> None:
        self._header(u8(0x7E) if self.resp3 else u8(0x2A), length)

    def push(self, length: i64) -> None:
        self._header(u8(0x3E) if self.resp3 else u8(0x2A), length)

    def value(self, item: object) -> None:
        """Nested Python values, for replies where speed does not matter."""
        if item is None:
            self.null()
        elif isinstance(item, bytes):
            self.bulk(item)
        elif isinstance(item, str):
            self.bulk(encoded(item))
        elif isinstance(item, int):
            self.integer(int(item))
        elif isinstance(item, float):
            self.double(item)
        elif isinstance(item, dict):
            self.map(len(item))
            for name, nested in item.items():
                self.value(name)
                self.value(nested)
        elif isinstance(item, (list, tuple)):
            self.array(len(item))
            for nested in item:
                self.value(nested)
        else:
            raise TypeError(f"{type(item).__name__} has no form in RESP")

    def _line(self, kind: u8, line: bytes) -> None:
        self._out.append(kind)
        self._out.write(line)
        write_i16_le(self._out, _LINE_END)

    def _header(self, kind: u8, number: int) -> None:
        if 0 <= number < 10:
            write_i32_le(self._out, _LINE_END << 16 | (_ZERO + i32(number)) << 8 | i32(kind))
        else:
            self._out.append(kind)
            write_int(self._out, number)
            write_i16_le(self._out, _LINE_END)

    def _write(self, data: bytes) -> None:
        if len(data) < _LONG:
            self._out.write(data)
        else:
            self._set_aside(self._take_written())
            self._set_aside(data)

    def _set_aside(self, piece: bytes) -> None:
        if len(piece) > 0:
            self._pieces.append(piece)
            self._piece_bytes += len(piece)

    def _take_written(self) -> bytes:
        data = self._out.getvalue()
        if len(data) > _KEPT_CAPACITY:
            self._out = BytesWriter()
        else:
            self._out.truncate(0)
        return data


def _one_line(line: bytes) -> bytes:
    # Errors quote what clients sent, which must not be able to end the line.
    return line.replace(b"\r", b" ").replace(b"\n", b" ")


def encode_request(args: list[bytes]) -> bytes:
    request = Reply()
    request.bulks(args)
    return request.take()
