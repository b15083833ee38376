"""Writes the lengths, numbers and strings that RDB records are made of."""

from typing import Final

import lzf
from librt.strings import BytesWriter, write_f64_le, write_i64_le
from mypy_extensions import i64, u8

from slotwise.node.rdb import format

# A piece of this size takes about a millisecond to write.
PIECE_SIZE: Final = 64 * 1024

_SHORTEST_COMPRESSED: Final = 32


class Output:
    def __init__(self, compress: bool) -> None:
        self.compress = compress
        self._writer = BytesWriter()
        # Bytes removed by compression. They took time too, so they count towards a step.
        self._saved_bytes: i64 = 0

    def is_full(self) -> bool:
        return len(self._writer) + self._saved_bytes >= PIECE_SIZE

    def take(self) -> bytes:
        piece = self._writer.getvalue()
        self._writer = BytesWriter()
        self._saved_bytes = 0
        return piece

    def byte(self, byte: i64) -> None:
        self._writer.append(u8(byte))

    def raw(self, data: bytes) -> None:
        self._writer.write(data)

    def time(self, milliseconds: i64) -> None:
        write_i64_le(self._writer, milliseconds)

    def double(self, number: float) -> None:
        write_f64_le(self._writer, number)

    def number(self, number: int) -> None:
        """A length, or any other number of up to 64 bits without a sign."""
        if number < 1 << 6:
            self.byte(number)
        elif number < 1 << 14:
            self.byte(0x40 | number >> 8)
            self.byte(number & 0xFF)
        elif number < 1 << 32:
            self.byte(format.LENGTH_32)
            self.raw(number.to_bytes(4, "big"))
        else:
            self.byte(format.LENGTH_64)
            self.raw(number.to_bytes(8, "big"))

    def string(self, data: bytes) -> None:
        length = len(data)
        if self.compress and _SHORTEST_COMPRESSED <= length <= PIECE_SIZE:
            packed: bytes | None = lzf.compress(data, length - length // 8)
            if packed is not None:
                self.byte(format.COMPRESSED)
                self.number(len(packed))
                self.number(length)
                self.raw(packed)
                self._saved_bytes += (length - len(packed)) // 2
                return
        self.number(length)
        self.raw(data)

    def aux(self, name: bytes, value: bytes) -> None:
        self.byte(format.AUX)
        self.number(len(name))
        self.raw(name)
        self.string(value)

    def function(self, code: bytes) -> None:
        self.byte(format.FUNCTION)
        self.string(code)
