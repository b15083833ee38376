"""Arrays of many blocks, against a dict, and their searches and totals, against a real Redis."""

from random import Random

import pytest

from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from tests.rdb.samples import entries_of
from tests.support.local import LocalNode
from tests.support.replies import error_of

VALUES = [b"", b"a", b"12", b"x" * 300, b"y" * 20_000]


def change(array, model, random, origin):
    start = origin + random.randrange(1500)
    match random.randrange(8):
        case 0:
            values = random.choices(VALUES[:4], k=random.choice([2, 5, 130, 400]))
            array.set_run(start, values)
            model.update(enumerate(values, start))
        case 1 | 2:
            end = start + random.choice([0, 0, 3, 60, 300])
            array.remove(start, end)
            for index in range(start, end + 1):
                model.pop(index, None)
        case _:
            for index in range(start, start + 40, random.choice([1, 3, 40])):
                model[index] = random.choice(VALUES)
                array.set(index, model[index])


@pytest.mark.parametrize("origin", [0, 2**63 - 700, MAX_INDEX - 2000])
def test_changes_and_their_undoing_agree_with_a_dict(origin):
    random, space = Random(origin), LocalNode().engine.space
    array, model = SparseArray(), {}
    space.databases[0].put(b"a", array)
    for _ in range(40):
        before, copy = sorted(model.items()), array.copy()
        space.undo.start()
        for _ in range(3):
            change(array, {}, random, origin)
        for step in space.undo.stop():
            step()
        assert entries_of(array) == before
        for _ in range(4):
            change(array, model, random, origin)
        assert entries_of(copy) == before
        assert (array.length(), array.span()) == (len(model), max(model, default=-1) + 1)
        low, high = sorted(origin + random.randrange(2000) for _ in range(2))
        inside = sorted(index for index in model if low <= index <= high)
        assert array.between(low, high) == [model.get(index) for index in range(low, high + 1)]
        assert [index for part, _ in array.scan(high, low) for index in part] == inside[::-1]
        assert (array.count_between(low, high), array.get(low)) == (len(inside), model.get(low))
    array.remove(0, MAX_INDEX)
    assert array.size == SparseArray().size


@pytest.mark.parametrize(("gap", "most"), [(1, 8), (2**50, 20)])
@pytest.mark.parametrize("order", ["up", "down", "random"])
def test_memory_depends_on_the_values_and_not_on_their_indexes(run, gap, most, order):
    indexes = [number * gap for number in range(1000)][:: -1 if order == "down" else 1]
    if order == "random":
        Random(0).shuffle(indexes)
    run("ARMSET", "a", *[word for index in indexes for word in (index, "abc")])
    assert run("MEMORY USAGE a") < most * 1000
    run("ARDEL", "a", *[index for index in indexes if index // gap % 100])
    assert run("MEMORY USAGE a") < 1000


def test_the_widest_ranges_cost_only_what_they_hold(run):
    run("ARMSET", "a", 0, 1, 2**40, 2, MAX_INDEX, 3)
    assert run("ARSCAN", "a", MAX_INDEX, 1) == [[b"%d" % MAX_INDEX, b"3"], [2**40, b"2"]]
    assert run("AROP", "a", 0, MAX_INDEX, "SUM") == b"6"
    assert run("ARGREP a - + EXACT 2") == [2**40]
    assert run("ARINFO a FULL")[6:8] == [b"slices", 3]
    assert "exceeds" in error_of(run("ARGETRANGE a 0 1000000"))
    assert run("ARRING", "a", 2**63 - 1, 4) == 1
    assert run("ARLASTITEMS", "a", 2**63 - 1) == [b"3", b"4"]
    assert run("ARDELRANGE", "a", 0, MAX_INDEX) == 2


def test_a_digest_covers_indexes_and_the_cursor():
    run = LocalNode(enable_debug_command="yes").connect()
    digests = set()
    for line in ("ARSET a 0 x", f"ARSET a {MAX_INDEX} x", "ARINSERT a x", "ARSET a 0 y"):
        run("DEL a")
        run(line)
        digests.add(run("DEBUG DIGEST"))
    assert len(digests) == 4


@pytest.fixture
def same(run, real_redis):
    with real_redis.connect() as redis:

        def compare(*request):
            assert run.raw(*request) == redis.raw(*request), request

        yield compare


def test_totals_are_those_of_redis(same):
    random = Random(0)
    values = ["inf", "-inf", "-0", "-0.0", "0", "x", "nan", " 1", "0x1p70", "1e4932", "1e-4940"]
    values += [2**63 - 1, -(2**63), 2**63, "9223372036854775807.5", "-0.9", 1e17, 1e-5, 10**17 - 1]
    values += [round(random.uniform(-99, 99), random.randrange(16)) for _ in range(25)]
    same("ARSET", "a", 0, *random.choices(values, k=300))
    for start in range(0, 300, 2):
        for operation in ("SUM", "MIN", "MAX", "XOR"):
            same("AROP", "a", start, start + start % 3, operation)
    same("ARSET", "a", 0, 5, -5, "-0", 2**62, 2**62, 2**62 + 1, 2**62, 3, 1.5, 7)
    for start in range(10):
        for end in range(10):
            for operation in ("SUM", "MIN", "MAX", "OR"):
                same("AROP", "a", start, end, operation)


def test_a_new_array_is_described_as_redis_describes_it(same):
    for index, count in ((0, 1), (5000, 100), (2**30, 6), (2**64 - 9, 2)):
        for offset in range(count):
            same("ARSET", "a", index + offset, "v")
        same("ARINFO", "a", "FULL")
