"""A directory or a machine that a node cannot work with gets one line that says why."""

import contextlib
import errno
import os
import resource
import subprocess
import sys

import pytest

from slotwise.node.wire.errors import CommandError
from tests.support.processes import (
    Connection,
    ServerProcess,
    free_port,
    start_node,
    wait_until,
)

PONG = b"+PONG\r\n"


def node_after(preparation):
    """The command of a node whose process runs these statements first."""
    imports = "import os, resource, sys; from slotwise.node.server.main import main"
    script = f"{imports}; {preparation}; main(sys.argv[1:])"
    return [sys.executable, "-c", script]


def with_descriptors(limit):
    return node_after(f"resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))")


def refusal(command, directory):
    command = [*command, "--dir", directory, "--port", str(free_port())]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_a_directory_that_cannot_be_synced_is_refused(tmp_path):
    # A pipe's fsync fails as a directory's does on some shared folders.
    command = node_after("fsync = os.fsync; os.fsync = lambda _: fsync(os.pipe()[0])")
    line = refusal(command, tmp_path)
    assert str(tmp_path) in line and "the directory cannot be synced" in line


@pytest.mark.parametrize("limit", [4, 7, 10])
def test_too_few_descriptors_to_start(tmp_path, limit):
    assert "too many open files" in refusal(with_descriptors(limit), tmp_path).lower()


def test_connections_leave_descriptors_for_the_log(tmp_path):
    with ServerProcess(with_descriptors(64), tmp_path) as node, node.connect() as client:
        with contextlib.ExitStack() as stack:
            crowd = [stack.enter_context(node.connect()) for _ in range(100)]
            assert crowd[-1].socket.recv(1) == b""
            for number in range(10):
                assert client("SET", number, bytes(100_000)) == b"OK"
            assert client("SAVE") == b"OK"
        wait_until(lambda: answers(node))
    assert node.log.read_text().count("too many open files") == 1


def answers(node):
    with node.connect() as client:
        return client.raw("PING") == PONG


def wakings(node):
    with open(f"/proc/{node.process.pid}/status") as status:
        return int(next(line for line in status if line.startswith("voluntary")).split()[1])


def test_a_node_without_any_descriptor_waits_and_recovers(tmp_path):
    with start_node(tmp_path) as node, node.connect() as client:
        client("SET", "first", bytes(40_000))
        wait_until((tmp_path / "log-spare.tmp").exists)
        limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with Connection(node.port) as late:
            late.request("PING")
            assert os.strerror(errno.EMFILE) in client("SAVE").message
            count = 0
            while not isinstance(reply := client("SET", count, bytes(40_000)), CommandError):
                count += 1
            assert os.strerror(errno.EMFILE) in reply.message
            # A busy loop would never sleep.
            before = wakings(node)
            wait_until(lambda: wakings(node) > before + 20, "the node to idle", 20)
            resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)
            assert late.read_raw().startswith((PONG, b"-LOADING"))
        wait_until(lambda: client.raw("SET after 1") == b"+OK\r\n")
        assert client("DBSIZE") == count + 2
    log = node.log.read_text()
    assert log.count("Cannot accept connections") == 1
    assert "Traceback" not in log and len(log.splitlines()) < 12
