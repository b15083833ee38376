from tests.proxy.support import key_on, pipelined
from tests.support.replies import error_of

A, B, C = (key_on(shard) for shard in range(3))


def transact(connection, *requests):
    return pipelined(connection, ("MULTI",), *requests, ("EXEC",))[-1]


def test_a_queueing_error_discards_the_transaction(run):
    assert error_of(transact(run, ("SET", A, 1), ("GET",))).startswith("EXECABORT")
    assert run("GET", A) is None


def test_a_watched_key_that_changes_fails_the_transaction(run, connect):
    assert run("WATCH", B) == b"OK"
    connect()("SET", B, "theirs")
    assert transact(run, ("SET", B, "mine")) is None
    assert run("WATCH", B) == b"OK"
    assert transact(run, ("GET", B)) == [b"theirs"]


def test_a_watch_ends_with_its_client_and_does_not_reach_the_next(run, connect):
    for ending in ("UNWATCH", "RESET", "QUIT"):
        other = connect()
        other("WATCH", B)
        other(ending)
        run("INCR", B)
        assert run("WATCH", key_on(1, "other")) == b"OK"
        assert transact(run, ("EXISTS", B)) == [1]


def test_a_watch_outlasts_select(run, connect):
    run("WATCH", B)
    run("SELECT", 2)
    assert transact(run, ("SET", B, "two")) == [b"OK"]
    assert run("GET", B) == b"two"
    other = connect()
    other("WATCH", B)
    assert transact(other, ("GET", B)) == [None]


def test_commands_about_the_connection_touch_only_their_client(run, connect):
    replies = transact(
        run, ("SELECT", 3), ("SET", A, "three"), ("CLIENT", "SETNAME", "mine"), ("PING",)
    )
    assert replies == [b"OK", b"OK", b"OK", b"PONG"]
    assert (run("GET", A), run("CLIENT", "GETNAME")) == (b"three", b"mine")
    other = connect()
    assert (other("GET", A), other("EVAL", "return redis.call('GET', KEYS[1])", 1, A)) == (
        None,
        None,
    )
