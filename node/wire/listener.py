"""Listens on a port and accepts connections."""

import errno
import resource
import socket
from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.wire.link import Link, join_address
from slotwise.node.wire.reactor import Reactor, Watcher

_ACCEPTS_PER_TURN: Final = 256
# Descriptors kept free for the log, snapshots and outgoing connections.
_RESERVED_DESCRIPTORS: Final = 32
_PAUSE_SECONDS: Final = 0.1
_EXHAUSTED: Final = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_WILDCARDS: Final = {"*": "0.0.0.0", "::*": "::"}
_UNAVAILABLE: Final = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT)


@mypyc_attr(native_class=False)
class ListenError(Exception):
    """The message is one line for the operator."""


class Listener(Watcher):
    def __init__(
        self, reactor: Reactor, sock: socket.socket, on_accept: Callable[[Link], None]
    ) -> None:
        self._reactor = reactor
        self._socket = sock
        self._on_accept = on_accept
        self._log = ThrottledLog()
        # Called with each accepted socket, to set its options.
        self.prepare: Callable[[socket.socket], None] | None = None
        sock.setblocking(False)
        reactor.watch(sock.fileno(), self)

    def close(self) -> None:
        self._reactor.scheduler.cancel(self._resume)
        self._reactor.forget(self._socket.fileno())
        self._socket.close()

    def ready(self, events: i64) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                sock = self._socket.accept()[0]
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    self._pause(error)
                return
            # The kernel hands out the lowest free number, so all below this one are in use.
            if sock.fileno() >= limit - min(_RESERVED_DESCRIPTORS, limit // 4):
                sock.close()
                self._log.log(
                    f"Turning connections away: too many open files for a limit of {limit} "
                    "descriptors (ulimit -n)"
                )
                continue
            try:
                link = Link(self._reactor, sock)
            except OSError:
                sock.close()
                continue
            if self.prepare is not None:
                self.prepare(sock)
            self._on_accept(link)

    def _pause(self, error: OSError) -> None:
        """Stop accepting briefly. The pending connection would otherwise spin the loop."""
        self._log.log(f"Cannot accept connections: {error.strerror}")
        self._reactor.forget(self._socket.fileno())
        self._reactor.scheduler.after(_PAUSE_SECONDS, self._resume)

    def _resume(self) -> None:
        self._reactor.watch(self._socket.fileno(), self)


def listen(
    reactor: Reactor, hosts: list[str], port: int, on_accept: Callable[[Link], None]
) -> list[Listener]:
    """Listen on `hosts`, written as in Redis's `bind`: one with a leading "-" may be absent."""
    listeners: list[Listener] = []
    for entry in hosts:
        name = entry.removeprefix("-")
        host = _WILDCARDS.get(name, name)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            sock = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            if entry != name and error.errno in _UNAVAILABLE:
                continue
            reason = (error.strerror or str(error)).partition(" (while")[0].lower()
            raise ListenError(f"cannot listen on {join_address(host, port)}: {reason}") from None
        listeners.append(Listener(reactor, sock, on_accept))
    return listeners
