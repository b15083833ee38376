"""Long lists keep their middle in packed blocks."""

import random

import pytest

from slotwise.node.store.accounting import MemoryAccount, UndoLog
from slotwise.node.store.item_list import ItemList


def an_index(rng, length):
    """Often near an end, or at the edge of a block."""
    index = rng.choice([rng.randrange(length + 1), rng.randrange(40), 128 * rng.randrange(6)])
    index = min(max(index + rng.randrange(-1, 2), 0), length)
    return rng.choice([index, length - index])


def change(items, model, rng, words):
    left, count, kind = rng.random() < 0.5, rng.choice([1, 1, 40, 170]), rng.randrange(4)
    if kind == 0:
        for item in rng.choices(words, k=2 * count):
            items.push(item, left)
            model.insert(0 if left else len(model), item)
    elif kind == 1:
        for _ in range(min(count, len(model))):
            assert items.pop(left) == model.pop(0 if left else -1)
    else:
        start = an_index(rng, len(model))
        stop = start + rng.randrange(2) if kind == 2 else an_index(rng, len(model))
        start, stop = sorted([start, min(stop, len(model))])
        model[start:stop] = added = rng.choices(words, k=rng.choice([0, 1, 1, 3 * count]))
        items.splice(start, stop, added)


def assert_reads_like(items, model, rng, words):
    assert (items.length(), items.items()) == (len(model), model)
    start, stop = sorted(an_index(rng, len(model)) for _ in range(2))
    assert items.between(start, stop) == model[start:stop]
    word = rng.choice(words)
    assert items.indexes_of(word, start, stop) == [
        index for index in range(start, stop) if model[index] == word
    ]
    assert start == len(model) or items.at(start) == model[start]


@pytest.mark.parametrize("width", [1, 255, 700])
def test_a_list_changes_like_a_python_list_and_back(width):
    rng, items, model = random.Random(width), ItemList([]), []
    words = [b"", b"\xff", *(b"%0*d" % (width + number % 3 - 1, number) for number in range(90))]
    items.account = MemoryAccount(undo := UndoLog())
    for _ in range(250):
        twin, before = items.copy(), model.copy()
        undo.start()
        change(items, model, rng, words)
        steps = undo.stop()
        assert_reads_like(items, model, rng, words)
        if rng.random() < 0.3:
            for step in steps:
                step()
            model = before
            assert items.items() == model
        assert twin.items() == before
    items.splice(0, len(model), [])
    emptied = ItemList([b"x"] * 1000)
    emptied.splice(0, 1000, [])
    assert items.size == emptied.size


def test_a_long_list_costs_little_more_than_its_bytes():
    assert ItemList([b"%020d" % number for number in range(20_000)]).size < 20_000 * 23


@pytest.mark.parametrize("count", [0, 3, -3, 2000, -2000])
def test_searches_and_removals_reach_across_blocks(run, count):
    model = [b"x" if number % 4500 < 2 else b"%d" % number for number in range(10_000)]
    run("RPUSH", "k", *model)
    places = [index for index, item in enumerate(model) if item == b"x"]
    places = places[::-1][:-count] if count < 0 else places[: count or None]
    assert run(f"LPOS k x RANK {-1 if count < 0 else 1} COUNT {abs(count)}") == places
    assert run(f"LREM k {count} x") == len(places)
    assert run("LRANGE k 0 -1") == [item for at, item in enumerate(model) if at not in places]
