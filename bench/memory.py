"""The resident memory that a million keys or items take, beside Redis."""

import subprocess
from collections.abc import Callable

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, Table, start, start_sharded


def _hash(n: int) -> str:
    return (
        f"HSET user:{n:011} name user{n} mail u{n}@example.org age {n % 90} plan free seen {n * 7}"
    )


def _mixed(n: int) -> str:
    return (
        f"SET text:{n:011} {n:032}",
        _hash(n),
        f"RPUSH list:{n:011} " + " ".join(f"item{n + step}" for step in range(5)),
        f"SADD set:{n:012} " + " ".join(f"tag{n + step}" for step in range(5)),
        f"ZADD zset:{n:011} " + " ".join(f"{step}.5 member{n + step}" for step in range(5)),
        f"XADD stream:{n:09} * sensor {n % 100} reading {n * 31}",
    )[n % 6]


SHAPES: dict[str, Callable[[int], str]] = {
    "64-byte strings": lambda n: f"SET key:{n:012} {n:064}",
    "64-byte strings with expiry": lambda n: f"SET key:{n:012} {n:064} EX 9000",
    "five-field hashes": _hash,
    "tiny keys": lambda n: f"SET k:{n} {n % 1000}",
    "the fields of those hashes as keys": lambda n: (
        f"MSET {{{n:09}}}user:name user{n} {{{n:09}}}user:mail u{n}@example.org {{{n:09}}}user:age"
        f" {n % 90} {{{n:09}}}user:plan free {{{n:09}}}user:seen {n * 7}"
    ),
    "small keys of six types": _mixed,
    "one sorted set": lambda n: f"ZADD zset {n * 7919 % 1000003}.5 member:{n:09}",
    "one list": lambda n: f"RPUSH list element:{n:08}",
    "one stream": lambda n: f"XADD stream * sensor {n % 100} reading {n * 31}",
}


def main(items: int = 1_000_000, sharded: bool = False, only: str = "") -> None:
    """With --sharded both run in cluster mode. --only takes the rows whose names contain it."""
    columns = ("growth MB", "Redis", "ratio", "whole process MB", "Redis", "ratio", "counted MB")
    table = Table("", *columns)
    for name, request in SHAPES.items():
        if only in name:
            requests = "".join(f"{request(number)}\r\n" for number in range(items)).encode()
            growth, whole, counted = _measure(SLOTWISE, sharded, requests)
            their_growth, their_whole, _ = _measure(REDIS, sharded, requests)
            cells = *_compared(growth, their_growth), *_compared(whole, their_whole)
            table.add_row(name, *cells, f"{counted / 1e6:.0f}")
    table.show()


def _compared(ours: int, theirs: int) -> tuple[str, str, str]:
    return f"{ours / 1e6:.0f}", f"{theirs / 1e6:.0f}", f"{ours / theirs:.2f}"


def _measure(command: list[str], sharded: bool, requests: bytes) -> tuple[int, int, int]:
    """The growth of the resident size, that size, and `used_memory`."""
    starting = start_sharded if sharded else start
    with starting(command, appendonly="no") as server, server.connect() as client:
        empty = server.resident_bytes()
        pipe = ["redis-cli", "-h", HOST, "-p", str(server.port), "--pipe"]
        subprocess.run(pipe, input=requests, check=True, capture_output=True)
        whole = server.resident_bytes()
        return whole - empty, whole, client.info("memory")["used_memory"]


if __name__ == "__main__":
    run(main)
