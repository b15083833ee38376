"""What each kind of connection may ask for, and WATCH, blocking and scripts across shards."""

import hashlib

import pytest
from msgspec import msgpack

from slotwise.node.store.item_list import ItemList
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet
from tests.support.proxying import StreamClient
from tests.txn.harness import A, B, C, Caller, code_of, engines, is_at_rest, key_on, record_messages

A2 = key_on(0, "other")


def test_other_connections_keep_to_one_slot(sim):
    caller = Caller(sim, reach=None)
    assert code_of(caller("MSET", A, 1, A2, 2)) == "CROSSSLOT"
    for request in ("CLIENT WHOLE-CLUSTER OFF", "RESET"):
        caller("CLIENT WHOLE-CLUSTER ON")
        assert caller("MSET", A, 1, B, 2) == b"OK"
        caller(request)
        assert code_of(caller("GET", B)) == "MOVED"
    assert code_of(caller("TXNLOG FORGET x")) == "ERR"


def test_a_local_connection_runs_what_stays_on_the_shard_and_nothing_of_the_rest(sim):
    caller, subscriber = Caller(sim, reach="LOCAL"), Caller(sim, reach=None)
    subscriber("SUBSCRIBE news")
    script = "redis.call('incr', KEYS[1]) redis.call('publish', 'news', ARGV[1]) "
    script += "return redis.pcall('get', ARGV[1])"
    assert caller("MSET", A, 1, A2, 2) == b"OK"
    assert code_of(caller("MSET", A, 3, B, 4)) == "SPANS"
    assert code_of(caller.multi(["INCR", A], ["DBSIZE"])) == "SPANS"
    assert code_of(caller("EVAL", script, 1, A, B)) == "SPANS"
    assert caller("EVAL", script, 1, A, A2) == b"2"
    assert (caller("GET", A), caller("DBSIZE")) == (b"2", 2)
    assert subscriber.read() == [b"message", b"news", A2]


def test_migrate_is_never_tried_out(sim):
    caller, migrate = Caller(sim), ["MIGRATE", "127.0.0.1", 0, "", 0, 1, "KEYS"]
    assert caller(*migrate, A) == b"NOKEY"
    assert "one shard" in caller(*migrate, A, B).message
    assert "one shard" in caller("EVAL", "return redis.call(unpack(ARGV))", 0, *migrate, A).message


def test_a_script_publishes_once_however_often_it_is_tried(sim):
    subscriber = Caller(sim, reach=None)
    subscriber("SUBSCRIBE news")
    script = "local n = redis.call('publish', 'news', 'x') redis.call('incr', ARGV[1]) return n"
    assert Caller(sim)("EVAL", script, 0, B) == 1
    sim.run(0.01)
    assert len(subscriber.raw_replies) == 1


@pytest.mark.parametrize("watched", [[A], [B], [A, B, C]])
@pytest.mark.parametrize("written", [A, C])
def test_watch(sim, watched, written):
    caller, other = Caller(sim), Caller(sim, B)
    for change, intact in [(["GET"], True), (["INCR"], False), (["EXPIRE"], False)]:
        assert caller("WATCH", *watched) == b"OK"
        other(*change, watched[-1], *[0] * (change == ["EXPIRE"]))
        assert (caller.multi(["SET", written, 1]) == [b"OK"]) == intact
    caller("WATCH", *watched)
    other("INCR", watched[-1])
    caller("UNWATCH")
    assert caller.multi(["SET", written, 1]) == [b"OK"]
    caller("WATCH", *watched)
    caller.hang_up()
    sim.wait(lambda: not any(engine.space.listeners for engine in engines(sim)))


def test_a_watch_does_not_outlive_its_shards_primary(sim):
    caller, machine = Caller(sim), sim.primary_of(B)
    caller("WATCH", B)
    machine.kill()
    machine.start()
    sim.converge()
    caller("WATCH", B)
    assert caller.multi(["SET", A, 1]) is None


def test_blocked_clients_are_served_in_order_and_one_that_left_takes_nothing(sim):
    gone, *waiters = (Caller(sim) for _ in range(4))
    for waiter in (gone, *waiters):
        waiter.post("BLPOP", A, B, C, 0)
        sim.run(0.01)
    gone.hang_up()
    pusher = Caller(sim, B, None)
    pusher("SET", B, "another type")
    sim.run(0.01)
    pusher("DEL", B)
    pusher("RPUSH", B, 0, 1, 2, 3)
    assert [waiter.read() for waiter in waiters] == [[B, b"0"], [B, b"1"], [B, b"2"]]
    assert pusher("LLEN", B) == 1
    sim.wait(lambda: not any(engine.space.listeners for engine in engines(sim)))


def test_a_blocked_client_can_time_out_or_be_unblocked(sim):
    waiter, other = Caller(sim), Caller(sim)
    number, started = waiter("CLIENT ID"), sim.now
    assert waiter("BZPOPMIN", A, B, 0.25) is None
    assert 0.24 < sim.now - started < 0.27
    waiter.post("BLMOVE", B, C, "LEFT", "LEFT", 0)
    sim.wait(lambda: other("CLIENT", "UNBLOCK", number, "ERROR"))
    assert code_of(waiter.read()) == "UNBLOCKED"


def test_blocked_stream_readers(sim):
    writer, readers = Caller(sim), [Caller(sim) for _ in range(3)]
    for key in (B, C):
        writer("XADD", key, "1-0", "f", "old")
        writer("XGROUP", "CREATE", key, "g", "$")
    readers[0].post("XREAD", "BLOCK", 0, "STREAMS", B, C, "$", "$")
    for reader in readers[1:]:
        reader.post("XREADGROUP", "GROUP", "g", "c", "BLOCK", 0, "STREAMS", B, C, ">", ">")
        sim.run(0.01)
    writer("XADD", C, "2-0", "f", "new")
    assert readers[0].read() == [[C, [[b"2-0", [b"f", b"new"]]]]]
    sim.run(0.05)
    (left,) = [reader for reader in readers[1:] if not reader.has_reply]
    writer("DEL", B)
    assert code_of(left.read()) == "NOGROUP"


def test_permissions_hold_for_the_keys_of_every_shard(sim):
    rules = f"on nopass ~{A.decode()} ~{C.decode()} +@all -lpop -rpush -dump -restore"
    for key in (A, B, C):
        assert Caller(sim, key)(f"ACL SETUSER limited {rules}") == b"OK"
    admin, caller = Caller(sim), Caller(sim)
    admin.multi(["RPUSH", A, "x"], ["RPUSH", B, "secret"])
    caller("AUTH limited any")
    for request in (
        ["MSET", A, 1, B, 2],
        ["MGET", A, B],
        ["RENAME", B, A],
        ["LMOVE", B, A, "LEFT", "LEFT"],
        ["WATCH", B],
    ):
        assert code_of(caller(*request)) == "NOPERM"
    assert "ACL failure" in caller("EVAL", "return redis.call('llen', ARGV[1])", 0, B).message
    assert code_of(caller.multi(["DEL", A], ["DEL", B])) == "EXECABORT"
    assert "ACL failure" in caller("EVAL", "return redis.call('lpop', ARGV[1])", 0, C).message
    # The pieces of a command need no permission of their own.
    assert caller("LMOVE", A, C, "LEFT", "RIGHT") == b"x"
    assert caller("RENAME", C, A) == b"OK"


def test_a_shard_that_is_out_of_memory_refuses_the_whole_request_and_only_that(sim):
    Caller(sim, B)("CONFIG SET maxmemory 1")
    refused, other = Caller(sim), Caller(sim)
    refused.post("MSET", A, 1, B, 1)
    other.post("MSET", A2, 1, C, 1)
    assert (code_of(refused.read()), other.read()) == ("OOM", b"OK")
    assert refused("DEL", A, B) == 0


# Simulated time passes only while a script waits, as it does for a value too large to be copied.
ENDLESS = "while true do local length = redis.call('append', ARGV[1], 'x') end"
LARGE = b"x" * 5000


def test_a_script_that_never_ends_can_be_killed_and_is_undone(sim):
    first, innocent, runner, other = (Caller(sim) for _ in range(4))
    other("CONFIG SET busy-reply-threshold 10")
    other("SET", B, LARGE)
    # They share a transaction.
    for caller in (first, innocent):
        caller.post("EVAL", "return redis.call('incr', KEYS[1])", 1, C)
    runner.post("EVAL", ENDLESS, 1, C, B)
    sim.run(0.05)
    assert other("SET", A, 1) == other("SCRIPT KILL") == b"OK"
    assert "killed" in runner.read().message
    assert (first.read(), innocent.read(), other("MGET", B, C)) == (1, 2, [LARGE, b"2"])


def test_those_who_wait_for_an_overdue_script_get_busy_and_others_go_on(sim, caplog):
    runner, unrelated, queued, other = (Caller(sim) for _ in range(4))
    plain, elsewhere = Caller(sim, B, None), Caller(sim, C)
    other("CONFIG SET busy-reply-threshold 100")
    other("SET", B, LARGE)
    unrelated.post("EVAL", "return redis.call('incr', KEYS[1])", 1, C)
    runner.post("EVAL", ENDLESS, 1, B, B)
    sim.run(0.01)
    plain.post("STRLEN", B)
    queued.post("RENAME", B, A)
    elsewhere.post("SUNION", key_on(2, "set"), B)
    assert [code_of(each.read()) for each in (plain, queued, elsewhere)] == ["BUSY"] * 3
    assert "has run for 100 ms" in caplog.text
    assert unrelated.read() == 1
    assert other("SCRIPT KILL") == b"OK"
    assert "killed" in runner.read().message


def test_a_script_can_be_loaded_and_run_in_one_transaction(sim):
    source = b"return redis.call('incr', KEYS[1])"
    name = hashlib.sha1(source).hexdigest().encode()
    assert Caller(sim).multi(["SCRIPT", "LOAD", source], ["EVALSHA", name, 1, C]) == [name, 1]
    assert Caller(sim, B)("EVALSHA", name, 1, B) == 1


def test_a_script_sees_the_whole_keyspace(sim):
    caller, keys = Caller(sim), [b"key:%d" % number for number in range(40)]
    caller("MSET", *(word for key in keys for word in (key, 1)))
    script = """local cursor, found = '0', {}
    repeat
      local page = redis.call('scan', cursor, 'count', 4)
      for _, key in ipairs(page[2]) do found[#found + 1] = key end
      cursor = page[1]
    until cursor == '0'
    return found"""
    assert sorted(caller("EVAL", script, 0)) == sorted(keys)
    assert caller.multi(["RANDOMKEY"])[0] in keys


def test_cheap_commands_copy_no_large_value(sim):
    members = [b"%d" % number for number in range(5000)]
    ranked = SortedSet()
    for score, member in enumerate(members):
        ranked.add(member, float(score))
    lists, sets, scores = (key_on(1, stem) for stem in "lsz")
    space = sim.primary_of(B).process.engine.space
    for key, value in [(lists, ItemList([*members])), (sets, Set(members)), (scores, ranked)]:
        space.databases[0].put(key, value)
    caller = Caller(sim)
    caller("MSET", A2, 1, B, 1)
    requests = [
        ["LMOVE", lists, A, "LEFT", "LEFT"],
        ["LMOVE", A, lists, "LEFT", "LEFT"],
        ["LMPOP", 2, A, lists, "RIGHT"],
        ["ZMPOP", 2, A, scores, "MAX"],
        ["SMOVE", sets, A, 5],
        ["ZRANGESTORE", C, scores, 0, 1],
        ["MSETNX", A2, 1, lists, 1],
        ["MSET", A, 1, lists, 1],
        ["DEL", A, sets, scores],
    ]
    messages = record_messages(sim)
    replies = [caller(*request) for request in requests]
    assert replies[4:] == [1, 2, 0, b"OK", 3]
    assert 0 < max(len(msgpack.encode(message)) for message in messages) < 1000
    assert sum(machine.process.storage.writer.end for machine in sim.machines) < 10_000
    sim.wait(lambda: is_at_rest(sim) and space.lazy_free.freed == 3)


def test_a_script_that_has_written_on_one_shard_may_exceed_the_memory_of_another(sim):
    Caller(sim, B)("CONFIG SET maxmemory 1")
    script = b"redis.call('del', ARGV[1]) return redis.call('set', ARGV[2], 1)"
    assert Caller(sim)("EVAL", script, 0, C, B) == b"OK"


def test_every_shard_of_a_transaction_goes_by_one_time(sim):
    caller = Caller(sim)
    script = b"""local times = {}
        for turn = 1, 30 do
            local key = KEYS[turn % 3 + 1]
            redis.call('set', key, 1, 'px', 9000)
            times[turn] = redis.call('pexpiretime', key)
        end
        return times"""
    for _ in range(10):
        assert len(set(caller("EVAL", script, 3, A, B, C))) == 1
        caller("MSET", A, 1, B, 1)
        for key in (A, B):
            caller("PEXPIREAT", key, 1_900_000_000_000)
        assert len(set(caller.multi(["PTTL", A], ["PTTL", B]))) == 1


def test_a_delayed_write_is_dropped_if_its_client_has_left(sim):
    caller, down = Caller(sim), sim.primary_of(B)
    down.kill()
    caller.post("MSET", A, 1, B, 1)
    sim.run(0.5)
    # The node finds out only if it asks.
    caller.abort()
    down.start()
    sim.wait(sim.is_settled)
    assert Caller(sim)("MGET", A, B) == [None, None]


def test_a_proxys_write_is_given_back_rather_than_delayed(sim):
    caller, down = StreamClient(sim.primary_of(A)), sim.primary_of(B)
    down.kill()
    began = sim.now
    assert caller.run("MSET", A, 1, B, 1).error.startswith(b"-TRYAGAIN")
    assert sim.now - began < 0.2
    down.start()
    sim.wait(sim.is_settled)
