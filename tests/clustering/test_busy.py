"""Real nodes and their companions, under TLS and behind the relay."""

import os
import signal
import socket
from pathlib import Path

import pytest
from redis import RedisError, ResponseError

from slotwise.local.cluster import LocalCluster
from tests.support.processes import wait_until
from tests.tls.conftest import Authority

TIMEOUT_MS = 500
LONG_MS = 3 * TIMEOUT_MS


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    settings = Authority(tmp_path_factory.mktemp("tls")).settings
    with LocalCluster(
        1, 2, cluster_node_timeout=TIMEOUT_MS, busy_reply_threshold=LONG_MS, **settings
    ) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    running.wait_until_ready()
    for node in running.nodes:
        wait_until(lambda node=node: is_prepared(node), "a companion with both its links")
    return running


def companions_of(node):
    return list(map(int, Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text().split()))


def is_prepared(node):
    try:
        held = [each for pid in companions_of(node) for each in Path(f"/proc/{pid}/fd").iterdir()]
        return sum(os.readlink(each).startswith("pipe:") for each in held) == 2
    except OSError:
        return False


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def ask(cluster, node, *words):
    with cluster.connect(node) as client:
        try:
            return client.execute_command(*words)
        except ResponseError as error:
            return str(error)


def term_of(cluster, node):
    return ask(cluster, node, "CLUSTER INFO")["cluster_my_epoch"]


def keep_busy(cluster, node):
    """Starts an endless script, and returns once it has run for several node timeouts."""
    with cluster.connect(node, socket_timeout=0.1) as client, pytest.raises(RedisError):
        client.eval("while true do end", 0)
    wait_until(lambda: "BUSY" in str(ask(cluster, node, "GET", "k")), "the script to be overdue")


def assert_survives_long_work(cluster, node):
    term = term_of(cluster, node)
    keep_busy(cluster, node)
    ask(cluster, node, "SCRIPT KILL")
    wait_until(lambda: ask(cluster, node, "SET", "k", 1) is True, "a write", seconds=10)
    assert term_of(cluster, node) == term


def wait_for_successor(cluster, old):
    others = [node for node in cluster.nodes if node is not old]
    wait_until(
        lambda: any(ask(cluster, node, "SET", "k", 1) is True for node in others),
        "a failover",
        seconds=30 * TIMEOUT_MS / 1000,
    )


def test_a_busy_primary_keeps_its_shard_also_after_its_companion_was_killed(cluster):
    primary = cluster.primary("k")
    (companion,) = companions_of(primary)
    os.kill(companion, signal.SIGTERM)
    assert_survives_long_work(cluster, primary)
    assert companions_of(primary) == [companion]
    os.kill(companion, signal.SIGKILL)
    wait_until(lambda: companion not in companions_of(primary) and is_prepared(primary))
    assert "The companion process failed" in primary.log.read_text()
    assert_survives_long_work(cluster, primary)


def test_waiting_for_the_target_of_a_migrate_is_not_a_hang(cluster):
    primary = cluster.primary("k")
    term = term_of(cluster, primary)
    ask(cluster, primary, "SET", "k", 1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        reply = ask(cluster, primary, "MIGRATE", *mute.getsockname(), "k", 0, LONG_MS)
    assert reply.startswith("IOERR")
    assert ask(cluster, primary, "SET", "k", 2) is True
    assert term_of(cluster, primary) == term


@pytest.mark.parametrize("fault", ["freeze", "partition", "kill"])
def test_a_busy_primary_that_fails_is_replaced_and_its_companion_ends_with_it(cluster, fault):
    primary = cluster.primary("k")
    (companion,) = companions_of(primary)
    keep_busy(cluster, primary)
    getattr(cluster, fault)(primary)
    wait_for_successor(cluster, primary)
    cluster.restart(primary)
    cluster.heal()
    wait_until(lambda: has_ended(companion), "the companion to end")
