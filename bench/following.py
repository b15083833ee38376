"""What `backup --follow` and `export --follow` cost a cluster, and how long a restore takes.

Both commands, and the Redis that is fed, share the cluster's cores here. So the cluster's CPU per
write shows their cost where they run on another machine.
"""

import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cyclopts import run
from harness import HOST, PROGRAM, REDIS, Sample, Server, load, start

from slotwise import LocalCluster

ROUNDS = 5


def while_following(words: list[str], write: Callable[[], Sample]) -> tuple[Sample, float, float]:
    """Also the command's CPU seconds, and how long it takes from the last write to its exit."""
    with subprocess.Popen([*PROGRAM, *words, "--follow"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            next(line for line in process.stdout if b"in sync" in line)
            follower = Server(0, [process.pid])
            before, sample = follower.cpu_seconds(), write()
            own, ended = follower.cpu_seconds() - before, time.monotonic()
        finally:
            process.send_signal(signal.SIGINT)
        said = process.stdout.read()
    assert process.returncode == 0 and b"Gap" not in said and b"again" not in said, said
    return sample, own, time.monotonic() - ended


def main(writes: int = 500_000) -> None:
    results: dict[str, list[tuple[float, ...]]] = {"backup": [], "export": []}
    with (
        LocalCluster(3, 1, relays=False) as cluster,
        start(REDIS) as redis,
        tempfile.TemporaryDirectory() as folder,
    ):
        server = Server(cluster.proxy.port, [process.pid for process in cluster.processes])
        address = ["--address", cluster.url]

        def write() -> Sample:
            return load(server, ["SET", "key:__rand_int__", "value"], count=writes, pipeline=16)

        write()
        for number in range(ROUNDS):
            directory = str(Path(folder, str(number)))
            backup = while_following(["backup", directory, *address], write)
            alone = write()
            target = f"redis://{HOST}:{redis.port}"
            export = while_following(["export", target, "--flush", *address], write)
            for name, (sample, own, stopping) in ("backup", backup), ("export", export):
                shares = sample.rate / alone.rate, sample.cpu_microseconds / alone.cpu_microseconds
                results[name].append((*shares, own / writes * 1e6, stopping))
        began, restore = time.monotonic(), [*PROGRAM, "restore", directory, "--flush", *address]
        subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
        restoring = time.monotonic() - began
    print(f"Alone: {alone.rate:,.0f} writes a second, at {alone.cpu_microseconds:.1f} µs of CPU")
    for name, rounds in results.items():
        rate, cpu, own, stopping = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: {rate:.2f}x the write rate, {cpu:.2f}x the cluster's CPU per write, "
            f"{own:.1f} µs of its own, {stopping:.2f} s to catch up and exit"
        )
    print(f"Restoring up to 100,000 keys and {writes:,} writes: {restoring:.1f} s")


if __name__ == "__main__":
    run(main)
