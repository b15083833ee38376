"""Requests that span shards beside the same requests on one shard, through the proxy."""

from collections.abc import Callable
from functools import partial
from itertools import count

from batches import Batch, drive
from cyclopts import run
from harness import Comparison, Sample, Server

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.local.cluster import LocalCluster

SHARDS = 3
TRANSFER = b"redis.call('decr', KEYS[1]) return redis.call('incr', KEYS[2])"


def multi(keys: list[bytes]) -> Batch:
    return [[b"MULTI"], *([b"INCR", key] for key in keys), [b"EXEC"]]


def mget(keys: list[bytes]) -> Batch:
    return [[b"MGET", *keys]]


def script(keys: list[bytes]) -> Batch:
    return [[b"EVAL", TRANSFER, b"2", *keys]]


# Each has its requests, its number of keys, and whether all clients use the same keys.
CASES = {
    "MULTI of 2": (multi, 2, False),
    "MGET of 10": (mget, 10, False),
    "script of 2": (script, 2, False),
    "MULTI of 2, hot keys": (multi, 2, True),
    "script of 2, hot keys": (script, 2, True),
}


def key_on(shard: int, stem: str) -> bytes:
    names = (f"{stem}:{number}".encode() for number in count())
    return next(name for name in names if key_slot(name) * SHARDS // SLOT_COUNT == shard % SHARDS)


def keys_of(client: int, keys: int, spread: bool) -> list[bytes]:
    return [key_on(client + index * spread, f"{client}:{index}") for index in range(keys)]


def main(rounds: int = 3, seconds: float = 3.0, replicas: int = 1, only: str = "") -> None:
    """CPU figures are those of the proxy and all nodes together."""
    table = Comparison("Keys on several shards against keys on one", rounds)
    with LocalCluster(SHARDS, replicas, relays=False) as cluster:
        pids = [process.pid for process in cluster.processes]
        across, within = Server(cluster.proxy.port, pids), Server(cluster.proxy.port, pids)
        for name, case in CASES.items():
            if only in name:
                table.add(name, across, within, partial(_measure, case, across, seconds))
    table.show()


def _measure(
    case: tuple[Callable[[list[bytes]], Batch], int, bool],
    across: Server,
    seconds: float,
    server: Server,
) -> Sample:
    build, keys, is_hot = case

    def batches_of(client: int) -> list[Batch]:
        return [build(keys_of(0 if is_hot else client, keys, server is across))]

    return drive(server, batches_of, seconds)


if __name__ == "__main__":
    run(main)
