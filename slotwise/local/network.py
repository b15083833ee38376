"""Starts the relay process, and tells it which links to delay or cut."""

import json
import subprocess
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from threading import Lock

from slotwise.local.errors import LaunchError
from slotwise.local.process import Process, last_line, python_command
from slotwise.local.relay_config import CUT, RelayConfig
from slotwise.node.clustering.settings import BUS_PORT_OFFSET


class RelayNetwork:
    def __init__(self, host: str, log: Path) -> None:
        self._config = RelayConfig(host)
        self._log = log
        self._lock = Lock()
        with log.open("ab") as errors:
            self._relay = subprocess.Popen(
                python_command("slotwise.local.relay"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                start_new_session=True,
            )

    def close(self) -> None:
        with self._relay:
            self._relay.kill()

    def add(self, node: int, advertised: int, client_port: int) -> None:
        """After `update`, `advertised` leads to `client_port`, and its bus to the node's."""
        self._config.routes.append((advertised, client_port, node))
        self._config.routes.append((advertised + BUS_PORT_OFFSET, node + BUS_PORT_OFFSET, node))

    def update(self, processes: Iterable[Process], is_launching: bool = False) -> None:
        """Returns once every change so far is in force."""
        assert self._relay.stdin is not None and self._relay.stdout is not None
        with self._lock:
            self._config.pids = [(each.pid, each.port) for each in processes if each.is_running]
            self._config.is_launching = is_launching
            if self._relay.poll() is None:
                self._relay.stdin.write(json.dumps(asdict(self._config)).encode() + b"\n")
            if not self._relay.stdout.readline():
                raise LaunchError(f"the relay stopped: {last_line(self._log)}")

    def separate(self, side: Iterable[Process], outgoing: float, incoming: float) -> None:
        self._config.delays.append(([process.port for process in side], outgoing, incoming))

    def heal(self) -> None:
        self._config.delays = []

    def is_cut(self, sender: int, receiver: int) -> bool:
        """Processes are named by client port. Any other port stands for an outside client."""
        return self._config.delay(sender, receiver) == CUT
