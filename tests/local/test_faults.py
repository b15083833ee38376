import time

import pytest
from redis import ResponseError

from slotwise import LocalCluster
from slotwise.local.errors import LaunchError
from tests.support.processes import wait_until


def test_freezing_killing_and_restarting():
    with LocalCluster(1, 2, relays=False, requirepass="p w", cluster_node_timeout=500) as cluster:
        first = cluster.primary("key")
        assert {first, *cluster.replicas("key")} == set(cluster.nodes)
        with cluster.connect(first) as client:
            client.set("key", "value")
        cluster.freeze(first)
        second = cluster.primary("key")
        assert second is not first
        cluster.thaw(first)
        cluster.kill(second)
        with pytest.raises(LaunchError, match="stopped"):
            cluster.wait_until_ready()
        cluster.restart(second)
        cluster.wait_until_ready()
        with cluster.connect(cluster.proxy) as client:
            assert client.get("key") == b"value"
        with pytest.raises(ValueError, match="without relays"):
            cluster.partition(first)
        with pytest.raises(ValueError, match="without machine_faults"):
            cluster.power_cut(first)
        assert first.is_running and not cluster.crashes()


def test_the_faults_of_a_disk_and_a_clock():
    with LocalCluster(1, 0, relays=False, machine_faults=True) as cluster:
        [node] = cluster.nodes
        client = cluster.connect(node)
        client.set("synced", 1)
        client.config_set("appendfsync", "no")
        client.set("survives a kill", 1)
        cluster.restart(node)
        cluster.wait_until_ready()
        client = cluster.connect(node)
        client.config_set("appendfsync", "no")
        client.set("unsynced", 1)
        cluster.power_cut(node)
        cluster.restart(node)
        cluster.wait_until_ready()
        client = cluster.connect(node)
        assert sorted(client.keys()) == [b"survives a kill", b"synced"]

        client.config_set("appendfsync", "always")
        cluster.slow_disk(node, seconds=0.1)
        start = time.monotonic()
        client.set("lease", 1, ex=1000)
        assert time.monotonic() - start >= 0.1
        cluster.repair(node)

        for _ in range(2):
            cluster.jump_clock(*cluster.processes, seconds=600)
        assert client.time()[0] > time.time() + 1100 and not client.exists("lease")

        cluster.fill_disk(node)
        with pytest.raises(ResponseError, match="No space left"):
            for _ in range(1000):
                client.set("large", bytes(100_000))
        assert client.delete("large") == 1 and client.flushall()
        cluster.undo_faults()
        assert all(fault.end for fault in cluster.fault_log.faults)
        wait_until(lambda: client.info("persistence")["aof_last_write_status"] == "ok")
        assert client.time()[0] <= time.time()

        for bad in (
            lambda: cluster.fill_disk(cluster.proxy),
            lambda: cluster.slow_disk(node, seconds=-1),
            lambda: cluster.jump_clock(node, seconds=float("nan")),
            lambda: cluster.power_cut(),
            lambda: cluster.partition(node, only="sideways"),
        ):
            with pytest.raises(ValueError):
                bad()

        node.kill()
        cluster.restart(node)
        assert [each.partition(":")[0] for each in cluster.crashes()] == [
            "node-1 stopped by itself"
        ]
