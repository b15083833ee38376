"""Three shards become four while clients read and write: how long it takes, and what they see.

Redis is resharded by `redis-cli --cluster rebalance`, and Valkey by CLUSTER MIGRATESLOTS. Both keep
an AOF that is synced every second. The new nodes have joined before the clock starts.
"""

import random
import shutil
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import redis
from cyclopts import run
from harness import HOST, PROGRAM, REDIS, SLOTWISE, Table, start

from slotwise.cluster.slots import SLOT_COUNT, key_slot

SHARDS = 3
CLIENTS = 4
EDGES = [SLOT_COUNT * shard // SHARDS for shard in range(SHARDS + 1)]
QUARTER = SLOT_COUNT // (SHARDS + 1)

# For each shard, the ports of its primary and replicas. The last has no slots.
Shards = list[list[int]]


def connect(port: int) -> redis.Connection:
    return redis.Connection(host=HOST, port=port, protocol=2, socket_timeout=None)


def ask(connection: redis.Connection, *args: object) -> Any:
    connection.send_command(*args)
    return connection.read_response()


def once(port: int, *args: object) -> Any:
    connection = connect(port)
    try:
        return ask(connection, *args)
    finally:
        connection.disconnect()


def wait_until(condition: Callable[[], object]) -> None:
    while True:
        try:
            if condition():
                return
        except redis.ResponseError:
            pass
        time.sleep(0.01)


def is_formed(port: int, shards: Shards) -> bool:
    lines = once(port, "CLUSTER", "NODES")
    replicas = sum(len(ports) - 1 for ports in shards)
    return (
        (lines.count(b"master"), lines.count(b"slave")) == (len(shards), replicas)
        and b"cluster_state:ok" in once(port, "CLUSTER", "INFO")
        and b"master_link_status:down" not in once(port, "INFO", "replication")
    )


@contextmanager
def cluster(command: list[str], replicas: int) -> Iterator[Shards]:
    with ExitStack() as stack:
        ports = [
            stack.enter_context(start(command, cluster_enabled="yes", appendonly="yes")).port
            for _ in range((SHARDS + 1) * (replicas + 1))
        ]
        shards = [ports[index :: SHARDS + 1] for index in range(SHARDS + 1)]
        for index in range(SHARDS):
            once(ports[index], "CLUSTER", "ADDSLOTSRANGE", EDGES[index], EDGES[index + 1] - 1)
        for port in ports[1:]:
            once(port, "CLUSTER", "MEET", HOST, ports[0])
        for primary, *others in shards:
            name = once(primary, "CLUSTER", "MYID")
            for port in others:
                wait_until(lambda port=port, name=name: once(port, "CLUSTER", "REPLICATE", name))
        wait_until(lambda: all(is_formed(port, shards) for port in ports))
        yield shards


def first_owner(shards: Shards, slot: int) -> int:
    return shards[sum(slot >= edge for edge in EDGES[1:])][0]


def fill(shards: Shards, keys: int) -> None:
    by_slot = defaultdict(list)
    for number in range(keys):
        key = b"key:%012d" % number
        by_slot[key_slot(key)] += key, random.randbytes(64)
    for index, (port, *_) in enumerate(shards[:SHARDS]):
        with redis.Redis(HOST, port, socket_timeout=None) as client:
            pipeline = client.pipeline(transaction=False)
            for slot in by_slot.keys() & range(EDGES[index], EDGES[index + 1]):
                pipeline.execute_command("MSET", *by_slot[slot])
            pipeline.execute()


class Client(threading.Thread):
    """One request at a time. It follows MOVED and ASK, and that counts towards the wait."""

    def __init__(self, shards: Shards, keys: int) -> None:
        super().__init__(daemon=True)
        self.is_wanted = True
        self.waits: list[float] = []
        self.errors = 0
        self._keys = keys
        self._owners = [first_owner(shards, slot) for slot in range(SLOT_COUNT)]
        self._link = cache(connect)

    def run(self) -> None:
        while self.is_wanted:
            key = b"key:%012d" % random.randrange(self._keys)
            request = ("GET", key) if len(self.waits) % 2 else ("SET", key, random.randbytes(64))
            began = time.perf_counter()
            try:
                self.errors += self._send(key_slot(key), request) is None
            except redis.RedisError:
                self.errors += 1
            self.waits.append(time.perf_counter() - began)
            time.sleep(0.001)

    def _send(self, slot: int, request: tuple[object, ...]) -> Any:
        port = self._owners[slot]
        while True:
            try:
                return ask(self._link(port), *request)
            except redis.exceptions.MovedError as moved:
                port = self._owners[slot] = moved.port
            except redis.exceptions.AskError as asked:
                port = asked.port
                ask(self._link(port), "ASKING")


def by_slotwise(shards: Shards) -> None:
    command = [*PROGRAM, "cluster", "rebalance", "--address"]
    subprocess.run([*command, f"{HOST}:{shards[0][0]}"], check=True, stdout=subprocess.DEVNULL)


def by_redis_cli(shards: Shards) -> None:
    command = ["redis-cli", "--cluster", "rebalance", f"{HOST}:{shards[0][0]}"]
    subprocess.run([*command, "--cluster-use-empty-masters"], check=True, stdout=subprocess.DEVNULL)


def by_migrateslots(shards: Shards) -> None:
    target = once(shards[-1][0], "CLUSTER", "MYID")
    for index, (source, *_) in enumerate(shards[:SHARDS]):
        slots = EDGES[index], EDGES[index + 1] - QUARTER - 1
        once(source, "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", *slots, "NODE", target)

    def arrived() -> int:
        rows = once(shards[-1][0], "CLUSTER", "SLOTS")
        return sum(last + 1 - first for first, last, owner, *_ in rows if owner[2] == target)

    wait_until(lambda: arrived() == QUARTER)


def measure(
    command: list[str], reshard: Callable[[Shards], None], keys: int, replicas: int
) -> list[float]:
    """Seconds, keys moved, requests, errors, and the 99.9th percentile and longest wait in ms."""
    with cluster(command, replicas) as shards:
        fill(shards, keys)
        clients = [Client(shards, keys) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        began = time.perf_counter()
        reshard(shards)
        seconds = time.perf_counter() - began
        # The old owners may still be freeing what has left.
        time.sleep(1)
        for client in clients:
            client.is_wanted = False
            client.join()
        wait_until(lambda: sum(once(ports[0], "DBSIZE") for ports in shards) <= keys)
        sizes = [once(ports[0], "DBSIZE") for ports in shards]
    if sum(sizes) < keys:
        raise SystemExit(f"{keys - sum(sizes)} keys were lost")
    waits = sorted(1000 * wait for client in clients for wait in client.waits)
    errors = sum(client.errors for client in clients)
    return [seconds, sizes[-1], len(waits), errors, waits[len(waits) * 999 // 1000], waits[-1]]


def main(keys: int = 1_000_000, replicas: int = 1) -> None:
    """Valkey takes part if its server is on PATH."""
    contenders = {"Slotwise": (SLOTWISE, by_slotwise), "Redis": (REDIS, by_redis_cli)}
    if valkey := shutil.which("valkey-server"):
        contenders["Valkey"] = [valkey, *REDIS[1:]], by_migrateslots
    results = {name: measure(*contender, keys, replicas) for name, contender in contenders.items()}
    columns = "seconds", "keys moved", "requests", "errors", "p99.9 ms", "longest ms", "time ratio"
    table = Table("", *columns, title="From three shards to four")
    for name, figures in results.items():
        figures = [*figures, figures[0] / results["Slotwise"][0]]
        table.add_row(name, *(f"{round(figure, 2):,}" for figure in figures))
    table.show()


if __name__ == "__main__":
    run(main)
