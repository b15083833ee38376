from pathlib import Path

from redis import RedisCluster as Client

from slotwise.chaos.redis_cluster import RedisCluster
from slotwise.cluster.slots import key_slot
from tests.inbound.support import SERVER, Following, ask, assert_same, url
from tests.support.processes import Connection, program, wait_until


def test_a_cluster_is_followed_through_a_failover_and_a_slot_move(target, tmp_path):
    settings = {"repl-diskless-sync-delay": "0", "save": ""}
    with RedisCluster(Path(program(SERVER)), 3, 1, False, settings) as cluster:

        def on(node, *parts):
            with Connection(node.port) as run:
                return run(*parts)

        def count_up(expected):
            with Client("127.0.0.1", cluster.primary("k0").port) as client:
                for number in range(30):
                    client.incr(f"k{number}")
            keys = [f"k{number}" for number in range(30)]
            if expected:
                wait_until(lambda: ask(target, "MGET", *keys) == [expected] * 30)

        count_up(None)
        old, (new,) = cluster.primary("k0"), cluster.replicas("k0")
        with Following(tmp_path, url(new), url(target)) as following:
            following.wait_for("in sync")
            count_up(b"2")
            on(new, "CLUSTER FAILOVER")
            wait_until(lambda: on(old, "ROLE")[0] == b"slave" and cluster.primary("k0") is new)
            cluster.kill(old)
            count_up(b"3")
            assert "Copying again" not in following.log.read_text()
            others = set(map(cluster.primary, "abc")) - {new}
            taker, slot = next(iter(others)), key_slot(b"k0")
            on(taker, "CLUSTER", "SETSLOT", slot, "IMPORTING", on(new, "CLUSTER MYID"))
            on(new, "CLUSTER", "SETSLOT", slot, "MIGRATING", on(taker, "CLUSTER MYID"))
            assert on(new, "MIGRATE", "127.0.0.1", taker.port, "k0", 0, 5000) == b"OK"
            for node in taker, new, *others:
                on(node, "CLUSTER", "SETSLOT", slot, "NODE", on(taker, "CLUSTER MYID"))
            following.wait_for("Imported 30 keys", 2)
            count_up(b"4")
            following.wait_for("in sync", 2)
            following.finish()
        assert_same(new, target)
