"""A coordinator serves its queue in order, shares the work, and keeps unrelated keys apart."""

import pytest

from slotwise.node.txn.scripts import MOST_STATES
from tests.txn.harness import A, B, C, Caller, engines, key_on
from tests.txn.test_isolation import Stalled

INCREMENT = "return redis.call('incr', KEYS[2])"


def coordinator_of(sim, key):
    return sim.primary_of(key).cluster.transactions.coordinator


@pytest.mark.parametrize("padding", [0, 5000])
def test_waiters_for_the_same_keys_run_in_order_in_one_commit(sim, padding):
    items = [b"%d" % number + b" " * padding for number in range(20)]
    callers = [Caller(sim) for _ in items]
    callers[0].multi(["RPUSH", A, *items], ["RPUSH", B, items[0]])
    stalled, commits = Stalled(sim, ["LPOP", B]), coordinator_of(sim, A).commits
    for caller in callers:
        caller.post("LMOVE", A, B, "LEFT", "RIGHT")
        sim.run(0.001)
    stalled.commit()
    assert [caller.read() for caller in callers] == items == sim.read(B, "LRANGE", B, 0, -1)
    assert coordinator_of(sim, A).commits == commits + 2


def test_a_request_is_not_held_up_by_one_that_arrives_with_it(sim):
    waiter, other = Caller(sim), Caller(sim)
    stalled = Stalled(sim, ["SET", B, 1])
    waiter.post("EVAL", INCREMENT, 2, A, B)
    other.post("EVAL", INCREMENT, 2, key_on(0, "other"), key_on(1, "other"))
    assert other.read() == 1 and not waiter.has_reply
    stalled.commit()
    assert waiter.read() == 2


def test_a_newcomer_does_not_pass_a_blocked_client(sim):
    first, newcomer, pusher = (Caller(sim) for _ in range(3))
    first.post("BLMOVE", A, B, "LEFT", "LEFT", 0)
    sim.run(0.01)
    newcomer.post("RPUSH", A, "one")
    newcomer.post("BLMOVE", A, B, "LEFT", "LEFT", 0)
    assert (newcomer.read(), first.read()) == (1, b"one")
    pusher("RPUSH", A, "two")
    assert newcomer.read() == b"two"


def test_scripts_that_keep_meeting_locks_never_lock_a_whole_shard(sim):
    script = """local turn = redis.call('incr', ARGV[1])
    for step = 1, 6 do local count = redis.call('incr', 'key' .. (turn + step * ARGV[2]) % 7) end"""
    callers = [Caller(sim, key) for key in (A, B, C) * 2]
    for number, caller in enumerate(callers, 1):
        for _ in range(3):
            caller.post("EVAL", script, 0, f"turn{number}", number)

    def all_are_answered():
        assert not any(engine.space.all_locked for engine in engines(sim))
        return all(len(caller.raw_replies) == 3 for caller in callers)

    sim.wait(all_are_answered, step=0.0002)
    counts = Caller(sim)("MGET", *(f"key{number}" for number in range(7)))
    assert sum(map(int, counts)) == 6 * 3 * 6


def test_lua_states_are_bounded(sim):
    callers = [Caller(sim) for _ in range(MOST_STATES + 3)]
    callers[0]("MSET", A, 0, B, 0)
    sim.primary_of(B).freeze()
    for number, caller in enumerate(callers):
        # A key of the third shard has it coordinated before it asks the frozen one.
        keys = key_on(2, f"{number}:"), key_on(1, f"{number}:")
        caller.post("EVAL", "return redis.call('incr', ARGV[1])", 1, *keys)
        sim.run(0.002)
    assert len(sim.primary_of(A).process.services.scripting.by_caller) == MOST_STATES
    sim.primary_of(B).thaw()
    assert [caller.read() for caller in callers] == [1] * len(callers)


def test_time_stands_still_across_shards(sim):
    script = """local before = redis.call('time')
    local count = redis.call('incr', ARGV[1]) + redis.call('incr', ARGV[2])
    return {before, redis.call('time')}"""
    caller = Caller(sim)
    first, (second, third), fourth = caller.multi(["TIME"], ["EVAL", script, 0, B, C], ["TIME"])
    assert first == second == third == fourth != caller("TIME")


def test_only_a_use_of_a_copy_makes_its_key_recently_used(sim):
    caller = Caller(sim)
    caller("MSET", B, 1, C, 1)
    sim.run(3)
    caller("EVAL", "return {redis.call('get', KEYS[1]), redis.call('ttl', KEYS[2])}", 2, B, C)
    assert caller("OBJECT", "IDLETIME", B) == 0 < caller("OBJECT", "IDLETIME", C)
