"""The log beside Redis's AOF: durable SET, compaction under write load, and start-up."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from cyclopts import run
from harness import REDIS, SLOTWISE, Comparison, Server, Table, load, start
from snapshot import SHAPES, fill, save_under_load

SET = ["SET", "key:__rand_int__", "v" * 64]
ALWAYS = {"appendonly": "yes", "appendfsync": "always"}
# Compaction runs only when the benchmark asks, so that a start replays the whole log.
LOGGED = {"appendonly": "yes", "appendfsync": "everysec", "auto_aof_rewrite_percentage": 0}


def compare_durable_set(rounds: int, count: int) -> None:
    table = Comparison("The default against appendfsync always", rounds)
    with start(SLOTWISE) as ours, start(REDIS, **ALWAYS) as peer:
        add_sets(table, ours, peer, count, "")
        add_sets(table, ours, peer, count // 10, ", one client", clients=1)
        add_sets(table, ours, peer, count, ", 200 clients", clients=200)
        # With two cores, much depends on where Linux runs the server, its load and the disk.
        first, *others = sorted(os.sched_getaffinity(0))
        with ExitStack() as stack:
            with on_cores([first]):
                apart = [start(SLOTWISE), start(REDIS, **ALWAYS)]
                apart = [stack.enter_context(server) for server in apart]
            with on_cores(others or [first]):
                add_sets(table, *apart, count, ", load on other cores")
        table.show()
        for name, server in (("Slotwise", ours), ("Redis", peer)):
            waits = write_waits_under_reads(server, 20 * count)
            median, longest = waits[len(waits) // 2] * 1000, waits[-1] * 1000
            print(f"{name}, SET under saturating reads: median {median:.1f} ms, most {longest:.1f}")


def add_sets(
    table: Comparison, ours: Server, peer: Server, count: int, remark: str, clients: int = 50
) -> None:
    for pipeline, requests in ((1, count), (16, 10 * count)):
        measure = partial(load, command=SET, count=requests, pipeline=pipeline, clients=clients)
        table.add(f"SET, pipeline {pipeline}{remark}", ours, peer, measure)


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """For the processes that are started meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def write_waits_under_reads(server: Server, reads: int) -> list[float]:
    reader = threading.Thread(
        target=load,
        args=(server, ["GET", "key:__rand_int__"]),
        kwargs={"count": reads, "pipeline": 16},
    )
    reader.start()
    waits = []
    with server.connect() as client:
        while reader.is_alive():
            started = time.perf_counter()
            client.set("probe", "v")
            waits.append(time.perf_counter() - started)
            time.sleep(0.01)
    return sorted(waits)


def measure_files(program: list[str], keys: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="slotwise-bench-") as directory:
        with start(program, directory, **LOGGED) as server, server.connect() as client:
            fill(server, SHAPES["strings"], keys)
            client.waitaof(1, 0, 0)
        started = time.perf_counter()
        with start(program, directory, **LOGGED) as server, server.connect() as client:
            from_log = time.perf_counter() - started
            longest, added = save_under_load(server, SHAPES["strings"], keys, "BGREWRITEAOF")
            client.bgrewriteaof()
            while client.info("persistence")["aof_rewrite_in_progress"]:
                time.sleep(0.05)
        started = time.perf_counter()
        with start(program, directory, **LOGGED):
            from_snapshot = time.perf_counter() - started
    return [f"{from_log:.2f}", f"{from_snapshot:.2f}", f"{longest * 1000:.1f}", f"{added:.0%}"]


def main(keys: int = 1_000_000, rounds: int = 7, count: int = 50_000) -> None:
    """With --rounds 0, durable SET is left out."""
    if rounds:
        compare_durable_set(rounds, count)
    starts = "start from log s", "start from snapshot s"
    compaction = "compaction: longest wait ms", "memory added (without children)"
    table = Table("", *starts, *compaction, title=f"{keys:,} keys")
    table.add_row("Slotwise", *measure_files(SLOTWISE, keys))
    table.add_row("Redis", *measure_files(REDIS, keys))
    table.show()


if __name__ == "__main__":
    run(main)
