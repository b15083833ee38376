import pytest
from prometheus_client.parser import text_string_to_metric_families

from slotwise.node.metrics import endpoint, health
from slotwise.node.metrics.exposition import exposition
from slotwise.node.monitoring.info import gather
from slotwise.node.wire.interfaces import Duplex
from tests.support.local import LocalNode
from tests.watching.scene import Scene


def parsed(text):
    """By name and label values. Every family is declared once, with its type."""
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    assert {family.type for family in families} <= {"gauge", "counter", "histogram"}
    samples = [sample for family in families for sample in family.samples]
    found = {(each.name, *each.labels.values()): each.value for each in samples}
    assert len(found) == len(samples)
    return {" ".join(key).removeprefix("slotwise_"): value for key, value in found.items()}


def test_metrics_say_what_info_says(node, run):
    run("SET a 1 EX 100"), run("SET b 2"), run("GET a"), run("GET c"), run("LPOP a")
    run("CONFIG SET maxmemory 1gb")
    found = parsed(health.metrics(node.engine, node.services.topology))
    expected = {
        "ready": 1,
        "keys 0": 2,
        "expiring_keys 0": 1,
        "keyspace_hits_total": 1,
        "keyspace_misses_total": 1,
        "commands_processed_total": 6,
        "command_calls_total set": 2,
        "command_errors_total lpop": 1,
        "errors_total WRONGTYPE": 1,
        "memory_max_bytes": 2**30,
        "memory_used_bytes": gather(node.engine)["memory"]["used_memory"],
    }
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("codes", [[b'A"B\\'], [b"\xff\xfe", rb"\udcff\udcfe"], [b"A}=,{"]])
def test_a_script_cannot_break_the_format(node, run, codes):
    for code in codes:
        run("EVAL", "return redis.error_reply(ARGV[1] .. ' text')", 0, code)
    found = parsed(health.metrics(node.engine, node.services.topology).encode().decode())
    assert sum(name.startswith("errors_total") for name in found) == len(codes)


def test_the_map_and_replicas():
    scene = Scene().fail(3).drop(3)
    replication = {"master_repl_offset": 900, "slave0": "ip=::1,port=7,offset=800"}
    found = parsed(exposition({"replication": replication}, scene.fail(1).map, False))
    assert found["replica_lag_bytes ::1:7"] == 100
    assert found["cluster_nodes_failed"] == 2
    assert found["cluster_replicas_out_of_sync"] == 1
    assert found["cluster_slots_served"] == 16384 - scene.map.shards[1].slot_count


def test_a_node_outside_the_map_is_not_ready():
    node = LocalNode(cluster_enabled="yes")
    assert health.unready_reason(node.engine, node.services.topology) == "not in the cluster's map"
    assert parsed(health.metrics(node.engine, node.services.topology))["ready"] == 0


@pytest.mark.parametrize(
    ("section", "fields", "expected"),
    [
        ("persistence", {"loading": 1}, "loading its data"),
        ("persistence", {"aof_last_write_status": "err"}, "its log cannot be written"),
        ("replication", {"master_link_status": "down"}, "not following its primary"),
        ("replication", {"slave_in_sync": 0}, "catching up with its primary"),
        ("replication", {"master_link_status": "up", "slave_in_sync": 1}, ""),
    ],
)
def test_readiness(node, monkeypatch, section, fields, expected):
    facts = gather(node.engine)
    facts[section] |= fields
    monkeypatch.setattr(health, "gather", lambda engine: facts)
    assert health.unready_reason(node.engine, node.services.topology) == expected


class Caller(Duplex):
    def __init__(self, server):
        super().__init__("127.0.0.1:50000", "127.0.0.1:9121", 7)
        self.response, self.is_open = b"", True
        server.welcome(self)

    def send(self, data):
        self.response += data

    def abort(self):
        self.is_open = False
        self.receiver.closed()

    def close(self):
        self.abort()


@pytest.mark.parametrize(
    ("request_", "status", "body"),
    [
        (b"GET /metrics?x=1 HTTP/1.1\r\nHost: a\r\n\r\n", 200, b"figures"),
        (b"GET /live HTTP/1.0\r\n\r\nGET /live HTTP/1.0\r\n\r\n", 200, b"alive"),
        (b"GET /ready HTTP/1.1\r\nHost: a\r\n\r\n", 503, b"asleep"),
        (b"GET /<script> HTTP/1.1\r\nHost: a\r\n\r\n", 404, b"Not Found"),
        (b"POST /metrics HTTP/1.1\r\nHost: a\r\n\r\n", 405, b"Method Not Allowed"),
        (b"PING\r\n\r\n", 400, b"Bad Request"),
        (b"GET /live HTTP/1.1\r\n" + b"a: b\r\n" * 2000, 431, b"Request Header Fields Too Large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_http(request_, status, body):
    caller = Caller(
        endpoint.Endpoint(LocalNode().engine.scheduler, lambda: "figures", lambda: "asleep")
    )
    for at in range(0, len(request_), 3):
        caller.receiver.received(request_[at : at + 3])
    head, content = caller.response.split(b"\r\n\r\n")
    assert (int(head.split()[1]), content, caller.is_open) == (status, body + b"\n", False)
    assert b"Content-Length: %d\r\n" % len(content) in head


def test_silent_callers_are_bounded_in_number_and_time():
    node = LocalNode()
    server = endpoint.Endpoint(node.engine.scheduler, str, str)
    callers = [Caller(server) for _ in range(endpoint.MOST_CONNECTIONS + 1)]
    assert [caller for caller in callers if not caller.is_open] == callers[:1]
    node.advance(endpoint.CONNECTION_SECONDS)
    assert not any(caller.is_open for caller in callers)
