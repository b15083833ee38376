"""MIGRATE's outgoing connections. They block the engine, so no key changes while it is in
transit."""

import select
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Final, TypeVar

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.network.lookup import connect_within
from slotwise.node.network.tls.contexts import TlsContext
from slotwise.node.network.tls.settings import TLS_CLUSTER, Purpose
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.reply import encode_request

_MOST_KEPT: Final = 64
_KEPT_MS: Final = 10_000
_PIECE_SIZE: Final = 64 * 1024
_LONGEST_REPLY: Final = 64 * 1024
_WAKE_SECONDS: Final = 0.01

T = TypeVar("T")


def _wait_for(blocking: Callable[[], T]) -> T:
    """Runs it on another thread. The engine's thread keeps waking meanwhile, since a node whose
    engine stays blocked in the kernel is considered hung."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(blocking)
        while not future.done():
            wait([future], _WAKE_SECONDS)
    try:
        return future.result()
    finally:
        del future  # An error's traceback holds this frame, which would make a cycle.


class MigrateConnection:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._input = sock.makefile("rb")

    def ask(self, requests: list[list[bytes]]) -> list[bytes]:
        """Each reply must be one line. Raises CommandError."""
        return _wait_for(partial(self._exchange, requests))

    def is_idle(self) -> bool:
        """False if the idle connection is readable, which means that the other end has closed
        it."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def _exchange(self, requests: list[list[bytes]]) -> list[bytes]:
        data = memoryview(b"".join(map(encode_request, requests)))
        try:
            for start in range(0, len(data), _PIECE_SIZE):
                self.socket.sendall(data[start : start + _PIECE_SIZE])
        except OSError:
            raise CommandError("IOERR error or timeout writing to target instance") from None
        try:
            return [self._read_line() for _ in requests]
        except OSError:
            raise CommandError("IOERR error or timeout reading to target instance") from None

    def _read_line(self) -> bytes:
        line = self._input.readline(_LONGEST_REPLY)
        if not line.endswith(b"\r\n") or line[:1] not in b"+-":
            raise ConnectionError
        return line


class MigrateClient(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # By host and port, oldest first: until when it is kept, and the connection.
        self._kept: dict[tuple[bytes, bytes], tuple[int, MigrateConnection]] = {}

    @contextmanager
    def connection(self, host: bytes, port: bytes, seconds: float) -> Iterator[MigrateConnection]:
        _, connection = self._kept.pop((host, port), (0, None))
        if connection is not None and not connection.is_idle():
            connection.close()
            connection = None
        connection = connection or _wait_for(
            partial(self._connect, text(host), text(port), seconds)
        )
        connection.socket.settimeout(seconds)
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._kept[host, port] = self.engine.space.now + _KEPT_MS, connection
        self.tick()

    def tick(self) -> None:
        for place, (until, connection) in list(self._kept.items()):
            if until < self.engine.space.now or len(self._kept) > _MOST_KEPT:
                del self._kept[place]
                connection.close()

    def report(self, sections: InfoSections) -> None:
        sections["stats"]["migrate_cached_sockets"] = len(self._kept)

    def _connect(self, host: str, port: str, seconds: float) -> MigrateConnection:
        engine = self.engine
        try:
            if not 0 < int(port) < 2**16:
                raise ValueError
            sock = connect_within(host, int(port), seconds)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if engine.config[TLS_CLUSTER]:
                sock = TlsContext(engine.config, Purpose.DIAL).current().wrap_socket(sock)
        except (OSError, ValueError):
            raise CommandError("IOERR error or timeout connecting to the client") from None
        return MigrateConnection(sock)
