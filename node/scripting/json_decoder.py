"""JSON text to items (see `values.py`), with cjson's leniency and its error messages."""

import math
import re
from typing import Final

from mypy_extensions import i64

from slotwise.node.scripting.values import (
    FALSE,
    JSON_NULL,
    MAP,
    NoRoomError,
    ScriptError,
    add_code,
)

# Whatever the script allows. Lua builds the tables by recursion.
_DEEPEST: Final = 16_000
_EXACT_DIGITS: Final = 15

# A punctuation token is its byte. The text ends at a NUL, as a C string does.
_END: Final = 0
_STRING: Final = 1
_NUMBER: Final = 2
_BOOLEAN: Final = 3
_NULL: Final = 4
_COMMA: Final = 0x2C
_COLON: Final = 0x3A
_ARRAY: Final = 0x5B
_ARRAY_END: Final = 0x5D
_OBJECT: Final = 0x7B
_OBJECT_END: Final = 0x7D
_TOKEN_NAMES: Final = {
    _END: "T_END",
    _STRING: "T_STRING",
    _NUMBER: "T_NUMBER",
    _BOOLEAN: "T_BOOLEAN",
    _NULL: "T_NULL",
    _COMMA: "T_COMMA",
    _COLON: "T_COLON",
    _ARRAY: "T_ARR_BEGIN",
    _ARRAY_END: "T_ARR_END",
    _OBJECT: "T_OBJ_BEGIN",
    _OBJECT_END: "T_OBJ_END",
}
_QUOTE: Final = 0x22
_BACKSLASH: Final = 0x5C
_ESCAPES: Final = dict(zip(b'"\\/btnfr', b'"\\/\b\t\n\f\r', strict=True))
_UNICODE_ESCAPE: Final = re.compile(
    rb"\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    rb"|\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})"
)
# What C's strtod reads, and the starts of such numbers that JSON does not have.
_C_NUMBER: Final = re.compile(
    rb"(?P<hex>[+-]?0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[+-]?\d+)?)"
    rb"|[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan(?:\(\w*\))?)",
    re.IGNORECASE,
)
_LENIENT_START: Final = re.compile(rb"\+|-?(?:0[x\d]|inf|nan)", re.IGNORECASE)


class JsonDecoder:
    def __init__(self, text: bytes, takes_c_numbers: bool) -> None:
        self._text = text
        self._size: i64 = len(text)
        self._takes_c_numbers = takes_c_numbers
        self._items: list[object] = []
        # Where the latest token starts, and where the next may.
        self._start: i64 = 0
        self._position: i64 = 0
        # What should come next, for an error message.
        self._wanted = "value"

    def decode(self, most_depth: i64, most_items: i64) -> list[object]:
        if self._size >= 2 and (self._byte(0) == 0 or self._byte(1) == 0):
            raise ScriptError("JSON parser does not support UTF-16 or UTF-32")
        items = self._items
        # Of the innermost open table: its closing token, its code's index, and its code so far.
        closer: i64 = _END
        slot: i64 = 0
        code: i64 = 0
        # The same three for each table around it.
        outer: list[int] = []
        token = self._next("value")
        while True:
            if len(items) > most_items:
                raise NoRoomError
            if closer == _OBJECT_END:
                token = self._after_key(token)
            code += -1 if closer == _OBJECT_END else 1
            if token in (_ARRAY, _OBJECT):
                self._check_depth(len(outer) // 3 + 1, most_depth)
                outer.append(closer)
                outer.append(slot)
                outer.append(code)
                closer, slot, code = token + 2, len(items) + 1, 0 if token == _ARRAY else MAP
                add_code(items, code)
                token = self._next_entry(closer)
                if token != closer:
                    continue
            elif _STRING <= token <= _NULL:
                token = self._next_separator(closer)
            else:
                raise self._unexpected(token)
            while token == closer:
                if closer == _END:
                    return items
                items[slot] = code
                code = outer.pop()
                slot = outer.pop()
                closer = outer.pop()
                token = self._next_separator(closer)
            if token != _COMMA or closer == _END:
                raise self._unexpected(token)
            token = self._next_entry(closer)

    def _check_depth(self, depth: i64, most: i64) -> None:
        if depth > most or depth > _DEEPEST:
            raise ScriptError(
                f"Found too many nested data structures ({depth}) at character {self._position}"
            )

    def _after_key(self, token: i64) -> i64:
        if token != _STRING:
            raise self._unexpected(token)
        token = self._next("colon")
        if token != _COLON:
            raise self._unexpected(token)
        return self._next("value")

    def _next_entry(self, closer: i64) -> i64:
        return self._next("value" if closer == _ARRAY_END else "object key string")

    def _next_separator(self, closer: i64) -> i64:
        if closer == _END:
            return self._next("the end")
        return self._next("comma or array end" if closer == _ARRAY_END else "comma or object end")

    def _unexpected(self, token: i64) -> ScriptError:
        return self._error(_TOKEN_NAMES[token], self._start)

    def _error(self, found: str, at: i64) -> ScriptError:
        return ScriptError(f"Expected {self._wanted} but found {found} at character {at + 1}")

    def _byte(self, at: i64) -> i64:
        return self._text[at] if at < self._size else 0

    def _next(self, wanted: str) -> i64:
        """Read a token, and add its value if it has one."""
        self._wanted = wanted
        at = self._position
        first = self._byte(at)
        while first == 0x20 or first == 0x0A or first == 0x09 or first == 0x0D:
            at += 1
            first = self._byte(at)
        self._start, self._position = at, at + 1
        if first == _QUOTE:
            self._items.append(self._string(at + 1))
            return _STRING
        if first in (_COMMA, _COLON, _OBJECT, _OBJECT_END):
            return first
        if first in (_ARRAY, _ARRAY_END, _END):
            return first
        if 0x30 <= first <= 0x39 or first == 0x2D:
            self._add_number(at)
            return _NUMBER
        return self._word(at)

    def _word(self, at: i64) -> i64:
        word = self._text[at : at + 4]
        self._position = at + 4
        if word == b"true":
            self._items.append(True)
            return _BOOLEAN
        if word == b"null":
            add_code(self._items, JSON_NULL)
            return _NULL
        if word == b"fals" and self._byte(at + 4) == 0x65:  # e
            self._position += 1
            add_code(self._items, FALSE)
            return _BOOLEAN
        if not (self._takes_c_numbers and _LENIENT_START.match(word)):
            raise self._error("invalid token", at)
        self._add_number(at)
        return _NUMBER

    def _add_number(self, start: i64) -> None:
        at, byte = start, self._byte(start)
        number: i64 = 0
        while 0x30 <= byte <= 0x39 and at - start < _EXACT_DIGITS:
            number = number * 10 + byte - 0x30
            at += 1
            byte = self._byte(at)
        is_whole = byte in (_COMMA, _ARRAY_END, _OBJECT_END)
        if is_whole and (at == start + 1 or self._byte(start) != 0x30):
            self._position = at
            self._items.append(number)
            return
        found = _C_NUMBER.match(self._text, start)
        if not found or (not self._takes_c_numbers and _LENIENT_START.match(self._text, start)):
            raise self._error("invalid number", start)
        self._position = found.end()
        digits = found.group()
        self._items.append(_hex(digits) if found.lastindex else float(digits.partition(b"(")[0]))

    def _string(self, start: i64) -> bytes:
        at = self._plain_end(start)
        if self._byte(at) == _QUOTE:
            self._position = at + 1
            return self._text[start:at]
        value = bytearray(self._text[start:at])
        while self._byte(at) == _BACKSLASH:
            start = self._unescape(at, value)
            at = self._plain_end(start)
            value.extend(self._text[start:at])
        if self._byte(at) != _QUOTE:
            raise self._error("unexpected end of string", at)
        self._position = at + 1
        return bytes(value)

    def _plain_end(self, at: i64) -> i64:
        byte = self._byte(at)
        while byte != _QUOTE and byte != _BACKSLASH and byte != 0:
            at += 1
            byte = self._byte(at)
        return at

    def _unescape(self, at: i64, value: bytearray) -> i64:
        """Returns where the escape ends."""
        letter = self._byte(at + 1)
        if letter != 0x75:  # u
            byte = _ESCAPES.get(letter)
            if byte is None:
                raise self._error("invalid escape code", at)
            value.append(byte)
            return at + 2
        found = _UNICODE_ESCAPE.match(self._text, at)
        if found is None:
            raise self._error("invalid unicode escape code", at)
        units = bytes.fromhex(b"".join(found.groups(b"")).decode())
        value.extend(units.decode("utf-16-be").encode())
        return found.end()


def _hex(digits: bytes) -> float:
    try:
        return float.fromhex(digits.decode())
    except OverflowError:
        return -math.inf if digits.startswith(b"-") else math.inf
