"""Whether nodes and a proxy survive under a real memory limit, with no `maxmemory` set.

Each process gets a cgroup of its own, below that of this program, which needs root. Under cgroup v2
that parent must delegate `memory`. The exit code is 1 if the kernel has killed a process.
"""

import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import redis
from cyclopts import run
from harness import HOST, PROGRAM, SLOTWISE

from slotwise.local.ports import claim_free_ports
from slotwise.node.wire.reply import encode_request

_NODES = 3
_PATIENCE_SECONDS = 300


@contextmanager
def cgroup(name: str, limit: int) -> Iterator[Path]:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path.lstrip("/") for _, controllers, path in lines}
    is_v1 = "memory" in own
    parent = Path("/sys/fs/cgroup", *(["memory", own["memory"]] if is_v1 else [own[""]]))
    folder = Path(tempfile.mkdtemp(prefix=f"slotwise-{name}-", dir=parent))
    try:
        (folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(limit))
        yield folder
    finally:
        until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError


class Limited:
    def __init__(self, command: list[str], port: int, group: Path) -> None:
        self.port = port
        self.client = redis.Redis(HOST, port, retry=None, socket_timeout=_PATIENCE_SECONDS)
        enter = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
        self._command = ["sh", "-c", enter, str(group), *command, "--port", str(port)]
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def peak_megabytes(self) -> int:
        if self._process.poll() is not None:
            sys.exit(f"The process on port {self.port} has died")
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) // 1024


def fill(client: redis.Redis, size: int) -> None:
    """Until writes are refused. Reads and deletes must then still work."""
    batch = max(1, 200_000 // (size + 100))
    with suppress(redis.OutOfMemoryError):
        for first in count(0, batch):
            client.mset({f"{{k}}{n}": bytes(size) for n in range(first, first + batch)})
    if client.get("{k}0") != bytes(size) or client.delete("{k}1") != 1:
        sys.exit("A full node did not serve a read and a delete")


def thin_out(client: redis.Redis) -> None:
    """The few keys that stay keep the allocator from returning the others' memory."""
    size = client.dbsize()
    for first in range(0, size + 2, 1000):
        client.delete(*(f"{{k}}{n}" for n in range(first, first + 1000) if n % 100 != 99))


def crowd(port: int, request: bytes, clients: int = 200) -> None:
    """Clients that send this and read nothing."""
    with ExitStack() as stack:
        for _ in range(clients):
            with suppress(OSError):
                stack.enter_context(socket.create_connection((HOST, port), 5)).sendall(request)
        time.sleep(2)


def steps(nodes: list[Limited], proxy: Limited, root: Path) -> Iterator[str]:
    def copies() -> list[Limited]:
        return sorted(nodes, key=lambda node: node.client.role()[0] != b"master")

    def settle() -> None:
        until(lambda: sum(n.client.info().get("slave_in_sync", 0) for n in nodes) == _NODES - 1)

    settle()
    yield "idle"
    for size in (20, 1000, 2**20):
        thin_out(proxy.client)
        fill(proxy.client, size)
        yield f"full of values of {size:,} bytes"
        primary, replica, _ = copies()
        until(primary.client.bgrewriteaof)
        until(lambda primary=primary: not primary.client.info()["aof_rewrite_in_progress"])
        replica.kill()
        shutil.rmtree(root / str(replica.port))
        replica.start()
        settle()
        yield "a snapshot, and a full copy"
    primary = copies()[0]
    for server, name in ((proxy, "proxy"), (primary, "primary")):
        crowd(server.port, encode_request([b"GET", b"{k}0"]) * 20)
        crowd(server.port, encode_request([b"SET", b"{k}0", bytes(4 * 2**20)])[:-10])
        yield f"200 clients of the {name} with large replies unread, or requests unfinished"
    primary.kill()
    primary.start()
    settle()
    yield "a restart of the primary"


def main(megabytes: int = 200) -> None:
    first, claim = claim_free_ports(HOST, _NODES + 2)
    seeds = ["--seeds", ",".join(f"{HOST}:{first + index}" for index in range(_NODES))]
    with claim, ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-bench-")))

        def start(command: list[str], port: int) -> Limited:
            group = stack.enter_context(cgroup(str(port), megabytes * 2**20))
            process = Limited([*command, *seeds], port, group)
            stack.callback(process.kill)
            return process

        nodes = [
            start([*SLOTWISE, "--cluster-enabled", "yes", "--dir", str(root / str(port))], port)
            for port in range(first, first + _NODES)
        ]
        proxy = start([*PROGRAM, "proxy"], first + _NODES)
        print(f"Peak resident MB of the largest node and the proxy, of {megabytes} each, after:")
        for step in steps(nodes, proxy, root):
            largest = max(node.peak_megabytes() for node in nodes)
            print(f"{largest:5} {proxy.peak_megabytes():5}  {step}", flush=True)
        print(f"maxmemory was {nodes[0].client.info()['maxmemory'] >> 20} MB. Nothing was killed.")


if __name__ == "__main__":
    run(main)
