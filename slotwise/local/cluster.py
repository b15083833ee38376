"""A whole cluster and its proxy, as processes on this machine."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from redis import AuthenticationError, Redis

from slotwise.local.config_file import ConfigFile
from slotwise.local.errors import LaunchError
from slotwise.local.layout import Layout
from slotwise.local.machine import Machine
from slotwise.local.network import RelayNetwork
from slotwise.local.ports import check_free, claim_free_ports, supply_ports
from slotwise.local.process import Process
from slotwise.local.security import client_options, tls_ports, uses_tls
from slotwise.local.testbed import Testbed
from slotwise.node.access.secret import proxy_proof
from slotwise.node.clustering.settings import BUS_PORT_OFFSET
from slotwise.node.config.general import WILDCARD_LOOPBACKS
from slotwise.node.system import cgroup

_STOP_SECONDS = 60.0
# The nodes' listener for the proxy, which reaches it through the relay. Clients go directly.
_RELAYED = "relayed"
_MACHINES = "machine-faults"
_BY_SECRET = {
    "PING": "PROXY READY",
    **{f"CLUSTER {view}": f"PROXY INSPECT {view}" for view in ("INFO", "NODES", "SHARDS")},
}
# The processes read these from the environment, so their launcher must know them too.
_INHERITED = (
    "SLOTWISE_REQUIREPASS",
    "SLOTWISE_BIND",
    "SLOTWISE_METRICS_PORT",
    "SLOTWISE_MEMORY_LIMIT",
    "SLOTWISE_TLS_",
)


class LocalCluster(Testbed):
    """A context manager that starts a cluster, waits until it is ready, and stops it.

    By default it has three shards with one replica each, free ports and a temporary directory.
    With `relays=False` it is faster, but cannot be partitioned or delayed, and it has the faults
    of disks and clocks only with `machine_faults=True`.
    Other keywords are settings for the nodes and the proxy, with underscores for dashes.
    """

    def __init__(
        self,
        shards: int | None = None,
        replicas: int | None = None,
        *,
        directory: Path | str | None = None,
        port: int | None = None,
        node_port: int | None = None,
        logs: Path | str | None = None,
        relays: bool = True,
        machine_faults: bool | None = None,
        config_file: ConfigFile | None = None,
        **settings: object,
    ) -> None:
        self._shape = shards, replicas
        self._directory = directory
        self._ports = port, node_port
        self._logs = logs
        self._has_relays = relays
        self._has_machines = relays if machine_faults is None else machine_faults
        given = {name.replace("_", "-"): str(value) for name, value in settings.items()}
        self._file = config_file or ConfigFile()
        self.settings = self._file.settings | _inherited_settings() | given
        self.uses_tls = uses_tls(self.settings)
        first_bound = (self.settings.get("bind", "").split() or ["127.0.0.1"])[0].lstrip("-")
        super().__init__(
            WILDCARD_LOOPBACKS.get(first_bound, first_bound), self.settings.get("requirepass")
        )

    @property
    def processes(self) -> list[Process]:
        return [*self.nodes, self.proxy]

    @property
    def url(self) -> str:
        """For plain clients."""
        return self._url(self.proxy.port)

    @property
    def cluster_url(self) -> str:
        """For cluster-aware clients."""
        return self._url(self.proxy.port + 1)

    def start(self) -> None:
        """Start the processes without waiting for them. Raises LaunchError."""
        root = self._directory or self._cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="slotwise-")
        )
        self.layout = Layout(Path(root), *self._shape)
        self._cleanup.callback(self.layout.close)
        self.logs = Path(self._logs or self.layout.logs).absolute()
        self.logs.mkdir(parents=True, exist_ok=True)
        self._has_temporary_logs = not (self._logs or self._directory)
        if self._has_machines:
            self._cleanup.callback(shutil.rmtree, self.layout.root / _MACHINES, ignore_errors=True)
        self._spare_ports = supply_ports(self.host, self._cleanup)
        port, node_ports = self._choose_ports()
        self.layout.prepare()
        self._parent = self._cleanup.enter_context(ThreadPoolExecutor(1))
        if self._has_relays:
            self._start_relay()
        advertised_ports = [self._advertised_port(node_port) for node_port in node_ports]
        self._seeds = ",".join(map(self._address, advertised_ports))
        self.nodes = list(map(self._new_node, self.layout.nodes, node_ports, advertised_ports))
        relayed = {"proxy-node-listener": _RELAYED} if self._has_relays else {}
        self.proxy = self._new_process("proxy", "proxy", port, {"seeds": self._seeds} | relayed)
        self._cleanup.callback(self._stop_processes)
        self._launch(*self.processes)

    def add_node(self, *, index: int | None = None, joins: bool = True) -> Process:
        """Start a blank node. It joins as a replica of a shard that lacks one, or as a spare.
        With `joins=False` it waits to be met, as by `slotwise cluster add-shard`."""
        if index is None:
            index = next(each for each in count() if each not in self.layout.nodes)
        first = self._ports[1]
        port = next(self._spare_ports) if first is None else first + index
        check_free(self.host, [port, port + BUS_PORT_OFFSET], "--node-port")
        node = self._new_node(index, port, self._advertised_port(port))
        self.layout.add_node(index)
        self.nodes.append(node)
        node.settings["seeds"] = self._seeds if joins else ""
        self._launch(node)
        node.settings["seeds"] = self._seeds
        return node

    def retire_node(self, node: Process) -> None:
        """Stop a node that has left the cluster, and delete its folder."""
        node.kill()
        self.layout.remove_node(self.layout.nodes[self.nodes.index(node)])
        self.nodes.remove(node)

    def connect(self, process: Process, **options: Any) -> Redis:
        return super().connect(process, **client_options(self.settings) | options)

    def _reports_healthy(self, process: Process) -> bool:
        if process is self.proxy:
            # A proxy does not answer until it can serve, so even NOAUTH shows that it is ready.
            with self._connect_unauthenticated(process) as client, suppress(AuthenticationError):
                client.ping()
            return True
        _, info, shards = self._ask(process, "PING", "CLUSTER INFO", "CLUSTER SHARDS")
        members = [node for shard in shards for node in shard[shard.index(b"nodes") + 1]]
        healths = {each[each.index(b"health") + 1] for each in members}
        return b"cluster_state:ok" in info and healths == {b"online"}

    def _ask(self, process: Process, *commands: str) -> list[Any]:
        """Authenticates with the cluster's secret, since a command may have changed the
        password."""
        with self._connect_unauthenticated(process) as client:
            ask: Callable[..., Any] = client.execute_command
            challenge = ask("PROXY", "CHALLENGE", "")
            ask("PROXY", "PROVE", proxy_proof(self._secret, challenge))
            return [ask(*_BY_SECRET[command].split()) for command in commands]

    def _connect_unauthenticated(self, process: Process) -> Redis:
        return self.connect(
            process, password=None, protocol=2, driver_info=None, socket_timeout=1.0
        )

    @property
    def _secret(self) -> bytes:
        """The cluster's secret, read the way that the nodes read it."""
        settings = self.proxy.settings
        if path := settings.get("cluster-secret-file"):
            return Path(path).read_bytes().strip()
        return os.fsencode(settings["cluster-secret"])

    def _choose_ports(self) -> tuple[int, list[int]]:
        port, node_port = self._ports
        needed = max(self.layout.nodes) + 1
        if port is None or node_port is None:
            first, claim = claim_free_ports(self.host, needed + 2)
            self._cleanup.enter_context(claim)
            port, node_port = port or first, node_port or first + 2
        node_ports = [node_port + index for index in self.layout.nodes]
        with_buses = [*node_ports, *(each + BUS_PORT_OFFSET for each in node_ports)]
        if {port, port + 1} & set(with_buses):
            raise LaunchError(f"the proxy's ports {port} and {port + 1} overlap the nodes' ports")
        check_free(self.host, [port, port + 1], "--port")
        check_free(self.host, with_buses, "--node-port")
        return port, node_ports

    def _advertised_port(self, port: int) -> int:
        """The port that other processes connect to for the node on `port`: the relay's, if any."""
        return next(self._spare_ports) if self._has_relays else port

    def _new_node(self, index: int, port: int, advertised: int) -> Process:
        directory = self.layout.node_directory(index)
        settings = {
            "dir": str(directory),
            "cluster-enabled": "yes",
            "seeds": self._seeds,
            "shards": str(self.layout.shards),
            "replicas": str(self.layout.replicas),
        }
        if self.network is not None:
            settings |= self._relay_to(port, advertised, self.network)
        if first := self.settings.get("metrics-port", "").lstrip("0"):
            # The proxy has the first. Whatever is no number is left for the node to refuse.
            settings["metrics-port"] = str(int(first) + 1 + index) if first.isdecimal() else first
        return self._new_process("node", directory.name, port, settings)

    def _relay_to(self, port: int, advertised: int, network: RelayNetwork) -> dict[str, str]:
        """Returns the settings that make the node announce the relay's ports."""
        back = next(self._spare_ports)
        network.add(port, advertised, back)
        others = self.settings.get("cluster-listeners", "")
        return {
            "cluster-announce-bus-port": str(advertised + BUS_PORT_OFFSET),
            "cluster-listeners": f"{others} {_RELAYED}:{back}={self._address(advertised)}",
        }

    def _new_process(self, role: str, name: str, port: int, own: dict[str, str]) -> Process:
        log = self.logs / f"{name}.log"
        settings = self.settings | own | tls_ports(self.settings, port) | {"supervised": "no"}
        # All share one cgroup: the nodes, the proxy and the launcher.
        if limit := cgroup.memory_limit():
            settings.setdefault("memory-limit", str(limit // (len(self.layout.nodes) + 2)))
        # By name too, so that the process notices a rotation.
        settings["logfile"] = settings.get("logfile") or str(log)
        if not (settings.get("cluster-secret") or settings.get("cluster-secret-file")):
            settings["cluster-secret-file"] = str(self.layout.secret_file)
        process = Process(role, self.host, port, log, settings, self._parent)
        process.config_file = self._file.path
        if self._has_machines:
            data = Path(own["dir"]) if role == "node" else None
            process.machine = Machine(self.layout.root / _MACHINES / name, data)
        return process

    def _stop_processes(self) -> None:
        self.repair(*self.processes)
        # SIGINT, since a primary answers SIGTERM by handing over to a replica.
        for group in ([self.proxy], self.nodes):
            for process in group:
                process.send(signal.SIGINT)
                process.thaw()
            for process in group:
                process.wait(_STOP_SECONDS)


def _inherited_settings() -> dict[str, str]:
    return {
        variable.removeprefix("SLOTWISE_").lower().replace("_", "-"): value
        for variable, value in os.environ.items()
        if variable.startswith(_INHERITED)
    }
