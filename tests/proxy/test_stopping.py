"""A real proxy gets SIGTERM while its clients are in the middle of things."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from slotwise.local.cluster import LocalCluster
from slotwise.node.wire.reply import encode_request
from tests.proxy.rig import simulated
from tests.proxy.support import key_on
from tests.support.processes import Connection, wait_until
from tests.support.replies import info

A, B = key_on(0), key_on(2)


@pytest.fixture
def cluster():
    with LocalCluster(2, 0, relays=False) as cluster:
        yield cluster


def test_every_request_that_ran_is_answered(cluster):
    def count(is_transaction):
        answered = 0
        with cluster.connect(cluster.proxy) as client, pytest.raises(redis.ConnectionError):
            while True:
                client.pipeline(is_transaction).incr(A).incr(B).execute()
                answered += 1
        return answered

    with ThreadPoolExecutor(12) as pool, Connection(cluster.primary(A).port) as first:
        counts = pool.map(count, [False, True] * 6)
        wait_until(lambda: int(first("GET", A) or 0) > 100)
        os.kill(cluster.proxy.pid, signal.SIGTERM)
        answered = b"%d" % sum(counts)
        with Connection(cluster.primary(B).port) as second:
            assert (first("GET", A), second("GET", B)) == (answered, answered)


def test_blocked_clients_are_released_with_nothing_taken(cluster):
    requests = [("BLPOP", A, 0), ("BLPOP", A, B, 50), ("XREAD", "BLOCK", 0, "STREAMS", B, "$")]
    blocked = [Connection(cluster.proxy.port) for _ in requests]
    with Connection(cluster.primary(A).port) as first, Connection(cluster.proxy.port) as run:
        for connection, request in zip(blocked, requests, strict=True):
            connection.request(*request)
            connection.request("SET", A, "behind")
        wait_until(lambda: info(run)["blocked_clients"] == "3")
        os.kill(cluster.proxy.pid, signal.SIGTERM)
        for connection in blocked:
            assert connection.socket.recv(1) == b""
            connection.close()
        assert (first("RPUSH", A, "item"), first("LLEN", A)) == (1, 1)
    assert "still await" not in cluster.proxy.log.read_text()


def test_a_node_answers_every_write_that_it_ran(cluster):
    """Also to a client that reads late, and goes on sending meanwhile."""
    node, value = cluster.primary(A), b"x" * 2**20
    with Connection(node.port) as slow, Connection(node.port) as blocked:
        slow("SET", f"{{{A}}}large", value)
        blocked.request("BLPOP", f"{{{A}}}list", 0)
        requests = [[b"GET", b"{%b}large" % A.encode()], [b"INCR", A.encode()]]
        slow.socket.sendall(b"".join(map(encode_request, requests * 100)))
        with Connection(node.port) as run:
            wait_until(lambda: run("GET", A) and info(run)["blocked_clients"] == "1")
        os.kill(node.pid, signal.SIGTERM)
        assert blocked.socket.recv(1) == b""
        slow.request("INCR", A)
        with slow.socket.makefile("rb") as stream:
            replies = stream.read()
    assert replies.endswith(b"\r\n")
    node.wait()
    cluster.restart(node)
    cluster.wait_until_ready()
    with Connection(node.port) as run:
        assert int(run("GET", A)) == replies.count(b"\r\n:") > 0


@pytest.mark.parametrize(
    "ending", [("CLIENT", "KILL", "USER", "app"), ("ACL", "DELUSER", "app")], ids=["kill", "logout"]
)
def test_a_client_that_is_ended_on_purpose_gets_the_reply_to_its_write(ending):
    with simulated(replicas=1) as rig:
        admin, victim = rig.connect(), rig.connect()
        admin("ACL", "SETUSER", "app", "on", "nopass", "~*", "+@all")
        victim("AUTH", "app", "any")
        for delay in range(30):
            victim.post(["INCR", A])
            rig.sim.run(delay / 10_000)
            admin(*ending)
            rig.sim.wait(lambda victim=victim: not victim.is_open)
            assert admin("GETDEL", A) == (b"1" if 1 in victim.replies else None)
            admin("ACL", "SETUSER", "app", "on", "nopass", "~*", "+@all")
            victim = rig.connect()
            victim("AUTH", "app", "any")
