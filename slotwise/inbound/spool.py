"""A queue of bytes on disk, from one thread to another."""

import os
import shutil
import tempfile
import threading
from collections import deque
from typing import IO

from slotwise.primaries import TransferError

_SEGMENT_BYTES = 32 * 2**20
_RESERVE_BYTES = 256 * 2**20


class Spool:
    """Its files have no names, so a killed process leaves none. It stops short of a full disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._segments: deque[IO[bytes]] = deque()
        # In the last segment, and in the first.
        self._written = self._read = 0

    def write(self, data: bytes) -> None:
        with self._lock:
            if not self._segments or self._written >= _SEGMENT_BYTES:
                if shutil.disk_usage(folder := tempfile.gettempdir()).free < _RESERVE_BYTES:
                    raise TransferError(f"{folder} is nearly full; set TMPDIR to a larger disk")
                self._segments.append(tempfile.TemporaryFile())  # noqa: SIM115
                self._written = 0
            self._written += self._segments[-1].write(data)
            self._segments[-1].flush()

    def read(self, limit: int) -> bytes:
        """Empty if nothing is waiting."""
        with self._lock:
            while self._segments:
                data = os.pread(self._segments[0].fileno(), limit, self._read)
                self._read += len(data)
                if data or len(self._segments) == 1:
                    return data
                self._segments.popleft().close()
                self._read = 0
            return b""

    def close(self) -> None:
        with self._lock:
            while self._segments:
                self._segments.pop().close()
