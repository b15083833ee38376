"""Splits a server's output into RESP replies, and decodes them on demand."""

from collections import deque
from typing import Final

from mypy_extensions import i64

from slotwise.node.wire.errors import (
    CommandError,
    ProtocolError,
    text,
)

_ZERO: Final = 0x30
_MINUS: Final = 0x2D
_CR: Final = 0x0D
_DEPTH_LIMIT: Final = 200


class ResponseSplitter:
    """Cuts a stream from a server into whole replies without decoding them."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._chunk_count: i64 = 0
        self._data = b""
        self._start: i64 = 0
        # May lie past the end of the data, while a long string is being skipped.
        self._position: i64 = 0
        self._earlier: list[bytes] = []
        self._missing: i64 = 1

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._chunk_count += 1

    def next(self) -> bytes | None:
        while not self._scan():
            if self._chunk_count == 0:
                return None
            self._advance()
        reply = self._data[self._start : self._position]
        self._start = self._position
        self._missing = 1
        if len(self._earlier) > 0:
            self._earlier.append(reply)
            reply = b"".join(self._earlier)
            self._earlier = []
        return reply

    def _advance(self) -> None:
        """Set aside what has been scanned, and go on in the next chunk."""
        end: i64 = len(self._data)
        scanned = min(self._position, end)
        if scanned > self._start:
            self._earlier.append(self._data[self._start : scanned])
        chunk = self._chunks.popleft()
        self._chunk_count -= 1
        self._data = self._data[scanned:] + chunk if scanned < end else chunk
        self._position -= scanned
        self._start = 0

    def _scan(self) -> bool:
        data = self._data
        end: i64 = len(data)
        while self._missing > 0:
            start = self._position
            position = start + 1
            number: i64 = 0
            while position < end and data[position] != _CR:
                number = (number & 0xFFFFFFFFFF) * 10 + data[position] - _ZERO
                position += 1
            if position + 2 > end:
                return False
            self._position = position + 2
            self._missing -= 1
            if data[start + 1] == _MINUS:
                continue
            kind: i64 = data[start]
            if kind == 0x24 or kind == 0x3D:  # $ =
                self._position += number + 2
            elif kind == 0x2A or kind == 0x7E or kind == 0x3E:  # * ~ >
                self._missing += number
            elif kind == 0x25:  # %
                self._missing += number * 2
        return self._position <= end


def decode(reply: bytes) -> object:
    """One whole reply as Python values. Maps become dicts, and errors CommandError objects."""
    return _decode_at(reply, 0, 0)[0]


def _decode_at(data: bytes, start: int, depth: int) -> tuple[object, int]:
    if depth > _DEPTH_LIMIT:
        raise ProtocolError("reply nested too deeply")
    line_end = data.index(b"\r", start)
    line, position = data[start + 1 : line_end], line_end + 2
    if data[start] == 0x24 and line != b"-1":  # $
        end = position + int(line)
        return data[position:end], end + 2
    kind = chr(data[start])
    if kind == "+":
        return line, position
    if kind == "-":
        return CommandError(text(line)), position
    if kind in ":(":
        return int(line), position
    if kind == ",":
        return float(line), position
    if kind == "#":
        return line == b"t", position
    if kind == "_" or line == b"-1":
        return None, position
    if kind == "=":
        end = position + int(line)
        return data[position + 4 : end], end + 2
    if kind not in "*~>%":
        raise ProtocolError(f"unknown reply type {kind!r}")
    items: list[object] = []
    for _ in range(int(line) * (2 if kind == "%" else 1)):
        item, position = _decode_at(data, position, depth + 1)
        items.append(item)
    if kind == "%":
        return dict(zip(items[::2], items[1::2], strict=True)), position
    return items, position
