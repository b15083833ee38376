"""One real cluster loses its first shard's primary while clients are in the middle of things."""

from slotwise.local.cluster import LocalCluster
from tests.proxy.support import pipelined
from tests.support.processes import Connection, wait_until
from tests.support.replies import info


def test_clients_carry_on_through_the_loss_of_a_primary():
    with LocalCluster(1, 2, relays=False, notify_keyspace_events="El") as cluster:
        run, blocked, reader, listener = (Connection(cluster.proxy.port) for _ in range(4))
        keys = {b"{tag}%d" % number for number in range(30)}
        pipelined(run, *[("SET", key, 1) for key in keys])
        pipelined(run, *[("DEL", keys.pop()) for _ in range(5)])
        cursor, seen = run("SCAN", 0, "COUNT", 10)
        blocked.request("BLPOP", "jobs", 0)
        reader.request("XREAD", "BLOCK", 0, "STREAMS", "log", "$")
        assert listener("SUBSCRIBE", "news")[2] == 1
        assert listener("SUBSCRIBE", "__keyevent@0__:rpush")[2] == 2
        assert listener("SSUBSCRIBE", "local")[2] == 1
        wait_until(lambda: info(run)["blocked_clients"] == "2")

        port = run("SNAPSHOT", "SOURCES")[0][2][1]
        next(node for node in cluster.nodes if node.port == port).kill()

        assert run("GET", min(keys)) == b"1"
        assert (run("PUBLISH", "news", "a"), run("SPUBLISH", "local", "b")) == (1, 1)
        assert run("RPUSH", "jobs", "one", "two") == 2
        assert [listener.read()[2] for _ in range(3)] == [b"a", b"b", b"jobs"]
        assert blocked.read() == [b"jobs", b"one"]
        entry = run("XADD", "log", "*", "field", "value")
        assert reader.read()[0][1][0][0] == entry
        while cursor != b"0":
            cursor, more = run("SCAN", cursor, "COUNT", 10)
            seen += more
        assert keys <= set(seen)
        for connection in (run, blocked, reader, listener):
            connection.close()
