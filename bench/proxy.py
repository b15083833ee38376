"""The default cluster through its default port, beside twemproxy before three durable Redis."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from hashlib import sha1
from pathlib import Path

import redis
from cyclopts import run
from harness import HOST, PROGRAM, Comparison, Sample, Server, durable_redis, load, start
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from slotwise.local.cluster import LocalCluster
from slotwise.local.ports import claim_free_ports

KEY, VALUE = "key:__rand_int__", "v" * 64
SCRIPT = "return redis.call('set', KEYS[1], ARGV[1])"
SET, GET = ["SET", KEY, VALUE], ["GET", KEY]
MSET, MGET = ["MSET", *[KEY, VALUE] * 3], ["MGET", *[KEY] * 4]
EVALSHA = ["EVALSHA", sha1(SCRIPT.encode()).hexdigest(), "1", KEY, VALUE]
# Each with its numbers of clients and its pipelines.
ROWS = {
    "SET": (SET, [(1, 1), (50, 1), (50, 16), (1, 100)]),
    "MSET of three": (MSET, [(1, 1), (50, 1)]),
    "MGET of four": (MGET, [(1, 1), (50, 1)]),
    "A script with one key": (EVALSHA, [(50, 1), (1, 100)]),
    "GET": (GET, [(1, 1), (50, 1), (50, 16)]),
}
OTHER_ROWS = {
    "SET": (SET, [(4, 1), (500, 1), (10, 4), (1, 2), (1, 2000)]),
    "SET of 20 KB": (["SET", KEY, "v" * 20_000], [(10, 1), (10, 16)]),
    "GET of 20 KB": (GET, [(10, 1), (10, 16)]),
    "INCR of one key": (["INCR", "counter"], [(50, 1), (50, 16)]),
    "MSET of 50": (["MSET", *[KEY, VALUE] * 50], [(10, 1)]),
    "MGET of 50": (["MGET", *[KEY] * 50], [(10, 1)]),
    "MGET of four": (MGET, [(50, 16)]),
    "DEL of three": (["DEL", *[KEY] * 3], [(50, 16)]),
    "EVAL with its source": (["EVAL", SCRIPT, "1", KEY, VALUE], [(10, 16)]),
}
HOT_MSET = ["MSET", "a", "1", "b", "1", "c", "1"]


@contextmanager
def twemproxy() -> Iterator[Server]:
    with ExitStack() as stack:
        shards = [stack.enter_context(durable_redis()) for _ in range(3)]
        for shard in shards:
            with shard.connect() as client:
                client.script_load(SCRIPT)
        port, claim = claim_free_ports(HOST, 2)
        stack.enter_context(claim)
        pool = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "pool.yml"
        servers = "".join(f"   - {HOST}:{shard.port}:1\n" for shard in shards)
        pool.write_text(
            f"pool:\n  listen: {HOST}:{port}\n  redis: true\n  hash: crc16\n"
            f"  distribution: modula\n  servers:\n{servers}"
        )
        options = ["-c", str(pool), "-a", HOST, "-s", str(port + 1)]
        process = subprocess.Popen(["nutcracker", *options], stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        patient = Retry(ConstantBackoff(0.05), 100)
        with redis.Redis(HOST, port, protocol=2, retry=patient, driver_info=None) as client:
            client.ping()
        yield Server(port, [process.pid, *(pid for shard in shards for pid in shard.pids)])


def for_about(
    seconds: float, command: Sequence[str], clients: int, pipeline: int, keys: int
) -> Callable[[Server], Sample]:
    """Each round's rate gives that server's next round its number of requests."""
    rates: dict[int, float] = {}

    def measure(server: Server) -> Sample:
        shape = {"clients": clients, "pipeline": pipeline, "keys": keys}
        least = 2 * clients * pipeline
        if server.port not in rates:
            rates[server.port] = load(server, command, count=max(200, 2 * least), **shape).rate
        count = max(least, int(rates[server.port] * seconds))
        sample = load(server, command, count=count, **shape)
        rates[server.port] = sample.rate
        return sample

    return measure


def compare_two_proxies(cluster: LocalCluster, rounds: int, seconds: float) -> None:
    one = Server(cluster.proxy.port, [process.pid for process in cluster.processes])
    table = Comparison("Two proxies against one, with 50 clients in all", rounds)
    with second_proxy(cluster) as other, ThreadPoolExecutor(2) as threads:
        for name, command, pipeline in [("MSET", HOT_MSET, 1), ("SET of ten keys", SET, 16)]:
            halves = [for_about(seconds, command, 25, pipeline, 10) for _ in range(2)]

            def measure(
                server: Server, halves: list[Callable[[Server], Sample]] = halves
            ) -> Sample:
                first, second = threads.map(lambda half, at: half(at), halves, (one, server))
                return Sample(first.rate + second.rate, first.cpu_microseconds / 2)

            table.add(f"{name}, pipeline {pipeline}", other, one, measure)
    table.show()


@contextmanager
def second_proxy(cluster: LocalCluster) -> Iterator[Server]:
    port, claim = claim_free_ports(HOST, 2)
    seeds = ",".join(f"{HOST}:{node.port}" for node in cluster.nodes)
    settings = {"port": port, "seeds": seeds, "cluster_secret_file": cluster.layout.secret_file}
    with claim, start([*PROGRAM, "proxy"], **settings) as server:
        yield server


def main(
    rounds: int = 5,
    seconds: float = 0.5,
    keys: int = 100_000,
    only: str = "",
    other_shapes: bool = False,
    two_proxies: bool = False,
    pipeline_order: str = "strict",
) -> None:
    """CPU figures are those of the proxy and its servers together."""
    with LocalCluster(relays=False, pipeline_order=pipeline_order) as cluster:
        if two_proxies:
            compare_two_proxies(cluster, rounds, seconds)
            return
        ours = Server(cluster.proxy.port, [process.pid for process in cluster.processes])
        table = Comparison("Against twemproxy: request, clients, pipeline", rounds)
        with twemproxy() as peer, ours.connect() as client:
            client.script_load(SCRIPT)
            for server in (ours, peer):
                load(server, MSET, count=keys, keys=keys, pipeline=100, clients=10)
            for name, (command, shapes) in (OTHER_ROWS if other_shapes else ROWS).items():
                for clients, pipeline in shapes:
                    if only in (row := f"{name}, {clients}, {pipeline}"):
                        used = 1000 if "KB" in name else keys
                        measure = for_about(seconds, command, clients, pipeline, used)
                        table.add(row, ours, peer, measure)
        table.show()


if __name__ == "__main__":
    run(main)
