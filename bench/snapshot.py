"""What BGSAVE costs under write load, and how long a start from its dump.rdb takes."""

import subprocess
import tempfile
import threading
import time

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, Server, Table, load, start

VALUE = "v" * 16
_FILL_BATCH = 250_000
# For each shape of data, the write that both builds it and runs during the snapshot.
SHAPES = {
    "strings": ["SET", "key:__rand_int__", VALUE],
    "strings in one slot": ["SET", "{one}:__rand_int__", VALUE],
    "one hash": ["HSET", "hash", "__rand_int__", VALUE],
    "one sorted set": ["ZADD", "zset", "__rand_int__", "__rand_int__"],
}


def fill(server: Server, command: list[str], keys: int) -> None:
    line = " ".join(command).replace("{", "{{").replace("}", "}}") + "\r\n"
    line = line.replace("__rand_int__", "{0:012}")
    program = ["redis-cli", "-h", HOST, "-p", str(server.port), "--pipe"]
    for first in range(0, keys, _FILL_BATCH):
        lines = "".join(map(line.format, range(first, min(first + _FILL_BATCH, keys))))
        subprocess.run(program, input=lines, text=True, check=True, stdout=subprocess.DEVNULL)


def save_under_load(
    server: Server, command: list[str], keys: int, start: str = "BGSAVE"
) -> tuple[float, float]:
    """The longest wait for a reply in seconds, and the most memory added, as a share."""
    stop = threading.Event()
    before = peak = server.resident_bytes()

    def write() -> None:
        nonlocal peak
        while not stop.is_set():
            load(server, command, count=50_000, pipeline=4, keys=keys)
            peak = max(peak, server.resident_bytes())

    writer = threading.Thread(target=write)
    writer.start()
    longest = 0.0
    with server.connect() as client:
        started = time.perf_counter()
        client.execute_command(start)
        while True:
            info = client.info("persistence")
            longest = max(longest, time.perf_counter() - started)
            started = time.perf_counter()
            if not (info["rdb_bgsave_in_progress"] or info["aof_rewrite_in_progress"]):
                break
    stop.set()
    writer.join()
    return longest, peak / before - 1


def start_seconds(program: list[str], directory: str) -> float:
    started = time.perf_counter()
    with start(program, directory, appendonly="no", save=""):
        return time.perf_counter() - started


def main(keys: int = 1_000_000) -> None:
    columns = "", "longest wait ms", "memory added", "start s", "Redis start s"
    table = Table(*columns, title=f"{keys:,} keys or members")
    for name, command in SHAPES.items():
        with tempfile.TemporaryDirectory(prefix="slotwise-bench-") as directory:
            with start(SLOTWISE, directory, appendonly="no", save="") as server:
                fill(server, command, keys)
                longest, added = save_under_load(server, command, keys)
            starts = [f"{start_seconds(program, directory):.2f}" for program in (SLOTWISE, REDIS)]
        table.add_row(name, f"{longest * 1000:.1f}", f"{added:.0%}", *starts)
    table.show()


if __name__ == "__main__":
    run(main)
