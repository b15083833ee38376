"""Small hashes are read and changed in packed form, and share their field names."""

import random

import pytest

from slotwise.node.store.accounting import MemoryAccount, UndoLog
from slotwise.node.store.hash import Hash
from tests.support.local import LocalNode

PAIRS = [b"name", b"Ada", b"city", b"\xff\x00", b"age", b"36", b"", b"", b"plan", b"free"]
# Around the length at which a string's prefix grows.
LENGTHS = [0, 1, 2, 9, 254, 255, 256]


def pairs_of(hash_):
    return list(zip(hash_.names(), hash_.values(), strict=True))


def change(hash_, model, rng, names, lengths):
    name = rng.choice(names)
    if rng.random() < 0.3:
        assert hash_.remove(name) == (model.pop(name, None) is not None)
    else:
        value = rng.choice([b"\xff", b"\x00", b"v"]) * rng.choice(lengths)
        assert hash_.put(name, value) == (name not in model)
        model[name] = value
    assert hash_.get(name) == model.get(name)


@pytest.mark.parametrize(
    ("names", "lengths"),
    [
        pytest.param([b"\xff" * length for length in LENGTHS], LENGTHS, id="always packed"),
        pytest.param([b"f%d" % number for number in range(190)], [1], id="grows too long"),
        pytest.param([b"f%d" % number for number in range(40)], LENGTHS, id="grows too large"),
        pytest.param([b"a", b"b"], [1, 2, 70_000], id="gets a huge value"),
    ],
)
def test_a_hash_changes_like_a_dict_and_back(names, lengths):
    rng, hash_, model = random.Random(1), Hash({}), {}
    hash_.account = MemoryAccount(undo := UndoLog())
    for _ in range(80):
        size, trial = hash_.size, model.copy()
        undo.start()
        for _ in range(15):
            change(hash_, trial, rng, names, lengths)
        for step in undo.stop():
            step()
        assert (pairs_of(hash_), hash_.size) == (list(model.items()), size)
        for _ in range(10):
            change(hash_, model, rng, names, lengths)
        assert hash_.length() == len(model)
        assert pairs_of(hash_.copy()) == pairs_of(Hash(model.copy())) == list(model.items())
        assert hash_.size == hash_.copy().size


def test_a_packed_hash_costs_less_than_half_of_its_fields_as_keys(node, run):
    apart = LocalNode()
    for user in range(100):
        run("HSET", f"{{u}}{user}", *PAIRS)
        node.engine.space.databases[0].table.pack(b"{u}%d" % user)
        for field, value in zip(PAIRS[::2], PAIRS[1::2], strict=True):
            apart.connect()("SET", b"{u}%d:%b" % (user, field), value)
    assert node.engine.space.used_memory() < apart.engine.space.used_memory() / 2


def test_only_common_field_names_are_free():
    common = [Hash({b"c" * 1000: b""}).size for _ in range(30)]
    rare = [Hash({b"%01000d" % (number // 2): b""}).size for number in range(30)]
    assert common[-1] < 200 < 1000 < min(rare)


def test_hashes_that_share_names_change_apart(run):
    for key in range(20):
        run("HSET", key, *PAIRS)
    run("HDEL 17 city")
    run("HSET 18 more 1")
    run("HEXPIRE 16 10 FIELDS 1 plan")
    assert run("HKEYS 17") == [b"name", b"age", b"", b"plan"]
    assert run("HGETALL 18") == [*PAIRS, b"more", b"1"]
    assert run("HGETALL 19") == PAIRS
    assert [run(f"OBJECT ENCODING {key}") for key in (16, 19)] == [b"listpackex", b"listpack"]


def test_a_scan_of_a_packed_hash_misses_no_field_that_stays(run):
    names = [b"%d" % number for number in range(100)]
    run("HSET", "h", "wide", "x" * 100, *[word for name in names for word in (name, name)])
    cursor, seen = 0, set()
    while cursor != b"0":
        cursor, found = run("HSCAN", "h", cursor, "NOVALUES")
        seen.update(found)
        run("HDEL", "h", names.pop(0))
    assert seen >= set(names)
