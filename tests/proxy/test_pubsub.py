import pytest
from redis import Redis
from redis.cache import CacheConfig

from tests.proxy.support import key_on
from tests.support.processes import wait_until
from tests.support.replies import error_of

A, B, C = (key_on(shard).encode() for shard in range(3))


@pytest.mark.parametrize("protocol", [2, 3])
def test_counts_and_messages_are_those_of_one_redis(run, connect, protocol):
    one, other = connect(), connect()
    one("HELLO", protocol)
    assert one("SUBSCRIBE", "news") == [b"subscribe", b"news", 1]
    assert other("PSUBSCRIBE", "*") == [b"psubscribe", b"*", 1]
    assert (run("PUBLISH", "news", "first"), run("PUBLISH", "sport", "second")) == (2, 1)
    assert one.read_raw()[:1] == (b">" if protocol == 3 else b"*")
    assert [other.read()[3], other.read()[3]] == [b"first", b"second"]
    assert run("PUBSUB", "NUMSUB", "news") == [b"news", 1]
    assert (run("PUBSUB", "CHANNELS"), run("PUBSUB", "NUMPAT")) == ([b"news"], 1)
    assert "only (P|S)SUBSCRIBE" in error_of(other("GET", A))
    assert one("UNSUBSCRIBE") == [b"unsubscribe", b"news", 0]
    assert other("PUNSUBSCRIBE") == [b"punsubscribe", b"*", 0]
    assert run("PUBLISH", "news", "third") == 0


def test_shard_channels_of_different_shards_share_a_connection(run, connect):
    listener = connect()
    listener.request("SSUBSCRIBE", B, C)
    assert [listener.read()[2], listener.read()[2]] == [1, 2]
    for channel in (B, C):
        assert run("SPUBLISH", channel, "hello") == 1
        assert listener.read() == [b"smessage", channel, b"hello"]
    assert run("PUBSUB", "SHARDNUMSUB", A, B) == [A, 0, B, 1]
    listener.close()
    wait_until(lambda: run("PUBSUB", "SHARDCHANNELS") == [])


def test_events_about_hash_fields_come_from_every_shard(run, connect):
    listener = connect()
    listener("SUBSCRIBE", "__subkeyevent@0__:hset")
    run("CONFIG", "SET", "notify-keyspace-events", "hT")
    run("HSET", A, "f", 1)
    run("EVAL", "for _, key in ipairs(KEYS) do redis.call('hset', key, 'f', 1) end", 2, B, C)
    run("CONFIG", "SET", "notify-keyspace-events", "")
    assert {listener.read()[2] for _ in range(3)} == {b"%d:%b|1:f" % (len(k), k) for k in (A, B, C)}


def test_keyspace_events_come_from_every_shard_once(run, connect):
    listener = connect()
    listener("PSUBSCRIBE", "__keyevent@*")
    run("CONFIG", "SET", "notify-keyspace-events", "E$")
    for key in (A, B, C):
        run("SET", key, 1)
    run("CONFIG", "SET", "notify-keyspace-events", "")
    assert {listener.read()[3] for _ in range(3)} == {A, B, C}
    assert listener("PUNSUBSCRIBE")[0] == b"punsubscribe"


def test_monitor_shows_every_shard(run, connect):
    monitor = connect()
    assert monitor("MONITOR") == b"OK"
    for key in (A, B, C):
        run("GET", key)
        while not monitor.read().endswith(b'"GET" "%b"' % key):
            pass


def test_a_message_on_a_keyspace_channel_arrives_once(cluster, run, connect):
    listener, channel = connect(), "__keyevent@0__:set"
    listener("SUBSCRIBE", channel)
    run("CONFIG", "SET", "notify-keyspace-events", "E$")
    for publisher in [run, *(connect(node.port) for node in cluster.nodes)]:
        publisher("PUBLISH", channel, "made up")
        assert listener.read()[2] == b"made up"
        for key in (A, B, C):
            run("SET", key, 1)
            assert listener.read()[2] == key
    run("CONFIG", "SET", "notify-keyspace-events", "")


def test_the_second_port_accepts_tracking(cluster, connect):
    run = connect(cluster.proxy.port + 1)
    run("HELLO", 3)
    assert (run("CLIENT TRACKING ON OPTIN"), run("CLIENT CACHING YES")) == (b"OK", b"OK")
    assert error_of(run("GET", A)).startswith("MOVED")


def test_redis_py_drops_a_cached_value_that_changes(cluster, run):
    with Redis(
        "127.0.0.1", port=cluster.proxy.port, protocol=3, cache_config=CacheConfig()
    ) as cached:
        run("SET", B, "old")
        assert (cached.get(B), cached.get_cache().size) == (b"old", 1)
        run("SET", B, "new")
        wait_until(lambda: cached.get(B) == b"new")
