"""What Jedis, Lettuce, Redisson, go-redis, rueidis and StackExchange.Redis send, and what they need
of the replies, as read in their sources."""

import re
import subprocess

import pytest

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.local.cluster import LocalCluster
from slotwise.node.wire.errors import CommandError
from tests.proxy.support import key_on, pipelined
from tests.support.processes import Connection, program, wait_until
from tests.support.replies import error_of, info

KEYS = {b"key:%d" % number for number in range(30)}
IN_CLUSTER_MODE = ["second port", "primary", "replica"]
EVERYWHERE = ["first port", *IN_CLUSTER_MODE]
_NAMES = [("CLIENT", "SETINFO", "LIB-NAME", "lib(app_v1)"), ("CLIENT", "SETINFO", "LIB-VER", "1.0")]
# Each is sent as one pipeline. A library gives up if a request without "?" fails.
HANDSHAKES = {
    "Jedis": ["HELLO 3", "CLIENT SETNAME app", *_NAMES],
    "Lettuce": [
        *("HELLO 3 SETNAME app", *_NAMES, "?CLIENT MAINT_NOTIFICATIONS on"),
        *("CLIENT SETNAME lettuce#ClusterTopologyRefresh", "INFO", "COMMAND"),
    ],
    "Redisson": ["CLIENT SETNAME app", "PING", "PUBSUB SHARDNUMSUB 0", "PUBSUB NUMPAT"],
    "go-redis": ["HELLO 3", "?CLIENT MAINT_NOTIFICATIONS on", *_NAMES, "COMMAND"],
    "rueidis": ["HELLO 3 AUTH default any", "CLIENT NO-EVICT ON", *_NAMES],
    "StackExchange.Redis": [
        *("HELLO 2", "CLIENT SETNAME app", *_NAMES, "CLIENT ID", "CONFIG GET replica-read-only"),
        *("CONFIG GET databases", "?SENTINEL MASTERS", "INFO replication", "INFO server"),
        *("?CLUSTER NODES", "?GET __Booksleeve_TieBreak", ("ECHO", b"\0\xff\r\n")),
    ],
}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(2, 1, relays=False) as running:
        with Connection(running.proxy.port) as run:
            assert run("MSET", *(word for key in KEYS for word in (key, 1))) == b"OK"
        yield running


@pytest.fixture(scope="module")
def ports(cluster):
    first, [replica] = cluster.proxy.port, cluster.replicas("key:0")
    found = [first, first + 1, cluster.primary("key:0").port, replica.port]
    return dict(zip(EVERYWHERE, found, strict=True))


def node_lines(connection):
    return [line.split(" ") for line in connection("CLUSTER", "NODES").decode().splitlines()]


def port_in(line):
    return int(re.fullmatch(r"127\.0\.0\.1:(\d+)@\d+", line[1])[1])


def scanned(connection):
    cursor, keys = b"0", []
    while True:
        cursor, found = connection("SCAN", cursor, "MATCH", "key:*", "COUNT", 250)
        keys += found
        if cursor == b"0":
            return keys


@pytest.mark.parametrize("place", EVERYWHERE)
def test_handshakes(connect, ports, place):
    for library, handshake in HANDSHAKES.items():
        requests = [each.split() if isinstance(each, str) else each for each in handshake]
        sent = [(name.lstrip("?"), *args) for name, *args in requests]
        *replies, last = pipelined(connect(ports[place]), *sent, ("PING",))
        assert last == b"PONG", library
        for request, reply in zip(requests, replies, strict=True):
            assert request[0][0] == "?" or not isinstance(reply, CommandError), (library, request)


@pytest.mark.parametrize("place", EVERYWHERE)
def test_the_server_describes_itself_in_one_way(connect, ports, place):
    """StackExchange.Redis believes the latest of HELLO and INFO. Lettuce casts HELLO's fields."""
    run = connect(ports[place])
    hello, fields = run("HELLO", 3), info(run)
    mode = "standalone" if place == "first port" else "cluster"
    is_primary = place in ("first port", "primary")
    assert (type(hello[b"id"]), hello[b"proto"]) == (int, 3)
    assert hello[b"version"].decode() == fields["redis_version"]
    assert hello[b"mode"].decode() == fields["redis_mode"] == mode
    assert hello[b"role"] == (b"master" if is_primary else b"replica")
    assert fields["role"] == run("ROLE")[0].decode() == ("master" if is_primary else "slave")
    assert run("CONFIG", "GET", "databases") == {b"databases": b"16"}
    # go-redis refuses a CLIENT INFO in which one of these is no number.
    own = dict(pair.split("=") for pair in run("CLIENT", "INFO").decode().strip().split(" "))
    words = {"addr", "laddr", "name", "flags", "events", "cmd", "user", "lib-name", "lib-ver"}
    assert all(re.fullmatch(r"-?\d+", own[name]) for name in own.keys() - words)


def test_the_first_port_is_not_taken_for_a_cluster(connect, ports):
    run = connect(ports["first port"])
    # rueidis falls back to a single server only if the refusal has this word.
    assert "cluster" in error_of(run("CLUSTER", "SHARDS"))
    # Redisson looks for CROSSSLOT here.
    script = "redis.call('get', KEYS[1]) redis.call('get', KEYS[2])"
    assert run("EVAL", script, 2, key_on(0, shards=2), key_on(1, shards=2)) is None


@pytest.mark.parametrize("place", IN_CLUSTER_MODE)
def test_nodes_has_one_myself_and_only_nodes_that_can_be_dialled(cluster, connect, ports, place):
    """Lettuce needs the first. It and StackExchange.Redis connect to every line's address."""
    lines = node_lines(connect(ports[place]))
    assert sum("myself" in line[2].split(",") for line in lines) == 1
    assert sorted(map(port_in, lines)) == sorted(node.port for node in cluster.nodes)
    primaries = {line[0] for line in lines if "master" in line[2]}
    for line in lines:
        assert connect(port_in(line))("CLUSTER", "MYID").decode() == line[0]
        assert line[3] == "-" if line[0] in primaries else line[3] in primaries
        assert all(map(str.isdecimal, line[4:7]))
        assert line[7] == "connected"


@pytest.mark.parametrize("place", IN_CLUSTER_MODE)
def test_slots_and_shards_agree_and_cover_every_slot(connect, ports, place):
    """Jedis and go-redis read SLOTS, and refuse holes and odd shapes. rueidis reads SHARDS."""
    run = connect(ports[place])
    run("HELLO", 3)
    assert run("READONLY") == b"OK"
    rows = run("CLUSTER", "SLOTS")
    assert [slot for row in rows for slot in range(row[0], row[1] + 1)] == [*range(SLOT_COUNT)]
    assert {tuple(map(type, node)) for row in rows for node in row[2:]} == {
        (bytes, int, bytes, dict)
    }
    for row, shard in zip(rows, run("CLUSTER", "SHARDS"), strict=True):
        assert shard[b"slots"] == row[:2]
        nodes = [(n[b"endpoint"], n[b"port"], n[b"role"], n[b"health"]) for n in shard[b"nodes"]]
        assert nodes == [(*row[2][:2], b"master", b"online"), (*row[3][:2], b"replica", b"online")]


def test_scanning_the_seed_and_every_node_that_is_no_replica_gives_each_key_once(connect, ports):
    """StackExchange.Redis keeps its seed among the servers."""
    seed = connect(ports["second port"])
    servers = [seed, *(connect(port_in(line)) for line in node_lines(seed))]
    primaries = [server for server in servers if info(server)["role"] == "master"]
    assert sorted(key for server in primaries for key in scanned(server)) == sorted(KEYS)
    # Jedis scans replicas too, without READONLY.
    assert set(scanned(connect(ports["replica"]))) == set(scanned(connect(ports["primary"])))


@pytest.mark.parametrize("place", ["second port", "replica"])
def test_a_replica_looks_fit_to_read_from(connect, ports, place):
    """Lettuce skips one whose offset is 0, and takes the seed's for that of its `myself`. Redisson
    skips one whose link is down."""
    fields = info(connect(ports[place]))
    assert int(fields["master_repl_offset"]) > 0
    assert fields.get("master_link_status") != "down"


@pytest.mark.parametrize("place", ["first port", "primary"])
def test_a_lock_reaches_as_many_replicas_as_info_counts(connect, ports, place):
    """Redisson asks for that many after it takes a lock, and fails the lock if it gets none."""
    run = connect(ports[place])
    assert not any(
        isinstance(reply, CommandError)
        for reply in pipelined(run, ("WAIT", 0, 0), ("WAITAOF", 0, 0, 0))
    )
    replicas = int(info(run, "all")["connected_slaves"])
    lock = ("EVAL", "return redis.call('hincrby', KEYS[1], ARGV[1], 1)", 1, "{key:0}lock", place)
    replies = pipelined(run, lock, ("WAIT", replicas, 0), ("WAITAOF", 1, replicas, 0))
    assert replies == [1, 1, [1, 1]]


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("place", EVERYWHERE)
def test_subscribing_anywhere(connect, ports, place, protocol):
    """StackExchange.Redis subscribes on every server. Others tell by PING that a subscriber lives,
    and rueidis that an UNSUBSCRIBE is done."""
    listener, channel = connect(ports[place]), f"{place}:{protocol}".encode()
    listener("HELLO", protocol)
    assert listener("SUBSCRIBE", channel) == [b"subscribe", channel, 1]
    assert listener("PING") == ([b"pong", b""] if protocol == 2 else b"PONG")
    connect(ports["second port"])("PUBLISH", channel, "*")
    assert listener.read() == [b"message", channel, b"*"]
    replies = pipelined(listener, ("UNSUBSCRIBE", channel), ("PING",))
    assert replies == [[b"unsubscribe", channel, 0], b"PONG"]


def test_redis_cli_checks_the_cluster_by_the_second_port(ports):
    address = f"127.0.0.1:{ports['second port']}"
    report = subprocess.check_output(
        [program("redis-cli"), "--cluster", "check", address], text=True
    )
    with Connection(ports["first port"]) as run:
        assert f"[OK] {run('DBSIZE')} keys in 2 masters" in report
    assert "[OK] All 16384 slots covered" in report
    assert "WARNING" not in report


def test_a_handover_shows_wherever_the_libraries_look(cluster, connect, ports):
    """Last, as the two nodes change roles."""
    old, new = connect(ports["primary"]), connect(ports["replica"])
    assert new("CLUSTER", "FAILOVER") == b"OK"
    wait_until(lambda: info(old)["role"] == "slave" and info(new)["role"] == "master")
    assert error_of(old("GET", "key:0")).endswith(f" 127.0.0.1:{ports['replica']}")
    assert error_of(old("FLUSHDB")).startswith("READONLY ")
    for run in (old, new, connect(ports["second port"])):

        def flags(run=run):
            return {port_in(line): line[2].removeprefix("myself,") for line in node_lines(run)}

        wait_until(lambda flags=flags: flags()[ports["replica"]] == "master")
        assert flags()[ports["primary"]] == "slave"
    assert new("GET", "key:0") == b"1"
