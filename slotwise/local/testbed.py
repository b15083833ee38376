"""The base of local clusters: finds their processes, and injects faults into them."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from slotwise.local.errors import LaunchError
from slotwise.local.network import RelayNetwork
from slotwise.local.process import Process
from slotwise.local.relay_config import CUT
from slotwise.local.view import NodeLine, View, slot_of

T = TypeVar("T")

_POLL_SECONDS = 0.02
_FAILOVER_SECONDS = 60.0


class Testbed(ABC):
    """A context manager that starts a cluster, waits until it is ready, and stops it."""

    logs: Path

    def __init__(self, host: str, password: str | None) -> None:
        self.host = host
        self.password = password
        self.nodes: list[Process] = []
        self.network: RelayNetwork | None = None
        # Why `is_ready` last said no.
        self.obstacle = "the processes to start"
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def processes(self) -> list[Process]:
        return self.nodes

    @abstractmethod
    def start(self) -> None:
        """Start the processes. Raises LaunchError."""

    def stop(self) -> None:
        self._cleanup.close()

    def is_ready(self) -> bool:
        """Whether every process answers, every slot is served and every replica is in sync."""
        for process in self.processes:
            try:
                if not self._reports_healthy(process):
                    self.obstacle = f"{process} to see every slot served and every replica in sync"
                    return False
            except RedisError as error:
                self.obstacle = f"{process} to answer ({error})"
                return False
        return True

    def wait_until_ready(self, seconds: float = 120.0) -> None:
        try:
            self._wait_for(self.is_ready_or_failed, "the cluster to be ready", seconds)
        except LaunchError as error:
            error.add_note(f"It was waiting for {self.obstacle}.")
            raise

    def connect(self, process: Process, **options: Any) -> Redis:
        """A redis-py client of one node, or of the proxy, that does not retry."""
        once = Retry(NoBackoff(), 0)
        options.setdefault("password", self.password)
        return Redis(self.host, process.port, retry=once, **options)

    def primary(self, key: str | bytes) -> Process:
        """The node that serves the key. If that is dead or frozen, waits for its successor."""
        return self._shard_of(key)[0]

    def replicas(self, key: str | bytes) -> list[Process]:
        """The other nodes of the key's shard, whatever their health."""
        return self._shard_of(key)[1:]

    def view(self) -> View:
        """The newest topology that any node reports."""
        views = self._wait_for(self._views, "a node to answer", _FAILOVER_SECONDS)
        return max(views, key=lambda view: view.recency)

    def shard_in(self, view: View, slot: int) -> list[Process]:
        """The slot's primary, then its replicas. Empty if it has none."""
        primary = view.primary(slot)
        if primary is None or self.node(primary) is None:
            return []
        return list(filter(None, map(self.node, [primary, *view.replicas(primary)])))

    def node(self, entry: NodeLine) -> Process | None:
        return next((node for node in self.nodes if node.announced_port == entry.port), None)

    def kill(self, *processes: Process) -> None:
        """As kill -9. They stay dead until `restart`."""
        for process in processes:
            process.send(signal.SIGKILL)
        for process in processes:
            process.wait()

    def restart(self, *processes: Process) -> None:
        """Kill those that run, and start them all on their ports and data. Does not wait."""
        self.kill(*processes)
        self._launch(*processes)

    def freeze(self, *processes: Process) -> None:
        """As SIGSTOP: their connections stay open and silent until `thaw`."""
        for process in processes:
            process.freeze()

    def thaw(self, *processes: Process) -> None:
        for process in processes:
            process.thaw()

    def partition(self, *side: Process) -> None:
        """Silence between these processes and the others, until `heal`."""
        self.delay(*side, seconds=CUT)

    def delay(self, *side: Process, seconds: float) -> None:
        """Slow the traffic between these processes and the others, each way, until `heal`."""
        if self.network is None:
            raise ValueError("a cluster without relays has no partitions or delays")
        if not side or not set(side) <= set(self.processes) or not seconds >= 0:
            raise ValueError("name one or more of this cluster's processes, and no negative time")
        self.network.separate(side, seconds)
        self.network.update(self.processes)

    def heal(self) -> None:
        """End every partition and delay."""
        if self.network is not None:
            self.network.heal()
            self.network.update(self.processes)

    @abstractmethod
    def _reports_healthy(self, process: Process) -> bool: ...

    def _start_relay(self) -> None:
        self.network = RelayNetwork(self.host, self.logs / "relay.log")
        self._cleanup.callback(self.network.close)

    def _launch(self, *processes: Process) -> None:
        for process in processes:
            process.start()
        if self.network is not None:
            self.network.update(self.processes)

    def _ask(self, process: Process, *commands: str) -> list[Any]:
        """The replies as they were sent."""
        with self.connect(process, socket_timeout=1.0) as client:
            client.response_callbacks.clear()
            ask: Callable[..., Any] = client.execute_command
            return [ask(*command.split()) for command in commands]

    def _shard_of(self, key: str | bytes) -> list[Process]:
        def served() -> list[Process]:
            shard = self.shard_in(self.view(), slot_of(key))
            return shard if shard and shard[0].is_awake else []

        return self._wait_for(served, f"a primary of {key!r}", _FAILOVER_SECONDS)

    def _views(self) -> list[View]:
        views = []
        for node in self.nodes:
            try:
                if node.is_awake:
                    views.append(View(*self._ask(node, "CLUSTER INFO", "CLUSTER NODES")))
            except RedisError:
                continue
        return views

    def is_ready_or_failed(self) -> bool:
        """Raises LaunchError if a process has stopped."""
        self._check_running()
        return self.is_ready()

    def _check_running(self) -> None:
        for process in self.processes:
            if not process.is_running:
                raise LaunchError(f"{process} stopped: {process.last_log_line()}")

    def _wait_for(self, condition: Callable[[], T], what: str, seconds: float) -> T:
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise LaunchError(f"timed out waiting for {what}; see {self.logs}")
            time.sleep(_POLL_SECONDS)
        return result
