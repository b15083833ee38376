"""A default cluster's start and idle cost, and whether hard work causes a needless failover."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import redis
from cyclopts import run
from harness import HOST, PROGRAM, Server

from slotwise import LocalCluster
from slotwise.local.ports import claim_free_ports

SPIN = """local stop = os.clock() + 5
while os.clock() < stop do end return redis.call('INCR', KEYS[1])"""
MIXED = ["-t", "set,get,incr,hset,sadd,zadd,mset", "-r", "1000000", "-d", "64", "-n", "200000"]


def main(load_seconds: float = 600.0, idle_seconds: float = 10.0) -> None:
    """With --load-seconds 0, only the start and the idle cost are measured."""
    print("slotwise up is ready after", *(f"{seconds_to_ready():.2f}" for _ in range(3)), "s")
    with LocalCluster(relays=False) as cluster:
        nodes = Server(0, [node.pid for node in cluster.nodes])
        before = nodes.cpu_seconds()
        time.sleep(idle_seconds)
        print(f"six idle nodes use {(nodes.cpu_seconds() - before) / idle_seconds:.1%} of a core")
        if load_seconds:
            work_hard(cluster, load_seconds)


def work_hard(cluster: LocalCluster, seconds: float) -> None:
    with redis.from_url(cluster.url, socket_timeout=None) as client:
        with map_changes(cluster, "a 5-second script"):
            client.eval(SPIN, 1, "spun")
        for first in range(0, 2_000_000, 10_000):
            client.rpush("{s}in", *(n * 7919 % 2_000_003 for n in range(first, first + 10_000)))
        with map_changes(cluster, "SORT of two million items"):
            client.sort("{s}in", store="{s}out")
    with map_changes(cluster, "full load"):
        target = ["-h", HOST, "-p", str(cluster.proxy.port), "-P", "16", "-l", "-q"]
        try:
            subprocess.run(
                ["redis-benchmark", *target, *MIXED], stdout=subprocess.DEVNULL, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return
        sys.exit("redis-benchmark stopped early")


@contextmanager
def map_changes(cluster: LocalCluster, work: str) -> Iterator[None]:
    """Any failover, and any replica that falls out of sync, raises the map's epoch."""

    def epoch() -> int:
        with cluster.connect(cluster.nodes[0], socket_timeout=None) as node:
            return int(node.cluster("INFO")["cluster_current_epoch"])

    before, started = epoch(), time.monotonic()
    yield
    elapsed = time.monotonic() - started
    print(f"{work}: {elapsed:.1f} s, {epoch() - before} changes of the map", flush=True)


def seconds_to_ready() -> float:
    port, claim = claim_free_ports(HOST, 8)
    with claim, tempfile.TemporaryDirectory(prefix="slotwise-bench-") as directory:
        options = ["--port", str(port), "--node-port", str(port + 2), "--dir", directory]
        started = time.monotonic()
        command = [*PROGRAM, "up", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
            line = up.stdout.readline()
            elapsed = time.monotonic() - started
            up.terminate()
    assert line.startswith("ready")
    return elapsed


if __name__ == "__main__":
    run(main)
