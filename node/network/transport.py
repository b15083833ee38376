"""Listens and dials, with TLS where the settings ask for it."""

import socket
import time
from collections.abc import Callable
from functools import partial

import trio

from slotwise.node.config.general import BIND, TCP_KEEPALIVE
from slotwise.node.config.settings import Config
from slotwise.node.network.tls.contexts import TlsContext
from slotwise.node.network.tls.handshakes import Handshakes
from slotwise.node.network.tls.settings import TLS_CLUSTER, Purpose, settle_tls_cluster
from slotwise.node.wire.interfaces import Duplex
from slotwise.node.wire.link import dial
from slotwise.node.wire.listener import Listener, listen
from slotwise.node.wire.reactor import Reactor

Welcome = Callable[[Duplex], None]

_LOOK_UP_TURNS = 50
_KEEPALIVE_PROBES = 3
# Linux refuses more.
_LONGEST_KEEPALIVE = 32_767


class Transport:
    """Bad TLS settings raise ConfigError from here or from the `listen` methods."""

    def __init__(self, config: Config, reactor: Reactor) -> None:
        settle_tls_cluster(config)
        self.reactor = reactor
        self._config = config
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

    async def dial(self, host: str, port: int) -> Duplex | None:
        """Connect to a node. None if that fails."""
        look_up = trio.CancelScope()
        trio.lowlevel.spawn_system_task(_let_look_up_run, look_up)
        try:
            link = await dial(self.reactor, host, port)
        except (OSError, ValueError) as error:  # ValueError is a name that DNS cannot encode.
            _drop_tracebacks(error.__cause__)
            return None
        finally:
            look_up.cancel()
        if self._dialling is None:
            return link
        return self._handshakes.connect(self._dialling, link)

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


def _drop_tracebacks(attempts: BaseException | None) -> None:
    """Trio keeps the error of each address in a frame that the error's traceback holds."""
    if isinstance(attempts, ExceptionGroup):
        for error in attempts.exceptions:
            error.__traceback__ = None


async def _let_look_up_run(scope: trio.CancelScope) -> None:
    """Names are resolved on a thread, which a busy engine starves of the GIL unless it sleeps."""
    with scope:
        for _ in range(_LOOK_UP_TURNS):
            await trio.sleep(0.002)
            time.sleep(0.00001)
