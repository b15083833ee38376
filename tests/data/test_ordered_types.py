"""The list and the sorted set against plain Python models."""

import bisect
import math
import random
import tracemalloc

import pytest

from slotwise.node.store.item_list import ItemList
from slotwise.node.store.sorted_set import SortedSet


def entries_of(zset, start=0, stop=None):
    run = zset.between(start, zset.length() if stop is None else stop)
    return list(zip(run.scores, run.members, strict=True))


def assert_ranks_like(zset, model, rng):
    ordered = sorted((score, member) for member, score in model.items())
    assert entries_of(zset) == ordered
    assert zset.size == zset.copy().size
    for _ in range(min(30, len(ordered))):
        rank = rng.randrange(len(ordered))
        score, member = ordered[rank]
        assert zset.entry(rank) == (member, score)
        assert zset.score(member) == score
        assert zset.rank(score, member) == rank
        assert zset.rank(score, b"") == bisect.bisect_left(ordered, (score, b""))
        stop = min(len(ordered), rank + rng.randrange(300))
        assert entries_of(zset, rank, stop) == ordered[rank:stop]


# 14,000 members make a tree of three levels.
@pytest.mark.parametrize("length", [30, 400, 14_000])
def test_a_sorted_set_keeps_order_as_it_grows_and_shrinks(length):
    rng, zset, model = random.Random(length), SortedSet(), {}
    while len(model) < length:
        member = b"%d" % rng.randrange(3 * length)
        score = rng.choice([rng.random(), float(rng.randrange(5)), math.inf, -math.inf])
        if member in model:
            zset.move(member, model[member], score)
        else:
            assert not zset.has(member)
            zset.add(member, score)
        model[member] = score
    while model:
        if len(model) % (length // 4) == 0 or len(model) in (length, 11):
            assert_ranks_like(zset, model, rng)
        member, _ = zset.entry(rng.choice([0, len(model) - 1, rng.randrange(len(model))]))
        assert zset.remove(member)
        assert not zset.remove(member)
        del model[member]
    assert zset.size == SortedSet().size


def test_members_of_one_score_are_ranked_by_name():
    zset, names = SortedSet(), [b"%04d" % number for number in range(0, 2000, 2)]
    for name in names:
        zset.add(name, 0.0)
    for number in range(2001):
        assert zset.rank_by_name(b"%04d" % number) == (number + 1) // 2


def a_list(length):
    items = ItemList([])
    for number in range(length):
        items.push(b"item:%d" % number, True)
    return items


def a_sorted_set(length):
    zset = SortedSet()
    for number in range(length):
        zset.add(b"member:%d" % number, number * 7919 % length + 0.5)
    return zset


@pytest.mark.parametrize("build", [a_list, a_sorted_set])
@pytest.mark.parametrize(("length", "copies"), [(5, 200), (4000, 1)])
def test_size_is_near_what_is_allocated(build, length, copies):
    tracemalloc.start()
    values = [build(length) for _ in range(copies)]
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(value.size for value in values) == pytest.approx(allocated, rel=0.25)


@pytest.mark.parametrize("build", [a_list, a_sorted_set])
def test_a_large_value_is_freed_in_steps(build):
    value, steps = build(2000), 1
    while not value.free_some(200):
        steps += 1
    assert 5 <= steps <= 40
