"""A non-blocking socket in the event loop, with its send buffer."""

import fcntl
import os
import select
import socket
import termios
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final, cast

import trio
from mypy_extensions import i64

from slotwise.node.wire.interfaces import NO_RECEIVER, Duplex
from slotwise.node.wire.reactor import READABLE, WRITABLE, Reactor, Watcher

# A read allocates its whole size first, which is far cheaper for a small one.
_SMALLEST_READ: Final = 448
_LARGEST_READ: Final = 256 * 1024
_READS_PER_TURN: Final = 8
_CLOSING_SECONDS: Final = 1.0
_DELIVERY_POLL_SECONDS: Final = 0.005
_NO_BYTES: Final = bytes(4)
_read: Final[Callable[[int, int], bytes]] = os.read
_write: Final[Callable[[int, bytes | memoryview], int]] = os.write


class Link(Duplex):
    """Takes over a connected socket."""

    def __init__(self, reactor: Reactor, sock: socket.socket) -> None:
        super().__init__(_address(sock.getpeername()), _address(sock.getsockname()), sock.fileno())
        self._reactor = reactor
        self._socket = sock
        self._unsent: deque[memoryview] = deque()
        # While it is set, what is sent goes here; see `wire_bytes`.
        self.captured: list[bytes] | None = None
        self._read_size: i64 = _SMALLEST_READ
        self._reading = True
        self._broken = False
        self._closing = False
        self._closed = False
        sock.setblocking(False)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._update_interest()

    def send(self, data: bytes) -> None:
        if self._broken:
            return
        if self.captured is not None:
            self.captured.append(data)
            return
        waiting = self.backlog > 0
        sent = i64(0) if waiting else self._try_write(data)
        if sent < len(data):
            self._unsent.append(_rest_of(memoryview(data), sent))
            self.backlog += len(data) - sent
            if not waiting:
                self._update_interest()

    def close(self) -> None:
        self._closing = True
        if self.backlog == 0:
            self._end(self._reading and not self._broken)

    def abort(self) -> None:
        self._end(False)

    def _end(self, is_graceful: bool) -> None:
        if self._closed:
            return
        self._closed = self._broken = True
        self._reactor.forget(self.descriptor)
        if is_graceful:
            _ClosingSocket(self._reactor, self._socket).start()
        else:
            self._socket.close()
        self._unsent.clear()
        self.backlog = 0
        receiver, self.receiver = self.receiver, NO_RECEIVER
        receiver.closed()

    def peer_has_left(self) -> bool:
        if self._broken or not self._reading:
            return True
        probe = select.poll()
        probe.register(self.descriptor, select.POLLRDHUP)
        return len(probe.poll(0)) > 0

    def serve(self, events: i64) -> None:
        if events != READABLE and self.backlog > 0:
            self._send_backlog()
        if events != WRITABLE and self._reading and not self._closed:
            self._receive()

    def _receive(self) -> None:
        for _ in range(_READS_PER_TURN):
            if self.receiver.is_behind():
                return
            size = self._read_size
            try:
                data = _read(self.descriptor, size)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if len(data) == 0:
                self._reading = False
                self._update_interest()
                if not self.receiver.input_ended():
                    self.abort()
                return
            if len(data) == size:
                self._read_size = min(8 * size, _LARGEST_READ)
            elif len(data) < size >> 4:
                self._read_size = max(size >> 1, _SMALLEST_READ)
            self.receiver.received(data)
            if len(data) < size or self._closed:
                return

    def _try_write(self, data: bytes | memoryview) -> i64:
        try:
            return _write(self.descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            # Requests that arrived before the break still run; the read side reports the end.
            self._broken = True
            return len(data)

    def _send_backlog(self) -> None:
        while self.backlog > 0:
            piece = self._unsent.popleft()
            sent = self._try_write(piece)
            self.backlog -= sent
            if sent < len(piece):
                self._unsent.appendleft(_rest_of(piece, sent))
                self.receiver.backlog_shrank()
                return
        if self._closing:
            self.close()
        else:
            self._update_interest()
            self.receiver.drained()

    def _update_interest(self) -> None:
        events = (READABLE if self._reading else 0) | (WRITABLE if self.backlog else 0)
        if events:
            self._reactor.watch(self.descriptor, _LinkWatcher(self), events)
        else:
            self._reactor.forget(self.descriptor)


def _rest_of(piece: memoryview, sent: i64) -> memoryview:
    """A view keeps all its bytes alive, though the backlog counts only those that are unsent."""
    rest = piece[sent:]
    return memoryview(bytes(rest)) if 2 * len(rest) < len(cast(bytes, piece.obj)) else rest


class _LinkWatcher(Watcher):
    def __init__(self, link: Link) -> None:
        self.link = link

    def ready(self, events: i64) -> None:
        self.link.serve(events)

    def fail(self) -> None:
        self.link.abort()


class _ClosingSocket(Watcher):
    """Discards input until the peer closes too, or for a second. Input that met a closed socket
    would reset the connection, and that discards replies which are still on their way."""

    def __init__(self, reactor: Reactor, sock: socket.socket) -> None:
        self._reactor = reactor
        self._socket = sock

    def start(self) -> None:
        try:
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            self._socket.close()
            return
        self._reactor.closing_sockets.add(self._socket.fileno())
        self._reactor.watch(self._socket.fileno(), self)
        self._reactor.scheduler.after(_CLOSING_SECONDS, self._close)

    def ready(self, events: i64) -> None:
        try:
            is_over = len(self._socket.recv(_LARGEST_READ)) == 0
        except OSError as error:
            is_over = not isinstance(error, BlockingIOError)
        if is_over:
            self._close()

    def fail(self) -> None:
        self._close()

    def _close(self) -> None:
        self._reactor.closing_sockets.discard(self._socket.fileno())
        self._reactor.scheduler.cancel(self._close)
        self._reactor.forget(self._socket.fileno())
        self._socket.close()


def after_delivery(reactor: Reactor, action: Callable[[], object]) -> None:
    """Calls `action` once the peers of closed connections have acknowledged all that was sent, so
    that an exit discards nothing. That takes a second at most."""
    queues = [fcntl.ioctl(each, termios.TIOCOUTQ, _NO_BYTES) for each in reactor.closing_sockets]
    if any(queue != _NO_BYTES for queue in queues):
        reactor.scheduler.after(_DELIVERY_POLL_SECONDS, partial(after_delivery, reactor, action))
    else:
        action()


def wire_bytes(reactor: Reactor, end: Duplex, pieces: list[bytes]) -> bytes:
    """What sending each piece would write to the socket of an open connection, beneath any TLS.
    The caller must see to it that these are the next bytes written there."""
    watcher = reactor.watcher_of(end.descriptor)
    assert isinstance(watcher, _LinkWatcher)
    captured: list[bytes] = []
    watcher.link.captured = captured
    for piece in pieces:
        end.send(piece)
    watcher.link.captured = None
    return b"".join(captured)


async def dial(reactor: Reactor, address: str, port: int) -> Link:
    """`address` is numeric. Raises OSError."""
    with trio.socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as connecting:
        await connecting.connect((address, port))
        sock = socket.socket(fileno=connecting.detach())
    try:
        return Link(reactor, sock)
    except OSError:
        sock.close()
        raise


def _address(name: object) -> str:
    if not isinstance(name, tuple):
        return f"{name}:0"
    return join_address(name[0], name[1])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
