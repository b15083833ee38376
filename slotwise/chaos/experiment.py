"""What a scenario can ask of the checked workload that runs beside it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random

from slotwise.chaos.load import Load
from slotwise.chaos.options import Options
from slotwise.chaos.record import Line, Record
from slotwise.chaos.result import Result
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed

TIMEOUT_SECONDS = 90.0

_LINGER_SECONDS = 0.5
_POLL_SECONDS = 0.01
# Asking every node how it is takes CPU time from the clients.
_READY_POLL_SECONDS = 0.25


class Stuck(Exception):
    """The cluster made no progress. The message says what was waited for."""


class Crashed(Exception):
    """A process has stopped by itself."""


class Experiment:
    # Set once it is over.
    result: Result

    def __init__(self, cluster: Testbed, load: Load, record: Record, options: Options) -> None:
        self.options = options
        self.seconds = options.seconds
        self.random = Random(options.seed)
        self.workload = load.clients.workload
        self.watcher = load.clients.watcher
        # Its shard gets most of the writes.
        self.key = self.workload.busy_keys[0]
        self._cluster = cluster
        self._earlier_crashes = len(cluster.crashes())
        self._load = load
        self._record = record

    @property
    def primary(self) -> Process:
        """That of `key`, as the clients know it."""
        return self.watcher.shard(self.key)[0]

    @property
    def replicas(self) -> list[Process]:
        return self.watcher.shard(self.key)[1:]

    def note(self, text: object) -> None:
        """Puts a line on the timeline."""
        self._record.lines.append(Line(self._record.now(), "scenario", str(text)))

    @contextmanager
    def large_writes(self, size: int = 32 * 1024) -> Iterator[None]:
        """Meanwhile each write has this many bytes."""
        self.workload.write_size = size
        try:
            yield
        finally:
            self.workload.write_size = 0

    @contextmanager
    def clients_at(self, node: Process) -> Iterator[None]:
        """Meanwhile more clients use this node, whatever its role, on its side of a partition."""
        self._load.call(partial(self._load.clients.pin_to, node))
        try:
            yield
        finally:
            self._load.clients.stop_pinned(node)

    def wait_until(
        self,
        condition: Callable[[], object],
        what: str = "the scenario's condition",
        seconds: float = TIMEOUT_SECONDS,
        pause: float = _POLL_SECONDS,
    ) -> None:
        """Ends the experiment as stuck after `seconds`, or as soon as a process has crashed."""
        deadline = time.monotonic() + seconds
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise Stuck(f"waited {seconds:g} s for {what}")
            time.sleep(pause)

    def wait_until_served(self) -> None:
        """Until every key has an answered write that began after this call."""
        since = self._record.now()
        self.wait_until(lambda: not self._load.clients.unserved(since), "a write to every shard")

    def wait_for_failover(self, primary: Process) -> None:
        """Until it has been replaced, and its successor has writes that it lacks."""
        self.wait_until(lambda: not self.watcher.is_primary(primary), f"{primary.name}'s successor")
        self.keep_writing()

    def keep_writing(self) -> None:
        """Until every key is served, and for a moment more."""
        self.wait_until_served()
        time.sleep(_LINGER_SECONDS)

    def wait_until_ready(self, seconds: float = TIMEOUT_SECONDS) -> None:
        """Until every process answers, and every replica is in sync."""
        try:
            self.wait_until(self._cluster.is_ready, seconds=seconds, pause=_READY_POLL_SECONDS)
        except Stuck:
            raise Stuck(f"waited {seconds:g} s for {self._cluster.obstacle}") from None

    def check(self) -> None:
        """Raises if the experiment cannot go on."""
        self._load.check()
        if self.crashes():
            raise Crashed

    def crashes(self) -> list[str]:
        return self._cluster.crashes()[self._earlier_crashes :]
