"""Real processes. EXPORT_ROUNDS=5 repeats the faults, and adds resizes."""

import gzip
import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from slotwise import LocalCluster
from slotwise.inbound.command import import_data
from slotwise.outbound.command import export
from slotwise.resize import move_slots
from slotwise.transfer import read_snapshot
from tests.backup.test_cluster import LIBRARY, resize
from tests.inbound.support import (
    ask,
    assert_same,
    await_changes,
    field,
    fill,
    load_on,
    start_source,
    url,
)
from tests.outbound.support import Exporting
from tests.rdb.samples import contents, loaded
from tests.support.processes import SLOTWISE, Connection, ServerProcess, program, wait_until

ROUNDS = int(os.environ.get("EXPORT_ROUNDS", "0"))
ACCOUNTS = [f"account{number}" for number in range(20)]
_EXTENDED = """
redis.call('set', 'session', 1, 'PX', 5)
redis.call('incr', 'session')
redis.call('persist', 'session')
redis.call('hsetex', 'cart', 'PX', 5, 'FIELDS', 1, 'f', 'v')
redis.call('hexpire', 'cart', 1000, 'FIELDS', 1, 'f')
"""


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(3 if ROUNDS else 2, 1, relays=False) as running:
        fill(server_at(running.proxy.port), 100)
        yield running


def server_at(port):
    return SimpleNamespace(port=port, connect=lambda: Connection(port))


@pytest.fixture
def proxy(cluster):
    return server_at(cluster.proxy.port)


@pytest.fixture
def node(real_node):
    yield real_node
    ask(real_node, "FUNCTION FLUSH")


def cli_rdb(server, file):
    command = [program("redis-cli"), "-p", str(server.port), "--rdb", file]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return loaded(file.read_bytes())


def lasting(node):
    return {place: found for place, found in contents(node).items() if place[1].startswith(b"l")}


def test_every_way_to_a_file_gives_the_same(cluster, proxy, tmp_path):
    # Each shard sends these in several pieces.
    for number in range(4):
        ask(proxy, "SET", f"large{number}", os.urandom(1_000_000))
    export(str(tmp_path / "out.rdb.gz"), address=cluster.url)
    expected = lasting(loaded(gzip.decompress((tmp_path / "out.rdb.gz").read_bytes())))
    assert expected[0, b"large3"][0] == ask(proxy, "GET large3")
    piped = subprocess.check_output([*SLOTWISE, "export", "-", "--address", cluster.url])
    assert lasting(loaded(piped)) == expected
    assert lasting(cli_rdb(proxy, tmp_path / "proxy.rdb")) == expected
    shards = {cluster.primary(key) for _, key in expected}
    parts = [lasting(cli_rdb(each, tmp_path / f"{each.port}.rdb")) for each in shards]
    assert sorted(place for part in parts for place in part) == sorted(expected)
    ask(proxy, "DEL large0 large1 large2 large3")


def test_what_redis_cli_pipes_can_be_imported(proxy, node, tmp_path):
    piped = subprocess.check_output([program("redis-cli"), "-p", str(proxy.port), "--rdb", "-"])
    (tmp_path / "piped").write_bytes(piped)
    import_data([tmp_path / "piped"], address=url(node))
    assert ask(node, "MGET", *ACCOUNTS) == ask(proxy, "MGET", *ACCOUNTS)


def test_sigterm_leaves_no_draft(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [*SLOTWISE, "export", tmp_path / "out.rdb", "--address", address]
        silent.settimeout(60)
        with subprocess.Popen(command) as process, silent.accept()[0]:
            assert list(tmp_path.iterdir())
            process.terminate()
            wait_until(lambda: not list(tmp_path.iterdir()))


def test_the_target_may_drop_idle_clients_during_the_snapshot(node, redis, monkeypatch):
    def dropping(*args):
        ask(redis, "CLIENT KILL TYPE normal")
        return read_snapshot(*args)

    monkeypatch.setattr("slotwise.outbound.copying.read_snapshot", dropping)
    ask(node, "SET k v")
    export(url(redis), address=url(node))
    assert ask(redis, "GET k") == b"v"


def test_a_standalone_node_sends_its_changes_after_sync(node):
    ask(node, "SET before 1")
    with (
        socket.create_connection(("127.0.0.1", node.port), 60) as link,
        link.makefile("rb") as file,
    ):
        link.sendall(b"SYNC\r\n")
        assert list(contents(loaded(file.read(int(file.readline()[1:]))))) == [(0, b"before")]
        ask(node, "EVAL", "redis.call('incr', 'a') redis.call('incr', 'b')", 0)
        words = [line.strip() for line in iter(file.readline, b"EXEC\r\n") if line[0] not in b"*$"]
    assert b" ".join(words) == b"SELECT 0 MULTI incr a incr b"


def test_redis_replication_commands_say_what_to_use(cluster, proxy):
    assert ask(proxy, "REPLICAOF NO ONE") == ask(proxy, "SLAVEOF no one") == b"OK"
    assert "slotwise import" in ask(proxy, "REPLICAOF", "127.0.0.1", proxy.port).message
    replica = server_at(cluster.replicas("a")[0].port)
    assert "CLUSTER FAILOVER" in ask(replica, "REPLICAOF NO ONE").message
    with proxy.connect() as run:
        run("REPLCONF", "listening-port", proxy.port)
        assert "slotwise export" in run("SYNC").message


def test_an_address_without_a_scheme_is_said_to_be_a_file(node, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    export("old:6379", address=url(node))
    assert "That is a file; for a server, write redis://old:6379" in capsys.readouterr().out


def test_a_target_with_keys_is_refused_unless_flushed(node, redis, capsys):
    for command in "SADD online a b", "EXPIREMEMBER online a 1000", "SET brief v EX 1000":
        ask(node, command)
    ask(redis, "SET theirs 1")
    for follow in False, True:
        with pytest.raises(SystemExit, match="has 1 key; --flush deletes them"):
            export(url(redis), address=url(node), follow=follow)
    with pytest.raises(SystemExit, match="is the source itself"):
        export(url(node), address=url(node), flush=True)
    assert (ask(redis, "KEYS *"), ask(node, "DBSIZE")) == ([b"theirs"], 2)
    export(url(redis), address=url(node), flush=True)
    assert sorted(ask(redis, "KEYS *")) == [b"brief", b"online"]
    assert ask(redis, "PEXPIRETIME brief") == ask(node, "PEXPIRETIME brief")
    assert "1 member will stay" in capsys.readouterr().out


def test_a_url_that_names_a_database_is_refused(node, redis):
    with pytest.raises(SystemExit, match="names database 3"):
        export(f"{url(redis)}/3", address=url(node), flush=True)


def test_a_target_that_evicts_keys_is_an_error(node, redis):
    for number in range(8):
        ask(node, "SET", f"large{number}", os.urandom(500_000))
    limit = int(field(redis, "used_memory")) + 2_500_000
    ask(redis, f"CONFIG SET maxmemory {limit} maxmemory-policy allkeys-random")
    try:
        with pytest.raises(SystemExit, match="has evicted keys"):
            export(url(redis), address=url(node))
    finally:
        ask(redis, "CONFIG SET maxmemory 0 maxmemory-policy noeviction")


def test_the_run_after_an_unknown_command_copies_again(node, tmp_path):
    older = [program("redis-server"), "--save", "", "--rename-command", "delex", ""]
    ask(node, "MSET kept 1 gone 1")
    with ServerProcess(older, tmp_path) as target:
        with Exporting(tmp_path, url(node), url(target), "--flush") as first:
            first.wait_for("in sync")
            ask(node, "DELEX gone")
            first.wait_for("Run it again without --flush")
        with Exporting(tmp_path, url(node), url(target)) as second:
            second.wait_for("Exported 1 key")
            second.finish()
        assert ask(target, "KEYS *") == [b"kept"]


def test_it_finishes_though_ctrl_c_has_ended_the_reader_of_its_output(node, redis):
    ask(node, "SET k v")
    command = [*SLOTWISE, "export", url(redis), "--follow", "--address", url(node)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        process.send_signal(signal.SIGINT)
    assert (process.returncode, field(redis, "db0")[:6]) == (0, "keys=1")
    assert b"db15" not in ask(redis, "INFO keyspace")


def test_nothing_expires_in_the_target_before_the_source_says_so(node, redis, tmp_path):
    with Exporting(tmp_path, url(node), url(redis)) as exporting:
        exporting.wait_for("in sync")
        with node.connect() as run:
            # These arrive after their first deadlines have passed.
            exporting.process.send_signal(signal.SIGSTOP)
            run("EVAL", _EXTENDED, 0)
            run("SADD online a b")
            run("EXPIREMEMBER online a 20 MS")
            wait_until(lambda: run("SCARD online") == 1)
            exporting.process.send_signal(signal.SIGCONT)
            await_changes(node, redis)
            assert ask(redis, "SMEMBERS online") == [b"b"]
            run("SET near v EX 9")
        exporting.finish()
    assert ask(redis, "GET session") == b"2"
    assert ask(redis, "PEXPIRETIME near") == ask(node, "PEXPIRETIME near")
    assert_same(node, redis)


@pytest.mark.timeout(120 + 300 * ROUNDS)
def test_a_redis_follows_a_cluster_through_kills_and_moves(cluster, proxy, tmp_path):
    target = start_source(tmp_path / "redis", appendonly="yes")

    def check():
        await_changes(proxy, target)
        assert sum(int(each or 0) for each in ask(target, "MGET", *ACCOUNTS)) == 0

    with target, ExitStack() as load:
        load.enter_context(load_on(proxy))
        with Exporting(tmp_path, cluster.url, url(target)) as first:
            first.wait_for("in sync")
            ask(proxy, "FUNCTION", "LOAD", LIBRARY)
            check()
        for number in range(max(ROUNDS, 1)):
            with Exporting(tmp_path, cluster.url, url(target)) as later:
                later.wait_for("in sync")
                cluster.kill(victim := cluster.primary(ACCOUNTS[number]))
                check()
                cluster.restart(victim)
                target.kill()
                target.start()
                check()
                wait_until(lambda key=ACCOUNTS[number]: cluster.replicas(key))
                receiver = cluster.primary(ACCOUNTS[number + 1])
                move_slots("4000-12000", to=f"127.0.0.1:{receiver.port}", address=cluster.url)
                check()
                if ROUNDS:
                    resize(cluster, cluster.url)
                    check()
                # Only a slow machine can make it copy again, by letting deadlines pass.
                assert "Copying again: shard" not in later.log.read_text()
        with Exporting(tmp_path, cluster.url, url(target)) as last:
            last.wait_for("in sync")
            load.close()
            assert "Finished" in last.finish()
        assert_same(proxy, target)
        assert ask(target, "FCALL answer 0") == 42
        with target.connect() as run:
            assert (run("SELECT 15"), run("DBSIZE")) == (b"OK", 0)
