from pathlib import Path

import pytest

from slotwise.manual import refreshed
from slotwise.node.handlers.server.grammar import (
    Keyword,
    Maybe,
    OneOf,
    Placeholder,
    Repeated,
    Sequence,
    parse_syntax,
)
from tests.support.local import LocalNode, ManualClock
from tests.support.replies import info

SECRET_REQUESTS = [
    "AUTH default hunter2",
    "HELLO 2 AUTH default hunter2",
    "ACL SETUSER app >hunter2",
    "CONFIG SET timeout 0 REQUIREPASS hunter2",
    "CONFIG SET masterauth hunter2",
]


class SlowClock(ManualClock):
    """Every command takes 20 ms."""

    def wall(self):
        self.seconds += 0.02
        return self.seconds


def test_info_counts_and_resetstat_clears(run):
    for request in ("SET a 1 EX 100", "GET a", "GET b", "GET", "LPOP a"):
        run(request)
    fields = info(run)
    assert fields["db0"] == "keys=1,expires=1,avg_ttl=100000,subexpiry=0"
    assert fields["cmdstat_get"].startswith("calls=2,")
    assert fields["cmdstat_get"].endswith("rejected_calls=1,failed_calls=0")
    assert (fields["errorstat_WRONGTYPE"], fields["keyspace_misses"]) == ("count=1", "1")
    run("CONFIG RESETSTAT")
    fields = info(run)
    assert fields["keyspace_misses"] == "0"
    assert not fields.keys() & {"cmdstat_get", "errorstat_WRONGTYPE"}


def test_info_gives_the_sections_asked_for(run):
    assert (
        run("INFO Cluster nosuch KEYSPACE")
        == b"# Cluster\r\ncluster_enabled:0\r\n\r\n# Keyspace\r\n"
    )
    assert b"# Commandstats" not in run("INFO")


def test_monitor_shows_commands_in_the_order_sent(node, run):
    monitor = node.connect()
    monitor("MONITOR")
    for request in ("MULTI", 'SET a "x\\r\\n"', "EXEC", "EVAL \"redis.call('get','a')\" 0"):
        run(request)
    lines = [monitor.read().split(b" ", 1)[1].replace(b"127.0.0.1:50000", b"c") for _ in range(5)]
    assert lines == [
        b'[0 c] "MULTI"',
        b'[0 c] "SET" "a" "x\\r\\n"',
        b'[0 c] "EXEC"',
        b"""[0 c] "EVAL" "redis.call('get','a')" "0\"""",
        b'[0 lua] "get" "a"',
    ]


def test_passwords_reach_neither_monitor_nor_slowlog_nor_log(caplog):
    node = LocalNode(slowlog_log_slower_than=0)
    monitor, run = node.connect(), node.connect()
    monitor("MONITOR")
    for request in SECRET_REQUESTS:
        run(request)
    for shown in (repr(run("SLOWLOG GET")), repr(list(iter(monitor.read_raw, None)))):
        assert "(redacted)" in shown
        assert "hunter2" not in shown + caplog.text


def test_slow_commands_are_recorded_in_bounded_form():
    run = LocalNode(SlowClock(), slowlog_max_len=2, latency_monitor_threshold=10).connect()
    run("PING")
    run("PING")
    run("RPUSH", "a", "x" * 130, *range(40))
    latest, _ = run("SLOWLOG GET")
    assert latest[2] == pytest.approx(20_000, abs=5)
    assert latest[3][2] == b"x" * 128 + b"... (2 more bytes)"
    assert latest[3][31:] == [b"... (12 more arguments)"]
    assert {event[0] for event in run("LATENCY LATEST")} == {b"command", b"fast-command"}
    assert b"#" in run("LATENCY GRAPH command")
    assert run("LATENCY RESET command nosuch") == 1


def test_latency_histograms():
    run = LocalNode(SlowClock()).connect()
    run("GET a")
    assert run("LATENCY HISTOGRAM get") == [b"get", [b"calls", 1, b"histogram_usec", [32768, 1]]]
    assert info(run)["latency_percentiles_usec_get"].startswith("p50=32768.000,")


def test_idle_time_ignores_a_client_that_does_not_touch(node, run):
    run("SET a 1")
    node.advance(30)
    run("CLIENT NO-TOUCH ON")
    run("GET a")
    assert run("OBJECT IDLETIME a") == 30


def test_the_digest_depends_on_content_and_not_on_order():
    first, second = (LocalNode(enable_debug_command="local").connect() for _ in range(2))
    requests = ["SADD s a", "SADD s b", "HSET h a 1", "HSET h b 2", "ZADD z 1 a", "RPUSH l a"]
    for request in [*requests, "XADD x 1 a b", "DEBUG POPULATE 3"]:
        first(request)
    for request in ["DEBUG POPULATE 3", "XADD x 1 a b", *reversed(requests)]:
        second(request)
    assert first("DEBUG DIGEST") == second("DEBUG DIGEST")
    second("HSET h b 3")
    assert first("DEBUG DIGEST") != second("DEBUG DIGEST")


def test_grammar():
    assert parse_syntax("key [<EX seconds | *>] [field...]") == (
        Placeholder("key"),
        Maybe(OneOf((Sequence((Keyword("EX"), Placeholder("seconds"))), Keyword("*")))),
        Maybe(Repeated(Placeholder("field"))),
    )


@pytest.mark.parametrize("syntax", ["[key", "key]", "<A |>", "...", "[A>", "A | B"])
def test_malformed_grammar(syntax):
    with pytest.raises(ValueError):
        parse_syntax(syntax)


def test_every_command_is_documented(run):
    assert len(run("COMMAND DOCS")) == 2 * run("COMMAND COUNT") == 2 * len(run("COMMAND"))


@pytest.mark.parametrize("name", ["commands.md", "configuration.md", "protocols.md"])
def test_generated_pages_are_current(name):
    page = (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
    assert refreshed(page) == page, "run python -m slotwise.manual"
