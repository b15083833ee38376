"""`slotwise up`, as a user runs it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from slotwise import up as up_command
from slotwise.local.cluster import LocalCluster
from slotwise.local.ports import claim_free_ports
from tests.support.processes import Connection, wait_until
from tests.support.replies import error_of, info


class Launcher:
    def __init__(self, directory, port):
        self.port, self.node_port = port, port + 2
        self._places = ["--dir", directory, "--port", self.port, "--node-port", self.node_port]
        self.process = None

    def start(self, *options):
        command = [sys.executable, "-m", "slotwise", "up", *map(str, [*self._places, *options])]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True)

    def start_small(self, *options):
        self.start("--shards", 1, "--replicas", 0, *options)
        assert self.process.stdout.readline().startswith(f"ready: redis-cli -p {self.port} ")

    def children(self):
        found = []
        for task in Path(f"/proc/{self.process.pid}/task").iterdir():
            # A thread may end meanwhile.
            with suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, (task / "children").read_text().split())
        return found

    def finish(self):
        lines = self.process.communicate(timeout=60)[1].splitlines(keepends=True)
        errors = "".join(line for line in lines if not line.startswith("waiting for "))
        return errors, self.process.returncode

    def refusal(self, *options):
        self.start(*options)
        errors, status = self.finish()
        assert status == 1
        (line,) = errors.splitlines()
        return line


@pytest.fixture
def up(tmp_path):
    port, claim = claim_free_ports("127.0.0.1", 4)
    with claim:
        launcher = Launcher(tmp_path / "data", port)
        yield launcher
        launcher.process.kill()
        launcher.process.wait()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_it_passes_settings_on_restarts_the_dead_and_keeps_the_data(up):
    up.start_small("--restart-after", 0.1, "--requirepass", "hush", "--maxmemory", "1gb")
    for pid in up.children():
        assert b"hush" not in Path(f"/proc/{pid}/cmdline").read_bytes()
    with Connection(up.port) as run, Connection(up.node_port) as node:
        assert error_of(run("GET", "kept")).startswith("NOAUTH")
        assert (run("AUTH", "hush"), node("AUTH", "hush")) == (b"OK", b"OK")
        assert node("CONFIG", "GET", "maxmemory")[1] == b"%d" % 2**30
        assert run("SET", "kept", "value") == b"OK"
        os.kill(int(info(node)["process_id"]), signal.SIGKILL)
        assert any("restarted" in line for line in up.process.stdout)
        assert run("GET", "kept") == b"value"
    children = up.children()
    up.process.send_signal(signal.SIGINT)
    assert up.finish() == ("", 0)
    assert len(children) == 2 and not any(map(is_alive, children))

    assert "has --shards 1, not 2" in up.refusal("--shards", 2)
    up.start_small("--requirepass", "hush")
    with Connection(up.port) as run:
        assert (run("AUTH", "hush"), run("GET", "kept")) == (b"OK", b"value")
    up.process.terminate()
    assert up.finish() == ("", 0)


def test_nothing_outlives_a_killed_launcher(up):
    up.start_small()
    children = up.children()
    assert len(children) == 2
    up.process.kill()
    wait_until(lambda: not any(map(is_alive, children)), "the processes to end")


def test_a_taken_port_is_one_line(up):
    with socket.create_server(("127.0.0.1", up.port)):
        line = up.refusal("--shards", 1, "--replicas", 0)
    assert line == f"slotwise up: port {up.port} is in use; choose another --port"


def test_a_bad_setting_is_one_line(up):
    line = up.refusal("--shards", 1, "--replicas", 0, "--maxmemory", "lots")
    assert "bad value for 'maxmemory'" in line


def test_a_file_configures_every_process(up, tmp_path):
    conf = tmp_path / "redis.conf"
    content = (
        "port 1\nshards 1\nreplicas 0\nrequirepass hush\nmaxmemory 1gb\ntimeout 7\npidfile /p\n"
    )
    conf.write_text(content)
    up.start(conf, "--timeout", 900)
    assert up.process.stdout.readline().startswith("ready: ")
    up.process.send_signal(signal.SIGHUP)
    with Connection(up.port) as run, Connection(up.node_port) as node:
        assert (run("AUTH hush"), node("AUTH hush")) == (b"OK", b"OK")
        assert node("CONFIG GET maxmemory timeout")[1::2] == [b"%d" % 2**30, b"900"]
        assert "without a config file" in error_of(node("CONFIG REWRITE"))
    up.process.terminate()
    assert up.finish() == ("not used, as each suits one process: pidfile\n", 0)
    assert conf.read_text() == content

    conf.write_text("\nmaxmemory lots\n")
    assert up.refusal(conf).startswith(f"slotwise up: {conf}, line 2: bad value")


def test_a_long_wait_is_explained(monkeypatch, capsys):
    monkeypatch.setattr(up_command, "_PATIENCE_SECONDS", 0.001)
    cluster = LocalCluster(1, 0, relays=False)
    try:
        cluster.start()
        cluster.freeze(*cluster.nodes)
        assert not cluster.is_ready()
        with up_command._saying_why(lambda: cluster.obstacle):
            said = wait_until(lambda: capsys.readouterr().err)
        assert said.startswith(f"waiting for {cluster.nodes[0]} to answer (")
    finally:
        cluster.kill(*cluster.processes)
        cluster.stop()
