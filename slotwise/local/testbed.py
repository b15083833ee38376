"""The base of local clusters: finds their processes, and injects faults into them."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from threading import RLock
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from slotwise.local.errors import LaunchError, Unsupported
from slotwise.local.fault_log import OF_MACHINE, OF_NETWORK, STOPPED, FaultKind, FaultLog
from slotwise.local.machine import Machine
from slotwise.local.network import RelayNetwork
from slotwise.local.process import Process
from slotwise.local.relay_config import CUT
from slotwise.local.view import NodeLine, View, slot_of

T = TypeVar("T")

_POLL_SECONDS = 0.02
_FAILOVER_SECONDS = 60.0
# About thirty years, which leaves the time positive.
_LONGEST_JUMP = 1e9
# By the direction that is cut: the fault, and the delays from its side and to it.
_PARTITIONS: dict[str | None, tuple[FaultKind, float, float]] = {
    None: ("cut off", CUT, CUT),
    "outgoing": ("cannot send", CUT, 0.0),
    "incoming": ("cannot receive", 0.0, CUT),
}


class Testbed(ABC):
    """A context manager that starts a cluster, waits until it is ready, and stops it."""

    logs: Path
    uses_tls = False
    # Why the disks and clocks have no faults, if they have none.
    _without_machines = "a cluster without machine_faults has no disk or clock faults"

    def __init__(self, host: str, password: str | None) -> None:
        self.host = host
        self.password = password
        self.nodes: list[Process] = []
        self.network: RelayNetwork | None = None
        # Why `is_ready` last said no.
        self.obstacle = "the processes to start"
        self.fault_log = FaultLog()
        # By process id.
        self._crashes: dict[int, str] = {}
        self._cleanup = ExitStack()
        # Whether the logs are deleted with the cluster.
        self._has_temporary_logs = False
        # Several threads may inject faults.
        self._launching = RLock()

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

    @property
    @abstractmethod
    def url(self) -> str:
        """For plain clients."""

    @property
    @abstractmethod
    def cluster_url(self) -> str:
        """For cluster-aware clients."""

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
            if not all(process.is_running for process in self.processes):
                raise
            raise LaunchError(f"{error}. It was waiting for {self.obstacle}") from None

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
        self._stop_now("dead", processes)

    def power_cut(self, *processes: Process) -> None:
        """Kill them, and drop all that they have not synced. They stay dead until `restart`."""
        machines = self._machines(processes)
        self._stop_now("power cut", processes)
        for machine in machines:
            machine.drop_unsynced()

    def restart(self, *processes: Process) -> None:
        """Kill those that run, and start them all on their ports and data. Does not wait."""
        self.kill(*(process for process in processes if process.is_running))
        with self._launching:
            self._launch(*processes)
            self.fault_log.end(processes, *STOPPED)

    def freeze(self, *processes: Process) -> None:
        """As SIGSTOP: their connections stay open and silent until `thaw`."""
        self.fault_log.begin("frozen", (process for process in processes if process.is_awake))
        for process in processes:
            process.freeze()

    def thaw(self, *processes: Process) -> None:
        for process in processes:
            process.thaw()
        self.fault_log.end(processes, "frozen")

    def partition(
        self, *side: Process, only: Literal["outgoing", "incoming"] | None = None
    ) -> None:
        """Silence between these processes and the others, or in one direction, until `heal`."""
        if only not in _PARTITIONS:
            raise ValueError(f"`only` is 'outgoing' or 'incoming', not {only!r}")
        self._separate(side, *_PARTITIONS[only])

    def delay(self, *side: Process, seconds: float) -> None:
        """Slow the traffic between these processes and the others, each way, until `heal`."""
        _check_duration(seconds)
        self._separate(side, "delayed", seconds, seconds)

    def heal(self) -> None:
        """End every partition and delay."""
        if self.network is not None:
            with self._launching:
                self.network.heal()
                self.network.update(self.processes)
                self.fault_log.end(self.processes, *OF_NETWORK)

    def slow_disk(self, *nodes: Process, seconds: float) -> None:
        """Each of their syncs takes that much longer, until `repair`."""
        _check_duration(seconds)
        for machine in self._machines(nodes, has_disk=True):
            machine.faults.sync_delay = seconds
        self.fault_log.end(nodes, "slow disk")
        self.fault_log.begin("slow disk", nodes, f"{seconds:g} s for each sync")

    def fill_disk(self, *nodes: Process) -> None:
        """They have no disk space but their reserve, until `repair`."""
        for machine in self._machines(nodes, has_disk=True):
            machine.faults.is_disk_full = True
        self.fault_log.begin("full disk", nodes)

    def jump_clock(self, *processes: Process, seconds: float) -> None:
        """Move their wall clocks, until `repair`. Jumps add up, and may be negative."""
        machines = self._machines(processes)
        offsets = [machine.faults.clock_offset + seconds for machine in machines]
        if not all(abs(offset) <= _LONGEST_JUMP for offset in offsets):
            raise ValueError(f"a clock can be off by at most {_LONGEST_JUMP:,.0f} seconds")
        self.fault_log.end(processes, "clock jumped")
        for process, machine, offset in zip(processes, machines, offsets, strict=True):
            machine.faults.clock_offset = offset
            if offset:
                self.fault_log.begin("clock jumped", [process], f"{offset:+g} s")

    def repair(self, *processes: Process) -> None:
        """End the faults of their disks and clocks."""
        for process in processes:
            if process.machine is not None:
                process.machine.faults.clear()
        self.fault_log.end(processes, *OF_MACHINE)

    def undo_faults(self) -> None:
        """Heal, repair, thaw, and restart what was killed. Does not wait."""
        self.heal()
        self.repair(*self.processes)
        self.thaw(*self.processes)
        self.restart(*(each for each in self.processes if self.fault_log.in_force(each, *STOPPED)))

    def crashes(self) -> list[str]:
        """Says which processes have stopped without a fault, even if they run again."""
        with self._launching:
            for each in self.processes:
                if each.has_ended and not self.fault_log.in_force(each, *STOPPED):
                    said = f"{each.name} stopped by itself: {each.last_log_line()}"
                    self._crashes.setdefault(each.pid, said)
            return list(self._crashes.values())

    @abstractmethod
    def _reports_healthy(self, process: Process) -> bool: ...

    def _address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def _url(self, port: int) -> str:
        credentials = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"{'rediss' if self.uses_tls else 'redis'}://{credentials}{self._address(port)}"

    def _start_relay(self) -> None:
        self.network = RelayNetwork(self.host, self.logs / "relay.log")
        self._cleanup.callback(self.network.close)

    def _launch(self, *processes: Process) -> None:
        with self._launching:
            if self.network is not None:
                self.network.update(self.processes, is_launching=True)
            for process in processes:
                process.start()
            if self.network is not None:
                self.network.update(self.processes)

    def _stop_now(self, kind: FaultKind, processes: tuple[Process, ...]) -> None:
        # Noted now, as the fault would hide a crash.
        self.crashes()
        self.fault_log.end(processes, "frozen")
        new = [each for each in processes if not self.fault_log.in_force(each, kind)]
        self.fault_log.begin(kind, new)
        for process in processes:
            process.send(signal.SIGKILL)
        for process in processes:
            process.wait()

    def _separate(
        self, side: tuple[Process, ...], kind: FaultKind, outgoing: float, incoming: float
    ) -> None:
        if self.network is None:
            raise Unsupported("a cluster without relays has no partitions or delays")
        self._check_own(side)
        with self._launching:
            self.fault_log.begin(kind, side, f"{outgoing:g} s" * (kind == "delayed"))
            self.network.separate(side, outgoing, incoming)
            self.network.update(self.processes)

    def _machines(self, processes: tuple[Process, ...], has_disk: bool = False) -> list[Machine]:
        self._check_own(processes)
        if has_disk and not set(processes) <= set(self.nodes):
            raise ValueError("the proxy has no disk")
        if not (machines := [each.machine for each in processes if each.machine]):
            raise Unsupported(self._without_machines)
        return machines

    def _check_own(self, processes: tuple[Process, ...]) -> None:
        if not processes or not all(each in self.processes for each in processes):
            raise ValueError("name one or more of this cluster's processes")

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
                where = "" if self._has_temporary_logs else f" (logs are in {self.logs})"
                raise LaunchError(f"timed out waiting for {what}{where}")
            time.sleep(_POLL_SECONDS)
        return result


def _check_duration(seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError(f"a time cannot be {seconds} seconds")
