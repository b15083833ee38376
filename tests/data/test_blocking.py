"""Clients that wait for keys."""

import pytest

from slotwise.node.engine.interfaces import ROUTING, Guard, Postpone, Wait
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from tests.support.processes import wait_until
from tests.support.recording import Log


@pytest.fixture
def waiting(node):
    def block(request, *before):
        session = node.connect()
        for earlier in before:
            session.raw(earlier)
        assert session.raw(request) is None
        return session

    return block


def atomically(run, *requests):
    for request in ("MULTI", *requests):
        run(request)
    return run("EXEC")


@pytest.mark.parametrize(
    ("request_", "feed", "reply", "effect"),
    [
        ("BLPOP x k 0", "RPUSH k a b", [b"k", b"a"], "LPOP k"),
        ("BRPOP k k 0", "RPUSH k a b", [b"k", b"b"], "RPOP k"),
        ("BLMPOP 0 2 x k RIGHT COUNT 5", "RPUSH k a b", [b"k", [b"b", b"a"]], "RPOP k 2"),
        ("BLMOVE k d LEFT RIGHT 0", "RPUSH k a b", b"a", "LMOVE k d LEFT RIGHT"),
        ("BRPOPLPUSH k d 0", "RPUSH k a b", b"b", "RPOPLPUSH k d"),
        ("BZPOPMIN x k 0", "ZADD k 1 a 2 b", [b"k", b"a", b"1"], "ZPOPMIN k"),
        ("BZPOPMAX k 0", "ZADD k 1 a 2 b", [b"k", b"b", b"2"], "ZPOPMAX k"),
        ("BZMPOP 0 1 k MAX", "ZADD k 1 a 2 b", [b"k", [[b"b", b"2"]]], "ZPOPMAX k 1"),
    ],
)
def test_a_wait_ends_in_a_logged_pop(node, run, waiting, request_, feed, reply, effect):
    log, waiter = Log(node), waiting(request_)
    run(feed)
    assert waiter.read() == reply
    assert log.take() == [feed, effect]
    assert node.engine.blocking.queues == {}
    assert node.engine.blocking not in node.engine.space.listeners


def test_the_longest_waiter_is_served_first(run, waiting):
    waiters = [waiting("BZPOPMIN k 0" if n % 3 == 0 else "BLPOP k 0") for n in range(30)]
    run("RPUSH", "k", *range(15))
    poppers = [waiter for n, waiter in enumerate(waiters) if n % 3]
    assert [waiter.read()[1] for waiter in poppers[:15]] == [b"%d" % n for n in range(15)]
    assert all(waiter.read_raw() is None for waiter in waiters)
    run("ZADD k 1 a")
    assert waiters[0].read() == [b"k", b"a", b"1"]


def test_a_pipelined_pop_does_not_jump_the_queue(run, waiting):
    waiter = waiting("BLPOP k 0")
    run.write(encode_request([b"RPUSH", b"k", b"a"]) + encode_request([b"LPOP", b"k"]))
    assert (run.read(), run.read(), waiter.read()) == (1, None, [b"k", b"a"])


def test_requests_behind_a_wait_run_after_it(run, waiting):
    waiter = waiting("BLPOP k 0")
    assert waiter.raw("LLEN k") is None
    run("RPUSH k a b")
    assert (waiter.read(), waiter.read()) == ([b"k", b"a"], 1)


def test_a_false_alarm_keeps_the_deadline(node, run, waiting):
    waiter, patient = waiting("BLMOVE k d LEFT LEFT 1.5"), waiting("BLPOP k 0")
    node.advance(1)
    atomically(run, "RPUSH k a", "DEL k", "SET k text")
    node.advance(0.49)
    assert waiter.read_raw() is None
    node.advance(0.02)
    assert waiter.read_raw() == b"*-1\r\n"
    node.advance(10**6)
    assert patient.read_raw() is None


def test_a_waiter_sees_only_the_end_of_a_transaction(run, waiting):
    waiter = waiting("BLPOP k 0")
    assert atomically(run, "LPUSH k a", "LPUSH k b", "BLPOP nothing 0") == [1, 2, None]
    assert waiter.read() == [b"k", b"b"]


def test_moves_pass_an_item_along(run, waiting):
    last, first = waiting("BLPOP c 0"), waiting("BRPOPLPUSH b c 0")
    waiting("BRPOPLPUSH a b 0")
    run("RPUSH a x")
    assert (first.read(), last.read(), run("DBSIZE")) == (b"x", [b"c", b"x"], 0)


def test_a_move_that_fails_leaves_the_item_to_the_next(run, waiting):
    mover, popper = waiting("BRPOPLPUSH k d 0"), waiting("BLPOP k 0")
    run("SET d text")
    run("RPUSH k a")
    assert mover.read_raw().startswith(b"-WRONGTYPE")
    assert popper.read() == [b"k", b"a"]


@pytest.mark.parametrize("arrival", ["RENAME l k", "COPY l k", "SORT l ALPHA STORE k"])
def test_any_way_that_a_list_arrives_ends_the_wait(run, waiting, arrival):
    waiter = waiting("BLPOP k 0")
    run("RPUSH l a")
    run(arrival)
    assert waiter.read() == [b"k", b"a"]


def test_a_wait_belongs_to_its_database(run, waiting):
    waiter = waiting("BLPOP k 0", "SELECT 1")
    run("RPUSH k a")
    assert waiter.read_raw() is None
    run("SWAPDB 0 1")
    assert waiter.read() == [b"k", b"a"]


def test_no_item_goes_to_a_client_that_has_left(run, waiting):
    closed, ended, unnoticed, present = (waiting("BLPOP k 0") for _ in range(4))
    closed.abort()
    ended.client.input_ended()
    unnoticed.has_left = True
    run("RPUSH k a b")
    assert present.read() == [b"k", b"a"]
    assert run("LRANGE k 0 -1") == [b"b"]
    assert unnoticed.is_closed


def test_a_hang_up_in_the_same_turn_as_the_push_loses_nothing(real_node):
    with real_node.connect() as feeder:
        for length in range(1, 20):
            with real_node.connect() as waiter:
                waiter.request("BLPOP hang-up:fed 0")
                wait_until(lambda: b"blocked_clients:1" in feeder("INFO clients"))
                feeder.request("RPUSH", "hang-up:large", *range(2000))
            feeder.request("RPUSH hang-up:fed a")
            feeder.request("RPOPLPUSH hang-up:fed hang-up:kept")
            assert [feeder.read() for _ in range(3)] == [2000 * length, 1, b"a"]
        feeder("DEL hang-up:large hang-up:kept")


@pytest.mark.parametrize("mode", ["SKIP", "OFF"])
def test_a_silenced_wait_stays_silent(node, run, waiting, mode):
    waiters = [waiting(f"BLPOP {key} 1", f"CLIENT REPLY {mode}") for key in ("fed", "starved")]
    run("RPUSH fed a")
    node.advance(2)
    assert [waiter.raw("CLIENT REPLY ON") for waiter in waiters] == [b"+OK\r\n"] * 2
    assert run("EXISTS fed") == 0


def test_a_recheck_releases_waiters_that_a_guard_now_refuses(node, waiting):
    class Moved(Guard):
        def check(self, client, command, args):
            if args[1] == b"gone":
                raise CommandError("MOVED 1 127.0.0.1:7000")

    refused, kept = waiting("BLPOP gone k 0"), waiting("BLPOP k 0")
    node.engine.dispatcher.add_guard(Moved(), ROUTING)
    node.engine.blocking.recheck()
    node.settle()
    assert (refused.read_raw(), kept.read_raw()) == (b"-MOVED 1 127.0.0.1:7000\r\n", None)


def test_a_waiter_that_a_guard_postpones_is_served_on_resuming(node, run, waiting):
    class Holding(Guard):
        def check(self, client, command, args):
            if command.name == "blpop":
                node.engine.park(client, Wait(False))
                raise Postpone

    waiter, guard = waiting("BLPOP k 0"), Holding()
    node.engine.dispatcher.add_guard(guard, ROUTING)
    run("RPUSH k a")
    assert waiter.read_raw() is None
    node.engine.dispatcher.remove_guard(guard)
    node.engine.resume(waiter.client)
    node.settle()
    assert waiter.read() == [b"k", b"a"]
