"""Runs the user's program beside the checked workload, and notes what it prints."""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from urllib.parse import quote

from slotwise.chaos.record import Line, ProgramRun, Record, Source
from slotwise.local.testbed import Testbed

LOG_NAME = "program.log"

# The shell then waits for its command and passes the status on, rather than die of SIGTERM itself.
_PRELUDE = "trap 'exit $?' TERM; "
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_STOP_SECONDS = 10.0
_POLL_SECONDS = 0.02
_CHUNK = 1 << 16
# What the report keeps. The limit for each second leaves room for the lines at the faults.
_LINES_A_SECOND = 20
_MOST_LINES = 5000
_LONGEST_LINE = 300


def hide(password: str | None, text: str) -> str:
    for form in (quote(password, safe=""), password) if password else ():
        text = text.replace(form, "(hidden)")
    return text


class Program:
    def __init__(self, command: str, cluster: Testbed, record: Record) -> None:
        self._record = record
        self._password = cluster.password
        self._log = Path(cluster.logs, LOG_NAME).open("a", buffering=1, encoding="utf-8")  # noqa: SIM115
        self._run = record.program = ProgramRun(record.now())
        self._kept = 0
        # For each source, the latest second and how many of its lines are kept.
        self._quotas: dict[Source, tuple[int, int]] = {}
        urls = {"REDIS_URL": cluster.url, "REDIS_CLUSTER_URL": cluster.cluster_url}
        self._process = subprocess.Popen(
            _PRELUDE + command,
            shell=True,
            env=os.environ | urls | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def has_ended(self) -> bool:
        return not self._reader.is_alive()

    def stop(self, seconds: float = _STOP_SECONDS) -> None:
        """Ends it, and all that it has started. SIGKILL follows SIGTERM after `seconds`."""
        if self._process.returncode is not None:
            return
        self._run.was_stopped = self._is_running()
        self._signal(signal.SIGTERM)
        self._reader.join(seconds)
        self._signal(signal.SIGKILL)
        self._reader.join()
        with self._process, self._log:
            status = self._process.wait()
        self._run.status = None if self._run.was_stopped and status in _TERMINATED else status

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _is_running(self) -> bool:
        # It is not reaped, so that the id of its group stays taken.
        return not os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def _read(self) -> None:
        stdout, stderr = self._process.stdout, self._process.stderr
        assert stdout is not None and stderr is not None
        sources: dict[int, Source] = {stdout.fileno(): "stdout", stderr.fileno(): "stderr"}
        pending = dict.fromkeys(sources, b"")
        poll = select.poll()
        for descriptor in sources:
            poll.register(descriptor, select.POLLIN)
        is_running = True
        while is_running:
            # Once more after its end. A pipe holds one chunk, and a child may keep it open.
            is_running = self._is_running()
            for descriptor, _ in poll.poll(1000 * _POLL_SECONDS):
                if not (data := os.read(descriptor, _CHUNK)):
                    poll.unregister(descriptor)
                whole, newline, rest = (pending[descriptor] + data).rpartition(b"\n")
                if len(rest) > _CHUNK:
                    whole, newline, rest = whole + newline + rest, b"\n", b""
                pending[descriptor] = rest
                if newline:
                    self._note(sources[descriptor], whole)
            # A flood of output must leave the clients their turn.
            time.sleep(0.001)
        for descriptor, rest in pending.items():
            if rest:
                self._note(sources[descriptor], rest)
        self._run.end = self._record.now()

    def _note(self, source: Source, data: bytes) -> None:
        now, text = self._record.now(), hide(self._password, data.decode(errors="replace"))
        with suppress(OSError):
            self._log.write(text + "\n")
        second, used = self._quotas.get(source, (0, 0))
        used *= second == int(now)
        room = min(_LINES_A_SECOND - used, _MOST_LINES - self._kept)
        # The last lines of a burst, as the end of a traceback says most.
        kept = text.rsplit("\n", room)[-room:] if room else []
        self._record.lines += [Line(now, source, each[:_LONGEST_LINE].rstrip()) for each in kept]
        self._quotas[source] = int(now), used + len(kept)
        self._kept += len(kept)
        self._run.omitted_lines += text.count("\n") + 1 - len(kept)
