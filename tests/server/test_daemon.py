"""What an init system, log rotation and a Redis installation's files expect of a server."""

import configparser
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.network.transport import Transport
from slotwise.node.process.service_manager import READY, notify
from slotwise.node.wire.reactor import Reactor
from tests.support.local import LocalNode
from tests.support.processes import SLOTWISE, Connection, free_port, free_ports, wait_until

UNITS = Path(__file__).parents[2] / "deploy" / "systemd"


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(f"\0{tmp_path}")
        sock.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path}")
        yield sock


@pytest.fixture
def start_unit(tmp_path):
    """Runs a unit's command, with its folders under `tmp_path`."""
    started = []

    def start(name, instance, conf):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read_string((UNITS / name).read_text())
        assert unit["Service"]["Type"] == "notify"
        _, *words = shlex.split(unit["Service"]["ExecStart"].replace("%i", str(instance)))
        words = [f"{tmp_path}{word}" if word.startswith("/") else word for word in words]
        Path(words[1]).parent.mkdir(parents=True, exist_ok=True)
        Path(words[1]).write_text(conf)
        started.append(subprocess.Popen([*SLOTWISE, *words]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_node_under_systemd_with_a_rotated_log(systemd, start_unit, tmp_path):
    port, log = free_port(), tmp_path / "node.log"
    node = start_unit("slotwise-node@.service", port, f"logfile {log}\nappendonly no\n")
    assert systemd.recv(99) == b"READY=1"
    with Connection(port) as run:
        assert run("SET key value") == b"OK"
        old = log.rename(tmp_path / "node.log.1")
        node.send_signal(signal.SIGHUP)
        # While no file can be made there, the old one is used.
        log.symlink_to(tmp_path / "missing" / "node.log")
        assert run("CONFIG SET hz 5") == b"OK"
        assert "unused here: hz" in old.read_text()
        log.unlink()
    node.terminate()
    assert (systemd.recv(99), node.wait(60)) == (b"STOPPING=1", 0)
    assert "Shutting down" in log.read_text() and "Shutting down" not in old.read_text()


def test_a_member_and_a_proxy_are_ready_before_the_other_machines(systemd, start_unit):
    port = free_ports(4)
    shared = f"seeds 127.0.0.1:{port},127.0.0.1:{port + 1}\ncluster-secret {'s' * 32}\n"
    start_unit("slotwise-node@.service", port, f"{shared}cluster-enabled yes\nshards 1\n")
    proxy = start_unit("slotwise-proxy.service", "", f"{shared}port {port + 2}\n")
    assert [systemd.recv(99) for _ in range(2)] == [b"READY=1"] * 2
    proxy.send_signal(signal.SIGHUP)
    proxy.terminate()
    assert (systemd.recv(99), proxy.wait(60)) == (b"STOPPING=1", 0)


@pytest.mark.parametrize(("mode", "is_told"), [("auto", True), ("no", False), ("upstart", False)])
def test_who_is_told(systemd, mode, is_told):
    notify(mode, READY)
    notify("systemd", "STATUS=end")
    assert systemd.recv(99) == (b"READY=1" if is_told else b"STATUS=end")


def test_a_missing_systemd_is_only_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    notify("systemd", READY)
    assert "Cannot tell systemd" in caplog.text


def test_tcp_keepalive_reaches_each_new_connection():
    config, reactor, port, links = Config(bind="127.0.0.1"), Reactor(), free_port(), []
    (listener,) = Transport(config, reactor).listen_for_clients(port, False, links.append)

    def options():
        with Connection(port):
            wait_until(lambda: reactor.turn(0.1) and links)
            link = links.pop()
            with socket.socket(fileno=os.dup(link.descriptor)) as sock:
                link.abort()
                names = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
                is_on = sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                return is_on and [sock.getsockopt(socket.IPPROTO_TCP, name) for name in names]

    assert options() == [300, 100, 3]
    for seconds, expected in (("1", [1, 1, 3]), ("2000000", [32767, 10922, 3]), ("0", 0)):
        config.assign("tcp-keepalive", seconds)
        assert options() == expected
    listener.close()


def test_any_command_of_redis_can_be_disabled_but_no_misspelt_one():
    config = Config()
    for name in ("SLAVEOF", "FAILOVER", "PSYNC", "JSON.DEL", "FLUSHALL"):
        config.state("rename-command", f'{name} ""')
    assert LocalNode(config=config).connect().raw("FLUSHALL").startswith(b"-ERR unknown command")
    with pytest.raises(ConfigError, match="no command FLUSHAL"):
        LocalNode(rename_command='FLUSHAL ""')


def test_the_collector_frees_young_cycles_and_never_walks_old_objects():
    program = """
import gc, trio, weakref
from slotwise.node.process.collector import limit_to_young_objects

class Cycle:
    def __init__(self):
        self.me = self

async def main():
    limit_to_young_objects()
    old = Cycle()
    gc.collect()
    old, young, kept = weakref.ref(old), weakref.ref(Cycle()), []
    while young() or len(kept) < 1_500_000:
        kept += [[] for _ in range(100_000)]
        await trio.sleep(0.001)
    assert old() is not None

trio.run(main)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
