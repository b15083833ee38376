"""Requests that span shards beside the same requests on one shard, through the proxy."""

import random
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from batches import Batch, drive
from cyclopts import run
from harness import SLOTWISE, Comparison, Sample, Server, start

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.local.cluster import LocalCluster

SHARDS = 3
RANDOM_BATCHES = 200
SCANNED_KEYS = 80_000
TRANSFER = b"redis.call('decr', KEYS[1]) return redis.call('incr', KEYS[2])"
SWEEP = """local cursor, deleted = '0', 0
repeat
  local page = redis.call('scan', cursor, 'count', 1000)
  for _, key in ipairs(page[2]) do
    if key:sub(1, 1) == '1' then deleted = deleted + redis.call('del', key) end
  end
  cursor = page[1]
until cursor == '0'
return deleted"""


def multi(keys: list[bytes]) -> list[Batch]:
    return [[[b"MULTI"], *([b"INCR", key] for key in keys), [b"EXEC"]]]


def mget(keys: list[bytes]) -> list[Batch]:
    return [[[b"MGET", *keys]]]


def script(keys: list[bytes]) -> list[Batch]:
    return [[[b"EVAL", TRANSFER, b"2", *keys]]]


def move(keys: list[bytes]) -> list[Batch]:
    return [[[b"RPOPLPUSH", *keys]], [[b"RPOPLPUSH", *reversed(keys)]]]


def intersect(keys: list[bytes]) -> list[Batch]:
    return [[[b"SINTER", *keys]]]


class Case(NamedTuple):
    batches: Callable[[list[bytes]], list[Batch]]
    keys: int
    # Whether all clients use the same keys.
    is_hot: bool
    # The command that fills each key, and with how many items.
    fill: tuple[str, int] | None = None


CASES = {
    "MULTI of 2": Case(multi, 2, False),
    "MGET of 10": Case(mget, 10, False),
    "script of 2": Case(script, 2, False),
    "MULTI of 2, hot keys": Case(multi, 2, True),
    "script of 2, hot keys": Case(script, 2, True),
    "RPOPLPUSH, hot short lists": Case(move, 2, True, ("RPUSH", 50)),
    "RPOPLPUSH, hot long lists": Case(move, 2, True, ("RPUSH", 10_000)),
    "SINTER, hot small sets": Case(intersect, 2, True, ("SADD", 10)),
}


def key_on(shard: int, stem: str) -> bytes:
    names = (f"{stem}:{number}".encode() for number in count())
    return next(name for name in names if key_slot(name) * SHARDS // SLOT_COUNT == shard % SHARDS)


def keys_of(group: int, keys: int, spread: bool) -> list[bytes]:
    return [key_on(group + index * spread, f"{group}:{index}") for index in range(keys)]


def main(rounds: int = 3, seconds: float = 3.0, replicas: int = 1, only: str = "") -> None:
    """CPU figures are those of the proxy and all nodes together."""
    table = Comparison("Keys on several shards against keys on one", rounds)
    with LocalCluster(SHARDS, replicas, relays=False) as cluster:
        pids = [process.pid for process in cluster.processes]
        across, within = Server(cluster.proxy.port, pids), Server(cluster.proxy.port, pids)
        for name, case in CASES.items():
            if only in name:
                table.add(name, across, within, partial(_measure, case, across, seconds))
        if only in (name := "SCAN and DEL in a script, against one node"):
            with start(SLOTWISE) as node:
                table.add(name, across, node, _sweep)
    table.show()


def _measure(case: Case, across: Server, seconds: float, server: Server) -> Sample:
    def batches_of(client: int) -> list[Batch]:
        groups = [0] if case.is_hot else random.sample(range(50_000), RANDOM_BATCHES // case.keys)
        all_keys = (keys_of(group, case.keys, server is across) for group in groups)
        return [batch for keys in all_keys for batch in case.batches(keys)]

    with server.connect() as client:
        client.flushall()
        for key in keys_of(0, case.keys, server is across) if case.fill else ():
            client.execute_command(case.fill[0], key, *range(case.fill[1]))
    return drive(server, batches_of, seconds)


def _sweep(server: Server) -> Sample:
    """Its figures are for each key that is scanned."""
    with server.connect() as client:
        client.flushall()
        for first in range(0, SCANNED_KEYS, 1000):
            client.mset({f"{number % 2}:{number}": 1 for number in range(first, first + 1000)})
        started, cpu = time.perf_counter(), server.cpu_seconds()
        if client.eval(SWEEP, 0) != SCANNED_KEYS // 2:
            raise RuntimeError("The script missed keys")
        seconds, cpu = time.perf_counter() - started, server.cpu_seconds() - cpu
        return Sample(SCANNED_KEYS / seconds, cpu / SCANNED_KEYS * 1e6)


if __name__ == "__main__":
    run(main)
