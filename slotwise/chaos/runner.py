"""One experiment on a running cluster: all that comes before its scenario, and after it."""

import secrets
import sysconfig
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from redis import RedisError

from slotwise.chaos import interference
from slotwise.chaos.clients import Clients
from slotwise.chaos.experiment import Crashed, Experiment, Stuck
from slotwise.chaos.jobs import Jobs
from slotwise.chaos.load import Load
from slotwise.chaos.options import Options
from slotwise.chaos.program import Program, hide
from slotwise.chaos.proxy_errors import unpromised_errors
from slotwise.chaos.record import Record
from slotwise.chaos.result import Measures, measure
from slotwise.chaos.workloads import Bank, Lists
from slotwise.local.cluster import LocalCluster
from slotwise.local.errors import LaunchError
from slotwise.local.fault_log import Fault
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.local.view import slot_of

_COOL_SECONDS = 1.0
# For a cluster to recover from an experiment that has gone wrong, and again to read the data.
_LAST_SECONDS = 15.0
_RETRY_SECONDS = 0.05
_INTERRUPTED_SECONDS = 1.0
_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))


class Runner:
    """Call `warm_up`, play the scenario, and call `finish`. `close` is due in any case."""

    def __init__(self, cluster: Testbed, options: Options) -> None:
        self._cluster = cluster
        self._options = options
        self._record = record = Record()
        # Unique, as the cluster may be shared with a program, or with earlier experiments.
        view, prefix = cluster.view(), f"chaos:{secrets.token_hex(3)}"
        if options.workload == "bank":
            self._workload: Lists = Bank(view, record, prefix, Random(options.seed))
        else:
            self._workload = Lists(view, record, prefix)
        self._jobs: Jobs | None = None
        proxy = None
        if options.workload != "direct" and isinstance(cluster, LocalCluster):
            proxy = cluster.proxy
            self._jobs = Jobs(record, *self._workload.keys_for_jobs())
            _, hold = self._ask(proxy, "CONFIG", "GET", "proxy-hold-timeout")
            self._hold_seconds = int(hold) / 1000
        self._interference = interference.InterferenceWatch(record)
        self._ask_for_interference(self._interference.begin)
        record.origin = time.monotonic()
        with ExitStack() as cleanup:
            parts = cluster, proxy, self._workload, self._jobs, record, self._interference
            self._load = Load(partial(Clients, *parts))
            cleanup.callback(self._load.close)
            self._program = Program(options.run, cluster, record) if options.run else None
            if self._program is not None:
                cleanup.callback(self._program.stop, _INTERRUPTED_SECONDS)
            self.experiment = Experiment(cluster, self._load, record, options)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def warm_up(self) -> None:
        record = self._record
        time.sleep(self._options.warm_up)
        if not record.served and any(failure.is_write for failure in record.failures):
            raise Stuck("every write failed before any fault")
        self.experiment.wait_until_served()

    def finish(self, error: Exception | SystemExit | None) -> Measures:
        """`error` is what the warm-up or the scenario raised."""
        record = self._record
        try:
            if error is not None:
                raise error
            self._let_recover()
        except (Exception, SystemExit) as trouble:
            record.seconds = record.seconds or record.now()
            self._note_trouble(trouble)
            self._salvage()
        if self._program is not None:
            self._program.stop()
        self.close()
        self._load.check()
        record.faults = self._faults()
        record.findings += [("crashed", said) for said in self.experiment.crashes()]
        if self._jobs is not None:
            record.findings += unpromised_errors(record, self._hold_seconds)
        try:
            lists = self._read_back()
        except (LaunchError, RedisError) as unreadable:
            record.findings.append(("unreadable", str(unreadable)))
            lists = None
        self._ask_for_interference(self._interference.see)
        return measure(record, lists)

    def _let_recover(self) -> None:
        experiment, program = self.experiment, self._program
        self._cluster.undo_faults()
        experiment.wait_until_served()
        experiment.wait_until_ready()
        time.sleep(_COOL_SECONDS)
        experiment.wait_until_served()
        if program is not None:
            with suppress(Stuck):
                experiment.wait_until(program.has_ended, seconds=self._options.run_wait)
            program.stop()
        self._record.seconds = self._record.now()
        clients = self._load.clients
        clients.stop()
        experiment.wait_until(lambda: not clients.count, "the last answers")

    def _salvage(self) -> None:
        """Gets the cluster as far as it will go, so that its data can still be checked."""
        with suppress(Stuck, Crashed, LaunchError):
            self._load.clients.stop()
            self._cluster.undo_faults()
            self.experiment.wait_until_ready(_LAST_SECONDS)
        deadline = time.monotonic() + _LAST_SECONDS
        while self._load.clients.count and time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS)

    def _note_trouble(self, error: BaseException) -> None:
        record = self._record
        if isinstance(error, Stuck | LaunchError):
            if not self.experiment.crashes():
                record.findings.append(("stuck", self._explain(str(error))))
        elif isinstance(error, AssertionError):
            record.findings.append(("asserted", hide(self._cluster.password, _describe(error))))
        elif not isinstance(error, Crashed):
            record.error = hide(self._cluster.password, _describe(error))

    def _explain(self, wait: str) -> str:
        faults = [f"{each.process} {each.kind}" for each in self._faults() if each.end is None]
        replies = [each.message for each in self._record.failures if each.is_reply]
        parts = [wait, f"Faults in force: {', '.join(faults) or 'none'}"]
        return ". ".join(parts + [f"The last error reply: {each}" for each in replies[-1:]])

    def _faults(self) -> list[Fault]:
        """Those that were in force while the clients ran, in their time."""
        origin, faults = self._record.origin, []
        for fault in self._cluster.fault_log.faults:
            start, end = max(fault.start - origin, 0), fault.end and fault.end - origin
            if end is None or end > 0:
                is_over = end is not None and end <= self._record.seconds
                faults.append(replace(fault, start=start, end=end if is_over else None))
        return faults

    def _read_back(self) -> dict[bytes, list[bytes]]:
        workload, jobs, record = self._workload, self._jobs, self._record
        read = partial(self._ask_primary, time.monotonic() + _LAST_SECONDS)
        lists = {
            key: [value.rstrip() for value in read("LRANGE", key, 0, -1)] for key in workload.keys
        }
        if self._load.clients.count:
            # A request may take effect between two of these reads.
            if jobs is not None:
                record.caveats.append("Only the lists were checked, as requests were still out.")
            return lists
        workload.audit(lists, {key: read("GET", key) for key in workload.accounts})
        if jobs is not None:
            total = int(read("GET", jobs.counter) or 0)
            record.wrong_data += jobs.audit(total, read("LRANGE", jobs.queue, 0, -1))
        return lists

    def _ask_primary(self, deadline: float, command: str, key: bytes, *arguments: int) -> Any:
        """Asks again after an error, as the key's slot may just have moved."""
        while True:
            shard = self._cluster.shard_in(self._cluster.view(), slot_of(key))
            reason = "it has no primary"
            try:
                if shard:
                    return self._ask(shard[0], command, key, *arguments)
            except RedisError as error:
                reason = f"{shard[0].name}: {error}"
            if time.monotonic() > deadline:
                raise LaunchError(f"{key.decode()} could not be read; {reason}")
            time.sleep(_RETRY_SECONDS)

    def _ask_for_interference(self, take: Callable[[Process, bytes], None]) -> None:
        for node in filter(lambda node: node.is_awake, self._cluster.nodes):
            with suppress(RedisError):
                take(node, self._ask(node, *interference.QUESTION.split()))

    def _ask(self, process: Process, *request: object) -> Any:
        with self._cluster.connect(process, protocol=2, socket_timeout=_LAST_SECONDS) as client:
            client.response_callbacks.clear()
            ask: Callable[..., Any] = client.execute_command
            return ask(*request)


def _describe(error: BaseException) -> str:
    """With the last place in the user's own code, if it passed through any."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
    frame = (own or frames)[-1]
    said = "".join(traceback.format_exception_only(error)).strip()
    return f"{said}, at {frame.filename}:{frame.lineno}: {frame.line}"
