"""Jobs a second for Celery, RQ and BullMQ: through the proxy on three shards, and on one Redis.

Each producer adds jobs that do nothing, one by one, while workers run them. The clock stops at
the last result. `make test-clients` installs the libraries.
"""

import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import rq
from celery import Celery
from cyclopts import run
from harness import HOST, Server, Table, durable_redis

from slotwise import LocalCluster

HERE = Path(__file__).parent
WORKERS = 2
BULLMQ_CONCURRENCY = 8
POLL_SECONDS = 0.005
WARM_UP_JOBS = 20

Work = Callable[[int], None]

celery = Celery()


@celery.task(name="nothing")
def nothing() -> None:
    pass


@contextmanager
def running(*command: str, folder: Path = HERE, **environment: str) -> Iterator[subprocess.Popen]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, process_group=0, **pipes
    ) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition: Callable[[], bool], workers: subprocess.Popen) -> None:
    while not condition():
        if workers.poll() is not None:
            raise RuntimeError(f"{workers.args!r} stopped")
        time.sleep(POLL_SECONDS)


@contextmanager
def celery_jobs(server: Server) -> Iterator[Work]:
    url = f"redis://{HOST}:{server.port}"
    command = f"-m celery --quiet --app job_queues:celery worker --concurrency {WORKERS}".split()
    with (
        running(sys.executable, *command, CELERY_BROKER_URL=url, CELERY_RESULT_BACKEND=url) as pool,
        Celery(broker=url, backend=url) as producer,
    ):

        def work(count: int) -> None:
            results = [producer.send_task("nothing") for _ in range(count)]
            # Workers take jobs in order, so only the last few can be unfinished.
            wait_for(lambda: all(each.successful() for each in results[-WARM_UP_JOBS:]), pool)

        yield work


@contextmanager
def rq_jobs(server: Server) -> Iterator[Work]:
    url = f"redis://{HOST}:{server.port}"
    command = f"-m rq.cli worker-pool --quiet --num-workers {WORKERS} --url {url}".split()
    with running(sys.executable, *command) as pool, server.connect() as client:
        queue = rq.Queue(connection=client)

        def work(count: int) -> None:
            goal = client.zcard(queue.finished_job_registry.key) + count
            for _ in range(count):
                queue.enqueue("os.getpid")
            wait_for(lambda: client.zcard(queue.finished_job_registry.key) >= goal, pool)

        yield work


@contextmanager
def bullmq_jobs(producers: int, server: Server) -> Iterator[Work]:
    source = (HERE / "job_queues.js").read_text()
    numbers = map(str, (server.port, BULLMQ_CONCURRENCY, producers))
    command = ["node", "--input-type=module", "--eval", source, *numbers]
    with running(*command, folder=HERE.parent / "tests" / "clients") as program:

        def work(count: int) -> None:
            print(count, file=program.stdin)
            if not program.stdout.readline():
                raise RuntimeError("BullMQ stopped")

        yield work


LIBRARIES = {
    "Celery": celery_jobs,
    "RQ": rq_jobs,
    "BullMQ, 1 producer": partial(bullmq_jobs, 1),
    "BullMQ, 16 producers": partial(bullmq_jobs, 16),
}


def measure(library: Callable, server: Server, count: int) -> tuple[float, float]:
    """Jobs a second, and the server's CPU milliseconds for each."""
    with server.connect() as client:
        client.flushall()
    with library(server) as work:
        work(WARM_UP_JOBS)
        started, cpu = time.perf_counter(), server.cpu_seconds()
        work(count)
        return count / (time.perf_counter() - started), (server.cpu_seconds() - cpu) / count * 1000


def main(
    rounds: int = 3, jobs: int = 1000, replicas: int = 1, durability: str = "sync", only: str = ""
) -> None:
    """Redis has appendfsync always and a replica. CPU figures are those of all processes."""
    title = f"Three shards, --replicas {replicas} --durability {durability}, against one Redis"
    columns = "", "jobs/s", "Redis jobs/s", "ratio", "CPU ms", "Redis CPU ms"
    table = Table(*columns, title=title)
    with (
        LocalCluster(3, replicas, relays=False, durability=durability) as cluster,
        durable_redis() as peer,
    ):
        ours = Server(cluster.proxy.port, [process.pid for process in cluster.processes])
        for name, library in LIBRARIES.items():
            if only not in name:
                continue
            samples = [
                measure(library, ours, jobs) + measure(library, peer, jobs) for _ in range(rounds)
            ]
            rate, cpu, peer_rate, peer_cpu = map(statistics.median, zip(*samples, strict=True))
            fractions = (f"{figure:.2f}" for figure in (rate / peer_rate, cpu, peer_cpu))
            table.add_row(name, f"{rate:.0f}", f"{peer_rate:.0f}", *fractions)
    table.show()


if __name__ == "__main__":
    run(main)
