import socket

import pytest

from tests.support.processes import free_port
from tests.support.replay import Follower
from tests.support.replies import error_of


@pytest.fixture
def redis(real_redis):
    with real_redis.connect() as connection:
        connection("FLUSHALL")
        connection("SELECT 2")
        yield connection


@pytest.fixture
def migrate(run, node, real_redis):
    yield lambda rest: run(f"MIGRATE 127.0.0.1 {real_redis.port} {rest}")
    node.advance(11)
    assert b"migrate_cached_sockets:0" in run("INFO")


def test_keys_arrive_in_redis_with_their_expiry(run, redis, migrate):
    run("SET s text EX 100")
    run("RPUSH l a b")
    assert migrate("s 2 5000 COPY") == b"OK"
    assert b"migrate_cached_sockets:1" in run("INFO")
    assert migrate("'' 2 5000 REPLACE KEYS s l absent") == b"OK"
    assert (run("DBSIZE"), redis("GET s"), redis("LRANGE l 0 -1")) == (0, b"text", [b"a", b"b"])
    assert 90 < redis("TTL s") <= 100
    assert migrate("s 2 5000") == b"NOKEY"


def test_only_keys_that_arrived_are_deleted_here_and_in_the_log(node, run, redis, migrate):
    follower = Follower(node)
    run("MSET a 1 b 2")
    redis("SET a theirs")
    assert "replied with error: BUSYKEY" in error_of(migrate("'' 2 5000 KEYS a b"))
    assert run("KEYS *") == follower.run("KEYS *") == [b"a"]


@pytest.mark.parametrize("rest", ["k 99 5000", "k 2 5000 AUTH2 nobody wrong"])
def test_nothing_is_sent_after_a_refused_login_or_database(run, redis, migrate, rest):
    run("SET k v")
    assert error_of(migrate(rest)).startswith("ERR Target instance replied with error")
    assert (run("GET k"), b"keys=" in redis("INFO keyspace")) == (b"v", False)


def test_a_connection_that_was_closed_meanwhile_is_replaced(run, redis, migrate):
    run("MSET a 1 b 2")
    migrate("a 2 5000")
    (line,) = [each for each in redis("CLIENT LIST").split(b"\n") if b"cmd=restore" in each]
    redis("CLIENT", "KILL", "ID", line.split()[0].removeprefix(b"id="))
    assert migrate("b 2 5000") == b"OK"


def test_a_target_that_is_absent_or_silent_costs_no_key(run):
    run("SET k v")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in silent.getsockname()[1], free_port(), "none", 2**70:
            assert error_of(run(f"MIGRATE 127.0.0.1 {port} k 0 20")).startswith("IOERR")
    assert run("GET k") == b"v"


@pytest.mark.parametrize("rest", ["k 0 1 KEYS a", "k 0 1 AUTH", "k 0 1 FAST", "k x 1", "k 0 x"])
def test_bad_requests_are_refused_as_by_redis(twin, rest):
    twin.same(f"MIGRATE 127.0.0.1 1 {rest}")


def test_the_keys_are_found_among_the_options(run):
    assert run("COMMAND GETKEYS MIGRATE h 1 k 0 1 AUTH keys") == [b"k"]
    assert run("COMMAND GETKEYS MIGRATE h 1 '' 0 1 AUTH2 keys keys KEYS a b") == [b"a", b"b"]
