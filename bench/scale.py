"""How cost and failover time change with the number of shards, each with a replica."""

import statistics
import time
from collections.abc import Iterator
from itertools import count

import redis
from cyclopts import run
from harness import Server, load
from rich import box
from rich.console import Console
from rich.table import Table

from slotwise import LocalCluster
from slotwise.local.process import Process

VALUE = "v" * 64
PIPELINE = 16
IDLE_SECONDS = 4.0


def main(shards: tuple[int, ...] = (3, 10, 30), requests: int = 50_000, kills: int = 3) -> None:
    columns = []
    for each in shards:
        with LocalCluster(each, 1, relays=False) as cluster:
            columns.append(
                dict([*idle(cluster), *commands(cluster, requests), *failovers(cluster, kills)])
            )
    title = f"Default settings; 50 clients at pipeline {PIPELINE}"
    table = Table("", *(f"{each} shards" for each in shards), title=title, box=box.MARKDOWN)
    for row in columns[0]:
        table.add_row(row, *(f"{column[row]:.2f}" for column in columns))
    Console(width=120).print(table)


def idle(cluster: LocalCluster) -> Iterator[tuple[str, float]]:
    nodes = [server_of(node) for node in cluster.nodes]
    before = [node.cpu_seconds() for node in nodes]
    time.sleep(IDLE_SECONDS)
    used = [node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True)]
    yield "idle: % of a core, median node", 100 * statistics.median(used) / IDLE_SECONDS
    yield "idle: % of a core, busiest node", 100 * max(used) / IDLE_SECONDS


def commands(cluster: LocalCluster, requests: int) -> Iterator[tuple[str, float]]:
    """One shard shows what the cluster's size costs. Through the proxy, the same clients are
    spread over all shards, so each node gets smaller batches too."""
    shard = server_of(cluster.primary("{a}"), *cluster.replicas("{a}"))
    proxy, nodes = server_of(cluster.proxy), server_of(*cluster.nodes)
    for name, *rest in (["SET", VALUE], ["GET"]):
        command = [name, "{a}:__rand_int__", *rest]
        sample = load(shard, command, count=4 * requests, pipeline=PIPELINE)
        yield f"{name} to one shard: its CPU µs", sample.cpu_microseconds
        before = nodes.cpu_seconds()
        sample = load(proxy, [name, "key:__rand_int__", *rest], count=requests, pipeline=PIPELINE)
        spent = (nodes.cpu_seconds() - before) / requests * 1e6
        yield f"{name} through the proxy: its CPU µs", sample.cpu_microseconds
        yield f"{name} through the proxy: all nodes' CPU µs", spent


def failovers(cluster: LocalCluster, kills: int) -> Iterator[tuple[str, float]]:
    outages = [outage(cluster, f"victim:{number}") for number in range(kills)]
    yield "kill -9 to the next answered write: median ms", 1000 * statistics.median(outages)
    yield "kill -9 to the next answered write: longest ms", 1000 * max(outages)


def outage(cluster: LocalCluster, key: str) -> float:
    primary = cluster.primary(key)
    with cluster.connect(cluster.proxy, socket_timeout=None) as client:
        client.set(key, "before")
        started = time.monotonic()
        primary.kill()
        for attempt in count():
            try:
                client.set(key, attempt)
                break
            except redis.ResponseError:
                time.sleep(0.001)
        seconds = time.monotonic() - started
    primary.start()
    cluster.wait_until_ready()
    return seconds


def server_of(*processes: Process) -> Server:
    return Server(processes[0].port, [process.pid for process in processes])


if __name__ == "__main__":
    run(main)
