"""A load of batches of different commands, which redis-benchmark cannot send."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle

from harness import HOST, Sample, Server

from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter

CLIENTS = 50

Batch = list[list[bytes]]


class _Caller:
    def __init__(self, connection: socket.socket, batches: list[Batch]) -> None:
        self.connection = connection
        self._batches = cycle([(b"".join(map(encode_request, one)), len(one)) for one in batches])
        self._replies = ResponseSplitter()
        self._owed = 0

    def send(self) -> None:
        payload, self._owed = next(self._batches)
        self.connection.sendall(payload)

    def has_its_replies(self) -> bool:
        self._replies.feed(self.connection.recv(2**18))
        while reply := self._replies.next():
            if reply.startswith(b"-"):
                raise RuntimeError(reply.decode())
            self._owed -= 1
        return self._owed == 0


def drive(server: Server, batches_of: Callable[[int], list[Batch]], seconds: float) -> Sample:
    """Each client sends one of its batches, and the next when it has all the replies."""
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for client in range(CLIENTS):
            connection = stack.enter_context(socket.create_connection((HOST, server.port)))
            selector.register(
                connection, selectors.EVENT_READ, _Caller(connection, batches_of(client))
            )
        done, cpu, started = 0, server.cpu_seconds(), time.monotonic()
        for key in selector.get_map().values():
            key.data.send()
        while selector.get_map():
            is_over = time.monotonic() - started > seconds
            for key, _ in selector.select():
                if key.data.has_its_replies():
                    done += 1
                    selector.unregister(key.fileobj) if is_over else key.data.send()
        elapsed = time.monotonic() - started
        return Sample(done / elapsed, (server.cpu_seconds() - cpu) / done * 1e6)


def send_once(server: Server, batches: list[Batch]) -> Sample:
    """Each client sends a batch, and when all have their replies, the next. The rate is of batches
    for each second of the server's CPU, as this client is slower than a server."""
    with ExitStack() as stack:
        callers = []
        for client in range(CLIENTS):
            connection = stack.enter_context(socket.create_connection((HOST, server.port)))
            callers.append(_Caller(connection, [[[b"PING"]], *batches[client::CLIENTS]]))
        _wave(callers)
        cpu = server.idle_cpu_seconds()
        for first in range(0, len(batches), CLIENTS):
            _wave(callers[: len(batches) - first])
        cpu = server.idle_cpu_seconds() - cpu
    return Sample(len(batches) / cpu, cpu / len(batches) * 1e6)


def _wave(callers: list[_Caller]) -> None:
    for caller in callers:
        caller.send()
    for caller in callers:
        while not caller.has_its_replies():
            pass
