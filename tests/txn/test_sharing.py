"""Requests that share a transaction, or a guess, end as they would without."""

from itertools import count

import pytest

from slotwise.cluster.slots import key_slot
from tests.proxy.rig import A, B, C, simulated
from tests.txn.harness import Caller, code_of, is_at_rest, key_on

A2, B2 = key_on(0, "other"), key_on(1, "other")


@pytest.fixture
def rig():
    with simulated() as rig:
        yield rig
        rig.sim.wait(lambda: is_at_rest(rig.sim), "every lock to go")


def coordinator_of(rig, key):
    return rig.node(key).cluster.transactions.coordinator


@pytest.mark.parametrize("queue", [A2, B])
def test_a_pipeline_does_not_pass_a_blocked_client(rig, queue):
    waiter, client = rig.connect().post(["BLPOP", queue, 0]), rig.connect()
    client("RPUSH", A, "x", "y")
    take = ["LMOVE", A, C, "LEFT", "LEFT"]
    give = ["EVAL", "redis.call('rpush', ARGV[1], 'new')", 1, A, queue]
    pop = ["EVAL", "return redis.call('lpop', ARGV[1])", 1, A, queue]
    assert client.pipeline(take, give, pop, take) == [b"x", None, None, b"y"]
    assert waiter.read() == [queue, b"new"]


@pytest.mark.parametrize("queue", [A2, B])
def test_a_group_does_not_pass_a_blocked_client(sim, queue):
    waiter, giver, taker = Caller(sim, queue), Caller(sim), Caller(sim)
    waiter.post("BLPOP", queue, 0)
    giver("RPUSH", C, "x")
    sim.primary_of(C).freeze()
    giver.post("LMOVE", C, queue, "LEFT", "LEFT")
    sim.run(0.001)
    taker.post("LMOVE", queue, C, "LEFT", "LEFT")
    sim.run(0.001)
    sim.primary_of(C).thaw()
    assert [giver.read(), taker.read(), waiter.read()] == [b"x", None, [queue, b"x"]]


def test_requests_that_only_add_to_an_awaited_key_still_share_a_commit(rig):
    waiter, client = rig.connect().post(["BLPOP", B, 0]), rig.connect()
    client("RPUSH", A, *range(5))
    client.pipeline(*[["LMOVE", A, B, "LEFT", "RIGHT"]] * 5)
    assert waiter.read() == [B, b"0"]
    assert coordinator_of(rig, A).commits <= 2


def test_large_replies_are_not_all_logged_with_a_transaction(rig):
    client, large = rig.connect(), b"x" * 600_000
    client("SET", A2, large)
    client("RPUSH", A, "item")
    writer = rig.node(A).storage.writer
    before = writer.end
    replies = client.pipeline(["RPOPLPUSH", A, B], *[["GET", A2]] * 8, ["RPUSH", A, "item"])
    assert replies == [b"item", *[large] * 8, 1]
    assert writer.end - before < len(large)


def test_a_slow_follower_is_not_started_by_each_request_before_it(rig):
    client = rig.connect()
    script = "return redis.call('incr', ARGV[1])"
    quick, slow = ["EVAL", script, 1, A, B], ["EVAL", script, 1, A, C]
    assert client(*quick) == 1
    client.post(*[quick] * 5, slow)
    rig.sim.primary_of(C).freeze()
    rig.sim.run(0.3)
    assert client.replies == [2, 3, 4, 5, 6]
    rig.sim.primary_of(C).thaw()
    rig.sim.wait(lambda: client.replies[5:] == [1], "the last reply")


@pytest.mark.parametrize("coordinator", [A, C], ids=["same coordinator", "another"])
def test_a_follower_that_waits_for_a_long_script_delays_no_other_key(rig, coordinator):
    client, other, slow = rig.connect(), rig.connect(), Caller(rig.sim, coordinator)
    client("RPUSH", A, "x", "y")
    script = "while redis.call('exists', ARGV[1] .. math.random(1e9)) == 0 do end"
    slow.post("EVAL", script.encode(), 1, B2, b"{%b}" % B2)
    rig.sim.run(0.01)
    client.post(["LLEN", A], ["RPOPLPUSH", A, B], ["RPOPLPUSH", A2, B2])
    rig.sim.run(0.01)
    other.post(["RPOPLPUSH", A, B])
    rig.sim.run(0.5)
    assert (other.replies, slow.has_reply) == ([b"x"], False)
    rig.sim.read(coordinator, "CONFIG SET busy-reply-threshold 1")
    assert rig.sim.read(coordinator, "SCRIPT KILL") == b"OK"


def test_an_earlier_requests_write_does_not_lift_maxmemory(rig):
    client = rig.connect()
    client("SET", B, b"too large to copy" * 500)
    rig.sim.read(B, "CONFIG SET maxmemory 1")
    free = ["EVAL", "return redis.call('del', ARGV[1])", 1, A, B]
    fill = ["EVAL", "return redis.call('set', ARGV[1], 1)", 1, A, B2]
    # The first leaves the proxy by itself.
    _, freed, filled = client.pipeline(["GET", A], free, fill)
    assert (freed, code_of(filled)) == (1, "OOM")


def test_a_wrongly_predicted_key_on_a_dead_shard_fails_nothing(sim):
    caller = Caller(sim)
    stems = (key_on(0, f"{number}:") for number in count())
    stem = next(each for each in stems if key_slot(each + b":x") * 3 // 16384 == 2)
    script = """if ARGV[1] == 'yes' then local count = redis.call('incr', KEYS[1] .. ':x') end
    return redis.call('incr', KEYS[2])"""
    assert [caller("EVAL", script, 2, stem, B, "yes") for _ in range(3)] == [1, 2, 3]
    sim.wait(lambda: is_at_rest(sim), "the outcomes")
    sim.primary_of(C).crash()
    assert caller("EVAL", script, 2, stem, B, "no") == 4


def test_listed_keys_may_be_deleted_by_different_selectors(sim):
    caller = Caller(sim)
    caller("MSET", B, 1, B2, 1)
    rules = [b"(~%b +del)" % key for key in (B, B2)]
    assert caller("ACL", "SETUSER", "sweeper", "on", "nopass", "+eval", "+keys", *rules) == b"OK"
    caller("AUTH", "sweeper", "any")
    script = """local total = 0
    for _, key in ipairs(redis.call('keys', '*')) do total = total + redis.call('del', key) end
    return total"""
    assert caller("EVAL", script, 0) == 2


@pytest.mark.parametrize("item", [b"small", b"large" * 1000], ids=["copied", "in place"])
def test_the_slow_log_shows_the_client_of_a_request_across_shards(rig, item):
    client = rig.connect()
    client.pipeline(["RPUSH", A, item], ["RPUSH", B, item], "CLIENT SETNAME mover")
    for key in (A, B):
        rig.sim.read(key, "CONFIG SET slowlog-log-slower-than 0")
    client.pipeline(["RPOPLPUSH", A, B], ["LLEN", A])
    entries = [entry for key in (A, B) for entry in rig.sim.read(key, "SLOWLOG GET 100")]
    ours = [entry[4:] for entry in entries if {A, B} & {*entry[3]}]
    assert len(ours) >= 2
    assert all(address and name == b"mover" for address, name in ours)
