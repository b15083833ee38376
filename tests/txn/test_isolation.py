"""Nobody sees, or acts on, what a transaction has not committed."""

import pytest

from slotwise.cluster.slots import key_slot
from slotwise.node.rdb.writer import Snapshot
from tests.txn.harness import A, B, C, Caller, is_at_rest, key_on

B2 = key_on(1, "other")
READ = "return redis.call(unpack(ARGV))"
INCREMENTS = "for _, key in ipairs(ARGV) do redis.call('incr', key) end"


class Stalled:
    """A transaction that has run on the first two shards, and waits for the frozen third."""

    def __init__(self, sim, *requests):
        self._sim, self._third = sim, sim.primary_of(C)
        self.caller = Caller(sim)
        self.caller("WATCH", C)
        sim.wait(lambda: is_at_rest(sim))
        self._third.freeze()
        self.caller.post_multi(*requests)
        sim.run(0.01)

    def commit(self):
        self._third.thaw()
        return self.caller.read()

    def abort(self):
        self._third.process.engine.space.databases[0].put(C, b"changed")
        self._third.process.engine.space.databases[0].changed(C, 1, b"set")
        assert self.commit() is None
        self._sim.run(0.01)


@pytest.mark.parametrize(
    ("reach", "request_"),
    [
        *((reach, ["GET", B]) for reach in (None, "LOCAL", "ON")),
        *((reach, ["EVAL", READ, 0, "get", B]) for reach in (None, "LOCAL", "ON")),
        (None, ["EVAL", READ, 0, "randomkey"]),
        ("LOCAL", ["RANDOMKEY"]),
        ("ON", ["LINDEX", B, 0]),
    ],
)
def test_a_reader_waits_and_sees_nothing_of_an_aborted_write(sim, reach, request_):
    reader = Caller(sim, A if "LINDEX" in request_ else B, reach)
    stalled = Stalled(sim, ["SET", B, "dirty"])
    reader.post(*request_)
    sim.run(0.01)
    assert not reader.has_reply
    stalled.abort()
    assert reader.read() is None


def test_a_script_that_meets_a_lock_runs_once(sim):
    stalled, plain = Stalled(sim, ["SET", B, 10]), Caller(sim, B, None)
    plain.post("EVAL", INCREMENTS, 0, B2, B)
    sim.run(0.01)
    stalled.commit()
    plain.read()
    assert stalled.caller("MGET", B2, B) == [b"1", b"11"]


@pytest.mark.parametrize("commits", [False, True])
def test_listeners_hear_of_a_change_only_once_it_is_committed(sim, commits):
    subscriber, waiter, watcher = (Caller(sim, B, None) for _ in range(3))
    subscriber("CONFIG SET notify-keyspace-events Kl")
    subscriber("SUBSCRIBE", b"__keyspace@0__:" + B)
    watcher("WATCH", B)
    waiter.post("BLPOP", B, 0)
    stalled = Stalled(sim, ["RPUSH", B, "item"], ["PUBLISH", b"__keyspace@0__:" + B, "done"])
    assert not (subscriber.has_reply or waiter.has_reply)
    stalled.commit() if commits else stalled.abort()
    sim.run(0.01)
    assert subscriber.has_reply == waiter.has_reply == commits
    assert watcher.multi(["PING"]) == (None if commits else [b"PONG"])


def test_a_locked_key_neither_expires_nor_is_evicted(sim):
    plain = Caller(sim, B, None)
    plain("SET", B, "old", "PX", 50)
    stalled = Stalled(sim, ["APPEND", B, "er"], ["PERSIST", B])
    # For the snapshot the key gets its deadline back.
    plain("BGREWRITEAOF")
    plain("CONFIG SET maxmemory 1 maxmemory-policy allkeys-random")
    plain("PING")
    sim.run(0.15)
    assert plain.machine.process.engine.space.databases[0].table.peek(B) == b"old"
    plain("CONFIG SET maxmemory 0")
    stalled.commit()
    assert plain("GET", B) == b"older"


def test_an_aborted_flush_and_function_leave_no_trace(sim):
    caller = Caller(sim)
    caller("MSET", A, 1, B, 2)
    library = "#!lua name=lib\nredis.register_function('f', function() return 1 end)"
    Stalled(sim, ["FLUSHALL"], ["FUNCTION", "LOAD", library], ["SET", B, 3]).abort()
    sim.run(0.3)
    assert caller("MGET", A, B) == [b"1", b"2"]
    assert [Caller(sim, key)("FUNCTION LIST") for key in (A, B, C)] == [[], [], []]


def test_a_scan_and_a_snapshot_miss_no_key_whose_removal_was_undone(sim):
    keys = [b"{%b}%d" % (B, number) for number in range(30)]
    plain = Caller(sim, B, None)
    plain("MSET", *(word for key in keys for word in (key, 1)))
    cursor, found = plain("SCAN 0 COUNT 10")
    snapshot = Snapshot(plain.machine.process.engine)
    Stalled(sim, ["DEL", *keys[3:25:4]]).abort()
    assert sorted(found + plain("SCAN", cursor, "COUNT", 100)[1]) == sorted(keys)
    while not snapshot.done:
        snapshot.step()
    assert snapshot.keys == len(keys)
    assert plain("MGET", *keys) == [b"1"] * len(keys)


def test_a_blocked_move_waits_for_its_locked_target(sim):
    source = b"{%b}source" % B
    waiter = Caller(sim, B, None)
    waiter.post("BLMOVE", source, B, "LEFT", "RIGHT", 0)
    stalled = Stalled(sim, ["RPUSH", B, "first"])
    assert Caller(sim, B, None)("RPUSH", source, "second") == 1
    stalled.commit()
    assert waiter.read() == b"second"
    assert waiter("LRANGE", B, 0, -1) == [b"first", b"second"]


def test_hot_keys_starve_nobody_and_lose_nothing(sim):
    keys, rounds = [A, B, C], 8
    senders = [
        lambda caller, order: caller.post_multi(*(["INCR", key] for key in order)),
        lambda caller, order: caller.post("EVAL", INCREMENTS, 0, *order),
        lambda caller, order: caller.post("EVAL", INCREMENTS.replace("ARGV", "KEYS"), 3, *order),
    ]
    callers = [(Caller(sim, key), send) for key in keys for send in senders]
    others = [Caller(sim, key, None) for key in keys] + [Caller(sim), Caller(sim, C)]
    for _ in range(rounds):
        for caller, send in callers:
            send(caller, sim.random.sample(keys, 3))
        for other, key in zip(others, keys, strict=False):
            other.post("INCR", key)
        others[3].post("DBSIZE")
        others[4].post("MGET", *keys)
    expected = [b"%d" % (rounds * (len(callers) + 1))] * 3
    sim.wait(lambda: Caller(sim)("MGET", *keys) == expected, seconds=3, step=0.05)
    sim.wait(lambda: all(len(other.raw_replies) == rounds for other in others), seconds=1)


@pytest.mark.parametrize("by_script", [False, True])
def test_requests_that_arrive_together_share_their_commits(sim, by_script):
    script = "return {redis.call('incr', KEYS[1]), redis.call('incr', ARGV[1])}"
    callers = [Caller(sim) for _ in range(30)]
    for caller in callers:
        if by_script:
            caller.post("EVAL", script, 2, A, C, B)
        else:
            caller.post_multi(["INCR", A], ["INCR", B])
    assert sorted(caller.read() for caller in callers) == [[n, n] for n in range(1, 31)]
    assert sim.primary_of(A).cluster.transactions.coordinator.commits <= 3


def test_slots_can_be_drained_of_locks_and_kept_so(sim):
    stalled, drained = Stalled(sim, ["SET", B, 1]), []
    transactions = sim.primary_of(B).cluster.transactions
    hold = transactions.holds.begin([key_slot(B)], lambda: drained.append(True))
    sim.run(0.01)
    assert not drained
    stalled.commit()
    sim.wait(lambda: drained)
    caller = stalled.caller
    assert caller("MSET", A, 1, B2, 1) == b"OK"
    caller.post("MSET", A, 2, B, 2)
    sim.run(0.1)
    assert not caller.has_reply
    transactions.holds.end(hold)
    assert caller.read() == b"OK"
