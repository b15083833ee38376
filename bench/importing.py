"""How long `slotwise import` takes to copy a running Redis, beside a Redis replica's full sync."""

import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial

from cyclopts import run
from harness import HOST, PROGRAM, REDIS, SLOTWISE, Server, start

from slotwise import LocalCluster

ROUNDS = 3


def into_replica(source: Server) -> tuple[float, float]:
    with start(REDIS) as replica, replica.connect() as client:
        began, before = time.monotonic(), replica.cpu_seconds()
        client.replicaof(HOST, source.port)
        while client.info("replication")["master_link_status"] != "up":
            time.sleep(0.01)
        return time.monotonic() - began, replica.cpu_seconds() - before


def into_node(source: Server) -> tuple[float, float]:
    with start(SLOTWISE) as node:
        return run_import(source, node)


def into_cluster(replicas: int, source: Server) -> tuple[float, float]:
    with LocalCluster(3, replicas, relays=False) as cluster:
        pids = [process.pid for process in cluster.processes]
        return run_import(source, Server(cluster.proxy.port, pids))


def run_import(source: Server, target: Server) -> tuple[float, float]:
    """Seconds, and CPU seconds of the command and the target."""

    def cpu_seconds() -> float:
        return target.cpu_seconds() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    addresses = [f"redis://{HOST}:{source.port}", "--address", f"{HOST}:{target.port}"]
    began, before = time.monotonic(), cpu_seconds()
    subprocess.run([*PROGRAM, "import", *addresses], check=True, stdout=subprocess.DEVNULL)
    result = time.monotonic() - began, cpu_seconds() - before
    with source.connect() as theirs, target.connect() as ours:
        assert ours.dbsize() == theirs.dbsize()
    return result


def main(keys: int = 1_000_000) -> None:
    targets: dict[str, Callable[[Server], tuple[float, float]]] = {
        "a Redis replica": into_replica,
        "one node": into_node,
        "3 shards": partial(into_cluster, 0),
        "3 shards with replicas": partial(into_cluster, 1),
    }
    with start(REDIS, enable_debug_command="yes", repl_diskless_sync_delay=0) as source:
        with source.connect() as client:
            client.execute_command("DEBUG POPULATE", keys)
        rounds = [[copy(source) for copy in targets.values()] for _ in range(ROUNDS)]
    for number, name in enumerate(targets):
        seconds, cpu = map(statistics.median, zip(*(each[number] for each in rounds), strict=True))
        ratio = statistics.median(each[number][0] / each[0][0] for each in rounds)
        print(f"{name:24}{seconds:6.2f} s {ratio:5.2f}x {cpu:6.2f} s of CPU")


if __name__ == "__main__":
    run(main)
