"""Scans, random draws and memory, beyond the compact sizes."""

import gc
import random
import tracemalloc
from collections import Counter

import pytest

from slotwise.node.store.hash import Hash
from slotwise.node.store.set import Set

NAMES = [b"member:%d" % number for number in range(1000)]


def test_a_scan_returns_every_member_that_stays(run):
    run("sadd", "k", *NAMES)
    leaving = random.Random(1).sample(NAMES, 600)
    staying = set(NAMES) - set(leaving)
    cursor, seen = 0, set()
    while cursor != b"0":
        cursor, found = run("sscan", "k", cursor, "count", 7)
        assert len(found) <= 7
        seen.update(found)
        run("srem", "k", "nobody", *leaving[:8])
        del leaving[:8]
        run("sadd", "k", b"new" + cursor)
    assert staying <= seen


def test_removing_what_each_first_call_returns_empties_the_set(run):
    run("sadd", "k", *NAMES)
    while found := run("sscan k 0")[1]:
        run("srem", "k", *found)
    assert run("exists k") == 0


def test_a_member_that_left_and_came_back_is_drawn_once(run):
    run("sadd", "k", *NAMES[:100])
    run("srandmember k")
    run("srem", "k", *NAMES[:40])
    run("sadd", "k", *NAMES[20:40])
    assert len(set(run("srandmember k 79")) & set(NAMES[20:100])) == 79
    assert set(run("srandmember k -2000")) == set(NAMES[20:100])


def test_a_hash_scan_pairs_fields_with_values(run):
    run("hset", "k", *[item for name in NAMES for item in (name, name.upper())])
    cursor, found = run("hscan", "k", 2**64 - 1, "count", 5)
    assert cursor != b"0"
    assert [name.upper() for name in found[::2]] == found[1::2]
    assert len(found) == 10


@pytest.mark.parametrize("size", [10, 50])
@pytest.mark.parametrize("count", [5, -5])
def test_draws_are_even(run, size, count):
    run("sadd", "k", *NAMES[:size])
    draws = [run("srandmember", "k", count) for _ in range(20 * size)]
    tally = Counter(name for draw in draws for name in draw)
    assert set(tally) == set(NAMES[:size])
    assert 60 < min(tally.values()) <= max(tally.values()) < 140
    assert all(len(set(draw)) == 5 for draw in draws) == (count > 0)


def test_popping_hands_out_each_member_once(run):
    run("sadd", "k", *NAMES)
    popped = [run("spop k") for _ in range(100)]
    while batch := run("spop k 37"):
        popped += batch
    assert sorted(popped) == sorted(NAMES)


@pytest.mark.parametrize("count", [-(2**63) + 1, -1000])
def test_a_draw_beyond_the_reply_limit_closes_the_connection(node, run, count):
    run("sadd", "k", "x" * 100)
    run.client.reply.limit = 10_000
    assert run.raw("srandmember", "k", count) is None
    assert run.is_closed
    assert node.connect()("scard k") == 1


def test_a_hash_that_shrinks_gives_its_room_back():
    tracemalloc.start()
    hash_ = Hash(dict.fromkeys(NAMES, b""))
    for name in NAMES[2:]:
        hash_.remove(name)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert hash_.names() == NAMES[:2]
    assert allocated < 4000


def test_a_deleted_set_is_freed_in_steps():
    members = Set(NAMES)
    members.scan(0, 1)
    for name in NAMES:
        members.set_deadline(name, 1)
    steps = 1
    while not members.free_some(100):
        steps += 1
    assert 10 <= steps <= 30
    assert members.length() == 0


def _build(kind, size, extras):
    names = [b"member:%d" % number for number in range(size)]
    value = Set(names) if kind is Set else Hash({name: name.upper() for name in names})
    if extras:
        value.scan_index()
        for number, name in enumerate(names):
            value.set_deadline(name, 1_800_000_000_000 + number)
    return value


@pytest.mark.parametrize("kind", [Hash, Set])
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("size", [1, 8, 100, 4000])
def test_the_size_is_close_to_what_is_allocated(kind, extras, size):
    # Emptying the free lists makes every allocation visible.
    gc.collect()
    tracemalloc.start()
    values = [_build(kind, size, extras) for _ in range(1 + 500 // size)]
    allocated = sum((trace.size + 15) & ~15 for trace in tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    # Sizes are those of compiled objects. An interpreted one is larger.
    slack = 0 if hasattr(kind, "__mypyc_attrs__") else 200 * len(values)
    assert sum(value.size for value in values) == pytest.approx(allocated, rel=0.25, abs=slack)


@pytest.mark.parametrize("popped", [20, 150, 200])
def test_an_undone_removal_hides_nothing_from_a_scan(node, run, popped):
    names = [b"m%d" % number for number in range(200)]
    run("sadd", "s", *names)
    cursor, seen = run("sscan s 0 count 50")
    node.engine.space.undo.start()
    run("spop", "s", popped)
    for step in node.engine.space.undo.stop():
        step()
    while cursor != b"0":
        cursor, found = run("sscan", "s", cursor, "count", 50)
        seen += found
    assert set(seen) == set(names)
