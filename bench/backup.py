"""What `slotwise backup --follow` costs a cluster, how far it lags, and how long a restore takes.

python bench/backup.py [WRITES]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import SLOTWISE, Sample, Server, load

from slotwise import LocalCluster

ROUNDS = 5
COMMAND = SLOTWISE[:-1]


@contextmanager
def following(directory: Path, address: str) -> Iterator[subprocess.Popen[str]]:
    command = [*COMMAND, "backup", str(directory), "--follow", "--address", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            next(line for line in process.stdout if "in sync" in line)
            yield process
        finally:
            process.terminate()


def main(writes: int) -> None:
    with LocalCluster(3, 1, relays=False) as cluster, tempfile.TemporaryDirectory() as folder:
        server = Server(cluster.proxy.port, [process.pid for process in cluster.processes])

        def write() -> Sample:
            return load(server, ["SET", "key:__rand_int__", "value"], count=writes, pipeline=16)

        write()
        rounds = []
        for number in range(ROUNDS):
            alone, directory = write(), Path(folder, str(number))
            with following(directory, cluster.url) as process:
                backup = Server(0, [process.pid])
                before, followed = backup.cpu_seconds(), write()
                own, ended = (backup.cpu_seconds() - before) / writes * 1e6, time.monotonic()
            stopping = time.monotonic() - ended
            shares = followed.rate / alone.rate, followed.cpu_microseconds / alone.cpu_microseconds
            rounds.append((*shares, own, stopping))
        began = time.monotonic()
        restore = ["restore", str(directory), "--flush", "--address", cluster.url]
        subprocess.run([*COMMAND, *restore], check=True, stdout=subprocess.DEVNULL)
        restoring = time.monotonic() - began
    rate, cpu, own, stopping = map(statistics.median, zip(*rounds, strict=True))
    print(f"While followed: {rate:.2f}x the write rate, and {cpu:.2f}x the cluster's CPU per write")
    print(f"The backup: {own:.2f} µs of CPU per write; {stopping:.2f} s to catch up and exit")
    print(f"Restoring 100,000 keys and {writes:,} writes: {restoring:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
