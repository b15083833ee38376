"""How cost and failover time change with the number of shards, each with a replica."""

import statistics
import time
from collections.abc import Iterator

import redis
from cyclopts import run
from harness import Server, Table, load

from slotwise import LocalCluster
from slotwise.local.process import Process

SET, GET = ["SET", "v" * 64], ["GET"]
PIPELINE = 16
IDLE_SECONDS = 4.0

Rows = Iterator[tuple[str, float]]


def main(shards: tuple[int, ...] = (3, 10, 30), requests: int = 50_000, kills: int = 3) -> None:
    columns = []
    for each in shards:
        started = time.monotonic()
        with LocalCluster(each, 1, relays=False) as cluster:
            rows = {"seconds to start": time.monotonic() - started}
            idle = idle_shares(cluster)
            rows["idle: % of a core, median node"] = 100 * statistics.median(idle)
            rows["idle: % of a core, busiest node"] = 100 * max(idle)
            rows.update(one_shard(cluster, 4 * requests))
            rows.update(all_shards(cluster, requests, sum(idle)))
            rows.update(failovers(cluster, kills))
        columns.append(rows)
    title = f"Default settings; 50 clients at pipeline {PIPELINE}"
    table = Table("", *(f"{each} shards" for each in shards), title=title)
    for row in columns[0]:
        table.add_row(row, *(f"{column[row]:.2f}" for column in columns))
    table.show()


def idle_shares(cluster: LocalCluster) -> list[float]:
    nodes = [server_of(node) for node in cluster.nodes]
    before = [node.cpu_seconds() for node in nodes]
    time.sleep(IDLE_SECONDS)
    used = [node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True)]
    return [seconds / IDLE_SECONDS for seconds in used]


def one_shard(cluster: LocalCluster, requests: int) -> Rows:
    """What the cluster's size alone costs a command."""
    shard = server_of(cluster.primary("{a}"), *cluster.replicas("{a}"))
    for name, *rest in (SET, GET):
        sample = load(shard, [name, "{a}:__rand_int__", *rest], count=requests, pipeline=PIPELINE)
        yield f"{name} to one shard: CPU µs", sample.cpu_microseconds


def all_shards(cluster: LocalCluster, requests: int, idle_share: float) -> Rows:
    """The same clients are spread over more shards, so each node's batches get smaller. In strict
    order, a pipeline of writes is one transaction of all the shards that it touches."""
    proxy, nodes = server_of(cluster.proxy), server_of(*cluster.nodes)
    for order, (name, *rest), count in (
        ("per-shard", SET, requests),
        ("per-shard", GET, requests),
        ("strict", SET, requests // 10),
        ("strict", GET, requests),
    ):
        with proxy.connect() as client:
            client.config_set("pipeline-order", order)
        before, started = nodes.cpu_seconds(), time.monotonic()
        sample = load(proxy, [name, "key:__rand_int__", *rest], count=count, pipeline=PIPELINE)
        spent = nodes.cpu_seconds() - before - idle_share * (time.monotonic() - started)
        yield f"{name} in {order} order: the proxy's CPU µs", sample.cpu_microseconds
        yield f"{name} in {order} order: the nodes' CPU µs above idle", spent / count * 1e6


def failovers(cluster: LocalCluster, kills: int) -> Rows:
    outages = [outage(cluster, f"victim:{number}") for number in range(kills)]
    yield "kill -9 to the next answered write: median ms", 1000 * statistics.median(outages)
    yield "kill -9 to the next answered write: longest ms", 1000 * max(outages)


def outage(cluster: LocalCluster, key: str) -> float:
    primary = cluster.primary(key)
    with cluster.connect(cluster.proxy, socket_timeout=None) as client:
        client.set(key, "before")
        started = time.monotonic()
        primary.kill()
        while True:
            try:
                client.set(key, "after")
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
