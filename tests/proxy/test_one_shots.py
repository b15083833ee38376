"""Pipelines and commands that the proxy splits among shards."""

from hashlib import sha1

import pytest

from tests.proxy.rig import A, B, C, Rig, simulated
from tests.proxy.support import key_on
from tests.support.replies import error_of


@pytest.fixture
def rig():
    with simulated() as rig:
        yield rig
        rig.sim.wait(lambda: not any(each.process.engine.space.locked for each in rig.sim.machines))


def is_prepared(rig, key):
    return bool(rig.node(key).services.txn_records.prepared)


def coordinated(rig):
    return sum(each.cluster.transactions.coordinator.commits for each in rig.sim.machines)


def test_split_commands_get_the_replies_of_one_server(rig):
    client, big = rig.connect(), b"\r\n$-1\r\n" * 30
    assert client("MSET", A, big, B, "", C, 3, A + b"x", 4) == b"OK"
    assert client("MGET", C, A, "none", B, A) == [b"3", big, None, b"", big]
    assert client("EXISTS", A, B, A, "none") == 3
    assert client.multi(["INCR", C], ["MGET", C, B], ["DEL", A, B, "none"]) == [4, [b"4", b""], 2]
    assert client("HELLO 3")[b"proto"] == 3
    assert client.pipeline(["MGET", A, C], ["GET", B], ["STRLEN", C]) == [[None, b"4"], None, 1]
    assert error_of(client("MSET", A, 1, B)).startswith("ERR wrong number")
    assert coordinated(rig) <= 1


def test_an_error_in_a_pipeline_or_a_multi_stays_in_its_place(rig):
    client = rig.connect()
    client("RPUSH", B, 1)
    for replies in (client.pipeline(["GET", A], ["GET", B]), client.multi(["GET", A], ["GET", B])):
        assert replies[0] is None and error_of(replies[1]).startswith("WRONGTYPE")
    first, second, third = client.pipeline(["INCR", A], ["INCR", B], ["INCR", C])
    assert (first, third) == (1, 1) and error_of(second).startswith("WRONGTYPE")


def test_many_clients_share_a_transaction_even_on_the_same_keys(rig):
    clients, script = [rig.connect() for _ in range(8)], "return redis.call('incr', KEYS[1])"
    clients[0]("EVAL", script, 1, key_on(2, "other"))
    for client in clients:
        client.post(["INCR", A], ["INCR", B], ["EVAL", script, 1, C])
    counts = [[client.read() for _ in range(3)] for client in clients]
    assert [sorted(column) for column in zip(*counts, strict=True)] == [list(range(1, 9))] * 3
    assert rig.pool.one_shots.commits <= 3 and rig.pool.one_shots.aborts == coordinated(rig) == 0


def test_two_proxies_take_turns_on_the_same_keys(rig):
    clients = [each.connect() for each in (rig, Rig(rig.sim)) for _ in range(2)]
    for _ in range(10):
        for client in clients:
            client.post(["MULTI"], ["INCR", A], ["INCR", B], ["INCR", C], ["EXEC"])
        for client in clients:
            assert len(set([client.read() for _ in range(5)][-1])) == 1
    assert clients[0]("MGET", A, B, C) == [b"40"] * 3 and coordinated(rig) == 0


def test_a_script_that_leaves_its_shard_runs_once_and_in_order(rig):
    client, script = rig.connect(), "redis.call('incr', KEYS[1]) return redis.call('incr', ARGV[1])"
    stays, leaves = ["EVAL", script, 1, A, b"{%b}2" % A], ["EVAL", script, 1, A, C]
    assert client(*stays) == 1
    assert client.pipeline(["INCR", C], stays, leaves, ["INCR", B], ["INCR", C]) == [1, 2, 2, 1, 3]
    assert client("GET", A) == b"3"


def test_a_shard_that_refuses_its_piece_leaves_the_command_without_effect(rig):
    client, other = rig.connect(), rig.connect()
    # Each key is allowed by a selector of its own, so no command may have both.
    assert (
        client("ACL", "SETUSER", "ann", "on", "nopass", "+@all", b"~" + B, b"(~%b +@all)" % A)
        == b"OK"
    )
    assert client("AUTH ann any") == b"OK"
    client.post(["MSET", A, 1, B, 1], ["MGET", A, B], ["MSET", B, 1, C, 1])
    other.post(["INCR", C], ["INCR", A])
    assert [error_of(client.read())[:6] for _ in range(3)] == ["NOPERM"] * 3
    assert (other.read(), other.read(), other("GET", B)) == (1, 1, None)


def test_a_pipeline_across_shards_stops_at_maxmemory(rig):
    client = rig.connect()
    assert client("CONFIG SET maxmemory 20mb") == b"OK"
    keys = [b"{%b}%d" % (tag, number) for number in range(15) for tag in (A, B)]
    replies = client.pipeline(*[["SETRANGE", key, 4_000_000, "x"] for key in keys])
    assert 4 <= replies.count(4_000_001) <= 12 and error_of(replies[-1]).startswith("OOM")


@pytest.mark.parametrize("script", ["return 7", "return redis.error_reply('ERR mine')"])
def test_a_digest_works_straight_after_its_source(rig, script):
    client = rig.connect()
    for send in (client.pipeline, client.multi):
        script += " "
        digest = sha1(script.encode()).hexdigest()
        first, second = send(["EVAL", script, 1, A], ["EVALSHA", digest, 1, B])
        assert str(first) == str(second) == str(client("EVALSHA", digest, 1, C))


def test_scripts_on_several_shards_publish_in_the_order_of_their_pipeline(rig):
    client, listener, script = (
        rig.connect(),
        rig.connect(),
        "redis.call('publish', 'news', ARGV[1])",
    )
    listener("SUBSCRIBE news")
    client.pipeline(*[["EVAL", script, 1, key, number] for number, key in enumerate([A, B, C] * 3)])
    listener.post(*["PING"] * 9)
    assert [int(listener.read()[2]) for _ in range(9)] == list(range(9))


def test_a_pipeline_does_not_take_an_item_ahead_of_a_blocked_client(rig):
    waiter, client = rig.connect().post(["BLPOP", A, 0]), rig.connect()
    rig.sim.run(0.01)
    assert client.pipeline(["RPUSH", A, "x"], ["INCR", B], ["LPOP", A]) == [1, 1, None]
    assert waiter.read() == [A, b"x"]


_CREATE_AND_DELETE = "redis.call('set', ARGV[1], 1) redis.call('del', ARGV[1])"


@pytest.mark.parametrize(
    "requests",
    [
        [["SET", A, 1], ["INCR", B], ["DEL", A]],
        ["MULTI", ["SET", A, 1], ["INCR", B], ["DEL", A], "EXEC"],
        [["EVAL", _CREATE_AND_DELETE, 1, A, A]],
        [["EVAL", _CREATE_AND_DELETE, 2, B, A, A]],
        [["EVAL", _CREATE_AND_DELETE, 1, B, A]],
    ],
)
def test_a_watch_sees_a_key_that_came_and_went_in_a_transaction(rig, requests):
    watcher = rig.connect()
    watcher("WATCH", A)
    rig.connect().pipeline(*requests)
    assert watcher.multi(["INCR", C]) is None


def test_each_request_of_a_transaction_has_a_time_of_its_own(rig):
    client, script = rig.connect(), "local t = redis.call('time') return t[1] * 1e6 + t[2]"
    both = [["EVAL", script, 1, key] for key in (A, B)]
    client(*both[0])
    times = client.pipeline(*both * 3) + client.pipeline(*both)
    assert times == sorted(set(times))
    assert len(set(client.multi(*both))) == 1


def test_a_user_without_multi_gets_no_transaction(rig):
    client = rig.connect()
    assert client("ACL SETUSER ann on nopass ~* +@all -multi") == client("AUTH ann any") == b"OK"
    for command in ("INCR", "GET"):
        assert error_of(client.multi([command, A], [command, B])).startswith("NOPERM")
    assert client("MGET", A, B) == [None, None]


def test_large_replies_are_not_logged(rig):
    client, value = rig.connect(), b"x" * 300_000
    rig.sim.ask(rig.sim.primary_of(A), "SETRANGE", A, len(value) - 1, "x")
    end = rig.node(A).storage.writer.end
    assert list(map(len, client.pipeline(["SET", B, 1], ["GET", A]))) == [2, len(value)]
    assert client.pipeline(["GET", A], ["EXPIRE", A, 100])[1] == 1
    assert rig.node(A).storage.writer.end < end + 1000


def test_a_read_is_not_torn_by_a_write_between_its_parts(rig):
    client, writer = rig.connect(), Rig(rig.sim).connect()
    assert client("MGET", A, B) == [None, None]
    rig.cut_requests(B)
    client.post(["MGET", A, B])
    rig.sim.run(0.01)
    assert writer("MSET", A, 1, B, 1) == b"OK"
    rig.sim.heal()
    assert client.read() == [b"1", b"1"]


def test_a_read_takes_one_round_trip(rig):
    client = rig.connect()
    client("MGET", A, B)
    calls = rig.node(A).engine.dispatcher.stats.commands
    client("MGET", A, B)
    assert rig.node(A).engine.dispatcher.stats.commands == calls + 1


def test_a_transaction_has_one_clock_which_is_the_nodes(rig):
    client = rig.connect()
    rig.proxy.process._clock.wall = lambda: 5.0
    set_both = [["SET", key, 1, "PX", 9000] for key in (A, B)]
    *_, first, second = client.multi(*set_both, ["PEXPIRETIME", A], ["PEXPIRETIME", B])
    assert first == second and 8900 < rig.read(A, "PTTL") <= 9050
    assert len(set(client.multi(["PTTL", A], ["PTTL", B]))) == 1


@pytest.mark.parametrize("trouble", ["a stopped proxy", "a slow network"])
def test_an_expiry_starts_between_the_request_and_its_reply(rig, trouble):
    client, sim = rig.connect(), rig.sim
    rig.proxy.process._clock.rate = 1.0
    if trouble == "a slow network":
        rig.proxy.network_slowness = 50
        rig.break_stream(A)
        rig.break_stream(B)
        sim.run(1)
    else:
        sim.run(3)
        rig.proxy.freeze()
        sim.run(3.5)
    sent = rig.node(A).engine.clock.wall()
    client.post(*[["SET", key, 1, "PX", 5000] for key in (A, B)])
    sim.run(0.001)
    rig.proxy.thaw()
    assert (client.read(), client.read()) == (b"OK", b"OK")
    began = (rig.read(A, "PEXPIRETIME") - 5000) / 1000
    assert sent - 0.002 <= began <= rig.node(A).engine.clock.wall()


def test_a_frozen_shard_holds_up_only_those_who_need_it(rig):
    needy, other, frozen = rig.connect(), rig.connect(), rig.sim.primary_of(C)
    frozen.work()
    needy.post(["MSET", key_on(0, "needy"), 1, C, 1])
    other.post(["MSET", A, 1, B, 1])
    assert (other.read(), other("MGET", A, B), needy.replies) == (b"OK", [b"1", b"1"], [])
    frozen.thaw()
    assert (needy.read(), needy("GET", C)) == (b"OK", b"1")


def test_a_slow_shard_does_not_cost_a_half_closed_client_its_request(rig):
    client, slow = rig.connect(), rig.sim.primary_of(A)
    slow.work()
    client.post(["MSET", A, 1, B, 1])
    rig.sim.run(0.01)
    client.hang_up()
    rig.sim.run(0.3)
    slow.thaw()
    rig.sim.wait(lambda: rig.read(A) == rig.read(B) == b"1")


@pytest.mark.parametrize("has_every_slice", [True, False])
def test_the_shards_finish_what_a_dead_proxy_began(rig, has_every_slice):
    client = rig.connect()
    rig.cut_replies(A)
    if not has_every_slice:
        rig.cut_requests(B)
    client.post(["MSET", A, 1, B, 1])
    rig.sim.wait(lambda: is_prepared(rig, A) and is_prepared(rig, B) == has_every_slice)
    rig.proxy.cut_power()
    rig.sim.wait(lambda: not is_prepared(rig, A))
    # A slice that arrives after the shards have given it up must not run.
    rig.sim.heal()
    rig.sim.run(0.2)
    assert rig.read(A) == rig.read(B) == (b"1" if has_every_slice else None)


def test_a_proxy_that_was_frozen_gets_the_replies_of_what_the_shards_committed(rig):
    client = rig.connect()
    rig.cut_replies(A, B)
    client.post(["INCR", A], ["INCRBY", B, 5])
    rig.sim.wait(lambda: is_prepared(rig, A) and is_prepared(rig, B))
    rig.proxy.freeze()
    assert rig.read(A) == b"1"
    rig.break_stream(A)
    rig.break_stream(B)
    rig.sim.heal()
    rig.proxy.thaw()
    assert (client.read(), client.read(), client("MGET", A, B)) == (1, 5, [b"1", b"5"])


def test_per_shard_order_needs_no_transaction():
    with simulated(proxy={"pipeline_order": "per-shard"}) as rig:
        client = rig.connect()
        assert client.pipeline(*[["INCR", key] for key in (A, B, A, C)]) == [1, 1, 2, 1]
        assert rig.pool.one_shots.commits == 0
        assert client.pipeline(["MSET", A, 7, B, 7], ["INCR", B]) == [b"OK", 8]


def test_settings_are_changed_only_after_their_transaction(rig):
    client = rig.connect()
    assert client.multi("CONFIG SET maxmemory 1", ["SET", A, 1], ["SET", B, 1]) == [b"OK"] * 3
    assert error_of(client("MSET", A, 2, B, 2)).startswith("OOM")
    assert client.pipeline(["DEL", A], ["GET", B]) == [1, b"1"]
