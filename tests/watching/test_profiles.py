"""HOTKEYS PROFILE, and what `status --hot` and `rebalance --by` make of it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from msgspec import msgpack

from slotwise import resize
from slotwise.cluster.slots import key_slot
from slotwise.cluster.spreading import Usage
from slotwise.local.cluster import LocalCluster
from slotwise.node.commands.table import lookup
from slotwise.node.monitoring.load_meter import WorkMeter
from slotwise.node.monitoring.profiler import CrossShard, HotKey, Profile
from slotwise.status.command import status
from slotwise.status.hot_spots import hot_spots
from slotwise.status.profiles import shown
from slotwise.status.tags import pattern_of
from tests.proxy.rig import A, B, simulated
from tests.simulation.balancing import TAGS
from tests.support.local import ManualClock
from tests.support.processes import Connection
from tests.support.replies import error_of
from tests.watching.scene import Scene

SORT = lookup([b"SORT"])


@contextmanager
def repeating(port, requests):
    """As one pipeline after another. None may fail."""
    is_over = threading.Event()

    def repeat():
        with Connection(port) as connection:
            while not is_over.is_set():
                for request in requests:
                    connection.request(*request)
                for _ in requests:
                    assert not isinstance(connection.read(), Exception)

    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
    outcome.result()


def decoded(reply):
    return msgpack.decode(reply, type=Profile)


def test_a_profile_has_the_load_of_its_time_and_the_largest_keys(node, run):
    run("MSET", *[part for number in range(3000) for part in (f"small{number}", 1)])
    run("SELECT 2"), run("RPUSH", "list", *[bytes(100)] * 50), run("SET", "x" * 300, bytes(9000))
    run("HOTKEYS START METRICS 1 CPU")
    asker = node.connect()
    assert asker.raw("HOTKEYS PROFILE 2000") is None
    for key in "aaab":
        run("GET", key)
    node.advance(2)
    found = decoded(asker.read())
    assert found.commands_per_second == 2
    assert [key.name for key in found.hot_keys] == [b"a", b"b"]
    assert found.usage.loads[key_slot(b"a")] == pytest.approx(3 * found.hot_keys[1].load)
    largest = [(key.name, key.database, key.type) for key in found.large_keys]
    assert largest[:2] == [(b"x" * 200, 2, "string"), (b"list", 2, "list")] and len(largest) == 10
    assert run("HOTKEYS STOP") == b"OK"
    assert not node.engine.dispatcher.is_observed()


def test_profiles_are_bounded_and_end_with_their_clients(node, run):
    assert "between 0 and 60000" in error_of(run("HOTKEYS PROFILE 60001"))
    run("MULTI"), run("HOTKEYS PROFILE 1")
    assert "has to wait" in error_of(run("EXEC")[0])
    askers = [node.connect() for _ in range(9)]
    assert [bool(asker.raw("HOTKEYS PROFILE 60000")) for asker in askers] == [False] * 8 + [True]
    for asker in askers:
        asker.close()
    assert not node.engine.dispatcher.is_observed() and not node.services.profiler.running


def test_a_command_is_not_charged_for_the_time_that_its_thread_was_waiting():
    clock = ManualClock()
    clock.cpu = iter([0.0, 0.005, 0.0051]).__next__
    meter = WorkMeter(clock)
    for key, seconds in (b"slow", 0.004), (b"preempted", 0.004), (b"quick", 0.000_001):
        meter.add_load(SORT, [key], seconds, 0, 0)
    meter.add_load(lookup([b"INCR"]), [b"fast"], 0.004, 0, 0)
    expected = {b"fast": 20, b"slow": 3970, b"preempted": 70, b"quick": 20}
    assert dict(meter.by_key.heaviest()) == pytest.approx(expected)


def test_one_hiccup_among_quick_commands_is_not_charged_but_a_long_command_is():
    clock = ManualClock()
    clock.cpu = count().__next__
    meter = WorkMeter(clock)
    for key, last in (b"hiccup", 0.001), (b"long", 0.05):
        for seconds in [0.0] * 99 + [last]:
            meter.add_load(SORT, [key], seconds, 0, 0)
    assert dict(meter.by_key.heaviest()) == pytest.approx({b"hiccup": 2000, b"long": 49_950})


def test_a_proxy_profiles_what_it_splits_for_those_who_may_ask():
    with simulated() as rig:
        client, asker = rig.connect(), rig.connect().post("HOTKEYS PROFILE 100")
        rig.sim.run(0.01)
        client("MSET", A, 1, B, 2), client("MGET", A, A)
        found = decoded(asker.read()).cross_shard
        assert found.sample == [[A, B]] and found.per_second == pytest.approx(10, rel=0.05)
        assert not rig.proxy.process.services.engine.dispatcher.is_observed()
        client("ACL SETUSER app on nopass ~* +@all -@admin"), client("AUTH app x")
        assert error_of(client("HOTKEYS PROFILE 1")).startswith("NOPERM")


def test_a_node_profiles_what_it_coordinates():
    with simulated() as rig:
        replies = [rig.sim.send(each, "HOTKEYS PROFILE 50") for each in rig.sim.machines]
        rig.connect()("SINTERSTORE", A, B)
        rig.sim.wait(lambda: all(replies))
        assert [keys for (each,) in replies for keys in decoded(each).cross_shard.sample] == [
            [A, B]
        ]


def test_a_coordinators_work_counts_for_the_shard_that_owns_the_key():
    cluster = Scene(3, 0).map
    slot = cluster.shards[1].slots[0][0]

    def profile(load):
        return Profile(CrossShard(), Usage(1000, {slot: load}), 1, [HotKey(b"far", slot, load)])

    hot = hot_spots(cluster, {1: profile(90.0), 2: profile(10.0), 3: profile(0.0)}, [], [], 1)
    assert [shard.load for shard in hot.shards] == [0, 1, 0]
    assert [(each.shard, each.load) for each in (*hot.slots, *hot.hot_keys)] == [(2, 1)] * 2
    assert hot.advice[0].endswith("The key far has 100% of that.")


@pytest.mark.parametrize(("policy", "evictable"), [("noeviction", 0), ("volatile-lru", 5000)])
def test_a_full_node_has_room_only_by_evicting(node, run, policy, evictable):
    run("CONFIG SET maxmemory 100000 maxmemory-policy " + policy)
    usage = decoded(run("HOTKEYS PROFILE 0")).usage
    assert (usage.room, usage.evictable) == (0, evictable)


@pytest.mark.parametrize(
    ("keys", "pattern", "tagged"),
    [
        ("user:42:name user:42:cart", "user:*:cart user:*:name", "user:{*}:cart user:{*}:name"),
        ("cart:42:7 user:42", "cart:*:* user:*", "cart:{*}:* user:{*}"),
        (
            "bull:mail:wait bull:mail:7",
            "bull:mail:* bull:mail:wait",
            "{bull:mail}:* {bull:mail}:wait",
        ),
        ("user:1 user:2", "user:*", ""),
        ("user:1:name user:2:cart", "user:*:cart user:*:name", ""),
        ("left right", "left right", ""),
        (":a :b", ":a :b", ""),
        ("{a1}:x:5 {b2}:x:5", "{*}:x:*", ""),
    ],
)
def test_a_tag_is_suggested_only_where_it_keeps_the_keys_spread(keys, pattern, tagged):
    found = pattern_of(keys.encode().split())
    assert [b" ".join(each).decode() for each in found] == [pattern, tagged]


def test_keys_are_shown_as_text():
    keys = ["größe".encode(), b"", b"a b", b"\x1b[2J\xff"]
    assert list(map(shown, keys)) == ["größe", '""', '"a b"', r'"\x1b[2J\xff"']


def test_an_operator_sees_a_hot_spot_and_spreads_it(capsys):
    def look(**options):
        with pytest.raises(SystemExit):
            status(address=address, hot=True, seconds=0.3, **options)
        return capsys.readouterr().out

    requests = [["INCR", tag] for tag in TAGS] + [["MGET", "user:9:name", "user:9:[bold]"]]
    with LocalCluster(3, 0, relays=False) as cluster, Connection(cluster.proxy.port) as client:
        address = f"127.0.0.1:{cluster.proxy.port}"
        resize.rebalance(by="load", seconds=0.01, address=address)
        assert "too few to go by" in capsys.readouterr().out
        client("SET", "large", bytes(100_000))
        with repeating(cluster.proxy.port, requests):
            text = look()
            assert "user:{*}:[bold] user:{*}:name" in text and "rebalance --by load" in text
            assert "The key large has 100% of that" in text
            resize.rebalance(by="load", seconds=0.5, address=address)
            assert "Move " in capsys.readouterr().out
            hot = json.loads(look(json=True))["hot_spots"]
        assert hot["large_keys"][0]["key"] == "large" and hot["has_proxy"]
        assert all(shard["commands_per_second"] for shard in hot["shards"])
        assert len(set(client("MGET", *TAGS))) == 1
        cluster.kill(cluster.primary(TAGS[0]))
        assert "was not measured" in look()
