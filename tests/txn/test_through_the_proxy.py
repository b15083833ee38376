"""Real processes, and clients that know nothing of shards."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import redis

from slotwise.local.cluster import LocalCluster
from slotwise.transfer import export_file
from tests.rdb.samples import loaded
from tests.txn.harness import A, B, C, key_on

ACCOUNTS = [A, B, C]
TRANSFER = "redis.call('decrby', ARGV[1], 5) return redis.call('incrby', ARGV[2], 5)"


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(3, 1, relays=False) as running:
        yield running


@pytest.fixture
def client(cluster):
    with redis.Redis(port=cluster.proxy.port, retry=None, socket_timeout=60) as client:
        client.flushall()
        yield client


def test_a_queue_as_job_libraries_use_one(client):
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(client.blpop, ACCOUNTS, 0)
        assert client.pipeline().hset("job", "state", "new").rpush(C, "job").execute() == [1, 1]
        assert taken.result() == (C, b"job")
    with client.pipeline() as transaction:
        transaction.watch("job", B)
        client.set(B, 1)
        transaction.multi()
        with pytest.raises(redis.WatchError):
            transaction.delete("job", A).execute()
    assert client.rename("job", A)
    assert client.hgetall(A) == {b"state": b"new"}


def test_a_pipeline_of_requests_across_shards_shares_its_commits(client):
    transfer = client.script_load(TRANSFER)
    before = client.info("stats")["cross_shard_commits"]
    pipeline = client.pipeline(transaction=False)
    for _ in range(100):
        pipeline.evalsha(transfer, 2, A, B, A, B)
    assert pipeline.execute() == list(range(5, 505, 5))
    assert client.info("stats")["cross_shard_commits"] - before < 20


def test_each_request_of_such_a_pipeline_gets_its_own_reply_or_error(cluster, client):
    large, text = b"x" * 3_000_000, key_on(0, "text")
    client.rpush(A, large, 1, 2)
    client.set(text, "text")
    full = redis.Redis(port=cluster.primary(C).port)
    pipeline = client.pipeline(transaction=False)
    pipeline.rpoplpush(A, B).lindex(A, 0).lindex(A, 0).incr(text).rpoplpush(A, C)
    pipeline.execute_command("LLEN", A, "surplus").rpoplpush(A, B).rpoplpush(text, B).llen(A)
    full.config_set("maxmemory", 1)
    try:
        replies = pipeline.execute(raise_on_error=False)
    finally:
        full.config_set("maxmemory", 0)
    errors = {place: type(r) for place, r in enumerate(replies) if isinstance(r, Exception)}
    assert errors == dict.fromkeys([3, 5, 7], redis.ResponseError) | {4: redis.OutOfMemoryError}
    assert [r for r in replies if not isinstance(r, Exception)] == [b"2", large, large, b"1", 1]
    assert [client.lrange(B, 0, -1), client.exists(C)] == [[b"1", b"2"], 0]


def test_a_script_publishes_to_the_channel_of_another_shard(cluster, client):
    with redis.Redis(port=cluster.primary(C).port).pubsub() as subscriber:
        subscriber.ssubscribe(C)
        assert subscriber.get_message(timeout=60)["type"] == "ssubscribe"
        client.eval("redis.call('spublish', ARGV[1], redis.call('incr', KEYS[1]))", 1, A, C)
        assert subscriber.get_message(timeout=60)["data"] == b"1"


def test_an_export_holds_no_half_of_a_transaction(cluster, client, tmp_path):
    done, file = Event(), tmp_path / "out.rdb"

    def transfer(source, target):
        while not done.is_set():
            client.eval(TRANSFER, 0, source, target)

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(transfer, *pair) for pair in [(A, B), (B, C)]]
        try:
            for _ in range(10):
                export_file(file, address=cluster.url)
                balances = loaded(file.read_bytes()).connect()("MGET", *ACCOUNTS)
                assert sum(int(balance or 0) for balance in balances) == 0
        finally:
            done.set()
    assert [load.result() for load in loads] == [None, None]


def test_totals_hold_while_a_primary_dies(cluster, client):
    def work(turn):
        source, target = ACCOUNTS[turn % 3], ACCOUNTS[(turn + 1) % 3]
        if turn == 60:
            cluster.kill(cluster.primary(B))
        try:
            if turn % 2:
                client.eval(TRANSFER, 0, source, target)
            else:
                client.pipeline().decrby(source, 7).incrby(target, 7).execute()
        except redis.ResponseError as error:
            assert "may or may not" in str(error)
        return sum(int(balance or 0) for balance in client.mget(ACCOUNTS))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(work, range(150))) == {0}
    assert any(client.mget(ACCOUNTS))
