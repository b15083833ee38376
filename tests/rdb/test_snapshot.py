from hashlib import sha1
from random import Random

import pytest

from slotwise.cluster.slots import key_slot
from slotwise.node.engine.interfaces import Service
from slotwise.node.rdb.loader import Loader
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.writer import Snapshot
from tests.rdb.samples import FAR, LIBRARY, contents, drained, filled, loaded, saved
from tests.support.local import LocalNode

WRITES = [
    "SET {a} {n}",
    "SET {a} {n} PX 1",
    "DEL {a} {b}",
    "DEL {a}",
    "APPEND {a} x",
    "RENAME {a} {b}",
    "PEXPIRE {a} 100000",
    "MOVE {a} 1",
    "SADD {a} {n}",
    "SMOVE {a} {b} {n}",
    "RPUSH {a} {n}",
    "LMOVE {a} {b} LEFT LEFT",
    "HSET {a} f {n}",
    "ZADD {a} {n} m",
    "XADD {a} * f {n}",
]


def write_at_random(node, run, random):
    a, b = (f"{{{random.randrange(3)}}}{random.randrange(40)}" for _ in range(2))
    rare = random.choice(["SWAPDB 0 1", "FLUSHDB", "SELECT 0", "SELECT 1"])
    run(rare if random.random() < 0.01 else random.choice(WRITES).format(a=a, b=b, n=len(a + b)))
    node.advance(0.01)


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_snapshots_each_show_their_instant(seed):
    random, node = Random(seed), LocalNode(databases=2)
    run = node.connect()
    # Each of these fills a piece, so that a step ends in the middle of a slot.
    run("CONFIG SET rdbcompression no")
    running = []
    for _ in range(3):
        for number in range(30):
            run("SET", f"{{{number % 3}}}{number}", b"x" * 40000)
        for _ in range(100):
            write_at_random(node, run, random)
            if running and random.random() < 0.3:
                snapshot, _, pieces = random.choice(running)
                pieces += [] if snapshot.done else [snapshot.step()]
        running.append((Snapshot(node.engine), contents(node), []))
    for snapshot, expected, pieces in running:
        while not snapshot.done:
            pieces.append(snapshot.step())
            for _ in range(3):
                write_at_random(node, run, random)
        assert contents(loaded(b"".join(pieces))) == expected


def test_large_values_are_written_in_pieces_as_they_were(node, run):
    items = [b"%100d" % number for number in range(5000)]
    run("CONFIG SET rdbcompression no")
    run("RPUSH", "list", *items)
    run("SADD", "set", *items)
    run("HSET", "hash", *items)
    run("ZADD", "zset", *[part for item in items for part in (1, item)])
    run("SETRANGE", "string", 500_000, "x")
    run("HSET", "expiring", *items)
    run("HPEXPIREAT", "expiring", FAR, "FIELDS", 2400, *items[:4800:2])
    for item in items[:700]:
        run("XADD", "stream", "*", "f", item * 8)
        run("PEXPIREMEMBERAT", "set", item, FAR)
    expected, snapshot = contents(node), Snapshot(node.engine)
    pieces = []
    while not snapshot.done:
        pieces.append(snapshot.step())
        item = items[-len(pieces)]
        run("RPOP list")
        run("SREM", "set", item, items[len(pieces)])
        run("HSET", "hash", item, "new")
        run("HPERSIST", "expiring", "FIELDS", 1, items[len(pieces)])
        run("ZINCRBY", "zset", 1, item)
        run("SETRANGE", "string", 400_000, item)
        run("XTRIM stream MAXLEN 1")
    assert max(map(len, pieces)) < 200_000
    assert contents(loaded(b"".join(pieces))) == expected


def test_a_large_value_is_loaded_in_steps(node, run):
    run("SADD", "set", *range(20000))
    loader, steps = Loader(LocalNode().engine), 0
    loader.feed(saved(node))
    while not loader.done:
        loader.step()
        steps += 1
    assert steps > 8


def test_chosen_slots():
    node = LocalNode(cluster_enabled="yes")
    node.engine.apply([b"MSET {a}1 v {a}2 v {b}1 v".split()])
    snapshot = Snapshot(node.engine, slots=[key_slot(b"a")])
    node.engine.apply([b"DEL {a}1 {b}1".split()])
    assert set(contents(loaded(drained(snapshot)))) == {(0, b"{a}1"), (0, b"{a}2")}


@pytest.mark.parametrize("removal", ["DEL large", "FLUSHALL"])
def test_deleted_values_do_not_pile_up_behind_a_slow_snapshot(node, run, removal):
    run("SADD", "large", *range(5000))
    before, snapshot = contents(node), Snapshot(node.engine)
    for _ in range(5):
        run(removal)
        run("SADD", "large", *range(5001))
    assert node.engine.space.lazy_free.pending() == 1
    assert contents(loaded(drained(snapshot))) == before


@pytest.mark.parametrize("end", [drained, Snapshot.close])
def test_an_ended_snapshot_leaves_nothing_behind(node, run, end):
    space = node.engine.space
    run("MSET a 1 b 2")
    listeners, snapshot = space.listeners, Snapshot(node.engine)
    run("SET a 3")
    end(snapshot)
    snapshot.close()
    assert (space.listeners, space.lazy_free.holds) == (listeners, 0)
    assert [slot.unsaved for slot in space.databases[0].table.occupied] == [None, None]


def test_aux_fields_and_saved_state_travel():
    state = [[b"SET", b"from state", b""], [b"FUNCTION", b"LOAD", b"REPLACE", LIBRARY.encode()]]

    class Keeper(Service):
        def saved_state(self):
            return state

    node = filled()
    node.engine.services.append(Keeper(node.engine))
    data = drained(Snapshot(node.engine, {b"term": b"7"}))
    parser = Parser(Sink())
    parser.feed(data)
    parser.finish()
    assert (parser.aux[b"term"], parser.state[-2:]) == (b"7", state)
    run = loaded(data).connect()
    assert (run("GET", "from state"), run("FCALL answer 0")) == (b"", 42)


def test_scripts_travel(node, run):
    assert run("EVAL", "return 7", 0) == 7
    digest = sha1(b"return 7").hexdigest()
    assert loaded(saved(node)).connect()("EVALSHA", digest, 0) == 7
