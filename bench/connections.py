"""A node with many idle connections beside one with none, and what those connections cost."""

import resource
import socket
import time
from contextlib import ExitStack
from functools import partial

from cyclopts import run
from get_set import COMMANDS
from harness import HOST, SLOTWISE, Comparison, Server, load, start


def main(rounds: int = 7, idle: int = 10_000) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    table = Comparison(f"With {idle:,} idle connections against without", rounds)
    settings = {"durability": "async", "maxclients": idle + 100}
    with ExitStack() as stack:
        crowded, alone = (stack.enter_context(start(SLOTWISE, **settings)) for _ in range(2))
        before = crowded.resident_bytes()
        for _ in range(idle):
            client = stack.enter_context(socket.create_connection((HOST, crowded.port)))
            client.sendall(b"PING\r\n")
            assert client.recv(64) == b"+PONG\r\n"
        print(f"Each takes {(crowded.resident_bytes() - before) / idle / 1000:.1f} KB")
        print(f"At rest the node uses {_share(crowded):.1%} of a core, against {_share(alone):.1%}")
        for pipeline, count in ((16, 400_000), (1, 40_000)):
            for name, command in COMMANDS.items():
                measure = partial(load, command=command, count=count, pipeline=pipeline)
                table.add(f"{name}, pipeline {pipeline}", crowded, alone, measure)
    table.show()


def _share(server: Server, seconds: float = 3.0) -> float:
    before = server.cpu_seconds()
    time.sleep(seconds)
    return (server.cpu_seconds() - before) / seconds


if __name__ == "__main__":
    run(main)
