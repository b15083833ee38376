"""When replies leave, and what happens to them when the disk fails."""

from random import Random

import pytest

from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from tests.support.stored import SMALL, StoredNode


@pytest.fixture
def node():
    return StoredNode().work()


def after_power_cut(node, **settings):
    node.disk.cut_power(Random(2))
    return node.restart(**settings)


def is_misconf(reply):
    return isinstance(reply, CommandError) and reply.message.startswith("MISCONF")


def test_replies_that_show_a_write_wait_for_its_sync(node):
    writer, reader, other = node.send("SET k v"), node.send("GET k"), node.send("PING")
    assert (writer.read_raw(), reader.read_raw(), other.read_raw()) == (None, None, b"+PONG\r\n")
    node.work()
    assert (writer.read_raw(), reader.read()) == (b"+OK\r\n", b"v")


def test_writes_during_a_sync_share_the_next(node):
    first, *rest = [node.send("INCR n") for _ in range(10)]
    node.sync_worker.step(), node.sync_worker.step()
    assert first.read() == 1
    assert rest[0].read_raw() is None
    node.sync_worker.step(), node.sync_worker.step()
    assert [session.read() for session in rest] == list(range(2, 11))


@pytest.mark.parametrize(
    ("settings", "shown", "waits", "syncs"),
    [
        ({}, b"always", True, True),
        ({"durability": "async"}, b"everysec", False, True),
        ({"durability": "async", "appendfsync": "always"}, b"always", True, True),
        ({"appendfsync": "everysec"}, b"everysec", False, True),
        ({"appendfsync": "no"}, b"no", False, False),
    ],
)
def test_policies(settings, shown, waits, syncs):
    node = StoredNode(**settings).work()
    assert node("CONFIG GET appendfsync")[1] == shown
    assert (node.send("SET k v").read_raw() is None) == waits
    node.wait(1)
    assert (node.writer.durable == node.writer.end) == syncs
    assert node.restart()("GET k") == b"v"


def test_policy_changes_at_run_time(node):
    held = node.send("SET a 1")
    node.send("CONFIG SET durability async")
    assert held.read_raw() == node.send("SET b 1").read_raw() == b"+OK\r\n"
    node.send("CONFIG SET appendfsync always")
    held = node.send("INCR b")
    assert held.read_raw() is None
    node.work()
    assert held.read() == 2


def test_writes_wait_while_the_backlog_is_full():
    node = StoredNode(durability="async").work()
    sessions = [node.send("SET", number, "v" * 10_000) for number in range(20)]
    answered = [session.read_raw() for session in sessions].count(b"+OK\r\n")
    assert node.writer.end - node.writer.durable < SMALL.backlog + 11_000
    assert node.send("DBSIZE").read() == answered < 20
    node.work()
    assert [session.read_raw() for session in sessions[answered:]] == [b"+OK\r\n"] * (20 - answered)


@pytest.mark.parametrize("size", [100, 30_000], ids=["foreseen", "sudden"])
@pytest.mark.parametrize("durability", ["sync", "async"])
def test_full_disk(size, durability):
    node = StoredNode(durability=durability).work()
    node("SET lapsing v PX 500")
    node.disk.capacity = 40_000
    count = 0
    while not is_misconf(reply := node("SET", count, "v" * size)):
        count += 1
    assert "No space left" in reply.message
    node.disk.capacity = 0
    while not is_misconf(node("SET", count, "v" * 100)):
        count += 1
    node.wait(1)
    assert is_misconf(node("SET other v"))
    assert is_misconf(node("EVAL", "return redis.call('SET', 'other', 'v')", 0))
    assert is_misconf(node("ACL SETUSER someone"))
    assert is_misconf(node("SCRIPT LOAD return"))
    assert is_misconf(node("SCRIPT FLUSH"))
    assert (node("DBSIZE"), node("GET 0"), node("GET", count)) == (count, b"v" * size, None)
    assert node.info()["aof_last_write_status"] == "err"
    node.disk.capacity = None
    node.wait(1)
    assert node("RPUSH lapsing again") == 1
    node.wait(1)
    node = after_power_cut(node)
    assert (node("DBSIZE"), node("LRANGE lapsing 0 -1")) == (count + 1, [b"again"])


def test_a_pipeline_that_does_not_fit_gets_one_error_and_is_closed(node):
    node.disk.capacity = 0
    session = node.connect()
    session.write(encode_request([b"SET", b"k", b"v" * 2000]) + b"SELECT 1\r\n")
    assert is_misconf(session.read())
    assert session.is_closed
    assert node.work()("EXISTS k") == 0


def test_undoing_a_failed_write_repeats_no_event(node):
    node("CONFIG SET notify-keyspace-events KA")
    node("RPUSH list a"), node("LPOP list")
    listener, blocked = node.send("SUBSCRIBE __keyspace@0__:list"), node.send("BLPOP list 0")
    listener.read()
    node.disk.capacity = 0
    assert is_misconf(node("SET", "k", "v" * 2000))
    assert (listener.read_raw(), blocked.read_raw()) == (None, None)


def test_failed_sync(node):
    node("SET a 1")
    node.disk.fails_syncs = True
    assert is_misconf(node("SET b 2"))
    node.wait(1)
    assert is_misconf(node("SET c 3"))
    assert is_misconf(node("GET b"))
    assert node.send("PING").read_raw() == b"+PONG\r\n"
    node.disk.fails_syncs = False
    node.wait(0.5)
    assert node("INCR b") == 3
    assert after_power_cut(node)("MGET a b c") == [b"1", b"3", None]


def test_failed_background_sync_loses_no_answered_write():
    node = StoredNode(durability="async").work()
    node.disk.fails_syncs = True
    node("SET a 1")
    node.wait(1)
    assert is_misconf(node("SET b 2"))
    assert node("GET a") == b"1"
    node.disk.fails_syncs = False
    node.wait(0.5)
    assert after_power_cut(node)("MGET a b") == [b"1", None]


def test_a_restart_does_not_trust_what_a_failed_sync_left_in_the_cache(node):
    node.disk.fails_syncs = True
    node("SET", "a", "v" * 900)
    node.disk.fails_syncs = False
    node = node.restart()
    assert node("STRLEN a") == 900
    assert after_power_cut(node)("STRLEN a") == 900


def test_closing_syncs_and_runs_nothing_more():
    node = StoredNode(appendfsync="no").work()
    node("SET a 1")
    outcomes = []
    node.storage.close(outcomes.append)
    late = node.send("SET b 1")
    node.work()
    assert (outcomes, late.read_raw()) == ([None], None)
    assert after_power_cut(node)("KEYS *") == [b"a"]


def test_waitaof():
    node = StoredNode(appendfsync="no").work()
    session = node.connect()
    session.write(b"SET a 1\r\nWAITAOF 1 0 0\r\n")
    assert (session.read_raw(), session.read_raw()) == (b"+OK\r\n", None)
    node.work()
    assert session.read() == [1, 0]
    session.write(b"SET a 2\r\nWAITAOF 0 0 0\r\nWAITAOF 1 1 100\r\n")
    node.work().wait(0.25)
    assert [session.read() for _ in range(3)][1:] == [[0, 0], [1, 0]]
    session.write(b"MULTI\r\nSET a 3\r\nWAITAOF 1 0 0\r\nEXEC\r\n")
    assert [session.read() for _ in range(4)][3][1] == [0, 0]


def test_waiting_without_a_log_as_in_redis(twin):
    for arguments in ("2 0 0", "x 0 0", "0 -1 0", "0 0 -1", "1 0 0", "0 0 0"):
        twin.same(f"WAITAOF {arguments}")
    for arguments in ("0 0", "-1 0", "x 0", "0 -1", "0 x"):
        twin.same(f"WAIT {arguments}")
