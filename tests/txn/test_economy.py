"""The round trips and commits that a request is spared, with no change to what it does."""

import pytest

from slotwise.node.txn.messages import Action, Locking, Work
from tests.support.local import LocalNode
from tests.txn.harness import A, B, C, Caller, cluster, code_of, is_at_rest, key_on, record_messages

B2 = key_on(1, "other")


@pytest.fixture
def rounds(sim):
    return record_messages(sim, Work)


def test_a_pop_that_finds_its_first_key_asks_no_other_shard(sim, rounds):
    waiter, pusher = Caller(sim), Caller(sim)
    waiter.post("BRPOP", A, B, C, 0)
    sim.run(0.1)
    rounds.clear()
    pusher("LPUSH", A, "first", "second")
    assert [waiter.read(), waiter("BRPOP", A, B, C, 0)] == [[A, b"first"], [A, b"second"]]
    assert rounds == []


def test_an_outcome_shares_the_participants_next_commit(sim):
    caller, writer = Caller(sim), sim.primary_of(B).process.storage.writer
    batches = []
    writer.gate.tap = batches.append
    for number in range(10):
        assert caller("MSET", A, number, B, number) == b"OK"
    sim.wait(lambda: is_at_rest(sim))
    assert sum(map(bool, batches)) <= 12
    assert writer.engine.space.effect_buffer.effects == []


def test_calls_whose_replies_are_ignored_travel_together(sim, rounds):
    script = """local call = redis.call
    for item = 1, 20 do
      call('rpush', ARGV[1], item)
      redis.pcall('rpush', ARGV[2], item)
    end
    return call('llen', ARGV[1])"""
    assert Caller(sim)("EVAL", script, 0, B, C) == 20
    assert len(rounds) == 3
    assert sim.read(C, "LLEN", C) == 20


def test_so_they_do_in_a_function(sim, rounds):
    caller = Caller(sim)
    library = """#!lua name=lib
    redis.register_function('fill', function(keys, args)
      for item = 1, 20 do
        redis.call('rpush', args[1], item)
      end
    end)"""
    caller("FUNCTION", "LOAD", library.encode())
    caller("FCALL", "fill", 0, B)
    assert len(rounds) == 2
    assert sim.read(B, "LLEN", B) == 20


# Each is followed by a write to a third key. COUNTER and TEXT are on another shard.
BODIES = [
    "redis.call('incr', TEXT)",
    "redis.pcall('incr', TEXT)",
    "while true do\n redis.call('incr', TEXT)\n end",
    "redis.call('incr', COUNTER) result = redis.call('incr', COUNTER)",
    "redis.call('set', TEXT, redis.call('incr', COUNTER))",
    "redis.call('set', TEXT,\n redis.call('incr', COUNTER))",
    "local function f(key) return redis.call('incr', key) end\nresult = f(COUNTER)",
    "local function f(call) result = 1 return call('incr', COUNTER) end\n"
    "local function g() result = f(redis.call) end\ng()",
    "result = {pcall(redis.call, 'incr', COUNTER)}",
    "pcall(redis.call, 'incr', TEXT)",
    "result = {pcall(function()\n redis.call('incr', TEXT)\n end)}",
    "for n in redis.call, 'incr', COUNTER do tostring(n) result = n break end",
    "local f = coroutine.wrap(function() result = redis.call('incr', COUNTER) end)\nf()",
    "tostring(1)\n"
    "result = loadstring([[\n\nreturn redis.call('incr', ARGV[1])]], '@user_script')()",
]


def test_a_script_gets_every_reply_and_error_that_it_would_on_one_node(sim):
    one, many = LocalNode().connect(), Caller(sim)
    for body in BODIES:
        script = (
            f"local COUNTER, TEXT, result = ARGV[1], ARGV[2]\n{body}\n"
            "redis.call('set', ARGV[3], 'reached')\nreturn result"
        ).encode()
        outcomes = []
        for run in (one, many):
            run("MSET", B, 0, B2, "text", C, "untouched")
            outcomes.append([run.raw("EVAL", script, 0, B, B2, C), run("MGET", B, B2, C)])
        assert outcomes[1] == outcomes[0], body


def test_a_script_that_frees_memory_may_then_write(sim):
    caller, script = Caller(sim), "redis.call('del', ARGV[1])\nredis.call('set', ARGV[1], 1)"
    caller("SET", B, 0)
    Caller(sim, B)("CONFIG SET maxmemory 1")
    assert caller("EVAL", script.encode(), 0, B) is None
    assert code_of(caller("EVAL", b"redis.call('set', ARGV[1], 2)", 0, B)) == "OOM"
    assert caller("GET", B) == b"1"


def test_keys_that_a_script_derives_from_declared_ones_come_with_those(sim, rounds):
    script = "return {redis.call('get', KEYS[2] .. ':a'), redis.call('get', KEYS[2] .. ':b')}"
    caller, counts = Caller(sim), []
    for number in range(4):
        stem = b"{%b}%d" % (B, number)
        caller("MSET", stem + b":a", number, stem + b":b", "b")
        sim.wait(lambda: is_at_rest(sim))
        rounds.clear()
        assert caller("EVAL", script.encode(), 2, A, stem) == [b"%d" % number, b"b"]
        counts.append(len(rounds))
    assert counts == [4, 4, 2, 2]


def test_requests_that_queue_for_hot_keys_ask_all_shards_at_once(sim, rounds):
    script = b"redis.call('incr', KEYS[2]) return redis.call('incr', KEYS[3])"
    callers = [Caller(sim) for _ in range(20)]
    for caller in callers:
        caller.post("EVAL", script, 3, A, B, C)
        sim.run(0.0007)
    assert [caller.read() for caller in callers] == list(range(1, 21))
    assert Locking.WAIT not in {work.locking for work in rounds}


def arrive_during_a_round(sim, rounds, late_key):
    """Two scripts declare A and C. The second arrives while the first waits for B."""
    script = b"return {redis.call('incr', ARGV[1]), redis.call('incr', KEYS[1])}"
    early, late = Caller(sim), Caller(sim)
    early("MGET", A, B, C)
    rounds.clear()
    sim.primary_of(B).freeze()
    early.post("EVAL", script, 2, A, C, B)
    sim.wait(lambda: len(rounds) == 2)
    late.post("EVAL", script, 2, A, C, late_key)
    sim.run(0.05)
    sim.primary_of(B).thaw()
    replies = [early.read(), late.read()]
    assert len({work.id for work in rounds}) == 1
    return replies


def test_a_request_joins_a_transaction_that_is_waiting_for_a_shard(sim, rounds):
    assert arrive_during_a_round(sim, rounds, B) == [[1, 1], [2, 2]]


@pytest.mark.parametrize(("late_key", "left"), [(B, b"1"), (B2, None)])
def test_a_key_expires_between_a_request_and_one_that_joins_it(sim, rounds, late_key, left):
    sim.read(B, "DEBUG SET-ACTIVE-EXPIRE 0")
    sim.read(B, "SET", B, 5, "PX", 30)
    assert arrive_during_a_round(sim, rounds, late_key) == [[6, 1], [1, 2]]
    assert Caller(sim)("GET", B) == left


SWEEP = """local cursor, total = '0', 0
redis.call('select', ARGV[1])
repeat
  local page = redis.call('scan', cursor, 'match', 'old*', 'count', 100)
  for _, key in ipairs(page[2]) do
    %s
  end
  cursor = page[1]
until cursor == '0'
return total"""


@pytest.mark.parametrize("database", [0, 1])
def test_deleting_by_pattern_is_as_on_one_node(database):
    bodies = [
        "total = total + redis.call('del', key)",
        "total = total + redis.call('unlink', key, key) + redis.call('del', key)",
        "total = total + redis.call('del', key) + redis.call('exists', key)",
        "total = total + redis.call('del', key) redis.call('incr', 'count')",
        "total = total + redis.call('del', 'old7', 'kept7') + redis.call('del', key)",
        "redis.call('rename', key, 'last')\ntotal = total + redis.call('del', key)",
        "total = total + redis.call('del', key) if total == 60 then error('enough') end",
    ]
    pairs = [word for n in range(60) for word in (f"old{n}", 1, f"kept{n}", 1)]
    with cluster(databases=2) as sim:
        one, many = LocalNode().connect(), Caller(sim)
        for body in bodies:
            outcomes = []
            for run in (one, many):
                run("FLUSHALL")
                for index in (1, 0):
                    run("SELECT", index)
                    run("MSET", *pairs)
                outcomes.append([run.raw("EVAL", (SWEEP % body).encode(), 0, database)])
                for index in (1, 0):
                    run("SELECT", index)
                    outcomes[-1].append(sorted(run("KEYS", "*")))
            assert outcomes[1] == outcomes[0], body


def test_deleting_by_pattern_copies_nothing_and_takes_two_rounds_for_a_page(sim, rounds):
    caller = Caller(sim)
    caller("MSET", *(word for number in range(240) for word in (f"old{number}", 1)))
    rounds.clear()
    script = SWEEP % "total = total + redis.call('del', key)"
    assert caller("EVAL", script.encode(), 0, 0) == 240
    assert {step.action for work in rounds for step in work.steps} == {Action.RUN}
    assert len(rounds) <= 10
