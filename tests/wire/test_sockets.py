"""A real node process, through real sockets."""

import os
import socket

import pytest

from slotwise.node.wire.reply import encode_request
from tests.support.processes import start_node, wait_until

MALFORMED = [
    b"*3000000000\r\n",
    b"*1x\r\n",
    b"*01\r\n",
    b"*1\r\n$-1\r\n",
    b"*1\r\n$536870913\r\n",
    b"*1\r\n$" + b"9" * 5000 + b"\r\n",
    b"*1\r\nPING\r\n",
    b'SET a "b\r\n',
    b"a" * (64 * 1024 + 1),
    b"*" + b"1" * 64 * 1024,
    b"PING\r\n*0\r\n*-5\r\n\r\nECHO a\r\n*x\r\nPING\r\n",
]


def read_to_end(connection):
    return b"".join(iter(lambda: connection.socket.recv(1 << 20), b""))


@pytest.mark.parametrize("data", MALFORMED, ids=lambda data: repr(data[:20]))
def test_malformed_input_ends_as_on_redis(real_node, real_redis, data):
    with real_node.connect() as ours, real_redis.connect() as theirs:
        ours.write(data)
        theirs.write(data)
        answer = read_to_end(ours)
        assert answer == read_to_end(theirs)
        assert b"-ERR Protocol error" in answer


def test_a_pipeline_may_be_written_whole_before_anything_is_read(real_node):
    value = os.urandom(100_000)
    with real_node.connect() as connection:
        connection.write(encode_request([b"ECHO", value]) * 400)
        assert all(connection.read() == value for _ in range(400))


def test_a_fast_sender_is_held_back_and_not_dropped(tmp_path):
    with (
        start_node(tmp_path, client_query_buffer_limit="1mb") as node,
        node.connect() as connection,
    ):
        request = b"ECHO " + b"x" * 60 + b"\r\n"
        connection.write(b"CLIENT REPLY OFF\r\n" + request * 50_000 + b"CLIENT REPLY ON\r\n")
        assert connection.read() == b"OK"


def test_a_large_value_round_trips(real_node):
    value = os.urandom(20_000_000)
    with real_node.connect() as connection:
        assert connection("SET", "large", value) == b"OK"
        assert connection("GETDEL", "large") == value


def test_requests_before_a_half_close_are_answered(real_node):
    with real_node.connect() as connection:
        connection.write(b"DEL half\r\n" + b"INCR half\r\n" * 3000)
        connection.socket.shutdown(socket.SHUT_WR)
        assert read_to_end(connection).endswith(b":2999\r\n:3000\r\n")


def test_input_after_a_close_does_not_discard_replies_on_their_way(tmp_path):
    value = os.urandom(50_000)
    with start_node(tmp_path) as node, node.connect() as observer, socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", node.port))
        slow.sendall(encode_request([b"ECHO", value]) + b"SET sent 1\r\nQUIT\r\n")
        wait_until(lambda: observer("GET sent") and observer("CLIENT LIST").count(b"\n") == 1)
        slow.sendall(b"PING\r\n")
        received = b"".join(iter(lambda: slow.recv(1 << 20), b""))
    assert received == b"$50000\r\n" + value + b"\r\n+OK\r\n+OK\r\n"


def test_a_client_that_never_reads_is_bounded_and_then_dropped(tmp_path):
    with (
        start_node(tmp_path, client_query_buffer_limit="1mb") as node,
        node.connect() as greedy,
        node.connect() as other,
    ):
        other("SET", "big", b"x" * 1_000_000)
        with pytest.raises(ConnectionError):
            for _ in range(10_000):
                greedy.write(b"GET big\r\n" * 10_000)
        wait_until(lambda: b"connected_clients:1\r" in other("INFO"))
        served = other("INFO commandstats").split(b"cmdstat_get:calls=")[1].split(b",")[0]
        assert int(served) < 100


def test_the_node_is_compiled_where_it_should_be(real_node):
    with real_node.connect() as connection:
        expected = b"compiled:1" if os.environ.get("EXPECT_COMPILED") else b"compiled:0"
        assert expected in connection("INFO server")
