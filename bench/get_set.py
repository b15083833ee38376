"""GET and SET on one node, beside Redis with its AOF on: 50 clients, 64-byte values."""

from functools import partial

from cyclopts import run
from harness import REDIS, SLOTWISE, Comparison, load, start, start_sharded

COMMANDS = {
    "SET": ["SET", "key:__rand_int__", "v" * 64],
    "GET": ["GET", "key:__rand_int__"],
}


def main(rounds: int = 7, keys: int = 100_000, cluster: bool = False) -> None:
    """With --cluster, both servers run in cluster mode and own every slot."""
    begin = start_sharded if cluster else start
    table = Comparison("--durability async against appendonly yes", rounds)
    with begin(SLOTWISE, durability="async") as ours, begin(REDIS, appendonly="yes") as peer:
        for pipeline, count in ((16, 400_000), (1, 40_000)):
            for name, command in COMMANDS.items():
                measure = partial(load, command=command, count=count, pipeline=pipeline, keys=keys)
                table.add(f"{name}, pipeline {pipeline}", ours, peer, measure)
    table.show()


if __name__ == "__main__":
    run(main)
