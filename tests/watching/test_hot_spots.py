"""HOTKEYS, CLUSTER SLOT-STATS and INFO keysizes."""

import random

import pytest

from slotwise.cluster.slots import key_slot
from slotwise.node.monitoring.key_sizes import KEYS_AT_ONCE
from slotwise.node.monitoring.top_keys import TopKeys
from slotwise.node.wire.reply import encode_request
from tests.support.local import words
from tests.support.processes import start_node, start_redis, wait_until
from tests.support.replies import info

WORK = [
    "SET {a}1 " + "x" * 1500,
    "GET {a}1",
    "MSET {b}1 1 {b}2 22",
    "RPUSH list a b c d e",
    "LRANGE list 0 -1",
    "HSET hash a 1",
    "SADD set 1 2",
    "ZADD zset 1 a",
    "SET empty ''",
    "APPEND grown abc",
    "XADD stream 1 a b",
    "GET list",
    "EVAL \"return redis.call('get', KEYS[1])\" 1 grown",
    "PING",
]
BAD_STARTS = """
    METRICS; COUNT 1; METRICS 0; METRICS 3 CPU NET x; METRICS 2 CPU; METRICS 2 net NET;
    METRICS 1 disk; METRICS 1 CPU COUNT; METRICS 1 CPU COUNT 65; METRICS 1 CPU DURATION 0;
    METRICS 1 CPU SAMPLE 0; METRICS 1 CPU x y; METRICS 1 CPU SLOTS 0; METRICS 1 CPU SLOTS 2 1;
    METRICS 1 CPU SLOTS 2 1 1; METRICS 1 CPU SLOTS 1 16384; METRICS 1 CPU SLOTS 1 1 SLOTS 1 2
"""
QUERIES = """
    SLOTSRANGE 15494 15496; SLOTSRANGE 2 1; SLOTSRANGE 0 16384; SLOTSRANGE 1; SLOTSRANGE 1 2 3;
    ORDERBY key-count LIMIT 12; ORDERBY KEY-COUNT ASC LIMIT 2; ORDERBY cpu-usec;
    ORDERBY network-bytes-in LIMIT 5; ORDERBY network-bytes-out DESC LIMIT 5; ORDERBY memory-bytes;
    ORDERBY key-count LIMIT 0; ORDERBY key-count LIMIT; ORDERBY key-count ASC DESC;
    ORDERBY key-count LIMIT 1 LIMIT 1; ORDERBY key-count x; SORT key-count
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A node and a Redis, each a whole cluster."""
    folder = tmp_path_factory.mktemp("hot")
    with (
        start_redis(folder / "redis", cluster_enabled="yes") as theirs,
        start_node(folder / "node", cluster_enabled="yes") as ours,
        ours.connect() as node,
        theirs.connect() as redis,
    ):
        for run in (redis, node):
            assert run("CLUSTER ADDSLOTSRANGE 0 16383") == b"OK"
            run("HELLO 3")
        for run in (redis, node):
            wait_until(lambda run=run: run("SET probe 1") == b"OK")
        yield node, redis


def alike(servers, *requests):
    for request in requests:
        ours, theirs = (run.raw(request.strip()) for run in servers)
        assert ours == theirs, request


def pipeline(run, requests):
    run.write(b"".join(encode_request(words(each)) for each in requests))
    return [run.read() for _ in requests]


@pytest.mark.parametrize(
    "options", ["2 CPU NET COUNT 3", f"1 NET SLOTS 3 7 8 {key_slot(b'list')}", "1 CPU SAMPLE 9"]
)
def test_hotkeys_answers_as_redis_does(servers, options):
    alike(servers, "FLUSHALL", "HOTKEYS RESET", "HOTKEYS GET", "HOTKEYS STOP")
    alike(servers, *(f"HOTKEYS START {each}" for each in BAD_STARTS.split(";")))
    alike(servers, f"HOTKEYS START METRICS {options}", "HOTKEYS START METRICS 1 CPU")
    for run in servers:
        pipeline(run, WORK)
    alike(servers, "HOTKEYS RESET", "HOTKEYS STOP")
    (ours,), (theirs,) = (run("HOTKEYS GET") for run in servers)
    assert list(ours) == list(theirs)
    for name, value in theirs.items():
        if not name.endswith((b"-us", b"-ms")):
            assert ours[name] == value, name


def test_slot_stats_and_keysizes_answer_as_redis_does(servers):
    alike(servers, "FLUSHALL", "CONFIG SET cluster-slot-stats-enabled net", "CONFIG RESETSTAT")
    for run in servers:
        # Redis counts only the inner commands' replies for such a script.
        pipeline(run, [each for each in WORK if not each.startswith("EVAL")])
    alike(servers, *(f"CLUSTER SLOT-STATS {each}" for each in QUERIES.split(";")), "INFO keysizes")
    alike(servers, "CONFIG RESETSTAT", "CLUSTER SLOT-STATS SLOTSRANGE 15495 15495")
    alike(servers, "CONFIG SET cluster-slot-stats-enabled no")


def test_the_slots_memory_adds_up_and_the_hot_slot_leads(servers):
    run, count = servers[0], 3 * KEYS_AT_ONCE
    pipeline(run, ["FLUSHALL", "CONFIG SET cluster-slot-stats-enabled yes"])
    run("MSET", *(f"{{many}}{number // 2}" for number in range(2 * count)))
    pipeline(run, ["SELECT 1", "SET {many} value", "SET other value", "SELECT 0"])
    (slot, most), (_, rest), (_, none) = run("CLUSTER SLOT-STATS ORDERBY memory-bytes LIMIT 3")
    assert (slot, most[b"key-count"], none[b"memory-bytes"]) == (key_slot(b"many"), count + 1, 0)
    counted = most[b"memory-bytes"] + rest[b"memory-bytes"]
    assert counted == pytest.approx(int(info(run)["used_memory_dataset"]), abs=2000)
    assert run("CLUSTER SLOT-STATS ORDERBY cpu-usec LIMIT 1")[0][0] == slot
    run("CONFIG SET cluster-slot-stats-enabled no")


def test_a_collection_ends_by_itself_and_counts_each_command_of_a_multi(node, run):
    run("HELLO 3")
    run("HOTKEYS START METRICS 1 NET DURATION 2")
    pipeline(run, ["MULTI", "SET a 1", "GET b", "EXEC"])
    node.advance(2)
    run("GET late")
    (found,) = run("HOTKEYS GET")
    assert (found[b"tracking-active"], found[b"collection-duration-ms"]) == (0, 2000)
    assert found[b"by-net-bytes"] == [b"a", 27 + 5, b"b", 20 + 3]


def test_a_key_that_becomes_hot_late_is_found_among_many():
    top, chance = TopKeys(), random.Random(1)
    for number in range(100_000):
        top.add(b"%d" % chance.randrange(1500 if number < 80_000 else 10**9), 1.0)
        if number >= 80_000 and number % 100 == 0:
            top.add(b"late", 1.0)
    ((key, weight),) = top.heaviest(1)
    assert key == b"late" and 180 <= weight <= 200


def fill(run, count):
    run("MSET", *(part for number in range(count) for part in (number, "four")))


def test_many_keys_are_counted_between_other_requests(node, run):
    count, other, gone = 3 * KEYS_AT_ONCE, node.connect(), node.connect()
    fill(run, count)
    assert "db0_distrib_strings_sizes" not in info(run)
    for asker in (run, gone):
        asker.client.received(b"INFO keysizes\r\n")
    other.client.received(b"RPUSH list a\r\n")
    node.engine.finish_turn()
    assert (other.read(), run.read_raw()) == (1, None)
    gone.abort()
    # Its walk must begin after its write, wherever that key is.
    other.write(b"DEL list\r\nSADD set a\r\nINFO keysizes\r\n")
    assert b"strings_sizes:4=%d\r\n" % count in run.read()
    report = [other.read() for _ in range(3)][-1]
    assert b"sets_items:1=1" in report and b"lists" not in report


def test_who_cannot_wait_gets_a_recent_count(node, run):
    fill(run, KEYS_AT_ONCE + 1)
    assert b"distrib" not in run("INFO all")
    assert b"distrib" in pipeline(run, ["MULTI", "INFO keysizes", "EXEC"])[-1][0]
    node.advance(3600)
    assert b"distrib" not in run("INFO") + run("INFO")
