"""Real processes under TLS and a password, with real clients and tools."""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest
from redis import RedisCluster

from slotwise.inbound.command import import_data
from slotwise.local.cluster import LocalCluster
from slotwise.node.clustering.settings import BUS_PORT_OFFSET
from slotwise.status.command import status
from slotwise.transfer import export_file
from tests.support.processes import (
    SLOTWISE,
    Connection,
    free_ports,
    program,
    start_node,
    wait_until,
)

PASSWORD = "swordfish-of-the-default-user"
SECRET = "swordfish-of-the-bus"


@pytest.fixture(scope="module")
def cluster(authority):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTWISE_REQUIREPASS", PASSWORD)
        settings = {"cluster_secret": SECRET, "loglevel": "debug", "slowlog_log_slower_than": 0}
        settings |= {"metrics_port": free_ports(3), **authority.settings}
        with LocalCluster(2, 0, relays=False, **settings) as running:
            patch.undo()
            running.metrics_port = settings["metrics_port"]
            yield running


@pytest.fixture
def connect(authority):
    opened = []

    def connect(port, password=PASSWORD):
        opened.append(connection := Connection(port))
        wrap = authority.client().wrap_socket
        connection.socket = wrap(connection.socket, server_hostname="127.0.0.1")
        assert not password or connection("AUTH", password) == b"OK"
        return connection

    yield connect
    for connection in opened:
        connection.close()


def test_plain_clients_and_large_values(cluster, connect):
    client, value = connect(cluster.proxy.port), bytes(range(256)) * 20_000
    assert client("MSET", "a", value, "b", "small") == b"OK"
    assert client("MGET", "a", "b") == [value, b"small"]


def test_a_slow_reader_is_seen_to_make_progress(cluster, connect):
    reader, admin = (connect(cluster.nodes[0].port) for _ in range(2))
    reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    number, value = reader("CLIENT ID"), bytes(16 * 2**20)

    def backlog():
        return int(re.search(rb" omem=(\d+)", admin(f"CLIENT LIST ID {number}"))[1])

    reader.request("ECHO", value)
    first = wait_until(backlog)
    with reader.socket.makefile("rb") as stream:
        assert stream.readline() == b"$%d\r\n" % len(value)
        start = stream.read(len(value) // 3)
        wait_until(lambda: 0 < backlog() < first - 2**20, "the backlog to shrink")
        assert start + stream.read(len(value) - len(start)) == value
    wait_until(lambda: backlog() == 0, "the backlog to end")


def test_cluster_aware_clients(cluster, authority):
    ca, certificate, key = authority.settings.values()
    options = {"ssl_ca_certs": ca, "ssl_certfile": certificate, "ssl_keyfile": key}
    with RedisCluster.from_url(cluster.cluster_url, **options) as client:
        assert client.set("a", "by redis-py") and client.set("b", "by redis-py")
    command = [program("redis-cli"), "-c", "-p", str(cluster.nodes[0].port), "--tls"]
    command += ["--cacert", ca, "--cert", certificate, "--key", key]
    answers = subprocess.check_output(
        command, input=b"GET a\nGET b\n", env={"REDISCLI_AUTH": PASSWORD}
    )
    assert answers.count(b"by redis-py") == 2


def test_no_port_takes_plain_text(cluster):
    node, proxy = cluster.nodes[0].port, cluster.proxy.port
    for port in (node, node + BUS_PORT_OFFSET, proxy, proxy + 1):
        with socket.create_connection(("127.0.0.1", port), 60) as plain:
            plain.sendall(b"PING\r\n")
            assert plain.recv(100)[:1] in (b"", b"\x15")  # The end, or TLS's alert.
    bus_refusals = cluster.nodes[0].log.read_text()
    assert "Closing a TLS connection" in bus_refusals and "Closing a bus" not in bus_refusals


def test_the_tools(cluster, authority, connect, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("SLOTWISE_PASSWORD", PASSWORD)
    for name, path in authority.settings.items():
        monkeypatch.setenv(f"SLOTWISE_{name.upper()}", path)
    client, address = connect(cluster.proxy.port), f"127.0.0.1:{cluster.proxy.port}"
    client("MSET a 1 b 2")
    export_file(tmp_path / "backup.rdb", address=address)
    client("FLUSHALL")
    import_data([tmp_path / "backup.rdb"], address=f"rediss://{address}")
    assert client("MGET a b") == [b"1", b"2"]
    with pytest.raises(SystemExit, match="0"):
        status(address=address, json=True, timeout=60)
    report = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert [shard["nodes"][0]["keys"] for shard in report["shards"]] == [1, 1]


def test_a_tool_without_certificates_is_told_what_it_lacks(cluster, capsys):
    address = f"127.0.0.1:{cluster.proxy.port}"
    with pytest.raises(SystemExit, match="2"):
        status(address=address, json=True, timeout=60)
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert "SLOTWISE_TLS_CA_CERT_FILE" in problem and problem.count(address) == 1


def test_passwords_show_nowhere(cluster, connect):
    ports = [process.port for process in cluster.processes]
    monitors = [connect(port) for port in ports]
    assert [monitor("MONITOR") for monitor in monitors] == [b"OK"] * 3
    for port in ports:
        client = connect(port)
        client("AUTH swordfish-wrong")
        client("AUTH default swordfish-wrong")
        client(f"HELLO 2 AUTH default {PASSWORD}")
        client("ACL SETUSER app on >swordfish-of-app")
        client("ACL SETUSER app swordfish-without-its-sign")
        client(f"CONFIG SET requirepass {PASSWORD}")
        client("CONFIG SET masterauth swordfish-unused")
        client("CONFIG SET tls-key-file-pass swordfish-refused")
    shown = []
    for port in ports:
        client = connect(port)
        shown += [client.raw(ask) for ask in ("SLOWLOG GET -1", "ACL LOG", "CLIENT LIST", "INFO")]
        client("GET", "a"), client("GET", "b")
    for monitor in monitors:
        while b'] "GET"' not in (line := monitor.read_raw()):
            shown.append(line)
    for process in cluster.processes:
        shown += [process.log.read_bytes(), Path(f"/proc/{process.pid}/cmdline").read_bytes()]
    assert b"(redacted)" in b"".join(shown)
    assert re.findall(rb"(?s).{0,80}swordfish.{0,20}", b"".join(shown)) == []


def test_each_process_has_a_metrics_port(cluster):
    for offset in range(3):
        command = [*SLOTWISE, "probe", "ready", str(cluster.metrics_port + offset)]
        assert subprocess.check_output(command) == b"ready\n"


def test_a_node_with_both_ports_sends_each_client_to_its_kind(authority, connect, tmp_path):
    plain = free_ports(3)
    secure = plain + 1
    settings = {"cluster_enabled": "yes", "seeds": f"127.0.0.1:{plain}", "tls_port": secure}
    with start_node(tmp_path, port=plain, **settings, **authority.settings) as node:
        client = connect(secure, None)
        assert wait_until(lambda: client("CLUSTER SLOTS"))[0][2][1] == secure
        assert b"tls-port" in client.raw("CLUSTER SHARDS")
        with node.connect() as other:
            assert other("CLUSTER SLOTS")[0][2][1] == plain
            assert b"tls-port" not in other.raw("CLUSTER SHARDS")
