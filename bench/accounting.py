"""How `used_memory` compares with the real growth of the process, for each shape of data."""

import random
import sys
from collections.abc import Callable

from cyclopts import run
from harness import SLOTWISE, Table, start

TOLERANCE = 0.25
BATCH = 500
# The first requests also grow buffers and load code, which would outweigh the most compact shapes.
WARM_UP = 10 * BATCH

Request = tuple[object, ...]

# For each type: the request that adds item number `n` to a key.
TYPES: dict[str, Callable[[str, int], Request]] = {
    "list": lambda key, n: ("RPUSH", key, f"element:{n:08}"),
    "set": lambda key, n: ("SADD", key, f"member:{n:08}"),
    "hash": lambda key, n: ("HSET", key, f"field:{n:08}", f"value:{n:012}"),
    "hash with expiry": lambda key, n: ("HSETEX", key, "EX", 9000, "FIELDS", 1, f"f:{n:08}", n),
    "sorted set": lambda key, n: ("ZADD", key, random.random(), f"member:{n:08}"),
    "stream": lambda key, n: ("XADD", key, "*", "sensor", n % 100, "reading", f"{n:012}"),
    "appended string": lambda key, n: ("APPEND", key, "x" * 100),
}


def shapes() -> dict[str, Callable[[int], Request]]:
    def spread(add: Callable[[str, int], Request], size: int) -> Callable[[int], Request]:
        return lambda n: add(f"key:{n // size:08}", n)

    found: dict[str, Callable[[int], Request]] = {
        "strings of 16 B": lambda n: ("SET", f"key:{n:08}", "x" * 16),
        "strings of 1 kB": lambda n: ("SET", f"key:{n:08}", "x" * 1000),
        "strings with expiry": lambda n: ("SET", f"key:{n:08}", "x" * 64, "EX", 9000),
        "list of single digits": lambda n: ("RPUSH", "key", n % 10),
        "strings in one slot": lambda n: ("SET", f"{{key}}:{n:08}", "x" * 64),
    }
    for name, add in TYPES.items():
        for size in (1, 8, 200, 10**9):
            found[f"{name}, {'one key' if size == 10**9 else f'{size} a key'}"] = spread(add, size)
    return found


def measure(request: Callable[[int], Request], items: int) -> tuple[int, int]:
    """The growth of `used_memory`, and of the process."""
    with start(SLOTWISE, appendonly="no") as server, server.connect() as client:
        for first in range(0, WARM_UP + items, BATCH):
            if first == WARM_UP:
                counted, resident = client.info("memory")["used_memory"], server.resident_bytes()
            pipeline = client.pipeline(transaction=False)
            for number in range(first, first + BATCH):
                pipeline.execute_command(*request(number))
            pipeline.execute()
        return client.info("memory")["used_memory"] - counted, server.resident_bytes() - resident


def main(items: int = 300_000, only: str = "") -> None:
    """--only takes the rows whose names contain it."""
    table = Table("shape", "counted B/item", "real B/item", "ratio")
    ratios = []
    for name, request in shapes().items():
        if only in name:
            counted, real = measure(request, items)
            ratios.append(counted / real)
            per_item = (f"{size / items:.0f}" for size in (counted, real))
            table.add_row(name, *per_item, f"{ratios[-1]:.2f}")
    table.show()
    sys.exit(any(abs(ratio - 1) > TOLERANCE for ratio in ratios))


if __name__ == "__main__":
    run(main)
