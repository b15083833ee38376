"""A real proxy gets SIGTERM while its clients are in the middle of things."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from slotwise.local.cluster import LocalCluster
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
