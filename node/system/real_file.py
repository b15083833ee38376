"""The real implementation of `disk.File`."""

import os
from collections.abc import Callable
from typing import Final

_write: Final[Callable[[int, tuple[bytes, ...], int], int]] = os.pwritev
_sync: Final[Callable[[int], None]] = os.fdatasync


class RealFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, position: int, size: int) -> bytes:
        data = os.pread(self.descriptor, size, position)
        while 0 < len(data) < size:
            more = os.pread(self.descriptor, size - len(data), position + len(data))
            if not more:
                break
            data += more
        return data

    def write(self, position: int, *parts: bytes) -> None:
        written = _write(self.descriptor, parts, position)
        size = 0
        for part in parts:
            size += len(part)
        while written < size:
            written += os.pwrite(self.descriptor, b"".join(parts)[written:], position + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)

    def allocate(self, size: int) -> None:
        os.posix_fallocate(self.descriptor, 0, size)

    def sync(self) -> None:
        _sync(self.descriptor)

    def uncache(self) -> None:
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
