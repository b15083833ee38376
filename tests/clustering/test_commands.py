import pytest

from slotwise.cluster.changes import DropInSync, Promote
from slotwise.cluster.map import ClusterMap
from slotwise.node.engine.interfaces import CommitGate
from tests.support.local import LocalNode
from tests.support.processes import start_redis

ID = [str(index) * 40 for index in range(6)]


def info(run):
    return dict(line.split(":") for line in run("CLUSTER INFO").decode().split())


def test_slots_lists_only_replicas_that_are_fit_to_read(node, run):
    node.fail(4)
    node.change_shard(2, DropInSync, 5)
    nodes = [[b"inside", 7000 + index, ID[index].encode(), []] for index in range(6)]
    assert run("CLUSTER SLOTS") == [
        [0, 5460, nodes[0], nodes[3]],
        [5461, 10922, nodes[1]],
        [10923, 16383, nodes[2]],
    ]
    assert [shard[3][1][-1] for shard in run("CLUSTER SHARDS")] == [b"online", b"fail", b"loading"]


def test_nodes_and_replicas(node, run):
    node.fail(4)
    lines = run("CLUSTER NODES").decode().splitlines()
    assert lines[0] == f"{ID[0]} inside:7000@17000 myself,master - 0 0 1 connected 0-5460"
    assert lines[4] == f"{ID[4]} inside:7004@17004 slave,fail {ID[1]} 0 0 1 disconnected"
    for name in ("REPLICAS", "SLAVES"):
        assert run("CLUSTER", name, ID[1]) == [lines[4].encode()]
    assert run.raw("CLUSTER", "REPLICAS", ID[4]) == b"-ERR The specified node is not a master\r\n"
    assert run("CLUSTER MYID") == ID[0].encode()
    assert run("CLUSTER MYSHARDID") == node.map.shards[0].id.encode()


def test_info_counts_the_slots_of_a_shard_that_is_down(node, run):
    assert info(run)["cluster_state"] == "ok"
    node.fail(1)
    assert info(run)["cluster_state"] == "fail"
    assert (info(run)["cluster_slots_ok"], info(run)["cluster_slots_fail"]) == ("10922", "5462")


def test_a_node_without_a_map_knows_only_itself(node, run):
    node.follow(None)
    assert run("CLUSTER SLOTS") == run("CLUSTER SHARDS") == run("CLUSTER", "REPLICAS", ID[0]) == []
    assert run("CLUSTER NODES").endswith(b"myself,master - 0 0 0 connected\n")
    assert (info(run)["cluster_state"], info(run)["cluster_known_nodes"]) == ("fail", "1")


def test_a_node_that_has_yet_to_rejoin_shows_the_last_map(node, run):
    """Redisson would drop every slot that the one node it asks leaves out."""
    before = run("CLUSTER NODES")
    node.topology.stop_serving(node.map)
    assert run("CLUSTER NODES") == before


def test_keys_in_a_slot(run):
    run("MSET {b}1 x {b}2 y")
    assert run("CLUSTER COUNTKEYSINSLOT 3300") == 2
    assert run("CLUSTER GETKEYSINSLOT 3300 1") == [b"{b}1"]
    assert run("CLUSTER GETKEYSINSLOT 3301 10") == []


class NeverCommits(CommitGate):
    def submit(self, effects):
        return 1


def test_watchmap_streams_every_map_even_while_nothing_commits(node, run):
    node.engine.outbox.gate = NeverCommits()
    assert node.connect().raw("SET b 1") is None
    assert ClusterMap.decode(run("CLUSTER WATCHMAP")) == node.map
    node.change_shard(1, Promote, 4)
    assert ClusterMap.decode(run.read()).shards[1].primary == ID[4]
    cluster = node.map
    node.follow(None)
    assert run.read() is None
    run("RESET")
    node.follow(cluster)
    assert run.read_raw() is None


@pytest.mark.parametrize("line", ["CLUSTER INFO", "CLUSTER KEYSLOT a", "READONLY", "ASKING"])
def test_a_standalone_node_refuses(line):
    refusal = b"-ERR This instance has cluster support disabled\r\n"
    assert LocalNode().connect().raw(line) == refusal


def test_replies_that_do_not_depend_on_the_map_match_redis(run, tmp_path):
    lines = """CLUSTER KEYSLOT {user}:1 | CLUSTER COUNTKEYSINSLOT 16384 | CLUSTER COUNTKEYSINSLOT x
        | CLUSTER COUNTKEYSINSLOT -1 | CLUSTER GETKEYSINSLOT 1 -1 | CLUSTER GETKEYSINSLOT 16384 1
        | CLUSTER GETKEYSINSLOT 1 x | CLUSTER GETKEYSINSLOT 16384 x | CLUSTER REPLICAS x
        | CLUSTER LINKS | CLUSTER NOSUCH | CLUSTER | ASKING | READONLY | READWRITE | MGET a b
        | INFO cluster"""
    with start_redis(tmp_path, cluster_enabled="yes") as server, server.connect() as redis:
        for line in lines.split("|"):
            assert run.raw(line.strip()) == redis.raw(line.strip()), line
