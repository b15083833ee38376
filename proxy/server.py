"""Runs a proxy as a process: its ports, and its sockets to nodes."""

import logging
import socket
from collections.abc import Callable
from functools import partial
from random import SystemRandom

import trio

from slotwise.node.clients.drain import Drain
from slotwise.node.clustering.client_ports import client_ports
from slotwise.node.clustering.settings import SEEDS
from slotwise.node.config.general import SUPERVISED
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock
from slotwise.node.engine.reactor_host import ReactorHost
from slotwise.node.metrics.endpoint import open_endpoint
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.network.transport import Transport
from slotwise.node.process.lifecycle import run_process, watch_signals
from slotwise.node.process.service_manager import READY, STOPPING, notify
from slotwise.node.server.memory_budget import PROXY_SHARES, MemoryBudget
from slotwise.node.system.errors import StartError
from slotwise.node.wire.interfaces import Duplex
from slotwise.node.wire.link import after_delivery
from slotwise.node.wire.listener import Listener
from slotwise.node.wire.reactor import Reactor
from slotwise.proxy import health, settings
from slotwise.proxy.build import build_proxy, welcome
from slotwise.proxy.trimming import trim_regularly

log = logging.getLogger(__name__)

_DIAL_SECONDS = 2.0
# A pipeline that has arrived may run to its end, as libraries would repeat all of a cut one.
_INPUT_SECONDS = 1.0
_PROBE_SECONDS = 5
_SILENCE_SECONDS = 20


class Proxy:
    def __init__(self, config: Config, clock: Clock, tasks: trio.Nursery) -> None:
        self._config = config
        self._tasks = tasks
        self._reactor = Reactor()
        self._listeners: list[Listener] = []
        self._transport = Transport(config, self._reactor)
        host = ReactorHost(self._reactor, tasks.cancel_scope.cancel)
        self._proxy = proxy = build_proxy(config, clock, host, self._connect, SystemRandom())
        MemoryBudget(proxy.engine, PROXY_SHARES)
        trim_regularly(proxy.engine.scheduler)
        self._reactor.before_sleep += [proxy.engine.finish_turn, proxy.pool.finish_turn]

    async def run(self) -> None:
        self._listen()
        if self._config[METRICS_PORT]:
            proxy = self._proxy
            metrics = partial(health.metrics, proxy.engine, proxy.pool, proxy.watcher)
            open_endpoint(
                self._reactor,
                proxy.engine,
                metrics,
                partial(health.unready_reason, proxy.pool, proxy.watcher),
            )
        await self._tasks.start(watch_signals, self._tasks.cancel_scope.cancel, self._drain)
        notify(self._config[SUPERVISED], READY)
        await self._reactor.run()

    def _drain(self) -> None:
        if not self._proxy.pool.is_draining:
            log.info("Shutting down, once every request in hand is answered")
            notify(self._config[SUPERVISED], STOPPING)
            for listener in self._listeners:
                listener.close()
            engine, self._proxy.pool.is_draining = self._proxy.engine, True
            stop = partial(after_delivery, self._reactor, self._tasks.cancel_scope.cancel)
            Drain(engine.scheduler, engine.clients.values(), stop, _INPUT_SECONDS)

    def _listen(self) -> None:
        found = client_ports(self._config, self._config[settings.CLIENT_LISTENER])
        if not found or any(each.port == 65535 for each in found):
            raise StartError("--port must be from 1 to 65534, as the next port is used too")
        for port, listener, is_secure in found:
            for offset, is_cluster_aware in enumerate((False, True)):
                accept = partial(welcome, self._proxy, listener, is_cluster_aware)
                self._listeners += self._transport.listen_for_clients(
                    port + offset, is_secure, accept
                )
            kind = "TLS port" if is_secure else "port"
            log.info(
                "Listening on %s %d, and on %d for cluster-aware clients", kind, port, port + 1
            )

    def _connect(self, host: str, port: int, connected: Callable[[Duplex | None], None]) -> None:
        self._tasks.start_soon(self._dial, host, port, connected)

    async def _dial(self, host: str, port: int, connected: Callable[[Duplex | None], None]) -> None:
        link = await self._transport.dial(host, port, _DIAL_SECONDS)
        if link is not None:
            _notice_silence(link)
        connected(link)
        self._reactor.wake()


def _notice_silence(link: Duplex) -> None:
    """The map shows a failed node, but not one that only this proxy cannot reach."""
    sock = socket.socket(fileno=link.descriptor)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)
    sock.detach()


async def serve(clock: Clock, config: Config) -> None:
    if not config[SEEDS]:
        raise StartError("name at least one node with --seeds host:port")
    async with trio.open_nursery() as tasks:
        await Proxy(config, clock, tasks).run()


def main(arguments: list[str], clock: Clock | None = None) -> None:
    run_process("proxy", arguments, partial(serve, clock or Clock()))
