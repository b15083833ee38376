"""What the benchmarks share: starting servers, loading them, and printing ratios.

Run benchmarks with the Python that has the compiled package installed, on an idle machine,
with Redis's programs on PATH.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import redis
import rich.table
from rich import box
from rich.console import Console

from slotwise.local.ports import claim_free_ports

HOST = "127.0.0.1"
PROGRAM = [sys.executable, "-P", "-m", "slotwise"]
SLOTWISE = [*PROGRAM, "node"]
REDIS = ["redis-server", "--save", ""]


@dataclass
class Server:
    port: int
    pids: list[int]

    def connect(self) -> redis.Redis:
        return redis.Redis(HOST, self.port, retry=None, socket_timeout=None)

    def cpu_seconds(self) -> float:
        """Of all its processes, their children and their threads, in the kernel too."""
        children = [Path(f"/proc/{pid}/task/{pid}/children").read_text() for pid in self.pids]
        pids = [*self.pids, *" ".join(children).split()]
        nanoseconds = 0
        for pid in pids:
            # Redis's children come and go.
            with suppress(FileNotFoundError, ProcessLookupError):
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    nanoseconds += int((thread / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9

    def idle_cpu_seconds(self) -> float:
        """The same, once it has finished what earlier requests left it to do."""
        before, now = -1.0, self.cpu_seconds()
        while now - before > 0.0002:
            time.sleep(0.004)
            before, now = now, self.cpu_seconds()
        return now

    def resident_bytes(self) -> int:
        lines = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.pids]
        return sum(int(text.split("Pss:")[1].split()[0]) for text in lines) * 1024


@dataclass
class Sample:
    rate: float
    cpu_microseconds: float


@contextmanager
def start(command: list[str], directory: str | None = None, **settings: object) -> Iterator[Server]:
    """One node or one Redis. Settings are keywords with underscores for dashes."""
    port, claim = claim_free_ports(HOST, 1)
    with claim, tempfile.TemporaryDirectory(prefix="slotwise-bench-") as scratch:
        settings = {"port": port, "dir": directory or scratch, **settings}
        options = [word for name, value in settings.items() for word in _option(name, value)]
        process = subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL)
        try:
            server = Server(int(str(settings["port"])), [process.pid])
            if _wait_for_info(server, process).get("compiled") == 0:
                print("Slotwise is running interpreted: these figures mean little", file=sys.stderr)
            yield server
        finally:
            process.kill()
            process.wait()


@contextmanager
def durable_redis() -> Iterator[Server]:
    """A Redis with a replica, both of which sync every write."""
    durable = {"appendonly": "yes", "appendfsync": "always", "repl_diskless_sync_delay": 0}
    with start(REDIS, **durable) as primary, start(REDIS, **durable) as replica:
        with replica.connect() as client:
            client.replicaof(HOST, primary.port)
            while client.info("replication")["master_link_status"] != "up":
                time.sleep(0.05)
        yield Server(primary.port, primary.pids + replica.pids)


@contextmanager
def start_sharded(command: list[str], **settings: object) -> Iterator[Server]:
    """Like `start`, but in cluster mode and with every slot."""
    with start(command, cluster_enabled="yes", **settings) as server:
        with server.connect() as client:
            client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            while client.cluster("INFO")["cluster_state"] != "ok":
                time.sleep(0.05)
        yield server


def load(
    server: Server,
    command: Sequence[str],
    *,
    count: int,
    pipeline: int = 1,
    keys: int = 100_000,
    clients: int = 50,
) -> Sample:
    """Send `command` from redis-benchmark. __rand_int__ in it takes `keys` values."""
    options = {"h": HOST, "p": server.port, "c": clients, "n": count, "P": pipeline, "r": keys}
    words = [word for name, value in options.items() for word in (f"-{name}", str(value))]
    before = server.cpu_seconds()
    output = subprocess.run(
        ["redis-benchmark", "--csv", *words, *command], check=True, capture_output=True, text=True
    ).stdout
    rate = float(output.splitlines()[-1].rsplit('","', 7)[1])
    return Sample(rate, (server.cpu_seconds() - before) / count * 1e6)


class Table(rich.table.Table):
    """A name for each row, and then its figures."""

    def __init__(self, *columns: str, title: str | None = None) -> None:
        super().__init__(columns[0], title=title, box=box.MARKDOWN)
        for column in columns[1:]:
            self.add_column(column, justify="right")

    def show(self) -> None:
        Console(width=120).print(self)


class Comparison:
    """A table of Slotwise beside a peer. Both ratios are better when higher."""

    def __init__(self, title: str, rounds: int) -> None:
        self.rate_ratios: dict[str, float] = {}
        self._rounds = rounds
        columns = "", "k/s", "peer k/s", "ratio", "CPU µs", "peer CPU µs", "CPU ratio"
        self._table = Table(*columns, title=title)

    def add(self, name: str, ours: Server, peer: Server, run: Callable[[Server], Sample]) -> None:
        """Alternate between the two. A ratio is the median of the rounds' ratios, so that a
        machine whose speed drifts favours neither."""
        pairs = [(run(ours), run(peer)) for _ in range(self._rounds)]
        mine, theirs = (_median(samples) for samples in zip(*pairs, strict=True))
        self.rate_ratios[name] = statistics.median(one.rate / other.rate for one, other in pairs)
        thrift = statistics.median(b.cpu_microseconds / a.cpu_microseconds for a, b in pairs)
        self._table.add_row(
            name,
            f"{mine.rate / 1000:.1f}",
            f"{theirs.rate / 1000:.1f}",
            f"{self.rate_ratios[name]:.2f}",
            f"{mine.cpu_microseconds:.2f}",
            f"{theirs.cpu_microseconds:.2f}",
            f"{thrift:.2f}",
        )

    def show(self) -> None:
        self._table.show()


def _median(samples: Sequence[Sample]) -> Sample:
    return Sample(
        statistics.median(sample.rate for sample in samples),
        statistics.median(sample.cpu_microseconds for sample in samples),
    )


def _option(name: str, value: object) -> tuple[str, str]:
    return f"--{name.replace('_', '-')}", str(value)


def _wait_for_info(server: Server, process: subprocess.Popen[bytes]) -> dict[str, object]:
    while process.poll() is None:
        try:
            with server.connect() as client:
                client.ping()
                return client.info("server")
        except redis.ConnectionError:
            time.sleep(0.01)
    raise RuntimeError(f"{process.args!r} did not start")
