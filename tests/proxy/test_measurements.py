"""Figures through the proxy cover every shard, and its counters never fall."""

import signal

from slotwise.cluster.slots import key_slot
from slotwise.local.cluster import LocalCluster
from slotwise.node.monitoring.key_sizes import KEYS_AT_ONCE
from slotwise.proxy.counters import Counters
from tests.proxy.support import key_on, pipelined
from tests.support.processes import Connection, wait_until
from tests.support.replies import error_of, info

A, B, C = (key_on(shard) for shard in range(3))


def test_hot_keys_are_those_of_all_shards(run):
    assert run("HOTKEYS GET") is None
    assert "non-cluster mode" in error_of(run("HOTKEYS START METRICS 1 NET SLOTS 1 5"))
    assert run("HOTKEYS START METRICS 1 NET COUNT 2") == b"OK"
    pipelined(run, ("SET", A, "x" * 100), ("SET", B, "x"), ("SET", C, "x" * 1000))
    assert pipelined(run, ("HOTKEYS", "STOP"), ("HOTKEYS", "STOP")) == [b"OK", None]
    run("HELLO 3")
    (found,) = run("HOTKEYS GET")
    assert found[b"by-net-bytes"][::2] == [C.encode(), A.encode()]
    assert found[b"total-net-bytes"] > sum(found[b"by-net-bytes"][1::2]) > 1100
    assert (found[b"selected-slots"], b"count" in found) == ([[0, 16383]], False)
    assert pipelined(run, ("HOTKEYS", "RESET"), ("HOTKEYS", "GET")) == [b"OK", None]


def test_slots_and_key_sizes_are_those_of_all_shards(cluster, run, connect):
    many = [part for number in range(KEYS_AT_ONCE + 1) for part in (f"{{{C}}}{number}", "four")]
    pipelined(run, ("SET", A, "x" * 1024), ("SET", B, "x"), ("SET", f"{{{B}}}2", "four"))
    run("MSET", *many)
    assert "db0_distrib_strings_sizes" not in info(run, "default")
    assert info(run, "keysizes") == {"db0_distrib_strings_sizes": f"1=1,4={KEYS_AT_ONCE + 2},1K=1"}
    aware = connect(cluster.proxy.port + 1)
    assert aware("CLUSTER SLOT-STATS ORDERBY key-count LIMIT 2") == [
        [key_slot(C.encode()), [b"key-count", KEYS_AT_ONCE + 1]],
        [key_slot(B.encode()), [b"key-count", 2]],
    ]
    assert [slot for slot, _ in aware("CLUSTER SLOT-STATS SLOTSRANGE 5459 5463")] == [
        *range(5459, 5464)
    ]
    assert "cluster support disabled" in error_of(run("CLUSTER SLOT-STATS SLOTSRANGE 0 1"))


def test_the_latency_histogram_covers_every_shard(run):
    run("CONFIG RESETSTAT")
    for key in (A, B, B, C, C, C):
        run("STRLEN", key)
    name, (_, calls, _, histogram) = run("LATENCY HISTOGRAM strlen")
    assert (name, calls, histogram[-1]) == (b"strlen", 6, 6)
    assert histogram[::2] == sorted(histogram[::2]) and histogram[1::2] == sorted(histogram[1::2])
    assert run("LATENCY DOCTOR").count(b"\n") == 1


def test_counters_outlast_a_handover_and_a_restart():
    with LocalCluster(1, 2, relays=False) as cluster, Connection(cluster.proxy.port) as run:

        def figures():
            facts = info(run)
            return facts["cmdstat_incr"].partition(",")[0], facts["keyspace_hits"]

        pipelined(run, ("INCR", "n"), ("INCR", "n"), ("GET", "n"))
        assert (figures(), info(run)["connected_slaves"]) == (("calls=2", "1"), "2")
        old = cluster.primary("n")
        old.send(signal.SIGTERM)
        old.wait()
        assert run("INCR n") == 3
        assert figures() == ("calls=3", "1")
        wait_until(lambda: info(run)["connected_slaves"] == "1")
        cluster.restart(old)
        wait_until(lambda: info(run)["connected_slaves"] == "2")
        assert figures() == ("calls=3", "1")


def test_counters_follow_a_reset_by_another_proxy_and_keep_a_removed_node():
    def report(node, hits, resets=0):
        server = {"node_id": node, "run_id": "run", "stats_resets": str(resets)}
        return {"server": server, "stats": {"keyspace_hits": str(hits), "locked_keys": "1"}}

    counters = Counters()
    for reports, members, hits in (
        ([report("a", 5), report("b", 7)], "ab", 12),
        ([report("a", 6)], "ab", 13),
        ([report("a", 7)], "a", 14),
        ([report("a", 1, resets=1)], "a", 1),
    ):
        counters.note(reports, members)
        assert counters.totals(["stats"]) == {"stats": {"keyspace_hits": str(hits)}}
