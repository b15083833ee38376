"""An incremental parser of RESP and inline requests."""

from collections import deque
from typing import Final

from librt.strings import read_i64_le
from mypy_extensions import i64

from slotwise.node.wire.errors import ProtocolError, text
from slotwise.node.wire.inline import split_words
from slotwise.node.wire.numbers import parse_int

INLINE_LIMIT: Final = 64 * 1024
DEFAULT_BULK_LIMIT: Final = 512 * 1024 * 1024

_STAR: Final = 0x2A
_DOLLAR: Final = 0x24
_CR: Final = 0x0D
_ZERO: Final = 0x30
_COUNT_LIMIT: Final = 2**31 - 1
_UNAUTHENTICATED_COUNT_LIMIT: Final = 10
_UNAUTHENTICATED_BULK_LIMIT: Final = 16384
# What a bytes object costs beyond its content, so that many tiny ones count for what they take.
_OBJECT_BYTES: Final = 48
_LOOK_AHEAD: Final = 32
_INCOMPLETE: Final = -2
_INVALID: Final = -3
_NEGATIVE: Final = -1
# An argument this long is joined straight from its chunks, which saves a copy.
_LONG: Final = 64 * 1024
_LONGEST_KNOWN_NAME: Final = 7
_KNOWN_NAMES: Final = 251


class _Name:
    def __init__(self, code: i64, text: bytes) -> None:
        self.code = code
        self.text = text


_NAMES: Final = [_Name(0, b"")] * _KNOWN_NAMES


def _name_at(data: bytes, start: i64, length: i64) -> bytes:
    """Interns recent command names, which saves allocating and hashing them again."""
    if length > _LONGEST_KNOWN_NAME or start + 8 > len(data):
        return data[start : start + length]
    code = read_i64_le(data, start) & ((i64(1) << 8 * length) - 1) | length << 56
    name = _NAMES[code % _KNOWN_NAMES]
    if name.code != code:
        name = _NAMES[code % _KNOWN_NAMES] = _Name(code, data[start : start + length])
    return name.text


class RequestParser:
    def __init__(self) -> None:
        self.bulk_limit: i64 = DEFAULT_BULK_LIMIT
        # As in Redis, a client may send only small requests until it has authenticated.
        self.is_unauthenticated = False
        self._data = b""
        self._position: i64 = 0
        self._chunks: deque[bytes] = deque()
        self._chunk_bytes: i64 = 0
        self._args: list[bytes] = []
        self._arg_bytes: i64 = 0
        self._missing_args: i64 = 0
        self._bulk_length: i64 = -1
        self._joined: bytes | None = None
        # Requests parsed early, how many of them are still to come, and the error after them.
        self._ahead: list[list[bytes]] = []
        self._left_ahead: i64 = 0
        self._error: str | None = None

    def feed(self, chunk: bytes) -> None:
        if self._chunk_bytes == 0 and self._position == len(self._data):
            self._data = chunk
            self._position = 0
        else:
            self._chunks.append(chunk)
            self._chunk_bytes += len(chunk)

    def buffered(self) -> i64:
        """The memory held for requests that have not been handed out."""
        unparsed: i64 = len(self._data) - self._position + self._chunk_bytes
        if unparsed == 0 and self._missing_args == 0:
            return 0
        held_args = i64(len(self._args)) if self._missing_args else i64(0)
        return unparsed + self._arg_bytes + _OBJECT_BYTES * (held_args + len(self._chunks))

    def next(self) -> list[bytes] | None:
        """The next whole request, or None until more is fed. Raises ProtocolError."""
        if self._left_ahead > 0:
            early = self._ahead[len(self._ahead) - self._left_ahead]
            self._left_ahead -= 1
            if self._left_ahead == 0:
                self._ahead.clear()
            return early
        if self._error is not None:
            raise ProtocolError(self._error)
        while True:
            if self._position < len(self._data):
                request = self._parse()
                if request is not None:
                    if len(request) > 0:
                        return request
                    continue
            if not self._refill():
                return None

    def can_look_ahead(self) -> bool:
        # Before authentication, the size limits for a request depend on the one before it.
        return (
            self._left_ahead == 0
            and self._position < i64(len(self._data))
            and not self.is_unauthenticated
        )

    def look_ahead(self) -> list[list[bytes]]:
        """Parse a few requests early, for prefetching. `next` still returns them."""
        ahead = self._ahead
        try:
            while (
                len(ahead) < _LOOK_AHEAD
                and self._position < len(self._data)
                and self._error is None
            ):
                request = self._parse()
                if request is None:
                    break
                if len(request) > 0:
                    ahead.append(request)
        except ProtocolError as error:
            self._error = str(error)
        self._left_ahead = len(ahead)
        return ahead

    def _refill(self) -> bool:
        """Join waiting chunks to the unparsed rest, once they can finish what is being read."""
        rest: i64 = len(self._data) - self._position
        if rest == 0:
            self._data = b""
            self._position = 0
        wanted = self._bulk_length + 2 - rest if self._bulk_length >= 0 else i64(1)
        if self._chunk_bytes < wanted:
            return False
        pieces = [self._data[self._position :]] if rest else []
        while wanted > 0:
            chunk = self._chunks.popleft()
            pieces.append(chunk)
            wanted -= len(chunk)
            self._chunk_bytes -= len(chunk)
        beyond = 2 - wanted
        if self._bulk_length >= _LONG and len(pieces[-1]) >= beyond:
            # What is left to parse looks like an empty argument: its line end, and what follows.
            self._data = last = pieces[-1]
            self._position = len(last) - beyond
            pieces[-1] = last[: self._position]
            self._joined = b"".join(pieces)
            self._arg_bytes += self._bulk_length
            self._bulk_length = 0
        else:
            self._data = b"".join(pieces)
            self._position = 0
        return True

    def _parse(self) -> list[bytes] | None:
        """A request, an empty list for one that is to be skipped, or None."""
        data = self._data
        if self._missing_args == 0:
            if data[self._position] != _STAR:
                return self._parse_inline()
            count = self._read_length("too big mbulk count string")
            if count == _INCOMPLETE:
                return None
            if count == _INVALID or count > _COUNT_LIMIT:
                raise ProtocolError("invalid multibulk length")
            if self.is_unauthenticated and count > _UNAUTHENTICATED_COUNT_LIMIT:
                raise ProtocolError("unauthenticated multibulk length")
            if count <= 0:
                return []
            self._missing_args = count
            args: list[bytes] = []
        else:
            args = self._args
        end: i64 = len(data)
        while self._missing_args > 0:
            length = self._bulk_length
            if length < 0 and self._position < end:
                length = self._read_bulk_length()
            start = self._position
            if length < 0 or length + 2 > end - start:
                self._bulk_length = length
                self._args = args
                return None
            if self._joined is not None:
                args.append(self._joined)
                self._joined = None
            elif len(args) == 0:
                args.append(_name_at(data, start, length))
            else:
                args.append(data[start : start + length])
            self._position = start + length + 2
            self._arg_bytes += length
            self._bulk_length = -1
            self._missing_args -= 1
        self._arg_bytes = 0
        if args is self._args:
            self._args = []
        return args

    def _read_bulk_length(self) -> i64:
        start = self._position
        length = self._read_length("too big bulk count string")
        if length == _INCOMPLETE:
            return length
        if self._data[start] != _DOLLAR:
            raise ProtocolError(f"expected '$', got '{text(self._data[start : start + 1])}'")
        if length < 0 or length > self.bulk_limit:
            raise ProtocolError("invalid bulk length")
        if self.is_unauthenticated and length > _UNAUTHENTICATED_BULK_LIMIT:
            raise ProtocolError("unauthenticated bulk length")
        return length

    def _read_length(self, too_long: str) -> i64:
        """Consume a line made of a type byte and a number."""
        data = self._data
        first = self._position + 1
        last = i64(len(data)) - 1
        position = first
        number: i64 = 0
        while position < last and position - first < 10:
            digit = i64(data[position]) - _ZERO
            if digit < 0 or digit > 9:
                plain = position == first + 1 or (position > first and data[first] != _ZERO)
                if digit == _CR - _ZERO and plain:
                    self._position = position + 2
                    return number
                break
            number = number * 10 + digit
            position += 1
        return self._read_odd_length(too_long)

    def _read_odd_length(self, too_long: str) -> i64:
        data = self._data
        line_end = data.find(b"\r", self._position)
        if line_end < 0 and len(data) - self._position > INLINE_LIMIT:
            raise ProtocolError(too_long)
        if line_end < 0 or line_end + 2 > len(data):
            return _INCOMPLETE
        number = parse_int(data[self._position + 1 : line_end])
        self._position = line_end + 2
        if number is None:
            return _INVALID
        return _NEGATIVE if number < 0 else min(number, 2**62)

    def _parse_inline(self) -> list[bytes] | None:
        start = self._position
        line_end = self._data.find(b"\n", start, start + INLINE_LIMIT + 2)
        if line_end < 0:
            if len(self._data) - start > INLINE_LIMIT:
                raise ProtocolError("too big inline request")
            return None
        words = split_words(self._data[start:line_end])
        if words is None:
            raise ProtocolError("unbalanced quotes in request")
        self._position = line_end + 1
        return words
