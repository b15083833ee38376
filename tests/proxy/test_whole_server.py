import pytest

from tests.proxy.support import key_on, pipelined
from tests.support.replies import error_of, info

A, B, C = (key_on(shard) for shard in range(3))


def scan_all(connection, *options):
    cursor, found = 0, []
    while True:
        cursor, keys = connection("SCAN", cursor, *options)
        assert int(cursor) < 2**53
        found += keys
        if cursor == b"0":
            return found


@pytest.mark.parametrize("count", [1, 7, 1000])
def test_scan_gives_every_key_once(run, count):
    keys = [b"k%d" % number for number in range(20)] + [b"{t}%d" % number for number in range(20)]
    pipelined(run, *[("SET", key, 1) for key in keys])
    assert sorted(scan_all(run, "COUNT", count)) == sorted(keys)
    assert len(scan_all(run, "COUNT", count, "MATCH", "k1*")) == 11


def test_a_small_database_is_scanned_in_one_call(run):
    pipelined(run, *[("SET", key, 1) for key in (A, B, C)])
    assert run("SCAN", 0) == [b"0", [A.encode(), B.encode(), C.encode()]]


def test_the_keyspace_commands_cover_every_shard(run):
    pipelined(run, ("SET", A, 1), ("SET", B, 1, "EX", 1000), ("SET", C, 1))
    assert sorted(run("KEYS", "*")) == sorted(key.encode() for key in (A, B, C))
    assert info(run, "keyspace")["db0"].startswith("keys=3,expires=1,")
    assert run("SWAPDB", 0, 5) == b"OK"
    assert pipelined(run, ("DBSIZE",), ("SELECT", 5), ("DBSIZE",)) == [0, b"OK", 3]
    assert pipelined(run, ("FLUSHDB",), ("RANDOMKEY",)) == [b"OK", None]


def test_info_and_client_list_describe_the_proxy(cluster, run):
    run("CLIENT", "SETNAME", "asker")
    facts = info(run, "everything")
    assert (facts["role"], facts["cluster_enabled"], facts["loading"]) == ("master", "0", "0")
    assert (int(facts["process_id"]), facts["slotwise_shards"]) == (cluster.proxy.pid, "3")
    (line,) = [line for line in run("CLIENT", "LIST").splitlines() if b" name=asker " in line]
    assert b"addr=127.0.0.1:%d " % run.socket.getsockname()[1] in line and b" flags=N " in line


def test_config_set_reaches_every_node_or_changes_nothing(cluster, run, connect):
    assert run("CONFIG", "SET", "slowlog-max-len", 77) == b"OK"
    for node in cluster.nodes:
        assert connect(node.port)("CONFIG", "GET", "slowlog-max-len")[1] == b"77"
    assert "maxmemory" in error_of(run("CONFIG", "SET", "timeout", 500, "maxmemory", "lots"))
    assert run("CONFIG", "GET", "timeout")[1] == b"0"
    assert run("CONFIG", "GET", "port")[1] == b"%d" % cluster.proxy.port


def test_the_slow_log_and_memory_are_those_of_all_shards(run):
    run("CONFIG", "SET", "slowlog-log-slower-than", 0)
    for key in (A, B, C):
        run("SET", key, 1)
    run("CONFIG", "SET", "slowlog-log-slower-than", 10000)
    logged = {entry[3][1] for entry in run("SLOWLOG", "GET", -1) if entry[3][0] == b"SET"}
    assert logged >= {A.encode(), B.encode(), C.encode()}
    assert len(run("SLOWLOG", "GET", 2)) == 2
    run("HELLO", 3)
    assert run("MEMORY", "STATS")[b"keys.count"] == 3


def test_export_is_told_where_the_nodes_are(cluster, run):
    assert {row[2][1] for row in run("SNAPSHOT", "SOURCES")} == {n.port for n in cluster.nodes}


def test_each_error_is_counted_once_whoever_gave_it(run):
    pipelined(run, ("SET", A, "text"), ("CONFIG", "RESETSTAT"))
    own = [("NONSENSE",), ("GET",), ("SHUTDOWN",), ("DEBUG", "POPULATE", 1), ("SELECT", 99)]
    pipelined(run, *own, ("LPOP", A), ("AUTH", "nobody", "word"))
    counts = {"ERR": 5, "WRONGPASS": 1, "WRONGTYPE": 1}
    assert info(run, "errorstats") == {f"errorstat_{k}": f"count={n}" for k, n in counts.items()}
    assert info(run, "stats")["total_error_replies"] == "7"
