"""Converts Lua values to command arguments, and RESP replies to Lua values."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.wire.numbers import format_double, format_int

_CR: Final = 0x0D
_MINUS: Final = 0x2D
_ZERO: Final = 0x30
_LARGEST_PLAIN: Final = 2**53


def command_of(values: tuple[object, ...]) -> list[bytes]:
    """From Lua's strings and numbers."""
    args: list[bytes] = []
    for value in values:
        if isinstance(value, bytes):
            args.append(value)
        elif isinstance(value, int):
            plain = -_LARGEST_PLAIN <= value <= _LARGEST_PLAIN
            args.append(format_int(value) if plain else format_double(float(value)))
        elif isinstance(value, float):
            args.append(format_double(value))
    return args


class ReplyReader:
    """Gives lists and dicts where Lua is to have tables."""

    def __init__(self) -> None:
        # How many values the last reply held.
        self.count: i64 = 0
        # Whether it was a string, number or null, or an array of only those.
        self.is_flat = True
        self._data = b""
        self._position: i64 = 0

    def read(self, reply: bytes) -> object:
        self._data, self._position, self.count, self.is_flat = reply, 0, 0, True
        value = self._value()
        self._data = b""
        return value

    def _value(self) -> object:
        data = self._data
        kind: i64 = data[self._position]
        start = self._position + 1
        end = start
        number: i64 = 0
        while data[end] != _CR:
            number = (number & 0xFFFFFFFFFFFFFF) * 10 + data[end] - _ZERO
            end += 1
        self._position = end + 2
        self.count += 1
        unsigned = data[start] != _MINUS
        if kind == 0x24:  # $
            return self._string(number) if unsigned else False
        if kind == 0x3A and unsigned and end - start < 16:  # :
            return int(number)
        if kind == 0x2A:  # *
            self.is_flat = self.count == 1
            return self._items(number) if unsigned else False
        self.is_flat = False
        return self._other_type(chr(kind), data[start:end])

    def _other_type(self, kind: str, line: bytes) -> object:
        if kind == ":":
            return float(int(line))
        if kind == "+":
            return {b"ok": line}
        if kind == "-":
            return {b"err": line, b"ignore_error_stats_update": True}
        if kind == ",":
            return {b"double": float(line)}
        if kind == "%":
            items = self._items(2 * int(line))
            return {b"map": dict(zip(items[::2], items[1::2], strict=True))}
        if kind == "~":
            return {b"set": dict.fromkeys(self._items(int(line)), True)}
        if kind == "=":
            text = self._string(int(line))
            return {b"verbatim_string": {b"string": text[4:], b"format": text[:3]}}
        if kind == "(":
            return {b"big_number": line}
        return line == b"t" if kind == "#" else None

    def _string(self, length: i64) -> bytes:
        start = self._position
        self._position += length + 2
        return self._data[start : start + length]

    def _items(self, count: i64) -> list[object]:
        items: list[object] = []
        for _ in range(count):
            items.append(self._value())
        return items
