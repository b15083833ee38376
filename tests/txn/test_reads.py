"""A read logs no promise, so a coordinator's outage leaves nothing locked behind it."""

from functools import partial

import pytest

from slotwise.node.txn.records import COMMAND, PREPARED
from tests.txn.harness import A, B, C, Caller, cluster, is_at_rest, key_on

EXPIRED = key_on(1, "expired")
READS = {
    "DBSIZE": [["DBSIZE"]],
    "KEYS": [["KEYS", "*"]],
    "RANDOMKEY": [["RANDOMKEY"]],
    "SCAN": [["SCAN", 0]],
    "SUNION": [["SUNION", A, B, C, EXPIRED]],
    "a script": [["EVAL", b"return redis.call('keys', '*')", 0]],
    "several": [["SCARD", B], ["EXISTS", C, EXPIRED], ["DBSIZE"]],
}


@pytest.fixture
def promises(sim):
    """The engine of each shard that has logged one."""
    logged = []

    def note(engine, effects):
        heads = [effect[:2] for effect in effects if isinstance(effect, list)]
        logged.extend([engine] * heads.count([COMMAND, PREPARED]))

    for machine in sim.machines:
        machine.process.storage.writer.gate.tap = partial(note, machine.process.engine)
    return logged


@pytest.mark.parametrize("name", READS)
def test_a_read_logs_no_promise_even_if_it_meets_an_expired_key(sim, promises, name):
    for key in (A, B, C):
        sim.read(key, "SADD", key, key)
    sim.read(EXPIRED, "DEBUG SET-ACTIVE-EXPIRE 0")
    sim.read(EXPIRED, "SET", EXPIRED, 1, "PX", 1)
    sim.run(0.01)
    replies = Caller(sim).multi(*READS[name])
    assert all(isinstance(reply, int | bytes | list) for reply in replies)
    assert promises == []


def test_in_a_write_only_the_shards_that_wrote_promise(sim, promises):
    assert Caller(sim).multi(["GET", B], ["SET", C, 1]) == [None, b"OK"]
    assert promises == [sim.primary_of(C).process.engine]


def test_a_coordinator_that_dies_in_a_read_leaves_the_other_shards_serving():
    with cluster() as sim:
        Caller(sim).post_multi(["DBSIZE"])
        space = sim.primary_of(B).process.engine.space
        sim.wait(lambda: space.all_locked, step=0.00005)
        sim.primary_of(A).kill()
        assert sim.ask(sim.primary_of(B), "SET", B, 1) == b"OK"
        sim.wait(lambda: is_at_rest(sim), seconds=0.1)


def test_a_read_is_repeated_if_a_shard_lost_its_locks_before_another_took_its_own(sim):
    reader, coordinator = Caller(sim), sim.primary_of(A)
    b, c = sim.primary_of(B), sim.primary_of(C)
    assert reader.multi(["DBSIZE"]) == [0]
    sim.wait(lambda: is_at_rest(sim))
    sim.cuts.add((coordinator, c, "txn"))
    reader.post_multi(["DBSIZE"])
    sim.wait(lambda: b.process.engine.space.all_locked, step=0.00005)
    sim.run(0.01)
    # The coordinator does not hear that B's shard has given up on it.
    sim.cuts.add((b, coordinator, "txn"))
    for end in [end for end in b.process.ends if end.channel == "txn"]:
        end.reset()
    assert Caller(sim, B)("MSET", B, 1, C, 1) == b"OK"
    sim.cuts.remove((coordinator, c, "txn"))
    sim.retransmit()
    sim.run(0.2)
    sim.heal()
    assert reader.read() == [2]
