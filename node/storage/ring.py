"""fdatasync through io_uring, one call at a time. The kernel's own thread waits for the disk, so
a commit need not pass the GIL to a Python thread and back. The layouts are those of
<linux/io_uring.h>."""

import ctypes
import mmap
import os
import struct

from slotwise.node.system.disk import Done
from slotwise.node.wire.reactor import Reactor, Watcher

# The same on every architecture.
_SETUP, _ENTER = 425, 426
_FSYNC, _DATASYNC = 3, 1
_SUBMISSIONS_AT, _COMPLETIONS_AT, _REQUESTS_AT = 0, 0x8000000, 0x10000000
# Of io_uring_params: the number of completions, then where each queue keeps its fields.
_PARAMETERS = struct.Struct("=4xI32x II16xI12x II12xI16x")
_REQUEST = struct.Struct("=B3xi20xI32x")
_COMPLETION = struct.Struct("=8xi4x")
_COUNTER = struct.Struct("=I")

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.argtypes = [ctypes.c_long] * 7


class SyncRing(Watcher):
    def __init__(self, reactor: Reactor) -> None:
        """Raises OSError where io_uring is forbidden, as it is in most containers."""
        parameters = ctypes.create_string_buffer(_PARAMETERS.size)
        self._descriptor = _syscall(_SETUP, 1, ctypes.addressof(parameters), 0, 0, 0, 0)
        if self._descriptor < 0:
            raise _error(ctypes.get_errno())
        (
            self._capacity,
            self._taken_at,
            self._submitted_at,
            order_at,
            self._reported_at,
            self._ended_at,
            self._results_at,
        ) = _PARAMETERS.unpack(parameters.raw)
        self._submissions = self._map(_SUBMISSIONS_AT, order_at + _COUNTER.size)
        self._completions = self._map(
            _COMPLETIONS_AT, self._results_at + self._capacity * _COMPLETION.size
        )
        self._request = self._map(_REQUESTS_AT, _REQUEST.size)
        self._done: Done | None = None
        reactor.watch(self._descriptor, self)

    def start(self, descriptor: int, done: Done) -> bool:
        """Says whether the kernel took the call. The file must stay open until `done`."""
        if self._done is not None:
            return False
        _REQUEST.pack_into(self._request, 0, _FSYNC, descriptor, _DATASYNC)
        # Counted from what the kernel has taken, so that a refused call is replaced, not queued.
        (taken,) = _COUNTER.unpack_from(self._submissions, self._taken_at)
        _COUNTER.pack_into(self._submissions, self._submitted_at, (taken + 1) & 0xFFFFFFFF)
        if _syscall(_ENTER, self._descriptor, 1, 0, 0, 0, 0) == 1:
            self._done = done
        return self._done is not None

    def ready(self, events: int) -> None:
        (reported,) = _COUNTER.unpack_from(self._completions, self._reported_at)
        (ended,) = _COUNTER.unpack_from(self._completions, self._ended_at)
        # A turn inside a long script may have come first.
        if reported != ended and self._done is not None:
            position = self._results_at + reported % self._capacity * _COMPLETION.size
            (result,) = _COMPLETION.unpack_from(self._completions, position)
            _COUNTER.pack_into(self._completions, self._reported_at, ended)
            done, self._done = self._done, None
            done(_error(-result) if result < 0 else None)

    def _map(self, offset: int, size: int) -> mmap.mmap:
        return mmap.mmap(self._descriptor, size, offset=offset)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
