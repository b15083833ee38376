"""Listens and dials, with TLS where the settings ask for it."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from slotwise.node.config.general import BIND, TCP_KEEPALIVE
from slotwise.node.config.settings import Config
from slotwise.node.network.lookup import NO_ANSWER, addresses_of
from slotwise.node.network.tls.contexts import TlsContext
from slotwise.node.network.tls.handshakes import Handshakes
from slotwise.node.network.tls.settings import TLS_CLUSTER, Purpose, settle_tls_cluster
from slotwise.node.system.outage_log import OutageLog
from slotwise.node.wire.interfaces import Duplex
from slotwise.node.wire.link import Link, dial, join_address
from slotwise.node.wire.listener import Listener, listen
from slotwise.node.wire.reactor import Reactor

Welcome = Callable[[Duplex], None]

_LOOK_UP_TURNS = 50
# Of a name's several addresses, each but the last gets this long.
_NEXT_ADDRESS_SECONDS = 0.4
_KEEPALIVE_PROBES = 3
# Linux refuses more.
_LONGEST_KEEPALIVE = 32_767


class Transport:
    """Bad TLS settings raise ConfigError from here or from the `listen` methods."""

    def __init__(self, config: Config, reactor: Reactor) -> None:
        settle_tls_cluster(config)
        self.reactor = reactor
        self._config = config
        self._outages = OutageLog(time.monotonic, "reach")
        self._handshakes = Handshakes(reactor.scheduler)
        self._dialling = self._context(Purpose.DIAL) if config[TLS_CLUSTER] else None

    def listen_for_clients(self, port: int, is_secure: bool, welcome: Welcome) -> list[Listener]:
        if is_secure:
            welcome = self._secured(Purpose.SERVE_CLIENTS, welcome)
        listeners = listen(self.reactor, self._config[BIND], port, welcome)
        for listener in listeners:
            listener.prepare = self._set_keepalive
        return listeners

    def listen_for_nodes(self, port: int, welcome: Welcome) -> None:
        if self._config[TLS_CLUSTER]:
            welcome = self._secured(Purpose.SERVE_NODES, welcome)
        listen(self.reactor, self._config[BIND], port, welcome)

    async def dial(self, host: str, port: int, seconds: float) -> Duplex | None:
        """Connect to a node. None if that fails, and the log says why if it goes on failing."""
        link, reason = None, NO_ANSWER
        with trio.move_on_after(seconds):
            try:
                addresses = await _look_up(host)
                reason = "the connection times out"
                link = await self._connect(addresses, port)
            except OSError as error:
                reason = _reason(error)
        if link is None:
            self._outages.failed(join_address(host, port), reason)
            return None
        self._outages.succeeded(join_address(host, port))
        return link if self._dialling is None else self._handshakes.connect(self._dialling, link)

    async def _connect(self, addresses: list[str], port: int) -> Link:
        for address in addresses[:-1]:
            with trio.move_on_after(_NEXT_ADDRESS_SECONDS), suppress(OSError):
                return await dial(self.reactor, address, port)
        return await dial(self.reactor, addresses[-1], port)

    def _set_keepalive(self, sock: socket.socket) -> None:
        seconds = min(self._config[TCP_KEEPALIVE], _LONGEST_KEEPALIVE)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, seconds > 0)
        if seconds:
            interval = max(1, seconds // _KEEPALIVE_PROBES)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, seconds)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _KEEPALIVE_PROBES)

    def _secured(self, purpose: Purpose, welcome: Welcome) -> Welcome:
        return partial(self._handshakes.accept, self._context(purpose), welcome)

    def _context(self, purpose: Purpose) -> TlsContext:
        return TlsContext(self._config, purpose)


def _reason(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror)


async def _look_up(host: str) -> list[str]:
    scope = trio.CancelScope()
    trio.lowlevel.spawn_system_task(_let_look_up_run, scope)
    try:
        return await addresses_of(host)
    finally:
        scope.cancel()


async def _let_look_up_run(scope: trio.CancelScope) -> None:
    """Names are resolved on a thread, which a busy engine starves of the GIL unless it sleeps."""
    with scope:
        for _ in range(_LOOK_UP_TURNS):
            await trio.sleep(0.002)
            time.sleep(0.00001)
