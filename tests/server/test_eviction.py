import pytest

from slotwise.node.engine.eviction import used_memory
from slotwise.node.engine.memory_limit import MAXMEMORY
from slotwise.node.wire.reply import encode_request
from tests.support.local import LocalNode
from tests.support.replay import Follower
from tests.support.replies import error_of, info

VALUE = "x" * 200


def fill(run, prefix, count, *options):
    for number in range(count):
        assert run("SET", f"{prefix}:{number}", VALUE, *options) == b"OK"


def kept(run, prefix):
    return len(run("KEYS", f"{prefix}:*"))


def cap(run):
    run("CONFIG", "SET", "maxmemory", info(run)["used_memory"])


def test_without_eviction_only_growth_is_refused(run):
    run("SET a 1")
    run("MULTI")
    run("SET b 1")
    run.node.connect()("CONFIG SET maxmemory 1")
    assert "OOM" in error_of(run("EXEC"))
    assert error_of(run("SET b 1")).startswith("OOM")
    assert error_of(run("EVAL", "return redis.call('set','b',1)", 0)).startswith("OOM")
    assert run("GET a") == b"1"
    assert run("EVAL", "redis.call('del','a') return redis.call('set','b',1)", 0) == b"OK"
    run("CONFIG SET maxmemory 0")
    assert run("SET c 1") == b"OK"


def test_a_transaction_that_only_reads_or_deletes_runs_at_the_limit(run):
    run("SET a 1")
    run("CONFIG SET maxmemory 1")
    assert [run(line) for line in ("MULTI", "GET a", "DEL a", "EXEC")][-1] == [b"1", 1]
    run("MULTI")
    assert error_of(run("SET a 1")).startswith("OOM")
    assert error_of(run("EXEC")).startswith("EXECABORT")


@pytest.mark.parametrize("order", ["lru", "lfu", "random", "ttl"])
def test_volatile_policies_spare_lasting_keys(order):
    run = LocalNode(maxmemory_policy=f"volatile-{order}").connect()
    fill(run, "{one}lasting", 60)
    fill(run, "{one}passing", 5, "EX", 100)
    run("CONFIG SET maxmemory 1")
    assert (kept(run, "{one}lasting"), kept(run, "{one}passing")) == (60, 0)
    assert error_of(run("SET a 1")).startswith("OOM")
    assert info(run)["evicted_keys"] == "5"


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-ttl"])
def test_valuable_keys_stay_however_slots_are_filled(policy):
    node = LocalNode(maxmemory_policy=policy)
    run = node.connect()
    fill(run, "hot", 50, "EX", 9000)
    fill(run, "{crowded}", 400, "EX", 1000)
    node.advance(10)
    run("MGET", *(f"hot:{number}" for number in range(50)))
    cap(run)
    fill(run, "{crowded}new", 100, "EX", 5000)
    assert kept(run, "hot") == 50
    assert int(info(run)["evicted_keys"]) >= 95


@pytest.mark.parametrize("policy", ["allkeys-lrm", "volatile-lrm"])
def test_only_changes_keep_a_key_under_lrm(policy):
    node = LocalNode(maxmemory_policy=policy)
    run = node.connect()
    fill(run, "changed", 30, "EX", 9000)
    node.advance(5)
    fill(run, "read", 300, "EX", 9000)
    run("XGROUP CREATE stream g $ MKSTREAM")
    node.advance(5)
    for number in range(30):
        run("APPEND", f"changed:{number}", "x")
    run("XGROUP CREATECONSUMER stream g c")
    node.advance(5)
    run("MGET", *(f"read:{number}" for number in range(300)))
    run("SETNX read:0 refused")
    run("XLEN stream")
    idle = [run("OBJECT", "IDLETIME", key) for key in ("changed:0", "read:0", "stream")]
    assert idle == [5, 10, 5]
    cap(run)
    fill(run, "new", 50, "EX", 9000)
    assert (kept(run, "changed"), kept(run, "new")) == (30, 50)
    assert 300 - kept(run, "read") == int(info(run)["evicted_keys"]) > 0


def test_large_writes_cannot_outrun_the_eviction_of_small_keys():
    node = LocalNode(maxmemory_policy="allkeys-random")
    run = node.connect()
    fill(run, "small", 1000)
    cap(run)
    for number in range(10):
        run.client.received(encode_request([b"SET", b"%d" % number, bytes(50_000)]))
        assert used_memory(node.engine.space) < node.engine.config[MAXMEMORY] + 52_000


def test_a_lowered_limit_is_met_between_requests_and_logged():
    node = LocalNode(maxmemory_policy="allkeys-lru")
    replica, run = Follower(node).node, node.connect()
    run("SELECT 3")
    fill(run, "key", 500)
    node.engine.config[MAXMEMORY] = 200_000
    run.client.received(b"DBSIZE\r\n")
    assert node.engine.space.databases[3].table.count > 450
    node.settle()
    assert used_memory(node.engine.space) <= 200_000
    assert replica.engine.space.used_memory() == node.engine.space.used_memory() > 0


def test_a_replica_neither_evicts_nor_refuses_its_primary():
    node = LocalNode(maxmemory=1, maxmemory_policy="allkeys-lru")
    node.engine.space.set_primary(False)
    node.engine.apply([[b"SET", b"a", b"1"]])
    node.advance(1)
    assert node.connect()("GET a") == b"1"


def test_memory_usage_follows_the_value(run):
    run("SET", "{a}", "")
    before = int(info(run)["used_memory"])
    run("RPUSH", "{a}list", *[VALUE] * 100)
    assert run("MEMORY USAGE {a}list") == int(info(run)["used_memory"]) - before > 100 * 200


def test_the_peak_outlasts_the_data(node, run):
    run("SET", "a", "x" * 1_000_000)
    node.advance(1)
    run("DEL a")
    assert int(info(run)["used_memory_peak"]) > 1_000_000
