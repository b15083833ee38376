import re
import signal
import time
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from slotwise.inbound.changes import Changes
from slotwise.inbound.command import import_data
from slotwise.inbound.source import CopyAgain
from slotwise.inbound.target import Checkpoint, Target
from slotwise.local.cluster import LocalCluster
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import Primaries, Server, TransferError, Unavailable
from tests.inbound.support import (
    Following,
    ask,
    assert_same,
    await_changes,
    field,
    fill,
    load_on,
    replicate,
    start_source,
    url,
)
from tests.rdb.samples import LIBRARY
from tests.support.local import words
from tests.support.processes import Connection, wait_until


def test_a_batch_never_ends_inside_a_transaction():
    commands = ["SELECT 2", "PING", "MULTI", "INCR a", "SELECT 3", "INCR b", "EXEC"]
    data = b"".join(encode_request(words(command)) for command in commands)
    changes = Changes(100, 0, {b"INCR"}, is_cluster=False)
    for byte in data[:-1]:
        assert changes.take(bytes([byte])).commands == []
    assert (changes.offset, changes.database) == (100 + data.index(b"*1\r\n$5\r\nMULTI"), 2)
    expected = ["SELECT 2", "INCR a", "SELECT 3", "INCR b"]
    assert changes.take(data[-1:]).commands == list(map(words, expected))
    assert (changes.offset, changes.database) == (100 + len(data), 3)


def test_nothing_is_lost_or_repeated_when_every_part_fails(source, tmp_path):
    fill(source)
    accounts = [f"account{number}" for number in range(20)]
    with start_source(tmp_path / "spare") as spare, LocalCluster(2, 1, relays=False) as cluster:
        replicate(spare, source)
        target = SimpleNamespace(port=cluster.proxy.port)
        target.connect = lambda: Connection(target.port)

        def catch_up(primary):
            await_changes(primary, target)
            for _ in range(10):
                assert sum(int(each or 0) for each in ask(target, "MGET", *accounts)) == 0

        with load_on(source), Following(tmp_path, url(source), url(target)) as first:
            first.wait_for("in sync")
            ask(source, "FUNCTION", "LOAD", LIBRARY)
            catch_up(source)
            cluster.kill(cluster.primary("slotwise:import"))
            catch_up(source)
            ask(source, "CLIENT KILL TYPE replica")
            catch_up(source)
        with Following(tmp_path, url(source), url(target)) as second:
            with load_on(source):
                catch_up(source)
                cluster.kill(cluster.proxy)
                cluster.restart(cluster.proxy)
                catch_up(source)
            offset = int(field(source, "master_repl_offset"))
            ask(source, "CLIENT PAUSE 60000 WRITE")
            wait_until(lambda: offset <= int(field(spare, "master_repl_offset")))
            source.kill()
            ask(spare, "REPLICAOF NO ONE")
            with load_on(spare):
                catch_up(spare)
            said = second.finish()
        assert "Resuming" in said and "Copying again" not in said + first.log.read_text()
        assert_same(spare, target)
        assert ask(target, "FCALL answer 0") == 42
        assert b"db15" not in ask(target, "INFO keyspace")


def test_neither_early_expiry_nor_an_overflow_follows_from_a_stall(source, target, tmp_path):
    def unsent_bytes():
        return int(re.search(rb" omem=(\d+)", ask(source, "CLIENT LIST TYPE replica"))[1])

    with Following(tmp_path, url(source), url(target)) as following:
        following.wait_for("in sync")
        deadline = int(time.time() * 1000) + 1000
        with source.connect() as run:
            for command in "MULTI", "MSET kept 1 gone 1", "HSET hash f 1":
                run(command)
            run(f"HPEXPIREAT hash {deadline} FIELDS 1 f")
            for key in "kept", "gone":
                run("PEXPIREAT", key, deadline)
            run("EXEC")
            wait_until(lambda: ask(target, "EXISTS kept") or time.time() * 1000 > deadline - 700)
            following.process.send_signal(signal.SIGSTOP)
            assert [run("PERSIST kept"), run("HPERSIST hash FIELDS 1 f")] == [1, [1]]
        # Far more than this limit and the sockets hold, while the target takes nothing.
        ask(source, "CONFIG", "SET", "client-output-buffer-limit", "replica 8mb 0 0")
        ask(source, "CONFIG SET repl-backlog-size 1mb")
        wait_until(lambda: time.time() * 1000 > deadline)
        ask(target, "MGET kept gone hash")
        target.process.send_signal(signal.SIGSTOP)
        following.process.send_signal(signal.SIGCONT)
        try:
            for _ in range(40):
                ask(source, "SET", "large", bytes(2**20))
                wait_until(lambda: unsent_bytes() < 4 * 2**20)
        finally:
            target.process.send_signal(signal.SIGCONT)
        assert "Copying again" not in following.finish()
    assert ask(target, "MGET kept gone") == [b"1", None]
    assert ask(target, "HPTTL hash FIELDS 1 f") == [-1]
    assert ask(target, "CONFIG GET hold-expiry") == [b"hold-expiry", b"no"]


def test_a_gap_is_closed_by_a_new_copy_but_not_from_an_emptied_source(source, target, tmp_path):
    with start_source(tmp_path / "replica", repl_backlog_size="16kb") as replica:
        replicate(replica, source)
        ask(source, "MSET old 1 other 2")
        with source.connect() as run, Following(tmp_path, url(replica), url(target)) as following:
            following.wait_for("in sync")
            for command in "SWAPDB 0 15", "SWAPDB 15 5", "SELECT 5", "INCR old":
                run(command)
            await_changes(source, target)
            following.process.terminate()
            assert following.process.wait() == 1
            run("DEL old")
            for _ in range(20):
                run("APPEND", "large", bytes(50_000))
            run("WAIT 1 0")
            with Following(tmp_path, url(replica), url(target)) as again:
                again.wait_for("in sync")
                # The replica passes this on with no SELECT before it.
                run("INCR other")
                await_changes(source, target)
                assert_same(source, target)
                source.kill()
                replica.kill()
                replica.start()
                again.wait_for("has no keys any more")
    assert ask(target, "EXISTS marker") == 1


@pytest.mark.parametrize("forgets_hold", [False, True])
def test_a_batch_whose_reply_is_lost_runs_once(target, forgets_hold, monkeypatch):
    def lose_exec_reply(server, requests):
        replies = pipeline(server, requests)
        if requests[-1] != [b"EXEC"]:
            return replies
        monkeypatch.undo()
        if forgets_hold:
            ask(target, "CONFIG SET hold-expiry no")
        raise Unavailable("lost")

    with closing(Primaries(url(target))) as primaries:
        applier, pipeline = Target(primaries, print), Server.pipeline
        applier.hold_expiry(True)
        monkeypatch.setattr(Server, "pipeline", lose_exec_reply)
        batch = [words("SELECT 0"), words("INCR n")]
        with pytest.raises(CopyAgain) if forgets_hold else nullcontext():
            applier.commit(batch, Checkpoint("source", []))
        applier.commit(batch, Checkpoint("source", []))
        Target(primaries, print).take_over()
        with pytest.raises(TransferError, match="another import has taken over"):
            applier.commit(batch, Checkpoint("source", []))
    assert ask(target, "GET n") == b"2"


def test_a_target_with_keys_is_refused(source, target):
    ask(target, "SET mine 1")
    with pytest.raises(SystemExit, match="has 1 key; --flush"):
        import_data([url(source)], address=url(target), follow=True)
    with pytest.raises(SystemExit, match="both the source and the target"):
        import_data([url(target)], address=url(target), follow=True, flush=True)
    assert ask(target, "KEYS *") == [b"mine"]
