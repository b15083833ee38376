"""Runs the companion: a small process that vouches for the node while its engine is busy.

A thread could not do that, as one long call may keep the GIL. The companion knows neither the
secret nor TLS. The node opens each link as usual, and gives the companion a copy of the socket and
a pipe of ready-made vouches, encrypted if the link is. Only the companion writes to it after that.

| The engine's thread                                   | The companion                        |
|-------------------------------------------------------|--------------------------------------|
| checks in, which also refills the pipes               | sends nothing                        |
| is late, and is runnable or has run since a last look | sends each link a vouch an interval  |
| is late, and is stopped or stays blocked              | sends nothing                        |
| is late for so long that the pipes are empty          | has nothing to send                  |
| has ended                                             | reads EOF from the node, and exits   |

It holds no other descriptor of the node's, so the node's death still resets every other connection
and frees the directory.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from slotwise.cluster.detector import MOST_VOUCHES
from slotwise.node.network.bus.connection import Connection
from slotwise.node.network.bus.frames import frame
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.wire.interfaces import Duplex
from slotwise.node.wire.link import wire_bytes
from slotwise.node.wire.reactor import Reactor

_PROGRAM: Final = str(Path(__file__).with_name("companion_main.py"))
_CHECK_IN: Final = b"."
_SECONDS_BETWEEN_STARTS: Final = 1.0
# A link is idle for days, and must not have been forgotten by a firewall when it is needed.
_KEEPALIVE_SECONDS: Final = 30
# After a long partition, a new link works long before TCP revives an old one.
_UNACKNOWLEDGED_MS: Final = 10_000


class _VouchPipe:
    """The vouches that wait in one link's pipe."""

    def __init__(self, reactor: Reactor, connection: Connection, vouch: bytes) -> None:
        assert isinstance(connection.outlet, Duplex)
        self.connection = connection
        self._reactor = reactor
        self._outlet = connection.outlet
        self._frame = frame(vouch)
        self._size = 0
        # The node keeps the reading end too, so that a dead companion raises no SIGPIPE.
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def give_to(self, control: socket.socket) -> None:
        descriptor = self._outlet.descriptor
        with socket.socket(fileno=os.dup(descriptor)) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MS)
        self._size = self._add(1)
        self.refill()
        socket.send_fds(control, [b"%d" % self._size], [descriptor, self._reader])

    def refill(self) -> None:
        held = int.from_bytes(fcntl.ioctl(self._reader, termios.FIONREAD, bytes(4)), sys.byteorder)
        if (missing := MOST_VOUCHES - held // self._size) > 0:
            self._add(missing)

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)
        self._outlet.abort()

    def _add(self, count: int) -> int:
        data = wire_bytes(self._reactor, self._outlet, [self._frame] * count)
        if not data or os.write(self._writer, data) < len(data):
            raise OSError("a link's vouches could not be stored")
        return len(data)


class Companion:
    """Only for the engine's thread. The process starts with the first link."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._interval = 0.0
        self._next_start = self._next_check_in = 0.0
        self._pipes: list[_VouchPipe] = []
        self._log = ThrottledLog()

    def take(self, connection: Connection, vouch: bytes, interval: float) -> None:
        if connection.is_closed:
            return
        try:
            if self._control is None and time.monotonic() >= self._next_start:
                self._start(interval)
            if self._control is not None:
                self._pipes.append(_VouchPipe(self._reactor, connection, vouch))
                self._pipes[-1].give_to(self._control)
                return
        except OSError as error:
            self._give_up(error)
        connection.outlet.abort()

    def check_in(self) -> None:
        now = time.monotonic()
        if self._control is None or now < self._next_check_in:
            return
        # A burst of check-ins must not fill the control socket.
        self._next_check_in = now + self._interval / 4
        for pipe in [each for each in self._pipes if each.connection.is_closed]:
            self._pipes.remove(pipe)
            pipe.close()
        try:
            self._control.send(_CHECK_IN)
            for pipe in self._pipes:
                pipe.refill()
        except OSError as error:
            self._give_up(error)

    def _start(self, interval: float) -> None:
        self._interval = interval
        self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with theirs, open("/proc/thread-self/status", "rb") as status, _signals_blocked():
            given = theirs.fileno(), status.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", _PROGRAM, *map(str, given), str(interval)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=given,
                cwd="/",
                # Settings in the environment may be secrets.
                env={name: text for name, text in os.environ.items() if "SLOTWISE_" not in name},
            )

    def _give_up(self, error: OSError) -> None:
        """The links are then dialled again, which starts a new process."""
        self._log.log(f"The companion process failed, and will be started again: {error}")
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        if self._control is not None:
            self._control.close()
        pipes, self._pipes, self._process, self._control = self._pipes, [], None, None
        for pipe in pipes:
            pipe.close()


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """The child inherits the mask, so a signal to the process group stops only the node."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
