"""Real nodes, real clients and real signals."""

import shutil
import signal
import subprocess

import pytest
import redis

from tests.support.cluster import RealCluster, map_of
from tests.support.processes import SLOTWISE, free_port, program, start_node, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with RealCluster(tmp_path_factory.mktemp("cluster"), 3, 0, cluster_secret="s3cret") as running:
        yield running


def test_redis_py_spreads_keys_over_the_shards(cluster):
    with redis.RedisCluster("127.0.0.1", cluster.nodes[1].port) as client:
        assert all(client.set(f"key{number}", number) for number in range(30))
        assert client.get("key17") == b"17"
        assert len(client.cluster_shards()) == 3
    for node in cluster.nodes:
        with node.connect() as connection:
            assert connection("DBSIZE") > 0


def test_redis_cli_follows_moved_and_finds_the_cluster_whole(cluster):
    def cli(*words):
        command = [program("redis-cli"), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    port = cluster.nodes[0].port
    assert cli("-c", "-p", port, "INCR", "a").strip() == "1"
    assert "All 16384 slots covered" in cli("--cluster", "check", f"127.0.0.1:{port}")


def test_published_messages_reach_other_nodes_in_order(cluster):
    messages = [b"%d" % number for number in range(200)] + [b"x" * 20_000_000, b"last"]
    with cluster.nodes[0].connect() as publisher, cluster.nodes[2].connect() as subscriber:
        subscriber("SUBSCRIBE news")
        for message in messages:
            publisher.request("PUBLISH", "news", message)
        assert [subscriber.read()[2] for _ in messages] == messages


def test_a_script_that_outlasts_the_node_timeout_fails_nobody(cluster):
    script = """
        local stop = os.clock() + 2
        while os.clock() < stop do for _ = 1, 100000 do end end
        return 1"""
    before = map_of(cluster.nodes[0])
    with cluster.nodes[0].connect() as connection:
        assert connection("EVAL", script, 0) == 1
    assert all(map_of(node) == before for node in cluster.nodes)


def test_a_node_with_another_secret_is_kept_out(cluster, tmp_path):
    seed = cluster.nodes[0]
    settings = {"cluster_enabled": "yes", "seeds": f"127.0.0.1:{seed.port}"}
    with start_node(tmp_path, cluster_secret="wrong", **settings) as stranger:
        for node in (stranger, seed):
            wait_until(lambda node=node: "the cluster secrets differ" in node.log.read_text())
        assert map_of(stranger) is None
    assert len(map_of(seed).members) == 3
    assert "s3cret" not in cluster.logs()


def test_a_bare_node_waits_and_its_directory_cannot_be_opened_standalone(tmp_path):
    with start_node(tmp_path, cluster_enabled="yes") as node, node.connect() as connection:
        assert connection.raw("GET a").startswith(b"-CLUSTERDOWN")
        assert connection("CLUSTER MYID") in connection("CLUSTER NODES")
    command = [*SLOTWISE, "node", "--port", str(free_port()), "--dir", str(tmp_path)]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1
    assert "belongs to a cluster node" in refused.stderr


def test_one_shard_fails_over_and_takes_back_a_frozen_and_a_wiped_node(tmp_path):
    def succeeded(old):
        others = [node for node in cluster.nodes if node is not old]
        maps = filter(None, map(map_of, others))
        return any(cluster.node(m.members[m.shards[0].primary]) is not old for m in maps)

    with RealCluster(tmp_path, 1, 2) as cluster:
        first = cluster.primary_of(0)
        with first.connect() as publisher, cluster.nodes[2].connect() as subscriber:
            subscriber("SSUBSCRIBE b")
            publisher("SPUBLISH b hello")
            assert subscriber.read() == [b"smessage", b"b", b"hello"]
        first.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: succeeded(first), "a failover from the frozen primary")
        first.process.send_signal(signal.SIGCONT)
        cluster.wait_until_up()

        second = cluster.primary_of(0)
        before = map_of(second)
        second.kill()
        wait_until(lambda: succeeded(second), "a failover from the killed primary")
        assert "its connection was reset and a redial failed" in cluster.logs()
        shutil.rmtree(second.directory)
        second.directory.mkdir()
        second.start()
        wait_until(lambda: (m := map_of(second)) and len(m.members) == len(m.voters) == 3)
        after = map_of(second)
        assert after.cluster_id == before.cluster_id
        assert before.shards[0].primary not in after.members
        assert len(after.shards[0].replicas) == 2
