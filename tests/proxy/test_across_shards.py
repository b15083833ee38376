from concurrent.futures import ThreadPoolExecutor

from tests.proxy.support import key_on, pipelined
from tests.support.processes import wait_until
from tests.support.replies import info

A, B, C = (key_on(shard) for shard in range(3))


def test_commands_and_scripts_take_keys_of_any_shards(run):
    assert run("MSET", A, 1, B, 2, C, 3) == b"OK"
    assert run("RENAME", A, C) == b"OK"
    assert run("MGET", A, B, C) == [None, b"2", b"1"]
    assert run("EVAL", "return redis.call('INCR', ARGV[1])", 1, A, B) == 3
    run("RPUSH", A, B.partition(":")[2])
    assert run("SORT", A, "GET", "key:*") == [b"3"]


def test_the_only_key_is_found_at_random(run):
    run("SET", C, 1)
    assert {run("RANDOMKEY") for _ in range(5)} == {C.encode()}


def test_a_transaction_reaches_every_shard(run):
    digest = run("EVAL", "return redis.sha1hex('return 7')", 0)
    queued = [("MSET", A, 1, B, 1), ("DBSIZE",), ("SCRIPT", "LOAD", "return 7")]
    queued += [("FLUSHDB",)]
    assert pipelined(run, ("MULTI",), *queued, ("EXEC",))[-1] == [b"OK", 2, digest, b"OK"]
    assert (run("DBSIZE"), run("EVALSHA", digest, 1, B)) == (0, 7)


def test_a_watch_on_one_shard_guards_a_write_on_another(run, connect):
    run("WATCH", A, B)
    connect()("SET", B, 1)
    assert pipelined(run, ("MULTI",), ("SET", C, 1), ("EXEC",))[-1] is None
    run("WATCH", A, B)
    assert pipelined(run, ("MULTI",), ("SET", C, 1), ("EXEC",))[-1] == [b"OK"]


def test_a_pop_waits_on_several_shards(run, connect):
    blocked = connect()
    blocked.request("BLPOP", A, B, C, 0)
    wait_until(lambda: info(run)["blocked_clients"] != "0")
    assert info(run)["blocked_clients"] == "1"
    run("RPUSH", C, "item")
    assert blocked.read() == [C.encode(), b"item"]


def test_whoever_sees_a_pipelines_later_write_sees_its_earlier_ones(run, connect):
    keys, reader = [A, B, C, key_on(0, "last")], connect()

    def write():
        for number in range(1, 60):
            pipelined(run, *[("SET", key, number) for key in keys[: 2 + number % 3]])

    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(write)
        while not writing.done():
            replies = pipelined(reader, *[("GET", key) for key in reversed(keys)])
            numbers = [int(reply or 0) for reply in replies]
            assert numbers == sorted(numbers)
        writing.result()


def test_pipelined_mgets_never_see_half_an_mset_or_go_back_in_time(run, connect):
    reader = connect()

    def write():
        for first in range(1, 120, 4):
            msets = [("MSET", A, n, B, n, C, n) for n in range(first, first + 4)]
            assert pipelined(run, *msets) == [b"OK"] * 4

    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(write)
        while not writing.done():
            replies = pipelined(reader, *[("MGET", A, B, C), ("MGET", C, C), ("MGET", B, A)] * 2)
            assert all(len(set(reply)) == 1 for reply in replies)
            numbers = [int(reply[0] or 0) for reply in replies]
            assert numbers == sorted(numbers)
        writing.result()
    assert reader("MGET", A, B, C) == [b"120"] * 3
