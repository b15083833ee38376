import socket
import subprocess

import pytest
import redis

from slotwise.cluster.slots import key_slot
from tests.proxy.support import key_on, pipelined
from tests.support.processes import program, wait_until
from tests.support.replies import error_of, info

A, B, C = (key_on(shard) for shard in range(3))


@pytest.fixture(params=["strict", "per-shard"])
def order(request, run):
    run("CONFIG", "SET", "pipeline-order", request.param)
    yield
    run("CONFIG", "SET", "pipeline-order", "strict")


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_plain_client_sees_one_redis_whose_keys_are_spread(cluster, run, connect, protocol):
    with redis.Redis(port=cluster.proxy.port, protocol=protocol) as client:
        for number in range(30):
            client.hset(f"h{number}", "field", b"\0\r\n%d" % number)
        assert client.hgetall("h7") == {b"field": b"\0\r\n7"}
        assert client.dbsize() == 30
        assert client.info()["redis_mode"] == "standalone"
    sizes = [connect(node.port)("DBSIZE") for node in cluster.nodes]
    assert sum(sizes) == 30 and min(sizes) > 0


def test_a_cluster_client_finds_the_nodes_through_the_second_port(cluster, run):
    with redis.RedisCluster.from_url(cluster.cluster_url) as client:
        assert {node.port for node in client.get_nodes()} == {node.port for node in cluster.nodes}
        client.set(B, "there")
    assert run("GET", B) == b"there"


def test_the_second_port_redirects(cluster, run, connect):
    aware = connect(cluster.proxy.port + 1)
    code, slot, address = error_of(aware("GET", B)).split()
    assert (code, int(slot)) == ("MOVED", key_slot(B.encode()))
    assert connect(int(address.split(":")[1]))("GET", B) is None
    assert error_of(aware("MGET", A, B)).startswith("CROSSSLOT")
    assert aware("HELLO", 3)[b"mode"] == b"cluster"
    assert info(aware)["cluster_enabled"] == "1"
    assert "cluster support disabled" in error_of(run("CLUSTER", "SLOTS"))


def test_the_tools_of_redis_work_on_the_second_port(cluster, run):
    port = str(cluster.proxy.port + 1)
    subprocess.run([program("redis-cli"), "-c", "-p", port, "SET", C, "1"], check=True)
    assert run("GET", C) == b"1"
    benchmark = [program("redis-benchmark"), "--cluster", "-p", port, "-c", "3", "-n", "30", "-q"]
    subprocess.run([*benchmark, "-t", "incr"], check=True)
    assert run("DBSIZE") > 1


def test_replies_keep_the_order_of_a_mixed_pipeline(run, order):
    replies = pipelined(
        run,
        *[("INCR", key) for key in (A, B, C, A, B, C)],
        ("ECHO", "here"),
        ("NOSUCH",),
        ("SELECT", 1),
        ("GET", A),
        ("SELECT", 0),
        ("MULTI",),
        ("INCR", B),
        ("EXEC",),
        ("HELLO", 3),
        *[("GET", key) for key in (A, B, C, A, "missing")],
    )
    assert replies[:7] == [1, 1, 1, 2, 2, 2, b"here"]
    assert "unknown command" in error_of(replies[7])
    assert replies[8:14] == [b"OK", None, b"OK", b"OK", b"QUEUED", [3]]
    assert replies[15:] == [b"2", b"3", b"2", b"2", None]
    assert run.raw("GET", "missing") == b"_\r\n"


def test_a_pipeline_longer_than_the_window_is_answered(run, order):
    assert pipelined(run, *[("INCR", A)] * 1500) == list(range(1, 1501))


def test_a_large_value_passes_both_ways(run):
    value = bytes(range(256)) * 20_000
    assert pipelined(run, ("SET", A, value), ("GET", A), ("GET", A)) == [b"OK", value, value]


def test_a_client_that_has_stopped_sending_gets_its_replies(run):
    run.write(f"SET {A} 1\r\nINCR {B}\r\nDBSIZE\r\nGET {A}\r\n".encode())
    run.socket.shutdown(socket.SHUT_WR)
    assert [run.read() for _ in range(4)] == [b"OK", 1, 2, b"1"]
    with pytest.raises(ConnectionError):
        run.read()


@pytest.mark.parametrize(("last", "reply"), [(b"QUIT\r\n", b"+OK"), (b"*x\r\n", b"-ERR Protocol")])
def test_the_connection_ends_only_after_earlier_replies(run, connect, last, reply):
    run.write(f"INCR {A}\r\n".encode() + last + f"INCR {A}\r\n".encode())
    assert run.read() == 1
    assert run.read_raw().startswith(reply)
    with pytest.raises(ConnectionError):
        run.read()
    assert connect()("GET", A) == b"1"


def test_replies_can_be_turned_off(run):
    run.write(f"CLIENT REPLY SKIP\r\nINCR {A}\r\nINCR {A}\r\nCLIENT REPLY OFF\r\n".encode())
    run.write(f"INCR {A}\r\nDBSIZE\r\nNOSUCH\r\nCLIENT REPLY ON\r\nGET {A}\r\n".encode())
    assert [run.read() for _ in range(3)] == [2, b"OK", b"3"]


@pytest.mark.parametrize("words", ["SHUTDOWN", "PROXY WATCH"])
def test_what_is_unsupported_leaves_the_connection_open(run, words):
    assert "not available through the proxy" in error_of(run(*words.split()))
    assert run("PING") == b"PONG"


def test_a_script_cannot_pass_its_error_off_as_a_redirect(run):
    script = "redis.call('INCR', KEYS[1]) return redis.error_reply('MOVED 1 127.0.0.1:1')"
    assert error_of(run("EVAL", script, 1, A)).startswith("MOVED")
    assert run("GET", A) == b"1"


def test_a_script_sent_to_one_shard_is_known_on_all(run):
    digest = run("EVAL", "return redis.sha1hex(ARGV[1])", 0, "return KEYS[1]")
    assert run("EVAL", "return KEYS[1]", 1, A) == A.encode()
    assert run("EVALSHA", digest, 1, B) == B.encode()
    assert pipelined(run, ("MULTI",), ("EVALSHA", digest, 1, C), ("EXEC",))[2] == [C.encode()]
    assert run("SCRIPT", "EXISTS", digest, "0" * 40) == [1, 0]
    assert run("SCRIPT", "FLUSH") == b"OK"
    assert error_of(run("EVALSHA", digest, 1, B)).startswith("NOSCRIPT")


def test_a_script_that_does_not_compile_is_known_nowhere(run):
    digest = run("EVAL", "return redis.sha1hex('return (')", 0)
    assert "compiling" in error_of(run("EVAL", "return (", 1, A))
    assert error_of(run("EVALSHA", digest, 1, B)).startswith("NOSCRIPT")


def test_a_blocked_client_holds_up_nobody(run, connect):
    blocked = connect()
    blocked.request("BLPOP", A, 0)
    wait_until(lambda: info(run)["blocked_clients"] == "1")
    assert run("RPUSH", A, "item") == 1
    assert blocked.read() == [A.encode(), b"item"]


def test_nothing_is_popped_for_a_client_that_has_left(run, connect):
    blocked = connect()
    blocked.request("BLPOP", A, 0)
    wait_until(lambda: info(run)["blocked_clients"] == "1")
    blocked.close()
    assert run("RPUSH", A, "item") == 1
    assert run("LRANGE", A, 0, -1) == [b"item"]


def test_a_blocked_client_can_be_unblocked(run, connect):
    blocked = connect()
    number = blocked("CLIENT", "ID")
    run("XADD", B, "1-1", "old", "entry")
    blocked.request("XREAD", "BLOCK", 0, "STREAMS", B, "$")
    wait_until(lambda: info(run)["blocked_clients"] == "1")
    assert run("CLIENT", "UNBLOCK", number, "ERROR") == 1
    assert error_of(blocked.read()).startswith("UNBLOCKED")
