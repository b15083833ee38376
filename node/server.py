"""Puts a node together: the engine, its sockets and its long-lived tasks."""

import logging
import os
from functools import partial
from typing import TYPE_CHECKING

import trio

import slotwise.node.features  # noqa: F401 (fills the tables of commands and settings)
from slotwise.node.access.users import Access
from slotwise.node.clustering.settings import STATE_FILE
from slotwise.node.commands.server.persistence import Persistence
from slotwise.node.commands.server.saving import Saver
from slotwise.node.config.general import CLUSTER_ENABLED, DIR, UNIXSOCKET
from slotwise.node.config.settings import Config
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import Clock, Host
from slotwise.node.entrances import entrances
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.presence import presence
from slotwise.node.process import StartError, run_process, watch_signals
from slotwise.node.storage.disk import RealDisk, make_directory
from slotwise.node.storage.redis_directory import refuse_redis_log
from slotwise.node.storage.segments import Sizes
from slotwise.node.storage.threads import CommitWorker, ThreadWorker
from slotwise.node.transport import Transport
from slotwise.node.wire.ends import Duplex
from slotwise.node.wire.reactor import Reactor

if TYPE_CHECKING:
    from slotwise.node.clustering.node import ClusterNode

log = logging.getLogger(__name__)


class Server(Host):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.reactor = Reactor()
        self.transport = Transport(config, self.reactor)
        self.cluster: ClusterNode | None = None
        self._stopping = trio.Event()
        self.engine = Engine(config, Clock(), self)
        disk = _claim_directory(config)
        self.engine.part(Access).attach(disk)
        commits, chores = CommitWorker(self.reactor), ThreadWorker(self.reactor)
        self.storage = self.engine.part(Persistence).open(disk, commits, chores, Sizes())

    def wake(self) -> None:
        self.reactor.wake()

    def poll(self) -> None:
        self.reactor.turn(0.0)

    def shut_down(self) -> None:
        if self.engine.busy:
            # The script never returns to Trio. What it has written so far is not in the log.
            os._exit(0)
        log.info("Shutting down")
        self.storage.close(self._storage_closed)

    async def run(self) -> None:
        places = self._listen()
        self._open_metrics()
        with presence(self.reactor, self.config, self._welcome):
            async with trio.open_nursery() as nursery:
                await nursery.start(watch_signals, self._signalled, self._retire)
                await self._join_cluster(nursery)
                node = self.cluster or self.engine
                self.reactor.turn_enders.insert(0, node.finish_turn)
                self.reactor.is_gathering = node.is_gathering
                nursery.start_soon(self.reactor.run)
                log.info("Ready to accept connections on %s", ", ".join(places))
                await self._stopping.wait()
                nursery.cancel_scope.cancel()

    def _listen(self) -> list[str]:
        """Returns where clients are taken, in words."""
        places = [self.config[UNIXSOCKET]] if self.config[UNIXSOCKET] else []
        for port, _, is_secure in entrances(self.config):
            self.transport.listen_for_clients(port, is_secure, self._welcome)
            places.append(f"{'TLS ' * is_secure}port {port}")
        if not places:
            raise StartError("there is nowhere to listen: set port, tls-port or unixsocket")
        return places

    def _open_metrics(self) -> None:
        if self.config[METRICS_PORT]:
            from slotwise.node.metrics.endpoint import open_endpoint
            from slotwise.node.metrics.readings import hindrance, metrics

            engine = self.engine
            open_endpoint(
                self.reactor, engine, partial(metrics, engine), partial(hindrance, engine)
            )

    async def _join_cluster(self, tasks: trio.Nursery) -> None:
        if self.config[CLUSTER_ENABLED]:
            # A standalone node starts sooner without the control plane's modules.
            from slotwise.node.clustering.service import start_cluster_node

            self.cluster = await start_cluster_node(self.storage, self.transport, tasks)

    def _retire(self) -> None:
        if self.cluster:
            self.cluster.replication.leave(self._signalled)
        else:
            self._signalled()

    def _signalled(self) -> None:
        if self.engine.part(Saver).before_shutdown():
            self.shut_down()
        else:
            log.error("Not shutting down, as that would lose data. SHUTDOWN NOSAVE insists.")

    def _storage_closed(self, error: OSError | None) -> None:
        if error is not None:
            raise StartError(f"the end of the log could not be synced: {error.strerror}")
        self._stopping.set()

    def _welcome(self, link: Duplex) -> None:
        link.receiver = self.engine.connect(link)


def _claim_directory(config: Config) -> RealDisk:
    path = config[DIR]
    try:
        make_directory(path)
        disk = RealDisk(path)
        disk.lock()
    except BlockingIOError:
        raise StartError(f"{path} is in use by another process") from None
    except OSError as error:
        raise StartError(f"cannot use {path}: {error.strerror}") from None
    refuse_redis_log(disk, config)
    if STATE_FILE in disk.names() and not config[CLUSTER_ENABLED]:
        raise StartError(
            f"{path} belongs to a cluster node: set cluster-enabled yes, "
            f"or delete its {STATE_FILE} to leave the cluster for good"
        )
    return disk


def main(arguments: list[str]) -> None:
    run_process("node", arguments, lambda config: Server(config).run())
