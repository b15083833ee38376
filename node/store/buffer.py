"""A string that is changed in place, by APPEND, SETRANGE or the bit commands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store import events
from slotwise.node.store.value import Value

if TYPE_CHECKING:
    from slotwise.node.config.settings import Config

_OVERHEAD: Final = 128


@mypyc_attr(acyclic=True)
class Buffer(Value):
    def __init__(self, content: bytes | bytearray) -> None:
        super().__init__(_OVERHEAD + _room(len(content)))
        # Read it freely; change it only through the methods below.
        self.content = bytearray(content)

    def type_name(self) -> bytes:
        return b"string"

    def event_class(self) -> i64:
        return events.STRING

    def encoding(self, config: Config) -> bytes:
        return b"raw"

    def length(self) -> i64:
        return len(self.content)

    def prefetch(self, step: i64, member: bytes) -> i64:
        return self.byte(0) if step == 1 else self.length()

    def should_delete_key(self) -> bool:
        return False

    def copy(self) -> Buffer:
        return Buffer(self.content)

    def pack_into(self, out: BytesWriter) -> bool:
        out.write(self.content)
        return True

    def read(self, start: int, stop: int) -> bytes:
        return bytes(self.content[start:stop])

    def byte(self, position: i64) -> i64:
        """Zero past the end."""
        return self.content[position] if position < len(self.content) else 0

    def set_byte(self, position: i64, byte: i64) -> None:
        if position >= len(self.content):
            self.resize(position + 1)
        if self.recording():
            self.on_undo(self.set_byte, position, self.byte(position))
        self.content[position] = int(byte)

    def resize(self, length: int) -> None:
        """Cut the string, or pad it with zero bytes."""
        old = len(self.content)
        if self.recording():
            self.on_undo(self.write, min(old, length), self.read(length, old))
            self.on_undo(self.resize, old)
        if length > old:
            self.content += bytes(length - old)
        else:
            del self.content[length:]
        self.grow(_room(length) - _room(old))

    def write(self, offset: int, data: bytes) -> None:
        """Overwrite from `offset`, growing the string as needed."""
        stop = offset + len(data)
        if stop > len(self.content):
            self.resize(stop)
        if self.recording():
            self.on_undo(self.write, offset, self.read(offset, stop))
        self.content[offset:stop] = data


def text_part(value: bytes | Buffer, start: int, stop: int) -> bytes:
    return value[start:stop] if isinstance(value, bytes) else value.read(start, stop)


def text_byte(value: bytes | Buffer, position: i64) -> i64:
    """Zero past the end."""
    if isinstance(value, bytes):
        return value[position] if position < len(value) else 0
    return value.byte(position)


def _room(length: int) -> int:
    """A bytearray grows by an eighth more than it needs."""
    return length + length // 8
