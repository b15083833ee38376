"""The resident memory of a whole process that holds a million keys or items, beside Redis."""

import subprocess
from collections.abc import Callable

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, start
from rich import box
from rich.console import Console
from rich.table import Table

SHAPES: dict[str, Callable[[int], str]] = {
    "64-byte strings": lambda n: f"SET key:{n:012} {n:064}",
    "64-byte strings with expiry": lambda n: f"SET key:{n:012} {n:064} EX 9000",
    "five-field hashes": lambda n: (
        f"HSET user:{n:011} name user{n} mail u{n}@example.org age {n % 90} plan free seen {n * 7}"
    ),
    "their fields as keys": lambda n: (
        f"MSET user:{n:011}:name user{n} user:{n:011}:mail u{n}@example.org user:{n:011}:age"
        f" {n % 90} user:{n:011}:plan free user:{n:011}:seen {n * 7}"
    ),
    "one sorted set": lambda n: f"ZADD zset {n * 7919 % 1000003}.5 member:{n:09}",
    "one list": lambda n: f"RPUSH list element:{n:08}",
    "one stream": lambda n: f"XADD stream * sensor {n % 100} reading {n * 31}",
}


def main(items: int = 1_000_000) -> None:
    table = Table("", "MB", "Redis MB", "ratio", box=box.MARKDOWN)
    for name, request in SHAPES.items():
        requests = "".join(f"{request(number)}\r\n" for number in range(items)).encode()
        ours, theirs = (_resident_after(command, requests) for command in (SLOTWISE, REDIS))
        table.add_row(name, f"{ours / 1e6:.0f}", f"{theirs / 1e6:.0f}", f"{ours / theirs:.2f}")
    Console().print(table)


def _resident_after(command: list[str], requests: bytes) -> int:
    with start(command, appendonly="no") as server:
        pipe = ["redis-cli", "-h", HOST, "-p", str(server.port), "--pipe"]
        subprocess.run(pipe, input=requests, check=True, capture_output=True)
        return server.resident_bytes()


if __name__ == "__main__":
    run(main)
