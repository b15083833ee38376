"""One connection through the relay.

A partition is an endless delay. As with TCP, nothing is lost or reset by it: the data, and the
news of a close, arrive once it has healed.
"""

import socket
import struct
from collections import deque
from contextlib import suppress
from math import inf
from selectors import EVENT_READ, EVENT_WRITE

_CHUNK = 1 << 16
_MOST_HELD = 1 << 20
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class End:
    """A socket, and what has been read from it but not yet passed on."""

    def __init__(self, own: socket.socket) -> None:
        own.setblocking(False)
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = own
        self.has_ended = False
        self._was_reset = False
        self._is_congested = False
        # Each chunk with the time at which it came. An empty one is the end.
        self._held: deque[tuple[float, bytes]] = deque()
        self._size = 0

    @property
    def is_drained(self) -> bool:
        return self.has_ended and not self._held

    @property
    def has_passed_on_reset(self) -> bool:
        return self.is_drained and self._was_reset

    @property
    def events(self) -> int:
        is_reading = not self.has_ended and self._size < _MOST_HELD
        return EVENT_READ * is_reading | EVENT_WRITE * self._is_congested

    def read(self, now: float) -> None:
        if not self.events & EVENT_READ:
            return
        try:
            data = self.socket.recv(_CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data, self._was_reset = b"", True
        self.has_ended = not data
        self._held.append((now, data))
        self._size += len(data)

    def pass_on(self, other: "End", until: float) -> float:
        """Sends what arrived by `until`. Returns the arrival time of the next chunk, if any."""
        other._is_congested = False
        while self._held and not other._is_congested:
            arrived, data = self._held[0]
            if arrived > until:
                return arrived
            self._held.popleft()
            if not data:
                other._hang_up(self._was_reset)
                break
            sent = other._send(data)
            self._size -= sent
            if sent < len(data):
                self._held.appendleft((arrived, data[sent:]))
                other._is_congested = True
        return inf

    def _send(self, data: bytes) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            # What the socket had received can still be read; its end follows.
            self._was_reset = True
            return len(data)

    def _hang_up(self, by_reset: bool) -> None:
        with suppress(OSError):
            if by_reset:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            else:
                self.socket.shutdown(socket.SHUT_WR)


class RelayedConnection:
    def __init__(self, accepted: socket.socket, target: tuple[str, int]) -> None:
        self.near = End(accepted)
        # The connection to the target. It is not opened during a partition, as a handshake needs
        # both directions.
        self.far: End | None = None
        self.dialler: int | None = None
        # Towards the target, and back.
        self.delays = 0.0, 0.0
        self._target = target

    @property
    def ends(self) -> tuple[End, ...]:
        return (self.near, self.far) if self.far else (self.near,)

    @property
    def is_over(self) -> bool:
        ends = self.ends
        if self.far is None:
            return self.near.has_ended
        return all(end.is_drained for end in ends) or any(end.has_passed_on_reset for end in ends)

    def pass_on(self, now: float) -> float:
        """Returns when to call again, if no socket is ready before."""
        if self.far is None:
            if inf in self.delays:
                return inf
            self.far = End(socket.socket(self.near.socket.family))
            # A failure shows at the first read.
            self.far.socket.connect_ex(self._target)
        there, back = self.delays
        return min(
            self.near.pass_on(self.far, now - there) + there,
            self.far.pass_on(self.near, now - back) + back,
        )
