"""One node or proxy under the launcher."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from slotwise.local.machine import Machine
from slotwise.node.config.sources import SHARED_FILE

_ROOT = Path(__file__).parents[2]


def python_command(module: str) -> list[str]:
    """Runs the module's `main`, also from a checkout that is not installed."""
    script = f"import sys; sys.path.insert(0, {str(_ROOT)!r}); from {module} import main; main()"
    return [sys.executable, "-P", "-c", script]


def last_line(path: Path) -> str:
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
        lines = log.read().decode(errors="replace").splitlines()
    return lines[-1] if lines else "no message"


class Process:
    def __init__(
        self, role: str, host: str, port: int, log: Path, settings: dict[str, str], parent: Executor
    ) -> None:
        self.role = role
        self.host = host
        self.port = port
        self.announced_port = port
        self.log = log
        self.name = log.stem
        self.is_frozen = False
        self.settings = settings
        self.config_file: Path | None = None
        self.machine: Machine | None = None
        self._parent = parent
        self._popen: subprocess.Popen[bytes] | None = None

    def __str__(self) -> str:
        return f"{self.role} {self.host}:{self.port}"

    def __repr__(self) -> str:
        return f"<{self.name} at {self.host}:{self.port}>"

    @property
    def pid(self) -> int:
        assert self._popen is not None
        return self._popen.pid

    @property
    def is_running(self) -> bool:
        return self._popen is not None and self._popen.poll() is None

    @property
    def has_ended(self) -> bool:
        return self._popen is not None and not self.is_running

    @property
    def is_awake(self) -> bool:
        return self.is_running and not self.is_frozen

    def start(self) -> None:
        """Start the process, or start it again once it has ended."""
        if not self.is_running:
            if self.machine is not None:
                self.machine.before_start()
            # The kernel ends a child with the thread that started it, so one thread starts all.
            self._popen = self._parent.submit(self._spawn).result()
            self.is_frozen = False

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self) -> None:
        self.send(signal.SIGCONT)
        self.is_frozen = False

    def send(self, number: signal.Signals) -> None:
        if self._popen is not None:
            self._popen.send_signal(number)

    def wait(self, seconds: float | None = None) -> None:
        """Wait for the process to end, and kill it if that takes over `seconds`."""
        if self._popen is not None:
            try:
                self._popen.wait(seconds)
            except subprocess.TimeoutExpired:
                self.kill()

    def last_log_line(self) -> str:
        return last_line(self.log).removeprefix(f"slotwise {self.role}: ")

    def _spawn(self) -> subprocess.Popen[bytes]:
        machine = str(self.machine.folder) if self.machine else ""
        command = [*python_command("slotwise.local.child"), str(os.getpid()), self.role, machine]
        if self.config_file is not None:
            command += [SHARED_FILE, str(self.config_file)]
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return self._run([*command, "--port", str(self.port)], json.dumps(options))

    def _run(
        self, command: list[str], given: str, prepare: Callable[[], object] | None = None
    ) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            # Its own session keeps Ctrl-C from it: the launcher stops processes in order.
            popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=prepare,
            )
        assert popen.stdin is not None
        with popen.stdin:
            popen.stdin.write(given.encode())
        return popen
