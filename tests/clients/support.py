"""The programs that use the client libraries, and a view of the cluster from its nodes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.processes import Connection, program, wait_until

PROGRAMS = Path(__file__).parent / "programs"
LIBRARIES = {
    "redis-py": "redis_py.py",
    "valkey-glide": "valkey_glide.py",
    "ioredis": "ioredis.js",
    "node-redis": "node_redis.js",
}


def command_for(file):
    if file.endswith(".js"):
        return [program("node"), str(PROGRAMS / file)]
    return [sys.executable, "-m", f"tests.clients.programs.{Path(file).stem}"]


class Program:
    """A process and its children. Its errors go to the test's own, where pytest shows them."""

    def __init__(self, command, output, environment):
        self._output = output
        self._records = []
        with output.open("wb") as file:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=file,
                env=os.environ | environment,
                process_group=0,
            )

    @property
    def is_running(self):
        return self._process.poll() is None

    def output(self):
        return self._output.read_text()

    def records(self):
        """The whole lines that it has printed so far, each of them JSON."""
        unread = self.output().split("\n")[len(self._records) : -1]
        self._records += map(json.loads, unread)
        return self._records

    def send_line(self):
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()

    def finish(self):
        """Close its input, and expect it to end well."""
        self._process.stdin.close()
        assert self._process.wait(60) == 0

    def kill(self):
        if self.is_running:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.stdin.close()
        self._process.wait()


def celery_worker(launch, url):
    return launch(
        *(sys.executable, "-m", "celery", "--app", "tests.clients.programs.celery_app", "worker"),
        CELERY_BROKER_URL=url,
        CELERY_RESULT_BACKEND=url,
    )


def rq_worker(launch, url, *queues):
    return launch(sys.executable, "-m", "rq.cli", "worker", "--url", url, *queues)


def shards_holding(cluster, pattern, db=0):
    """How many primaries, each asked directly, hold a key that matches."""
    with Connection(cluster.proxy.port + 1) as proxy:
        ports = {primary[1] for _, _, primary, *_ in proxy("CLUSTER", "SLOTS")}
    count = 0
    for port in ports:
        with Connection(port) as node:
            assert node("SELECT", db) == b"OK"
            count += len(node("KEYS", pattern)) > 0
    return count


def wait_for_blocked_clients(cluster, count):
    with cluster.connect(cluster.proxy) as client:
        wait_until(lambda: client.info("clients")["blocked_clients"] >= count, "idle workers")
