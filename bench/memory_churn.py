"""How far a node outgrows `maxmemory` while it evicts, and the kind of its values keeps changing.

Eviction is random, so some of each kind outlive the next, which is the worst for an allocator.
"""

import re
from pathlib import Path

from cyclopts import run
from harness import SLOTWISE, Server, load, start, start_sharded

_KEY = "key:__rand_int__"


def _string(size: int) -> tuple[str, list[str], int]:
    return f"strings of {size:,} bytes", ["SET", _KEY, "x" * size], size + 60


def _members(count: int, size: int) -> list[str]:
    return [f"{number:0{size}}" for number in range(count)]


# Each has a name, a request, and about how much memory that adds.
PHASES = [
    *map(_string, (20, 300, 1000, 100_000, 100)),
    ("sets of 10", ["SADD", f"set:{_KEY}", *_members(10, 10)], 200),
    _string(5000),
    ("sets of 200", ["SADD", f"large:{_KEY}", *_members(200, 20)], 22_000),
    _string(20_000),
    ("lists of 10", ["RPUSH", f"list:{_KEY}", *_members(10, 200)], 2800),
    _string(60),
]


def _megabytes(server: Server, field: str) -> float:
    status = Path(f"/proc/{server.pids[0]}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def main(megabytes: int = 200, sharded: bool = False, appendonly: str = "yes") -> None:
    limit, starting = megabytes * 2**20, start_sharded if sharded else start
    settings = {"maxmemory": limit, "maxmemory_policy": "allkeys-random", "appendonly": appendonly}
    with starting(SLOTWISE, **settings) as server:
        empty = _megabytes(server, "VmRSS")
        print(f"Peak resident size, less an empty node's {empty:.0f} MB, over maxmemory, after:")
        for name, request, size in PHASES:
            Path(f"/proc/{server.pids[0]}/clear_refs").write_text("5")  # Resets the peak.
            pipeline = max(1, min(64, 20_000 // size))
            load(server, request, count=2 * limit // size, pipeline=pipeline, keys=2**31 - 1)
            print(f"{(_megabytes(server, 'VmHWM') - empty) / megabytes:5.2f}  {name}", flush=True)


if __name__ == "__main__":
    run(main)
