"""Frames on the bus: a four-byte big-endian length, then that many bytes."""

from collections import deque
from typing import Final

from librt.strings import read_u32_be
from mypy_extensions import i64

_HEADER_SIZE: Final = 4
# Smaller chunks are joined as they come, so that their overhead stays a small part of their size.
_SMALL_CHUNK: Final = 1024


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(_HEADER_SIZE, "big") + payload


class FrameReader:
    """Holds only bytes that have arrived, whatever length a header claims."""

    def __init__(self) -> None:
        # The chunk that is being read, and those after it.
        self._data = b""
        self._position: i64 = 0
        self._chunks: deque[bytes] = deque()
        self._unread: i64 = 0
        # The size of the next payload once its header has been read, and -1 until then.
        self._size: i64 = -1

    def feed(self, data: bytes) -> None:
        if self._unread == 0:
            self._data, self._position = data, 0
        elif len(self._chunks) > 0 and len(self._chunks[-1]) + len(data) < _SMALL_CHUNK:
            self._chunks[-1] += data
        elif len(data) > 0:
            self._chunks.append(data)
        self._unread += len(data)

    def take(self, limit: i64) -> bytes | None:
        """The next whole frame, if there is one. Raises ValueError if it is over `limit`."""
        if self._size < 0:
            if self._unread < _HEADER_SIZE:
                return None
            self._size = i64(read_u32_be(self._read(_HEADER_SIZE), 0))
        size = self._size
        if size > limit:
            raise ValueError(f"a frame of {size} bytes is over the limit of {limit}")
        if self._unread < size:
            return None
        self._size = -1
        return self._read(size)

    def _read(self, size: i64) -> bytes:
        self._unread -= size
        found = self._read_from_chunk(size)
        if len(found) < size:
            pieces, missing = [found], size - len(found)
            while missing > 0:
                self._data, self._position = self._chunks.popleft(), 0
                pieces.append(self._read_from_chunk(missing))
                missing -= len(pieces[-1])
            found = b"".join(pieces)
        if self._unread == 0:
            self._data, self._position = b"", 0
        return found

    def _read_from_chunk(self, most: i64) -> bytes:
        start, left = self._position, i64(len(self._data)) - self._position
        if start == 0 and left <= most:
            self._position = left
            return self._data
        self._position += min(most, left)
        return self._data[start : self._position]
