"""The log's frame format: a header and one batch of effects, as stored and as replicated."""

from collections.abc import Callable
from typing import Final

import anycrc
import msgpack
import msgspec
from librt.strings import BytesWriter, read_u32_le, read_u64_le, write_u32_le, write_u64_le
from mypy_extensions import u32, u64

from slotwise.node.store.effects import Effect

# The segment's marker and the offset that was durable when the frame was written, which are each
# node's own; then the term, the offset, and the payload's size and CRC-32. Their CRC-32 follows.
_FIELDS_SIZE: Final = 40
HEADER_SIZE: Final = 44

# It writes the same bytes as msgpack's own packer, in a third of the time.
encode_effects: Final[Callable[[list[Effect]], bytes]] = msgspec.msgpack.Encoder().encode
decode_effects: Final[Callable[[bytes], list[Effect]]] = msgpack.unpackb
# zlib's CRC-32, from a library that uses the processor's own instructions for it.
crc32: Final[Callable[[bytes], int]] = anycrc.Model("CRC32").calc


class BadFrame(Exception):
    """Nothing after it in the stream can be trusted."""


class Frame:
    """One without a payload is a seal: it only states `synced`, and the next frame replaces it."""

    def __init__(self, synced: int, term: int, offset: int, size: int, checksum: int) -> None:
        self.synced = synced
        self.term = term
        self.offset = offset
        self.size = size
        self.checksum = checksum
        self.payload = b""

    def end(self) -> int:
        return self.offset + HEADER_SIZE + self.size

    def effects(self) -> list[Effect]:
        try:
            return decode_effects(self.payload)
        except (ValueError, TypeError) as error:
            raise BadFrame(f"a batch cannot be decoded: {error}") from None


def pack_header(
    marker: int, synced: int, term: int, offset: int, size: int, checksum: int
) -> bytes:
    header = BytesWriter()
    write_u32_le(header, u32(marker))
    write_u64_le(header, u64(synced))
    write_u64_le(header, u64(term))
    write_u64_le(header, u64(offset))
    write_u64_le(header, u64(size))
    write_u32_le(header, u32(checksum))
    write_u32_le(header, u32(crc32(header.getvalue())))
    return header.getvalue()


def read_header(data: bytes, position: int, offset: int) -> Frame | None:
    """The frame, without its payload, if an intact header for `offset` is at `position`."""
    middle = position + _FIELDS_SIZE
    if len(data) < position + HEADER_SIZE:
        return None
    fields = data[position:middle]
    if crc32(fields) != int(read_u32_le(data, middle)) or int(read_u64_le(fields, 20)) != offset:
        return None
    synced, term = int(read_u64_le(fields, 4)), int(read_u64_le(fields, 12))
    return Frame(synced, term, offset, int(read_u64_le(fields, 28)), int(read_u32_le(fields, 36)))


class FrameParser:
    """Cuts the bytes of a log, fed in pieces of any size from `offset` on, into frames."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self._data = b""
        self._position = 0
        self._chunks: list[bytes] = []
        self._unread = 0
        self._needed = HEADER_SIZE

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._unread += len(chunk)

    def next(self) -> Frame | None:
        """None until more is fed. Raises BadFrame."""
        if not self._gather():
            return None
        frame = read_header(self._data, self._position, self.offset)
        if frame is None or frame.size == 0:
            raise BadFrame("a batch's header is damaged")
        self._needed = size = HEADER_SIZE + frame.size
        if not self._gather():
            return None
        frame.payload = self._data[self._position + HEADER_SIZE : self._position + size]
        if crc32(frame.payload) != frame.checksum:
            raise BadFrame("a batch's checksum is wrong")
        self.offset += size
        self._position += size
        self._unread -= size
        self._needed = HEADER_SIZE
        return frame

    def _gather(self) -> bool:
        if self._unread < self._needed:
            return False
        if len(self._data) - self._position < self._needed:
            if self._position < len(self._data):
                self._chunks.insert(0, self._data[self._position :])
            self._data = b"".join(self._chunks)
            self._position = 0
            self._chunks = []
        return True
