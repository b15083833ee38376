"""Replication between real nodes, under real signals."""

import os
import shutil
import signal
import threading
from functools import partial

import pytest

from slotwise.node.wire.errors import CommandError
from tests.support.cluster import RealCluster, map_of
from tests.support.processes import Connection, free_ports, start_node, wait_until
from tests.support.replies import fields_of


def ask(node, *parts):
    with node.connect() as connection:
        return connection(*parts)


def info(node, section="replication"):
    return fields_of(ask(node, "INFO", section))


def is_primary(node):
    return ask(node, "HELLO")[11] == b"master"


def successor(cluster, old):
    others = [node for node in cluster.nodes if node is not old]
    return wait_until(lambda: next(filter(is_primary, others), None), "a new primary")


def wait_until_alike(cluster):
    cluster.wait_until_up()
    wait_until(lambda: len({ask(node, "DEBUG DIGEST") for node in cluster.nodes}) == 1)


class Counter(threading.Thread):
    """Sends pipelines of INCR and follows MOVED, as a client that never retries would."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self.port = port
        self.answered = 0
        self.failure = None
        self.is_wanted = True
        self.start()

    def run(self):
        try:
            while self.is_wanted:
                with Connection(self.port) as connection:
                    while self.is_wanted and self._send_pipeline(connection):
                        pass
        except (ConnectionError, AssertionError) as error:
            self.failure = error

    def pass_mark(self):
        mark = self.answered + 20
        wait_until(lambda: self.answered > mark or self.failure, "more writes")

    def stop(self):
        self.is_wanted = False
        self.join()

    def _send_pipeline(self, connection):
        connection.write(b"INCR count\r\n" * 4)
        port = self.port
        for reply in [connection.read() for _ in range(4)]:
            if isinstance(reply, CommandError):
                assert reply.message.startswith("MOVED"), reply.message
                self.port = int(reply.message.rpartition(":")[2])
            else:
                self.answered += 1
        return self.port == port


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shard")
    with RealCluster(directory, 1, 2, enable_debug_command="yes") as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    """One shard of three nodes. Each test leaves it whole, with identical copies."""
    assert ask(running.primary_of(0), "FLUSHALL") == b"OK"
    yield running
    wait_until_alike(running)
    assert "Traceback" not in running.logs()


@pytest.fixture
def primary(cluster):
    return cluster.primary_of(0)


@pytest.fixture
def replica(cluster, primary):
    return next(node for node in cluster.nodes if node is not primary)


def test_a_killed_primary_loses_no_answered_write_script_function_or_user(cluster, primary):
    library = "#!lua name=lib\nredis.register_function('seven', function() return 7 end)"
    sha = ask(primary, "SCRIPT", "LOAD", "return 5")
    ask(primary, "FUNCTION", "LOAD", "REPLACE", library)
    ask(primary, "ACL SETUSER reader on >secret +@read ~*")
    counter = Counter(primary.port)
    counter.pass_mark()
    primary.kill()
    counter.stop()
    with successor(cluster, primary).connect() as connection:
        assert 0 <= int(connection("GET count")) - counter.answered <= 4
        assert connection("EVALSHA", sha, 0) == 5
        assert connection("FCALL seven 0") == 7
        assert connection("AUTH reader secret") == b"OK"
    primary.start()


def test_a_frozen_primary_is_replaced_and_answers_nothing_stale_on_waking(cluster, primary):
    with primary.connect() as reader, primary.connect() as blocked:
        reader("SET k old")
        blocked.request("BLPOP list 0")
        wait_until(lambda: info(primary, "clients")["blocked_clients"] == "1")
        primary.process.send_signal(signal.SIGSTOP)
        assert ask(successor(cluster, primary), "SET k new") == b"OK"
        reader.request("GET k")
        primary.process.send_signal(signal.SIGCONT)
        assert blocked.read_raw().startswith(b"-MOVED")
        try:
            assert reader.read_raw().startswith(b"-MOVED")
        except ConnectionError:
            pass


def test_a_frozen_replica_is_dropped_before_a_write_is_answered(cluster, primary, replica):
    node = ask(replica, "CLUSTER MYID").decode()
    replica.process.send_signal(signal.SIGSTOP)
    assert ask(primary, "SET k v") == b"OK"
    assert node not in map_of(primary).shards[0].in_sync
    replica.process.send_signal(signal.SIGCONT)


def test_every_node_killed_and_restarted(cluster, primary):
    counter = Counter(primary.port)
    counter.pass_mark()
    cluster.kill()
    counter.stop()
    for node in cluster.nodes:
        node.start()
    cluster.wait_until_up()
    # The primary refuses requests until the copy that started last has dialled it.
    wait_until(lambda: not isinstance(ask(cluster.primary_of(0), "GET count"), CommandError))
    assert 0 <= int(ask(cluster.primary_of(0), "GET count")) - counter.answered <= 4


def test_a_replica_that_lost_its_log_returns_as_a_new_node_under_load(cluster, primary, replica):
    old_id = ask(replica, "CLUSTER MYID")
    counter = Counter(primary.port)
    replica.kill()
    for pattern in ("manifest", "*.aof", "*.rdb"):
        for path in replica.directory.glob(pattern):
            path.unlink()
    replica.start()
    wait_until(lambda: (m := map_of(replica)) and old_id.decode() not in m.members)
    cluster.wait_until_up()
    counter.stop()
    assert counter.failure is None


@pytest.mark.parametrize("how", ["failover", "sigterm"])
def test_a_planned_handover_fails_no_write(cluster, primary, replica, how):
    counter = Counter(primary.port)
    counter.pass_mark()
    if how == "sigterm":
        primary.process.terminate()
        assert primary.process.wait() == 0
    else:
        assert ask(replica, "CLUSTER FAILOVER") == b"OK"
    heir = successor(cluster, primary)
    counter.pass_mark()
    counter.stop()
    assert counter.failure is None
    assert int(ask(heir, "GET count")) == counter.answered
    if how == "sigterm":
        primary.start()
    else:
        assert heir is replica


def test_a_dump_at_one_founder_reaches_the_other_as_a_full_copy(tmp_path):
    large = os.urandom(6_000_000)
    with start_node(tmp_path / "source") as source:
        ask(source, "SET", "large", large)
        ask(source, "SAVE")
    first = free_ports(2)
    seeds = f"127.0.0.1:{first},127.0.0.1:{first + 1}"
    (tmp_path / "holder").mkdir()
    shutil.copy(source.directory / "dump.rdb", tmp_path / "holder")
    start = partial(start_node, cluster_enabled="yes", seeds=seeds)
    with (
        start(tmp_path / "blank", port=first) as blank,
        start(tmp_path / "holder", port=first + 1) as holder,
    ):
        wait_until(lambda: info(blank).get("slave_in_sync") == "1")
        with blank.connect() as reader:
            reader("READONLY")
            assert reader("GET large") == large
        sender, receiver = info(holder, "all"), info(blank, "all")
        assert (sender["sync_full"], receiver["rdb_last_load_keys_loaded"]) == ("1", "1")
        assert int(sender["sync_partial_ok"]) > 0
        assert int(sender["total_net_repl_output_bytes"]) > len(large)
        assert int(receiver["total_net_repl_input_bytes"]) > len(large)
    assert "Taking a full copy" in blank.log.read_text()


def test_what_clients_see_of_replicas(primary, replica):
    with primary.connect() as writer, replica.connect() as reader:
        writer("SET k v")
        assert writer("WAIT 2 0") == 2
        assert writer("WAITAOF 1 2 0") == [1, 2]
        assert reader.raw("GET k").startswith(b"-MOVED")
        reader("READONLY")
        assert reader("GET k") == b"v"
        assert reader.raw("SET k w").startswith(b"-MOVED")
        role, offset, replicas = writer("ROLE")
        assert role == b"master"
        assert [b"127.0.0.1", b"%d" % replica.port, b"%d" % offset] in replicas
        assert reader("ROLE") == [b"slave", b"127.0.0.1", primary.port, b"connected", offset]
        nodes = writer("CLUSTER SHARDS")[0][3]
        assert [node[node.index(b"replication-offset") + 1] for node in nodes] == [offset] * 3
    assert info(primary)["connected_slaves"] == "2"
    assert info(replica)["master_link_status"] == "up"
