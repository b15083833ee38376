"""The longest that any command waits while a node grows, compacts its log and expires keys."""

import socket
import time
from collections.abc import Callable, Iterator

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, Server, Table, start

BATCH = 100
VALUE = b"v" * 64


def sets(name: bytes, keys: int, options: bytes = b"") -> Iterator[bytes]:
    for first in range(0, keys, BATCH):
        numbers = range(first, first + BATCH)
        yield b"".join(b"SET %b:%012d %b %b\r\n" % (name, n, VALUE, options) for n in numbers)


def sets_until(is_done: Callable[[], bool], keys: int) -> Iterator[bytes]:
    while True:
        for number, batch in enumerate(sets(b"key", keys)):
            if number % 100 == 0 and is_done():
                return
            yield batch


def longest_wait(server: Server, batches: Iterator[bytes]) -> float:
    """One client sends each batch as soon as the last is answered. Batches are timed whole."""
    longest, answer = 0.0, b"+OK\r\n" * BATCH
    with socket.create_connection((HOST, server.port)) as client:
        for batch in batches:
            started = time.perf_counter()
            client.sendall(batch)
            assert client.recv(len(answer), socket.MSG_WAITALL) == answer
            longest = max(longest, time.perf_counter() - started)
    return longest


def measure(server: Server, keys: int, expiring: int) -> dict[str, float]:
    waits = {f"growing to {keys:,} keys": longest_wait(server, sets(b"key", keys))}
    with server.connect() as client:

        def is_compacted() -> bool:
            return not client.info("persistence")["aof_rewrite_in_progress"]

        longest_wait(server, sets_until(is_compacted, keys))
        started = time.perf_counter()
        client.bgrewriteaof()
        asking = time.perf_counter() - started
        waits["compacting them"] = max(asking, longest_wait(server, sets_until(is_compacted, keys)))
        deadline = time.time() + 2 + expiring / 100_000
        longest_wait(server, sets(b"brief", expiring, b"PXAT %d" % (deadline * 1000)))
        assert client.dbsize() == keys + expiring, "the keys began to expire too early"
        waits[f"expiring {expiring:,} more at once"] = longest_wait(
            server, sets_until(lambda: client.dbsize() == keys, keys)
        )
    return waits


def main(keys: int = 5_000_000, expiring: int = 1_000_000) -> None:
    with start(SLOTWISE, durability="async") as server:
        ours = measure(server, keys, expiring)
    with start(REDIS, appendonly="yes") as server:
        theirs = measure(server, keys, expiring)
    table = Table("longest wait while", "ms", "Redis ms")
    for name, wait in ours.items():
        table.add_row(name, f"{wait * 1000:.1f}", f"{theirs[name] * 1000:.1f}")
    table.show()


if __name__ == "__main__":
    run(main)
