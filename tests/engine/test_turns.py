from slotwise.node.commands.table import named
from tests.support.local import LocalNode


def test_a_long_pipeline_leaves_others_their_turn(node):
    busy, other = node.connect(), node.connect()
    busy.client.received(b"INCR n\r\n" * 5000)
    assert 0 < int(other("GET n")) < 5000
    assert other("GET n") == b"5000"


def test_a_handlers_bug_ends_only_its_connection(node, run, monkeypatch):
    monkeypatch.setattr(named(b"echo"), "handler", lambda client, args: 1 / 0)
    assert "internal error" in run("ECHO a").message
    assert run.is_closed
    assert node.connect()("PING") == b"PONG"


def test_a_queued_transaction_counts_against_the_query_buffer():
    run = LocalNode(client_query_buffer_limit="1mb").connect()
    run("MULTI")
    for _ in range(11):
        run.raw("SET", "k", b"x" * 100_000)
    assert run.is_closed


def test_clients_beyond_the_limit_are_told_so():
    node = LocalNode(maxclients=1)
    first, second = node.connect(), node.connect()
    node.settle()
    assert second.read().message == "ERR max number of clients reached"
    assert second.is_closed and not first.is_closed
