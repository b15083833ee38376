"""Deleting keys frees a full disk, and the files shrink with the data."""

from itertools import count
from random import Random

import pytest

from slotwise.node.storage.segments import Sizes
from tests.proxy.rig import simulated
from tests.storage.test_durability import is_misconf
from tests.support.stored import StoredNode

CAPACITY = 100_000


def taken(disk):
    return sum(map(len, disk.contents().values()))


def value(number):
    return Random(number).randbytes(300)


def fill(run, wait):
    """Until writes stay refused. Returns the keys."""
    keys, refusals = [], 0
    for number in count():
        if is_misconf(run("SET", number, value(number))):
            refusals += 1
        else:
            keys.append(number)
            refusals = 0
        if refusals == 4:
            return keys
        if refusals or number % 4 == 0:
            wait(1 / 8)


@pytest.fixture
def node():
    node = StoredNode().work()
    node.disk.capacity = CAPACITY
    return node


@pytest.mark.parametrize("restarts", [False, True])
def test_deleting_a_third_of_the_keys_makes_room(node, restarts):
    keys = fill(node, node.wait)
    if restarts:
        node = node.restart()
        keys = sorted({*keys, *fill(node, node.wait)})
    assert "DEL and FLUSHALL still work" in node("SET a 1").message
    assert is_misconf(node("EVAL", "return redis.call('SET', 'a', 1)", 0))
    assert node.info()["aof_last_write_status"] == "err"
    assert [node("DEL", key) for key in keys[::3]] == [1] * len(keys[::3])
    node.wait(1)
    more = fill(node, node.wait)
    assert len(more) > len(keys) // 2
    node.disk.cut_power(Random(1))
    node, kept = node.restart(), set(keys) - set(keys[::3]) | set(more)
    assert {int(key): node("GET", key) for key in node("KEYS *")} == {n: value(n) for n in kept}


def test_flushall_works_once_deletions_have_spent_the_reserve():
    node = StoredNode(disk_reserve_percentage=0).work()
    node.disk.capacity = CAPACITY
    for number in count():
        if is_misconf(node("SET", f"{number:0100}", value(number))):
            break
        node.wait(1 / 8)
    refusal = next(filter(is_misconf, (node("DEL", f"{n:0100}") for n in range(number))))
    assert refusal.message.endswith(". FLUSHALL still works.")
    node.wait(20)
    assert node("FLUSHALL") == b"OK"
    node.wait(1)
    assert node("SET a 1") == b"OK" and taken(node.disk) < CAPACITY / 4
    assert node.restart()("KEYS *") == [b"a"]


def test_a_disk_that_is_full_of_overwritten_values_frees_itself(node):
    for number in range(600):
        if is_misconf(node("SET", "k", value(number))):
            node.wait(1)
            assert node("SET", "k", value(number)) == b"OK"
        node.wait(1 / 8 if number % 20 == 0 else 0)
    assert int(node.info()["aof_rewrites"]) >= 2


def test_the_files_shrink_soon_after_flushall_but_not_for_a_busy_queue():
    node = StoredNode(sizes=Sizes()).work()
    for _ in range(8):
        node("RPUSH", "queue", Random(1).randbytes(300_000))
        node.wait(1 / 4)
        node("FLUSHALL")
        node.wait(1 / 4)
    assert node.info()["aof_rewrites"] == "0" and taken(node.disk) > 4 * 2**20
    node.wait(3)
    assert taken(node.disk) < 2.6 * 2**20


@pytest.mark.parametrize("smaller", ["none", "replicas", "primaries"])
def test_a_cluster_whose_every_disk_is_full(smaller):
    with simulated(replicas=1) as rig:
        sim, client = rig.sim, rig.connect()
        for machine in sim.machines:
            role = "primaries" if machine.process.cluster.replication.is_leading else "replicas"
            machine.disk.capacity = 30_000 if role == smaller else 44_000
        keys = []
        while not all(machine.process.storage.writer.is_short for machine in sim.machines):
            keys = sorted({*keys, *fill(client, sim.run)})
        assert client("DBSIZE") == len(keys)
        assert is_misconf(client("MSET", *(word for key in keys[:9] for word in (key, "v"))))
        sim.run(0.5)
        assert client("DEL", *keys[:9]) == 9
        assert client("FLUSHALL") == b"OK"
        sim.wait(lambda: not any(each.process.storage.writer.is_short for each in sim.machines))
        sim.wait(sim.is_settled, "every replica to be in sync")
        assert client("MSET", *(word for key in keys[:9] for word in (key, "v"))) == b"OK"
        assert client("DBSIZE") == 9
