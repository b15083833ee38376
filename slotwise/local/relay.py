"""The process that stands between a cluster's processes, to delay or cut their traffic.

Each line of its input is a whole `Wiring`, answered with an empty line once it is in force.
"""

import json
import resource
import selectors
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from math import inf

from slotwise.local.diallers import dialler_of
from slotwise.local.ports import listen
from slotwise.local.tunnel import End, RelayedConnection
from slotwise.local.wiring import CUT, Wiring

_KNOCK_SECONDS = 0.01


class RelayPort:
    """A port of the relay. It listens only while its target does, so refusals are real."""

    def __init__(self, port: int, target: tuple[str, int], owner: int) -> None:
        self.port = port
        self.target = target
        self.owner = owner
        self.listener: socket.socket | None = None

    def target_listens(self) -> bool:
        try:
            socket.create_connection(self.target, _KNOCK_SECONDS).close()
        except OSError as error:
            return isinstance(error, TimeoutError)
        return True


class FaultRelay:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._wiring = Wiring("")
        self._doors: dict[int, RelayPort] = {}
        self._tunnels: dict[RelayedConnection, RelayPort] = {}
        self._due: dict[RelayedConnection, float] = {}
        self._knock_at = inf

    def run(self) -> None:
        self._selector.register(sys.stdin, selectors.EVENT_READ, self._rewire)
        while True:
            wake_at = min([self._knock_at, *self._due.values()])
            patience = None if wake_at == inf else wake_at - time.monotonic()
            for key, _ in self._selector.select(patience):
                key.data()
            now = time.monotonic()
            for tunnel in [tunnel for tunnel, due in self._due.items() if due <= now]:
                self._advance(tunnel)
            if now >= self._knock_at:
                self._knock_at = inf
                for door in self._doors.values():
                    if door.listener is None:
                        self._tend(door)

    def _rewire(self) -> None:
        line = sys.stdin.readline()
        if not line:
            sys.exit()
        wiring = self._wiring = Wiring(**json.loads(line))
        for port, target, owner in wiring.routes:
            self._tend(self._doors.setdefault(port, RelayPort(port, (wiring.host, target), owner)))
        for tunnel in list(self._tunnels):
            self._set_delay(tunnel)
            self._advance(tunnel)
        print(flush=True)

    def _tend(self, door: RelayPort) -> None:
        # No refusal crosses a partition.
        is_open = self._wiring.delay(None, door.owner) == CUT or door.target_listens()
        if is_open and door.listener is None:
            door.listener = listen(self._wiring.host, door.port)
            door.listener.setblocking(False)
            self._watch(door.listener, selectors.EVENT_READ, partial(self._accept, door))
        elif not is_open:
            self._knock_at = min(self._knock_at, time.monotonic() + _KNOCK_SECONDS)
            if door.listener is not None:
                self._close(door.listener)
                door.listener = None

    def _accept(self, door: RelayPort) -> None:
        if door.listener is None:
            return
        try:
            tunnel = RelayedConnection(door.listener.accept()[0], door.target)
        except (BlockingIOError, ConnectionError):
            return
        self._tunnels[tunnel] = door
        self._set_delay(tunnel)
        self._advance(tunnel)

    def _set_delay(self, tunnel: RelayedConnection) -> None:
        if self._wiring.borders and tunnel.dialler is None:
            names = dict(self._wiring.pids)
            tunnel.dialler = names.get(dialler_of(tunnel.near.socket, names) or 0)
        tunnel.delay = self._wiring.delay(tunnel.dialler, self._tunnels[tunnel].owner)

    def _serve(self, tunnel: RelayedConnection, end: End) -> None:
        if tunnel not in self._tunnels:
            return
        end.read(time.monotonic())
        if end is tunnel.far and end.has_ended:
            # Whoever hears of this may dial again at once, and must be refused if the target died.
            self._tend(self._tunnels[tunnel])
        self._advance(tunnel)

    def _advance(self, tunnel: RelayedConnection) -> None:
        due = tunnel.pass_on(time.monotonic())
        self._due.pop(tunnel, None)
        if tunnel.is_over:
            del self._tunnels[tunnel]
            for end in tunnel.ends:
                self._close(end.socket)
            return
        if due < inf:
            self._due[tunnel] = due
        for end in tunnel.ends:
            self._watch(end.socket, end.events, partial(self._serve, tunnel, end))

    def _watch(self, watched: socket.socket, events: int, ready: Callable[[], None]) -> None:
        key = self._selector.get_map().get(watched.fileno())
        if key is not None and key.events == events:
            return
        if key is not None:
            self._selector.unregister(watched)
        if events:
            self._selector.register(watched, events, ready)

    def _close(self, watched: socket.socket) -> None:
        if watched.fileno() in self._selector.get_map():
            self._selector.unregister(watched)
        watched.close()


def main() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    FaultRelay().run()
