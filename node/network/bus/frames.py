"""Frames on the bus: a four-byte big-endian length, then that many bytes."""

from typing import Final

_HEADER_SIZE: Final = 4


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(_HEADER_SIZE, "big") + payload


class FrameReader:
    """Holds only bytes that have arrived, whatever length a header claims."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self, limit: int) -> bytes | None:
        """The next whole frame, if there is one. Raises ValueError if it is over `limit`."""
        buffer = self._buffer
        if len(buffer) < _HEADER_SIZE:
            return None
        size = int.from_bytes(buffer[:_HEADER_SIZE], "big")
        if size > limit:
            raise ValueError(f"a frame of {size} bytes is over the limit of {limit}")
        end = _HEADER_SIZE + size
        if len(buffer) < end:
            return None
        payload = bytes(memoryview(buffer)[_HEADER_SIZE:end])
        del buffer[:end]
        return payload
