"""Runs a node as a process: its sockets, its directory and its signals."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

from slotwise.node.clients.drain import Drain, is_proxys
from slotwise.node.clustering.client_ports import client_ports
from slotwise.node.clustering.settings import REJOIN, STATE_FILE
from slotwise.node.config.general import CLUSTER_ENABLED, DIR, SUPERVISED, UNIXSOCKET
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock
from slotwise.node.engine.reactor_host import ReactorHost
from slotwise.node.metrics.endpoint import open_endpoint
from slotwise.node.metrics.health import metrics, unready_reason
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.network.transport import Transport
from slotwise.node.process.lifecycle import run_process, watch_signals
from slotwise.node.process.runtime_files import runtime_files
from slotwise.node.process.service_manager import READY, STOPPING, notify
from slotwise.node.server.build import build_node
from slotwise.node.server.fragmentation import FragmentationLimit
from slotwise.node.server.membership import real_membership
from slotwise.node.server.memory_budget import NODE_SHARES, MemoryBudget
from slotwise.node.server.rejoining import stop_if_removed_while_down
from slotwise.node.services.node import NodeServices
from slotwise.node.storage.storage import Files
from slotwise.node.storage.threads import ThreadWorker
from slotwise.node.system.disk import RealDisk, make_directory
from slotwise.node.system.errors import StartError
from slotwise.node.system.folders import explain_unusable, require_writable
from slotwise.node.wire.interfaces import Duplex
from slotwise.node.wire.link import after_delivery
from slotwise.node.wire.listener import Listener
from slotwise.node.wire.reactor import Reactor

log = logging.getLogger(__name__)

OpenDisk = Callable[[Path], RealDisk]


class NodeServer:
    node: NodeServices

    def __init__(self, config: Config) -> None:
        self.config = config
        self.reactor = Reactor()
        self.transport = Transport(config, self.reactor)
        self._listeners: list[Listener] = []
        # It is retiring from SIGTERM on, draining once it takes no more requests, and closing once
        # it has answered the last.
        self._is_retiring = self._is_draining = self._is_closing = False
        self._stopping = trio.Event()

    def shut_down(self) -> None:
        """Starts no more requests, answers those that have run, and stops."""
        engine = self.node.engine
        if engine.busy:
            self._close()
        elif not self._is_draining:
            self._is_draining = True
            for listener in self._listeners:
                listener.close()
            # The answer to SHUTDOWN is the end of the process.
            clients = [c for c in engine.clients.values() if not (c.running or is_proxys(c))]
            Drain(engine.scheduler, clients, partial(after_delivery, self.reactor, self._close))

    def _close(self) -> None:
        if self.node.engine.busy:
            # The script never returns to Trio. What it has written so far is not in the log.
            os._exit(0)
        if not self._is_closing:
            self._is_closing = True
            log.info("Shutting down")
            notify(self.config[SUPERVISED], STOPPING)
            assert self.node.storage is not None
            self.node.storage.close(self._storage_closed)

    async def run(self, clock: Clock, open_disk: OpenDisk) -> None:
        config, reactor = self.config, self.reactor
        disk = _claim_directory(config, open_disk)
        places = self._listen()
        async with trio.open_nursery() as tasks:
            membership = None
            if config[CLUSTER_ENABLED]:
                membership = await real_membership(config, disk, self.transport, tasks)
            files = Files(disk, ThreadWorker(reactor), ThreadWorker(reactor))
            host = ReactorHost(reactor, self.shut_down)
            self.node = node = build_node(config, clock, host, files, membership)
            engine = node.engine
            budget = MemoryBudget(engine, NODE_SHARES)
            FragmentationLimit(node.memory)
            if membership and config[REJOIN]:
                stop_if_removed_while_down(node, membership.state)
            # Not only once it is in the map: that may wait for nodes that start after this one.
            assert node.storage is not None
            node.storage.when_started(budget.check_loaded_data)
            node.storage.when_started(partial(notify, config[SUPERVISED], READY))
            if config[METRICS_PORT]:
                page = partial(metrics, engine, node.topology)
                open_endpoint(reactor, engine, page, self._unready_reason)
            reactor.before_sleep.insert(0, engine.finish_turn)
            reactor.should_linger = engine.should_linger
            await tasks.start(watch_signals, partial(self._save_and, self._close), self._retire)
            with runtime_files(reactor, config, self._welcome):
                tasks.start_soon(reactor.run)
                log.info("Ready to accept connections on %s", ", ".join(places))
                await self._stopping.wait()
            tasks.cancel_scope.cancel()

    def _listen(self) -> list[str]:
        """Returns where clients are taken, in words."""
        places = [self.config[UNIXSOCKET]] if self.config[UNIXSOCKET] else []
        for port, _, is_secure in client_ports(self.config):
            self._listeners += self.transport.listen_for_clients(port, is_secure, self._welcome)
            places.append(f"{'TLS ' * is_secure}port {port}")
        if not places:
            raise StartError("there is nowhere to listen: set port, tls-port or unixsocket")
        return places

    def _unready_reason(self) -> str:
        if self._is_retiring or self._is_draining:
            return "it is shutting down"
        return unready_reason(self.node.engine, self.node.topology)

    def _retire(self) -> None:
        self._is_retiring = True
        stop = partial(self._save_and, self.shut_down)
        if self.node.cluster:
            self.node.cluster.replication.leave(stop)
        else:
            stop()

    def _save_and(self, stop: Callable[[], None]) -> None:
        if self.node.saver.before_shutdown():
            stop()
        else:
            self._is_retiring = False
            log.error("Not shutting down, as that would lose data. SHUTDOWN NOSAVE insists.")

    def _storage_closed(self, error: OSError | None) -> None:
        if error is not None:
            raise StartError(f"the end of the log could not be synced: {error.strerror}")
        self._stopping.set()

    def _welcome(self, link: Duplex) -> None:
        if self._is_draining:
            link.close()
        else:
            link.receiver = self.node.engine.connect(link)


def _claim_directory(config: Config, open_disk: OpenDisk) -> RealDisk:
    path = config[DIR]
    try:
        make_directory(path)
        disk = open_disk(path)
        disk.lock()
        require_writable(path)
    except BlockingIOError:
        raise StartError(f"{path} is in use by another process") from None
    except OSError as error:
        raise StartError(explain_unusable(path, error)) from None
    if STATE_FILE in disk.names() and not config[CLUSTER_ENABLED]:
        raise StartError(
            f"{path} belongs to a cluster node: set cluster-enabled yes, "
            f"or delete its {STATE_FILE} to leave the cluster for good"
        )
    return disk


def main(arguments: list[str], clock: Clock | None = None, open_disk: OpenDisk = RealDisk) -> None:
    clock = clock or Clock()
    run_process("node", arguments, lambda config: NodeServer(config).run(clock, open_disk))
