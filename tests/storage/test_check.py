"""`slotwise check`: keys that cannot be read, and logs that have been shortened."""

import os
import shutil
from pathlib import Path
from random import Random

import pytest

from slotwise.check import check
from slotwise.examination import examine
from slotwise.node.rdb import format
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.storage.extents import Outline
from slotwise.node.storage.segments import Sizes
from slotwise.node.system.errors import StartError
from slotwise.node.wire.responses import ResponseSplitter, decode
from tests.rdb.samples import ARRAYS, filled, saved
from tests.support.disk import MemoryDisk, PowerCut
from tests.support.old_cluster import FOLDER, PASSWORD, old_cluster
from tests.support.processes import Connection, wait_until
from tests.support.stored import StoredNode

RDB_FILES = sorted((Path(__file__).parents[1] / "rdb" / "files").iterdir())
IN_2100 = 4_102_444_800_000


def edited(snapshot, old, new):
    """As if it had been written so."""
    assert snapshot.count(old) == 1
    body = snapshot[:-8].replace(old, new)
    return body + format.checksum(body).to_bytes(8, "little")


def files_with_a_bad_set(*later):
    """The set `bad` has a member twice. `later` goes in the log."""
    node = StoredNode(rdbcompression="no", sizes=Sizes()).work()
    node("SADD bad twin1 twin2"), node(f"PEXPIREMEMBERAT bad twin1 {IN_2100}")
    node(f"PEXPIREAT bad {IN_2100}"), node("SADD other a b"), node("SET kept 1")
    node("ACL SETUSER app on nopass")
    node("FUNCTION", "LOAD", "#!lua name=a\nredis.register_function('f', function() return 7 end)")
    node("BGREWRITEAOF")
    for line in [*later, "INCR kept"]:
        node(line)
    node.wait(1)
    files = node.disk.contents()
    name = next(name for name in files if name.startswith("snapshot"))
    return files | {name: edited(files[name], b"twin2", b"twin1")}


def start(files):
    return StoredNode(MemoryDisk(files)).work()


def write_out(files, folder):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def read_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_an_unreadable_key_is_named_and_saved_and_the_rest_is_kept(tmp_path, capsys):
    files = files_with_a_bad_set("SADD bad later")
    with pytest.raises(StartError, match="in key 'bad'"):
        start(files)
    write_out(files, tmp_path)
    with pytest.raises(SystemExit):
        check(tmp_path)
    assert "would set aside key 'bad' of database 0, and keep" in capsys.readouterr().out
    assert read_in(tmp_path) == files

    check(tmp_path, repair=True)
    node = start(read_in(tmp_path))
    assert sorted(node("KEYS *")) == [b"kept", b"other"]
    assert (node("GET kept"), node("TTL other"), node("FCALL f 0")) == (b"2", -1, 7)
    assert b"app" in node("ACL USERS")

    (folder,) = tmp_path.glob("before-repair-*")
    copies, saved = read_in(folder), ResponseSplitter()
    saved.feed(copies.pop("set-aside.resp"))
    assert copies == {name: files[name] for name in files if not name.endswith((".tmp", ".json"))}
    _, restore, _, later = map(decode, iter(saved.next, None))
    assert later == [b"SADD", b"bad", b"later"]
    restore[3] = edited(restore[3], b"\x05twin1\x05twin1", b"\x05twin1\x05twin2")
    assert node(*restore) == b"OK"
    assert (node("SCARD bad"), node("PEXPIRETIME bad")) == (2, IN_2100)


@pytest.mark.parametrize(
    ("later", "lost", "left"),
    [
        (["RENAME bad moved", "SADD bad new"], ["'moved' of database 0"], "bad kept other"),
        (["SWAPDB 0 1", "SET bad v"], ["'bad' of database 1"], "bad kept"),
        (["DEL bad"], [], "kept other"),
        (["SUNIONSTORE bad other"], [], "bad kept other"),
        (["SUNIONSTORE sum bad other"], ["'bad'", "'sum'"], "kept other"),
        (["SMOVE bad other twin1"], ["'bad'", "'other'"], "kept"),
    ],
)
def test_a_lost_key_is_followed_through_the_log(later, lost, left):
    disk = MemoryDisk(files_with_a_bad_set(*later))
    remedy = examine(disk).remedy
    assert remedy.description.count(" of database ") == len(lost)
    assert all(name in remedy.description for name in lost)
    remedy.apply()
    assert sorted(start(disk.contents())("KEYS *")) == left.encode().split()


def test_a_write_that_does_not_replay_costs_its_key_and_not_the_rest_of_the_log():
    node = StoredNode().work()
    node("RPUSH list a"), node("SET before 1")
    node.engine.space.effect_buffer.add(0, [b"LSET", b"list", b"5", b"b"])
    node("SET after 1")
    disk = MemoryDisk(node.disk.contents())
    remedy = examine(disk).remedy
    assert "key 'list'" in remedy.description
    remedy.apply()
    assert sorted(start(disk.contents())("KEYS *")) == [b"after", b"before"]


def test_a_repair_survives_a_power_cut_at_any_step():
    files, changes, is_done = files_with_a_bad_set(), 0, False
    while not is_done:
        disk = MemoryDisk(files)
        remedy, disk.changes_left = examine(disk).remedy, changes
        try:
            remedy.apply()
            is_done = True
        except PowerCut:
            changes += 1
        disk.cut_power(Random(changes))
        if remedy := examine(disk).remedy:
            remedy.apply()
        assert start(disk.contents())("GET kept") == b"2"


def test_a_wrong_checksum_is_repaired_only_where_a_key_shows_the_fault():
    files = files_with_a_bad_set()
    name = next(name for name in files if name.startswith("snapshot"))
    disk = MemoryDisk(files | {name: files[name][:-8] + b"12345678"})
    assert "other keys may be altered" in examine(disk).remedy.description
    readable = files[name].replace(b"twin1\x05twin1", b"twin1\x05twin3")
    for content in (readable, files[name][:-20], files[name].replace(b"bad\x02", b"bad\x3f")):
        assert examine(MemoryDisk(files | {name: content})).remedy is None


def test_a_dump_alone_is_repaired():
    dump = next(each for each in files_with_a_bad_set().values() if each.startswith(b"REDIS"))
    disk = MemoryDisk({"dump.rdb": dump})
    examine(disk).remedy.apply()
    assert sorted(start(disk.contents())("KEYS *")) == [b"kept", b"other"]


@pytest.mark.parametrize("path", RDB_FILES, ids=lambda path: path.name)
def test_the_outline_finds_every_key_that_the_parser_does(path):
    parser = Parser(Sink())
    parser.feed(path.read_bytes())
    parser.finish()
    assert len(list(Outline(path.read_bytes()).extents())) == parser.keys


def test_the_outline_passes_over_arrays():
    extents = Outline(saved(filled(ARRAYS))).extents()
    assert sorted(each.key for each in extents) == [b"array", b"array:full", b"array:long"]


def test_a_shard_whose_copies_are_all_unreadable_goes_on_from_the_last(tmp_path, capsys):
    with old_cluster(tmp_path) as cluster:
        copies = [node for node in cluster.nodes if node.name in ("node-1", "node-4")]
        cluster.freeze(*copies), cluster.kill(*copies)
        for node in copies:
            (path,) = (tmp_path / node.name).glob("snapshot-*")
            path.write_bytes(edited(path.read_bytes(), b"set\x02\x01a\x01b", b"set\x02\x01a\x01a"))
        with pytest.raises(SystemExit):
            check(tmp_path / "node-1", repair=True)
        assert "--last-copy` would set aside key '{b}old:set'" in capsys.readouterr().out
        shutil.rmtree(tmp_path / "node-4")
        check(tmp_path / "node-1", repair=True, last_copy=True)
        cluster.restart(*copies)
        with Connection(cluster.proxy.port) as run:
            run("AUTH", PASSWORD)
            wait_until(lambda: run("EXISTS {b}old:list {b}new:set") == 2, "the shard to serve")
            assert run("EXISTS {b}old:set") == 0
            assert run("MGET {b}committed {c}committed") == [b"after", b"after"]


def test_a_snapshot_whose_stream_has_counted_past_the_largest_integer_loads():
    node = StoredNode().work()
    node("XADD x 1-1 f v")
    node("XSETID", "x", "9-9", "ENTRIESADDED", 2**63 - 1), node("SAVE")
    dump = edited(node.disk.contents()["dump.rdb"], b"\x7f" + b"\xff" * 7, b"\x80" + bytes(7))
    assert 2**63 - 1 in start({"dump.rdb": dump})("XINFO STREAM x")


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, "a whole frame"])
def test_a_shortened_log_is_not_passed(tmp_path, capsys, share):
    shutil.copytree(FOLDER / "node-1", tmp_path, dirs_exist_ok=True)
    check(tmp_path)
    assert "cannot show whether they are an older copy" in capsys.readouterr().out
    (log,) = tmp_path.glob("log-*")
    content = log.read_bytes().rstrip(b"\0")
    marker = content[16:20]
    is_exact = isinstance(share, str)
    os.truncate(log, content.rindex(marker, 0, 1000) if is_exact else int(len(content) * share))
    with pytest.raises(SystemExit):
        check(tmp_path)
    output = capsys.readouterr().out
    assert log.name in output
    assert "no damage" not in output and "loses nothing" not in output


def test_cutting_the_logs_of_all_copies_leaves_the_longest_to_serve(tmp_path):
    cluster = old_cluster(tmp_path)
    for name, text in (("node-1", b"{b}new:list"), ("node-4", b"{b}new:zset")):
        (log,) = (tmp_path / name).glob("log-*")
        log.write_bytes(log.read_bytes().replace(text, text.upper(), 1))
    check(tmp_path, repair=True)
    with cluster, Connection(cluster.proxy.port) as run:
        run("AUTH", PASSWORD)
        wait_until(lambda: run("EXISTS {b}new:list {b}new:set") == 2, "the shard to serve")
        assert run("EXISTS {b}new:zset") == 0
        assert run("ACL DRYRUN app GET app:1") == b"OK"
