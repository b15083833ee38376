"""Puts a proxy together: its two ports, its connections to nodes and the map."""

import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import cast

import trio

import slotwise.node.features  # noqa: F401 (fills the tables of commands and settings)
from slotwise.cluster.map import ClusterMap
from slotwise.node.access.secret import configured_secret
from slotwise.node.clustering.settings import SEEDS
from slotwise.node.commands.server.info import Vitals
from slotwise.node.commands.server.limits import ClientLimits
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.settings import Config
from slotwise.node.engine.seams import Clock, Host
from slotwise.node.entrances import entrances, secure_name
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.process import StartError, run_process, watch_signals
from slotwise.node.pubsub.broker import Broker
from slotwise.node.tls.settings import TLS_CLUSTER
from slotwise.node.transport import Transport
from slotwise.node.wire.ends import Duplex, Outlet, Receiver
from slotwise.node.wire.reactor import Reactor
from slotwise.proxy import settings
from slotwise.proxy.commands.config import ClusterSettings
from slotwise.proxy.commands.connection import Logins, greet
from slotwise.proxy.commands.pubsub import Subscribers
from slotwise.proxy.desk import CommandDesk
from slotwise.proxy.errands import Errand
from slotwise.proxy.front import Front
from slotwise.proxy.pool import Pool
from slotwise.proxy.proof import Prover
from slotwise.proxy.session import Session
from slotwise.proxy.watcher import MapWatcher

log = logging.getLogger(__name__)

_DIAL_SECONDS = 2.0
_PROBE_SECONDS = 5
_SILENCE_SECONDS = 20
_WATCH_SECONDS = 0.05


class Proxy(Host):
    def __init__(self, config: Config, tasks: trio.Nursery) -> None:
        self._config = config
        self._tasks = tasks
        self._reactor = Reactor()
        self._transport = Transport(config, self._reactor)
        config[CLUSTER_ENABLED] = False
        clock, listener = Clock(), config[settings.NODE_LISTENER]
        if config[TLS_CLUSTER]:
            listener = secure_name(listener)
        self._pool = pool = Pool(clock, self._dial, listener)
        self._front = Front(config, clock, self, pool, CommandDesk(config))
        for kind in (Broker, ClientLimits, Vitals, Logins, ClusterSettings):
            self._front.part(kind)
        self._prover = Prover(configured_secret(config))
        seeds = [seed.client for seed in config[SEEDS]]
        self._watcher = MapWatcher(self._dial, seeds, listener, self._follow)
        self._reactor.turn_enders += [self._front.finish_turn, pool.finish_turn]
        config.watch(settings.PIPELINE_ORDER, self._set_order)
        config.watch(settings.HOLD_TIMEOUT, self._set_hold_timeout)

    def wake(self) -> None:
        self._reactor.wake()

    async def run(self) -> None:
        self._listen()
        self._open_metrics()
        await self._tasks.start(watch_signals, self._tasks.cancel_scope.cancel)
        self._tasks.start_soon(self._reactor.run)
        while True:
            self._watcher.tick()
            await trio.sleep(_WATCH_SECONDS)

    def _listen(self) -> None:
        found = entrances(self._config, self._config[settings.CLIENT_LISTENER])
        if not found or any(entrance.port == 65535 for entrance in found):
            raise StartError("--port must be from 1 to 65534, as the next port is used too")
        for port, listener, is_secure in found:
            for offset, is_cluster_aware in enumerate((False, True)):
                welcome = partial(self._welcome, listener, is_cluster_aware)
                self._transport.listen_for_clients(port + offset, is_secure, welcome)
            kind = "TLS port" if is_secure else "port"
            log.info(
                "Listening on %s %d, and on %d for cluster-aware clients", kind, port, port + 1
            )

    def _open_metrics(self) -> None:
        if self._config[METRICS_PORT]:
            from slotwise.node.metrics.endpoint import open_endpoint
            from slotwise.proxy import readings

            metrics = partial(readings.metrics, self._front, self._pool, self._watcher)
            hindrance = partial(readings.hindrance, self._watcher)
            open_endpoint(self._reactor, self._front, metrics, hindrance)

    def _welcome(self, listener: str, is_cluster_aware: bool, link: Duplex) -> None:
        session = link.receiver = cast(Session, self._front.connect(link))
        session.listener, session.is_cluster_aware = listener, is_cluster_aware
        if not session.closing:
            Errand(greet(session), True).start(session)

    def _follow(self, cluster: ClusterMap) -> None:
        self._prover.cluster_id, self._prover.made_up = cluster.cluster_id, cluster.config.secret
        self._front.part(Logins).follow(cluster.config)
        self._front.part(ClusterSettings).follow(cluster.config)
        self._pool.follow(cluster)
        self._front.part(Subscribers).follow_map()

    def _dial(
        self, host: str, port: int, receiver: Receiver, opened: Callable[[Outlet], None]
    ) -> None:
        self._tasks.start_soon(self._connect, host, port, receiver, opened)

    async def _connect(
        self, host: str, port: int, receiver: Receiver, opened: Callable[[Outlet], None]
    ) -> None:
        link = None
        with trio.move_on_after(_DIAL_SECONDS):
            link = await self._transport.dial(host, port)
        if link is None:
            receiver.closed()
        else:
            _notice_silence(link)
            self._prover.prove(link, receiver, opened)
        self.wake()

    def _set_order(self, order: str) -> None:
        self._pool.keeps_order = order == "strict"

    def _set_hold_timeout(self, milliseconds: int) -> None:
        self._pool.hold_seconds = milliseconds / 1000


def _notice_silence(link: Duplex) -> None:
    """The map tells of a node that has failed, but not of one that only this proxy has lost."""
    sock = socket.socket(fileno=link.descriptor)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)
    sock.detach()


async def serve(config: Config) -> None:
    if not config[SEEDS]:
        raise StartError("name at least one node with --seeds host:port")
    async with trio.open_nursery() as tasks:
        await Proxy(config, tasks).run()


def main(arguments: list[str]) -> None:
    run_process("proxy", arguments, serve)
