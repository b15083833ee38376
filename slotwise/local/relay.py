"""A TCP relay between a cluster's processes, which can delay or cut their traffic.

Each line of its input is a whole `RelayConfig`, answered with an empty line once it is in force.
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

from slotwise.local.peer_process import dialler_of
from slotwise.local.ports import listen
from slotwise.local.relay_config import CUT, OUTSIDE, RelayConfig
from slotwise.local.tunnel import End, RelayedConnection

_PROBE_SECONDS = 0.01


class RelayPort:
    """A port of the relay. It listens only while its target does, so refusals are real."""

    def __init__(self, port: int, target: tuple[str, int], owner: int) -> None:
        self.port = port
        self.target = target
        self.owner = owner
        self.listener: socket.socket | None = None

    def target_listens(self) -> bool:
        try:
            socket.create_connection(self.target, _PROBE_SECONDS).close()
        except OSError as error:
            return isinstance(error, TimeoutError)
        return True


class FaultRelay:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._config = RelayConfig("")
        self._ports: dict[int, RelayPort] = {}
        self._tunnels: dict[RelayedConnection, RelayPort] = {}
        self._due: dict[RelayedConnection, float] = {}
        self._probe_at = inf

    def run(self) -> None:
        self._selector.register(sys.stdin, selectors.EVENT_READ, self._reconfigure)
        while True:
            wake_at = min([self._probe_at, *self._due.values()])
            timeout = None if wake_at == inf else wake_at - time.monotonic()
            for key, _ in self._selector.select(timeout):
                key.data()
            now = time.monotonic()
            for tunnel in [tunnel for tunnel, due in self._due.items() if due <= now]:
                self._advance(tunnel)
            if now >= self._probe_at:
                self._probe_at = inf
                for relay_port in self._ports.values():
                    if relay_port.listener is None:
                        self._update_listener(relay_port)

    def _reconfigure(self) -> None:
        line = sys.stdin.readline()
        if not line:
            sys.exit()
        config = self._config = RelayConfig(**json.loads(line))
        for port, target, owner in config.routes:
            self._update_listener(
                self._ports.setdefault(port, RelayPort(port, (config.host, target), owner))
            )
        for tunnel in list(self._tunnels):
            self._set_delay(tunnel)
            self._advance(tunnel)
        print(flush=True)

    def _update_listener(self, relay_port: RelayPort) -> None:
        # A partitioned target must look silent, so its port stays open even if it is dead.
        is_cut = CUT in self._config.delays_between(None, relay_port.owner)
        is_open = is_cut or relay_port.target_listens()
        if is_open and relay_port.listener is None:
            relay_port.listener = listen(self._config.host, relay_port.port)
            relay_port.listener.setblocking(False)
            self._watch(
                relay_port.listener, selectors.EVENT_READ, partial(self._accept, relay_port)
            )
        elif not is_open:
            self._probe_at = min(self._probe_at, time.monotonic() + _PROBE_SECONDS)
            if relay_port.listener is not None:
                self._close(relay_port.listener)
                relay_port.listener = None

    def _accept(self, relay_port: RelayPort) -> None:
        if relay_port.listener is None:
            return
        try:
            tunnel = RelayedConnection(relay_port.listener.accept()[0], relay_port.target)
        except (BlockingIOError, ConnectionError):
            return
        self._tunnels[tunnel] = relay_port
        self._set_delay(tunnel)
        self._advance(tunnel)

    def _set_delay(self, tunnel: RelayedConnection) -> None:
        config = self._config
        if config.delays and tunnel.dialler is None:
            names = dict(config.pids)
            if pid := dialler_of(tunnel.near.socket, names):
                tunnel.dialler = names[pid]
            elif pid is not None and not config.is_launching:
                tunnel.dialler = OUTSIDE
        tunnel.delays = config.delays_between(tunnel.dialler, self._tunnels[tunnel].owner)

    def _serve(self, tunnel: RelayedConnection, end: End) -> None:
        if tunnel not in self._tunnels:
            return
        end.read(time.monotonic())
        if end is tunnel.far and end.has_ended:
            # The peer may reconnect at once, and must be refused if the target has died.
            self._update_listener(self._tunnels[tunnel])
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
