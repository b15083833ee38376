import pytest

from tests.server.helpers import send
from tests.support.local import LocalNode
from tests.support.replies import error_of, info


def line_of(run, session):
    line = run("CLIENT", "LIST", "ID", session.client.id).decode()
    return dict(field.split("=") for field in line.split())


def test_client_list_describes_another_connection(node, run):
    other = node.connect()
    for request in ("HELLO 3 SETNAME worker", "SELECT 2", "WATCH a", "PSUBSCRIBE n*", "MULTI"):
        other(request)
    node.advance(5)
    expected = {"name": "worker", "db": "2", "watch": "1", "psub": "1", "flags": "Px", "idle": "5"}
    assert expected.items() <= line_of(run, other).items()
    other("RESET")
    expected = {"name": "", "db": "0", "watch": "0", "psub": "0", "flags": "N", "resp": "2"}
    assert expected.items() <= line_of(run, other).items()


def test_kill_spares_the_caller_unless_told(node, run):
    other = node.connect()
    assert run("CLIENT KILL TYPE normal") == 1
    assert (other.is_closed, run.is_closed) == (True, False)
    assert run("CLIENT KILL USER default SKIPME no") == 1
    assert run.is_closed


def test_unblock(node, run):
    other = node.connect()
    for reason, reply in (("TIMEOUT", b"*-1\r\n"), ("ERROR", b"-UNBLOCKED")):
        send(other, "BLPOP jobs 0")
        assert info(run)["blocked_clients"] == "1"
        assert run("CLIENT", "UNBLOCK", other.client.id, reason) == 1
        assert other.read_raw().startswith(reply)


def test_replies_can_be_skipped_and_turned_off(run):
    run.write(b"CLIENT REPLY SKIP\r\nCLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n")
    run.write(b"CLIENT REPLY OFF\r\nINCR n\r\nCLIENT REPLY ON\r\nINCR n\r\n")
    assert [run.read(), run.read(), run.read(), run.read_raw()] == [2, b"OK", 4, None]


def test_a_write_pause_holds_writes_and_expiry_but_not_reads(node, run):
    writer = node.connect()
    run("SET a old PX 100")
    run("CLIENT PAUSE 5000 WRITE")
    send(writer, "SET a new")
    node.advance(1)
    assert (run("GET a"), run("DBSIZE"), writer.read_raw()) == (None, 1, None)
    run("CLIENT UNPAUSE")
    assert (writer.read(), run("GET a"), run("DBSIZE")) == (b"OK", b"new", 1)


def test_a_full_pause_ends_by_itself(node, run):
    run("CLIENT PAUSE 1000")
    assert run.raw("PING") is None
    node.advance(1.01)
    assert run.read() == b"PONG"


def test_only_idle_clients_time_out():
    node = LocalNode(timeout=10)
    idle, blocked, listener = node.connect(), node.connect(), node.connect()
    send(blocked, "BLPOP jobs 0")
    listener("SUBSCRIBE news")
    node.advance(11)
    assert [each.is_closed for each in (idle, blocked, listener)] == [True, False, False]


def test_a_client_is_idle_only_once_it_stops_reading():
    node = LocalNode(timeout=10)
    reader = node.connect()
    for backlog, is_closed in ((2000, False), (1000, False), (1000, True)):
        reader.backlog = backlog
        node.advance(11)
        assert reader.is_closed == is_closed


@pytest.mark.parametrize("request_", ["SUBSCRIBE news", "MONITOR"])
@pytest.mark.parametrize("limit", ["1000 0 0", "0 1000 2"])
def test_a_listener_that_does_not_read_is_closed(request_, limit):
    node = LocalNode(client_output_buffer_limit=f"pubsub {limit}")
    listener, run = node.connect(), node.connect()
    listener(request_)
    listener.backlog = 2000
    run("PUBLISH news x")
    node.advance(1)
    assert listener.is_closed == limit.startswith("1000")
    node.advance(3)
    assert listener.is_closed


def test_the_largest_clients_are_evicted_unless_exempt():
    node = LocalNode(maxmemory="1mb", maxmemory_clients="1%")
    small, large, exempt = node.connect(), node.connect(), node.connect()
    exempt("CLIENT NO-EVICT ON")
    small.backlog, large.backlog, exempt.backlog = 100, 20_000, 30_000
    node.advance(1)
    assert [each.is_closed for each in (small, large, exempt)] == [False, True, False]


@pytest.mark.parametrize("first", [b"POST / HTTP/1.1", b"PUT / HTTP/1.1\r\nHost: localhost"])
def test_http_runs_no_command(node, run, first):
    browser = node.connect()
    browser.write(first + b"\r\n\r\nSET a 1\r\n")
    assert (browser.is_closed, run("DBSIZE")) == (True, 0)


def test_debug_is_off_by_default(run):
    assert "not allowed" in error_of(run("DEBUG SLEEP 0"))


def test_a_transaction_of_read_only_scripts_is_not_paused(run):
    run("CLIENT PAUSE 5000 WRITE")
    run("MULTI")
    run("EVAL", "#!lua flags=no-writes\nreturn 1", 0)
    assert run("EXEC") == [1]
