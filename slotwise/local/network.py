"""The launcher's hold on the relay."""

import json
import subprocess
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from threading import Lock

from slotwise.local.errors import LaunchError
from slotwise.local.process import Process, python_command
from slotwise.local.wiring import CUT, Wiring
from slotwise.node.clustering.settings import BUS_PORT_OFFSET


class RelayNetwork:
    def __init__(self, host: str, log: Path) -> None:
        self._wiring = Wiring(host)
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

    def add(self, node: int, front: int, client_port: int) -> None:
        """From the next update on, `front` leads to `client_port`, and its bus to the node's."""
        self._wiring.routes.append((front, client_port, node))
        self._wiring.routes.append((front + BUS_PORT_OFFSET, node + BUS_PORT_OFFSET, node))

    def update(self, processes: Iterable[Process]) -> None:
        """Returns once every change so far is in force."""
        assert self._relay.stdin is not None and self._relay.stdout is not None
        with self._lock:
            self._wiring.pids = [(each.pid, each.port) for each in processes if each.is_running]
            if self._relay.poll() is None:
                self._relay.stdin.write(json.dumps(asdict(self._wiring)).encode() + b"\n")
            if not self._relay.stdout.readline():
                raise LaunchError(f"the relay stopped; see {self._log}")

    def separate(self, side: Iterable[Process], seconds: float) -> None:
        self._wiring.borders.append(([process.port for process in side], seconds))

    def heal(self) -> None:
        self._wiring.borders = []

    def is_cut(self, one: int, other: int) -> bool:
        """The two are client ports. One that no process has stands for the outside."""
        return self._wiring.delay(one, other) == CUT
