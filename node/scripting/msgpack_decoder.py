"""MessagePack to items (see `values.py`). As in Redis, the bin and ext types are unknown."""

import struct
from typing import Final

from mypy_extensions import i64

from slotwise.node.scripting.values import FALSE, MAP, NIL, NoRoomError, ScriptError, add_code

_DEEPEST: Final = 4000
# Lua's stack holds 8,000 values.
_MOST_RESULTS: Final = 7990
_FLOATS: Final = {4: struct.Struct(">f"), 8: struct.Struct(">d")}


class MsgpackDecoder:
    def __init__(self, data: bytes) -> None:
        # How many values have been decoded, and where the next starts.
        self.count: i64 = 0
        self.position: i64 = 0
        self._data = data
        self._size: i64 = len(data)
        self._items: list[object] = []
        # The name of the latest value, if no table can have it as a key.
        self._unfit_key = ""

    def decode(self, limit: i64, most_items: i64) -> list[object]:
        """The items of up to `limit` values, one after another."""
        while self.position < self._size and self.count < limit:
            self.count += 1
            if self.count > _MOST_RESULTS:
                raise ScriptError(
                    "stack overflow (too many return values at once; "
                    "use unpack_one or unpack_limit instead.)"
                )
            self._add_value(most_items)
        return self._items

    def _add_value(self, most_items: i64) -> None:
        # How many values the innermost open table still lacks, as `_add_head` counts them.
        lacking: i64 = self._add_head()
        # The same for each table around it.
        outer: list[int] = []
        problem = ""
        while lacking != 0 or len(outer) > 0:
            if lacking == 0:
                lacking = outer.pop()
                continue
            if len(self._items) > most_items:
                raise NoRoomError
            is_key = lacking < 0 and lacking & 1 == 0
            lacking += 1 if lacking < 0 else -1
            self._unfit_key = ""
            inner = self._add_head()
            if is_key and len(self._unfit_key) > 0:
                # Redis notices only after the entry's value, which may have a fault of its own.
                problem, lacking, outer = f"table index is {self._unfit_key}", 1, []
            elif inner != 0:
                if len(outer) >= _DEEPEST:
                    raise ScriptError("stack overflow (input nested too deeply)")
                outer.append(lacking)
                lacking = inner
        if len(problem) > 0:
            raise ScriptError(problem)

    def _add_head(self) -> i64:
        """Add a value, or the start of a table. Returns how many values a list holds, or minus
        how many keys and values a map does."""
        items, tag = self._items, self._unsigned(1)
        if tag < 0x80:
            items.append(tag)
        elif tag < 0x90 or tag == 0xDE or tag == 0xDF:
            count = tag - 0x80 if tag < 0x90 else self._unsigned(2 if tag == 0xDE else 4)
            add_code(items, MAP - count)
            return -2 * count
        elif tag < 0xA0 or tag == 0xDC or tag == 0xDD:
            count = tag - 0x90 if tag < 0xA0 else self._unsigned(2 if tag == 0xDC else 4)
            add_code(items, count)
            return count
        elif tag < 0xC0:
            items.append(self._take(tag - 0xA0))
        elif tag >= 0xE0:
            items.append(tag - 0x100)
        elif 0xCC <= tag <= 0xCE:
            items.append(self._unsigned(1 << (tag - 0xCC)))
        elif 0xD9 <= tag <= 0xDB:
            items.append(self._take(self._unsigned(1 << (tag - 0xD9))))
        elif 0xCF <= tag <= 0xD3:
            # Redis reads the unsigned 64-bit type as signed too.
            digits = self._take(8 if tag == 0xCF else 1 << (tag - 0xD0))
            items.append(int.from_bytes(digits, signed=True))
        elif tag == 0xCA or tag == 0xCB:
            digits = self._take(4 if tag == 0xCA else 8)
            number: float = _FLOATS[len(digits)].unpack(digits)[0]
            items.append(number)
            if number != number:
                self._unfit_key = "NaN"
        elif tag == 0xC3:
            items.append(True)
        elif tag == 0xC2:
            add_code(items, FALSE)
        elif tag == 0xC0:
            add_code(items, NIL)
            self._unfit_key = "nil"
        else:
            raise ScriptError("Bad data format in input.")
        return 0

    def _advance(self, size: i64) -> i64:
        """Returns where the bytes start."""
        start = self.position
        if start + size > self._size:
            raise ScriptError("Missing bytes in input.")
        self.position = start + size
        return start

    def _take(self, size: i64) -> bytes:
        start = self._advance(size)
        return self._data[start : start + size]

    def _unsigned(self, size: i64) -> i64:
        start = self._advance(size)
        number: i64 = 0
        for at in range(start, start + size):
            number = number << 8 | self._data[at]
        return number
