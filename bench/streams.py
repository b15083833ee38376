"""Streams, bitmaps and HyperLogLog beside Redis: memory, and cost as a stream grows.

Run `python -m bench.streams [ENTRIES ...]`.
"""

import sys
from functools import partial

from bench.harness import REDIS, SLOTWISE, Comparison, Server, load, start

CALLS = 100_000
PIPELINE = 16
# __rand_int__ is below the number of entries, so as an id it names an entry.
COMMANDS = [
    "XRANGE stream __rand_int__ + COUNT 10",
    "XREVRANGE stream __rand_int__ - COUNT 10",
    "XPENDING stream group __rand_int__ + 10",
    "XCLAIM stream group other 0 __rand_int__",
    "XACK stream group __rand_int__",
    "XADD stream * sensor __rand_int__",
    "XREADGROUP GROUP group consumer COUNT 1 STREAMS stream >",
    "SETBIT bits:__rand_int__ 100 1",
    "BITFIELD bits:__rand_int__ INCRBY u8 8 1",
    "PFADD sketch __rand_int__",
    "PFCOUNT sketch",
]


def fill(server: Server, entries: int) -> tuple[float, float]:
    """Returns the bytes that an entry takes, and that it takes besides while it is pending."""
    with server.connect() as client:
        empty = server.resident_bytes()
        pipeline = client.pipeline(transaction=False)
        for number in range(1, entries + 1):
            pipeline.xadd("stream", {"sensor": number}, id=number)
            if number % 1000 == 0 or number == entries:
                pipeline.execute()
        filled = server.resident_bytes()
        client.xgroup_create("stream", "group", "0")
        while client.xreadgroup("group", "consumer", {"stream": ">"}, count=1000):
            pass
    return (filled - empty) / entries, (server.resident_bytes() - filled) / entries


def compare(entries: int) -> None:
    with start(SLOTWISE, durability="async") as ours, start(REDIS, appendonly="yes") as peer:
        for name, server in (("Slotwise", ours), ("Redis", peer)):
            stored, pending = fill(server, entries)
            print(f"{name}: {stored:.0f} bytes an entry, and {pending:.0f} more while pending")
        comparison = Comparison(f"{entries:,} entries, pipeline {PIPELINE}", rounds=1)
        for command in COMMANDS:
            run = partial(
                load, command=command.split(), count=CALLS, pipeline=PIPELINE, keys=entries
            )
            comparison.add(command.split()[0], ours, peer, run)
        comparison.show()


if __name__ == "__main__":
    for size in sys.argv[1:] or ["100000", "1000000"]:
        compare(int(size))
