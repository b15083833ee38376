"""A Redis or Valkey cluster, for the same experiments."""

import ctypes
import json
import re
import signal
import subprocess
import tempfile
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from redis import RedisError

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.local.child import PR_SET_PDEATHSIG
from slotwise.local.errors import LaunchError, Unsupported
from slotwise.local.ports import supply_ports
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.local.view import View
from slotwise.node.clustering.settings import BUS_PORT_OFFSET

_HOST = "127.0.0.1"
_FORM_SECONDS = 60.0
_OWN_SETTINGS = {
    "bind",
    "port",
    "dir",
    "daemonize",
    "logfile",
    "unixsocket",
    "tls-port",
    "cluster-enabled",
}
# What a server that has no port says, once it has accepted all its settings.
_ACCEPTED = "not listen anywhere"

NO_MACHINE_FAULTS = "Faults of the disk and the clock can be done only to Slotwise's nodes."


def name_of(server: Path) -> str:
    """Such as "Valkey 9.1.0"."""
    try:
        done = subprocess.run([server, "--version"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LaunchError(f"cannot run {server}: {error}") from None
    if not (match := re.match(r"(\w+) server v=(\S+)", done.stdout, re.IGNORECASE)):
        raise LaunchError(f"{server} is no redis-server or valkey-server")
    return f"{match[1]} {match[2]}"


def check_settings(server: Path, settings: dict[str, str]) -> None:
    """Has the server read them, and exit. Raises LaunchError."""
    if taken := _OWN_SETTINGS & {name.lower() for name in settings}:
        raise LaunchError(f"{min(taken)} does not apply to a throwaway cluster")
    with tempfile.TemporaryDirectory(prefix="slotwise-") as folder:
        lines = _configuration(settings | {"port": "0"})
        try:
            done = subprocess.run(
                [server, "-"], input=lines, cwd=folder, capture_output=True, text=True, timeout=10
            )
        except subprocess.TimeoutExpired:
            return
    if _ACCEPTED not in done.stdout:
        said = (done.stderr.strip() or done.stdout).splitlines()[-2:]
        reason = " ".join(line.rpartition(" # ")[2].removeprefix(">>> ") for line in said)
        raise LaunchError(f"{server} refuses its settings: {reason}")


def _configuration(settings: dict[str, str]) -> str:
    return "".join(f"{name} {value or json.dumps('')}\n" for name, value in settings.items())


class RedisProcess(Process):
    def __init__(
        self, server: Path, port: int, log: Path, settings: dict[str, str], parent: Executor
    ) -> None:
        super().__init__("node", _HOST, port, log, settings, parent)
        self._server = server

    def _spawn(self) -> subprocess.Popen[bytes]:
        die_with_us = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGKILL)
        return self._run([str(self._server), "-"], _configuration(self.settings), die_with_us)


class RedisCluster(Testbed):
    """Replicas dial their primary's client port, so with relays the nodes announce that too."""

    _without_machines = NO_MACHINE_FAULTS

    def __init__(
        self,
        server: Path,
        shards: int,
        replicas: int,
        relays: bool,
        settings: dict[str, str],
        logs: Path | None = None,
    ) -> None:
        super().__init__(_HOST, settings.get("requirepass"))
        self._server = server
        self._shards = shards
        self._node_count = shards * (replicas + 1)
        self._has_relays = relays
        self._settings = settings
        self._logs = logs
        self._has_temporary_logs = logs is None

    @property
    def url(self) -> str:
        """There is no address for plain clients. This is the first shard's first primary."""
        return self._url(self.nodes[0].port)

    @property
    def cluster_url(self) -> str:
        """A node of the last shard, as faults are aimed at the first."""
        return self._url(self.nodes[self._shards - 1].port)

    @property
    def proxy(self) -> NoReturn:
        raise Unsupported("It has no proxy.")

    def add_node(self) -> NoReturn:
        raise Unsupported("Nodes can be added only to Slotwise.")

    def start(self) -> None:
        root = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-")))
        self.logs = self._logs or root / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self._spare_ports = supply_ports(self.host, self._cleanup)
        parent = self._cleanup.enter_context(ThreadPoolExecutor(1))
        if self._has_relays:
            self._start_relay()
        names = [f"node-{index + 1}" for index in range(self._node_count)]
        self.nodes = [self._new_node(root / name, parent) for name in names]
        self._cleanup.callback(self.kill, *self.nodes)
        self._launch(*self.nodes)
        try:
            self._form()
        except RedisError as error:
            raise LaunchError(f"{self._server} formed no cluster: {error}") from None

    def _new_node(self, directory: Path, parent: Executor) -> Process:
        directory.mkdir()
        port = front = next(self._spare_ports)
        if self.network is not None:
            front = next(self._spare_ports)
            self.network.add(port, front, port)
        settings = self._settings | {
            "bind": self.host,
            "port": str(port),
            "dir": json.dumps(str(directory), ensure_ascii=False),
            "daemonize": "no",
            "cluster-enabled": "yes",
            "cluster-announce-port": str(front),
            "cluster-announce-bus-port": str(front + BUS_PORT_OFFSET),
        }
        log = self.logs / f"{directory.name}.log"
        node = RedisProcess(self._server, port, log, settings, parent)
        node.announced_port = front
        return node

    def _form(self) -> None:
        ids = [self._retry_command(node, "CLUSTER MYID").decode() for node in self.nodes]
        for index, node in enumerate(self.nodes):
            self._ask(node, f"CLUSTER SET-CONFIG-EPOCH {index + 1}")
            if index < self._shards:
                first, end = (SLOT_COUNT * edge // self._shards for edge in (index, index + 1))
                self._ask(node, f"CLUSTER ADDSLOTSRANGE {first} {end - 1}")
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                self._ask(node, f"CLUSTER MEET {self.host} {other.announced_port}")
        for index, node in enumerate(self.nodes[self._shards :]):
            self._retry_command(node, f"CLUSTER REPLICATE {ids[index % self._shards]}")

    def _retry_command(self, node: Process, command: str) -> bytes:
        """Repeats the command until the node has started, and has met those that it names."""

        def reply() -> bytes:
            self._check_running()
            with suppress(RedisError):
                return bytes(self._ask(node, command)[0])
            return b""

        return self._wait_for(reply, f"{node} to accept {command}", _FORM_SECONDS)

    def _reports_healthy(self, process: Process) -> bool:
        asked = "CLUSTER INFO", "CLUSTER NODES", "INFO replication"
        info, nodes, replication = self._ask(process, *asked)
        view = View(info, nodes)
        placed = [
            each for each in view.entries if (each.slots or each.follows) and not each.is_failed
        ]
        is_behind = b"master_link_status:down" in replication
        return view.is_ok and len(placed) == self._node_count and not is_behind
