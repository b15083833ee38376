"""Converts a command's RESP reply to what a script sees, or to what it would return."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.scripting.values import FALSE, MAP, NIL, add_code
from slotwise.node.wire.reply import Reply

_CR: Final = 0x0D
_MINUS: Final = 0x2D
_ZERO: Final = 0x30
# A Lua number holds any integer of this many digits.
_EXACT_DIGITS: Final = 15


class ReplyReader:
    def __init__(self) -> None:
        # Whether the last reply was an array of only strings and numbers.
        self.is_flat = False
        self._data = b""
        self._position: i64 = 0
        # Of the latest line: where its text starts and ends, and its value if it is unsigned.
        self._start: i64 = 0
        self._end: i64 = 0
        self._number: i64 = 0

    def items(self, reply: bytes) -> list[object]:
        items: list[object] = []
        self._data, self._position, self.is_flat = reply, 0, reply[0] == 0x2A
        self._add_value(items)
        self._data = b""
        return items

    def relay(self, reply: bytes, out: Reply) -> None:
        """Write a RESP2 reply as a script would return it: with one kind of null, and with
        integers rounded to Lua's numbers."""
        self._data, self._position = reply, 0
        written: i64 = 0
        while self._position < len(reply):
            start = self._position
            kind = self._read_line()
            if kind == 0x3A:  # :
                if self._end - self._start > _EXACT_DIGITS:
                    out.raw(reply[written:start])
                    rounded = int(float(self._line()))
                    out.integer(rounded if rounded < 2**63 else -(2**63))
                    written = self._position
            elif kind == 0x24 or kind == 0x2A:  # $ *
                if reply[self._start] == _MINUS:
                    if kind == 0x2A or out.resp3:
                        out.raw(reply[written:start])
                        out.null()
                        written = self._position
                elif kind == 0x24:
                    self._position += self._number + 2
        out.raw(reply[written:] if written else reply)
        self._data = b""

    def _read_line(self) -> i64:
        """Returns its type."""
        data = self._data
        kind: i64 = data[self._position]
        end = self._start = self._position + 1
        number: i64 = 0
        while data[end] != _CR:
            number = (number & 0xFFFFFFFFFFFFFF) * 10 + data[end] - _ZERO
            end += 1
        self._end, self._number, self._position = end, number, end + 2
        return kind

    def _line(self) -> bytes:
        return self._data[self._start : self._end]

    def _string(self) -> bytes:
        start = self._position
        self._position += self._number + 2
        return self._data[start : start + self._number]

    def _add_value(self, items: list[object]) -> None:
        kind = self._read_line()
        unsigned = self._data[self._start] != _MINUS
        if kind == 0x24 and unsigned:  # $
            items.append(self._string())
        elif kind == 0x3A:  # :
            if unsigned and self._end - self._start <= _EXACT_DIGITS:
                items.append(self._number)
            else:
                items.append(float(self._line()))
        elif kind == 0x2A and unsigned:  # *
            self.is_flat = len(items) == 0
            count = self._number
            add_code(items, count)
            for _ in range(count):
                self._add_value(items)
        elif kind == 0x24 or kind == 0x2A:
            self.is_flat = False
            add_code(items, FALSE)
        else:
            self._add_other_type(items, chr(kind))
            self.is_flat = False

    def _add_other_type(self, items: list[object], kind: str) -> None:
        line, count = self._line(), self._number
        if kind == "+":
            items.extend([False, MAP - 1, b"ok", line])
        elif kind == "-":
            items.extend([False, MAP - 2, b"err", line, b"ignore_error_stats_update", True])
        elif kind == ",":
            items.extend([False, MAP - 1, b"double", float(line)])
        elif kind == "(":
            items.extend([False, MAP - 1, b"big_number", line])
        elif kind == "=":
            text = self._string()
            items.extend([False, MAP - 1, b"verbatim_string"])
            items.extend([False, MAP - 2, b"string", text[4:], b"format", text[:3]])
        elif kind == "%" or kind == "~":
            items.extend([False, MAP - 1, b"map" if kind == "%" else b"set", False, MAP - count])
            for _ in range(count):
                self._add_value(items)
                if kind == "%":
                    self._add_value(items)
                else:
                    items.append(True)
        elif line == b"t":
            items.append(True)
        else:
            add_code(items, FALSE if kind == "#" else NIL)
