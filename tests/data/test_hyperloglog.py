from random import Random

import pytest

from slotwise.node.engine.interfaces import CommitGate
from tests.support.local import LocalNode
from tests.support.replay import Follower, run_and_undo

SPARSE_HEADER = b"HYLL\x01" + bytes(10) + b"\x80"


def elements(random, count):
    return [random.randbytes(random.randrange(20)) for _ in range(count)]


def test_bytes_and_counts_match_from_sparse_to_dense(twin):
    random = Random(1)
    for count in (0, 1, 1, 5, 100, 600, 900, 400, 5000):
        twin.same("PFADD", "h", *elements(random, count))
        twin.script("GET h \n PFCOUNT h \n GET h \n PFDEBUG ENCODING h \n PFDEBUG DECODE h")
    twin.same("PFDEBUG GETREG h")


def test_merges_match(twin):
    random = Random(2)
    for key, count in (("a", 30), ("b", 200), ("c", 3000)):
        twin.same("PFADD", key, *elements(random, count))
    for keys in ("d", "da", "dbz", "ab", "ec", "bc", "ca"):
        twin.same("PFCOUNT", *keys)
        twin.same("PFMERGE", *keys)
        twin.same("GET", keys[0])


def test_crowded_sparse_runs_are_joined_alike(twin):
    twin.same("SET", "h", SPARSE_HEADER + b"\x83\x80\x00\x81" * 2048)
    twin.same("CONFIG SET hll-sparse-max-bytes 16000")
    try:
        twin.same("PFADD", "h", *range(150))
        twin.same("GET h")
    finally:
        twin.redis("CONFIG SET hll-sparse-max-bytes 3000")


@pytest.mark.parametrize(
    "value",
    [
        b"text",
        b"HYLL\x02" + bytes(20),
        b"HYLL" + bytes(20),
        SPARSE_HEADER,
        SPARSE_HEADER + b"\x7f\xfe",
        SPARSE_HEADER + b"\x7f\xff\x80",
        SPARSE_HEADER + b"\x7f\xff" * 200,
        b"HYLL" + bytes(11) + b"\x80" + b"\xff" * 12288,
        b"HYLL" + bytes(11) + b"\x80" + b"\xf3\x2c\xcb" * 4096,
    ],
    ids=range(9),
)
def test_hand_made_values(twin, value):
    twin.same("SET", "h", value)
    twin.script("PFCOUNT h other \n PFMERGE other h \n EXISTS other \n PFCOUNT h")


def test_adding_to_a_corrupt_sketch_changes_nothing(run):
    value = SPARSE_HEADER + b"\x70\x00"
    run("SET", "h", value)
    assert run.raw("PFADD", "h", *range(50)).startswith(b"-INVALIDOBJ")
    assert run("GET h") == value


@pytest.mark.parametrize("limit", [40, 5000])
def test_effects_replay_alike_under_another_size_limit(limit):
    node = LocalNode(hll_sparse_max_bytes=limit)
    run, follower, random = node.connect(), Follower(node), Random(3)
    for command in (
        ["PFADD", "a", *elements(random, 6)],
        ["PFADD", "b", *elements(random, 6)],
        ["PFCOUNT", "a"],
        ["PFMERGE", "c", "a", "b"],
        ["PFADD", "d", *elements(random, 2200 if limit > 3000 else 50)],
        ["PFADD", "a", *elements(random, 50)],
    ):
        before = run("MGET a b c d"), node.engine.space.used_memory()
        node.engine.outbox.gate = CommitGate()
        run_and_undo(run, *command)
        assert (run("MGET a b c d"), node.engine.space.used_memory()) == before
        node.engine.outbox.gate = follower
        run(*command)
        assert follower.run("MGET a b c d") == run("MGET a b c d")


def test_a_count_is_logged_once_and_never_by_a_replica(node, run):
    follower = Follower(node)
    follower.node.engine.space.removes_expired = False
    run("PFADD h a b c")
    assert follower.run("PFCOUNT h") == 3
    assert follower.run("GET h") == run("GET h")
    assert [run("PFCOUNT h"), run("PFCOUNT h"), run("PFADD h a"), run("PFCOUNT h")] == [3, 3, 0, 3]
    assert [effect[0] for effect in follower.effects] == [b"PFADD", b"SETRANGE"]


def test_the_self_test_passes(run):
    assert run.raw("PFSELFTEST") == b"+OK\r\n"
