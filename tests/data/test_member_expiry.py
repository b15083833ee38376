"""Members that expire, on a clock that the test moves."""

import pytest

from slotwise.node.wire.errors import CommandError
from tests.support.recording import Events

FILLS = {"h": "hset k a 1 b 2", "s": "sadd k a b", "z": "zadd k 1 a 2 b"}
COUNTS = {"h": "hlen k", "s": "scard k", "z": "zcard k"}


@pytest.fixture(params=FILLS)
def letter(request, run):
    run(FILLS[request.param])
    return request.param


def test_a_member_is_gone_the_moment_it_is_due(node, run, letter):
    assert run("expiremember k a 1500 ms") == 1
    assert run("expiremember k nobody 1") == run("expiremember nothing a 1") == 0
    assert [run("pttlmember k a"), run("ttlmember k a"), run("ttlmember k b")] == [1500, 2, -1]
    node.advance(1.25)
    assert run(COUNTS[letter]) == 2
    node.clock.seconds += 0.25
    assert run(COUNTS[letter]) == 1
    assert run("ttlmember k a") == run("ttlmember nothing a") == -2


def test_members_that_nobody_reads_expire_and_take_their_key_along(node, run, letter):
    events = Events(node)
    run("expiremember k a 1")
    run("expiremember k b 2 S")
    node.advance(1)
    node.advance(1)
    assert events.take() == f"{letter}expire:k " * 2 + f"{letter}expired:k " * 2 + "del:k"
    assert node.engine.space.used_memory() == 0
    assert node.engine.space.expired_members == 2


def test_absolute_times_are_set_read_and_cleared(node, run, letter):
    when = int(node.clock.seconds) + 10
    assert run("expirememberat", "k", "a", when) == 1
    assert run("expiretimemember k a") == when
    assert run("pexpirememberat", "k", "a", when * 1000 + 1) == 1
    assert run("pexpiretimemember k a") == when * 1000 + 1
    assert [run("persistmember k a"), run("persistmember k a")] == [1, 0]
    node.advance(20)
    assert run(COUNTS[letter]) == 2


def test_a_time_in_the_past_removes_at_once(run, letter):
    assert run("expiremember k a -9223372036854775808") == run("pexpirememberat k b 0") == 1
    assert run("exists k") == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expiremember k a 1 h", "ERR syntax error"),
        ("expiremember k a 1 s s", "ERR syntax error"),
        ("expiremember k a soon", "ERR value is not an integer"),
        ("expiremember k a 9223372036854775807", "ERR invalid expire time in 'expiremember'"),
        ("pexpirememberat k a 70368744177664", "ERR invalid expire time in 'pexpirememberat'"),
        ("expiremember text a 1", "WRONGTYPE"),
        ("ttlmember text a", "WRONGTYPE"),
        ("persistmember text a", "WRONGTYPE"),
    ],
)
def test_bad_arguments_change_nothing(run, line, message):
    run("sadd k a")
    run("set text 1")
    reply = run(line)
    assert isinstance(reply, CommandError)
    assert reply.message.startswith(message)
    assert run("ttlmember k a") == -1


@pytest.mark.parametrize(
    ("kind", "lines", "ttl"),
    [
        ("s", "sadd k a", 5),
        ("s", "srem k a; sadd k a", -1),
        ("s", "smove k other a; smove other k a", 5),
        ("s", "sadd other a; smove other k a", 5),
        ("s", "sunionstore k k", -1),
        ("z", "zadd k 7 a; zincrby k 1 a", 5),
        ("z", "zpopmin k; zadd k 1 a", -1),
        ("z", "zremrangebyrank k 0 0; zadd k 1 a", -1),
        ("h", "hset k a 1", -1),
        ("h", "hincrby k a 1; hincrbyfloat k a 1; hsetnx k a 1", 5),
        ("h", "hpexpire k 3000 fields 1 a", 3),
        ("h", "copy k other; persistmember other a", 5),
        ("h", "copy k other; del k; rename other k", 5),
    ],
)
def test_what_other_commands_do_to_a_deadline(node, run, kind, lines, ttl):
    run(FILLS[kind])
    run("expiremember k a 5")
    for line in lines.split(";"):
        assert not isinstance(run(line), CommandError)
    assert run("ttlmember k a") == ttl
    node.advance(5)
    assert run(COUNTS[kind]) == (2 if ttl == -1 else 1)


def test_fields_report_the_time_that_is_left(node, run):
    run("hsetex k ex 10 fields 2 a 1 b 2")
    assert run("hgetex k px 4000 fields 1 b") == [b"2"]
    node.advance(0.5)
    assert run("httl k fields 3 a b c") == [10, 4, -2]
    assert run("hpttl k fields 1 a") == [9500]
    node.advance(3.5)
    assert run("hsetex k fnx fields 1 b 3") == 1


@pytest.mark.parametrize(
    ("requests", "replies"),
    [(b"hlen k\r\n", [1]), (b"multi\r\nhlen k\r\nexec\r\n", [b"OK", b"QUEUED", [1]])],
)
def test_a_mass_of_due_members_holds_up_only_those_who_ask(node, run, requests, replies):
    pairs = [word for number in range(6000) for word in (number, "v")]
    run("hsetex", "k", "px", 500, "fields", 6000, *pairs)
    run("hset k lasting v")
    node.advance(0.25)
    node.clock.seconds += 0.25
    run.client.received(requests)
    assert node.engine.space.expired_members < 6000
    other = node.connect()
    other.client.received(b"set elsewhere 1\r\n")
    assert node.engine.space.databases[0].table.has(b"elsewhere")
    assert node.engine.space.expired_members < 6000
    for _ in range(6):
        node.advance(0.01)
    assert [run.read() for _ in replies] == replies
