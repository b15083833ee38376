"""What a start makes of the files that it finds."""

from random import Random
from zlib import crc32

import pytest

from slotwise.examination import examine
from slotwise.node.storage.frames import HEADER_SIZE
from slotwise.node.storage.segments import Sizes
from slotwise.node.system.errors import StartError
from tests.support.disk import MemoryDisk
from tests.support.stored import StoredNode


def files_of(writes=40, compact_at=None, idle=True, **settings):
    node = StoredNode(**settings).work()
    for number in range(writes):
        node("RPUSH", "list", f"item{number:03}".ljust(100, "."))
        if number == compact_at:
            node("BGREWRITEAOF")
    node.wait(1 if idle else 0)
    return node.disk.contents()


def holder(files, text):
    return next(name for name, content in files.items() if text in content)


def flipped(files, name, position):
    content = bytearray(files[name])
    content[position] ^= 1
    return files | {name: bytes(content)}


def start(files, **settings):
    return StoredNode(MemoryDisk(files), **settings).work()


def refusal(files):
    disk = MemoryDisk(files)
    with pytest.raises(StartError) as caught:
        StoredNode(disk).work()
    assert disk.contents() == files
    return str(caught.value)


def repaired(files):
    disk = MemoryDisk(files)
    while (found := examine(disk)).damage:
        found.remedy.apply()
    return start(disk.contents())


@pytest.mark.parametrize("compacts", [False, True])
def test_a_restart_extends_no_expiry(compacts):
    node = StoredNode().work()
    node("SET short v EX 5"), node("SET long v EX 100"), node("INCR counter")
    node("EXPIRE counter 5"), node("INCR counter")
    if compacts:
        node("BGREWRITEAOF")
    node.clock.seconds += 10
    node = node.restart()
    assert (node("MGET short counter"), node("TTL long")) == ([None, None], 90)


@pytest.mark.parametrize("filler", [b"", bytes(4096), b"\xff" * 10], ids=["cut", "zeros", "junk"])
@pytest.mark.parametrize("kept", [-HEADER_SIZE, 0, 50])
def test_a_torn_tail_is_cut_off(filler, kept, caplog):
    files = files_of(idle=False)
    name = holder(files, b"item039")
    files[name] = files[name][: files[name].index(b"item039") + kept] + filler
    found = examine(MemoryDisk(files))
    assert (found.tear if len(filler) > 100 else found.early_end).name == name
    node = start(files)
    assert name in caplog.text
    assert node("RPUSH list new") == 40
    assert node.restart()("LINDEX list -1") == b"new"


def test_a_transaction_or_script_is_recovered_whole_or_not_at_all():
    node = StoredNode().work()
    node("MULTI"), node("INCR a"), node("INCR b"), node("EXEC")
    node("EVAL", "redis.call('INCR', 'a') redis.call('INCR', 'b')", 0)
    files = node.disk.contents()
    name = holder(files, b"INCR")
    end = len(files[name].rstrip(b"\0"))
    states = {tuple(start(files | {name: files[name][:n]})("MGET a b")) for n in range(end, 24, -7)}
    assert states == {(None, None), (b"1", b"1"), (b"2", b"2")}


def test_intact_batches_after_a_lost_sector_are_part_of_the_tear():
    node = StoredNode(sizes=Sizes()).work()
    node("SET answered v")
    for number in range(3):
        node.send("SET", number, "v" * 2000)
    files = node.disk.contents()
    name = holder(files, b"answered")
    files[name] = files[name][:1024] + bytes(512) + files[name][1536:]
    assert start(files)("KEYS *") == [b"answered"]


def test_a_lost_sector_in_synced_batches_is_damage():
    files = files_of(sizes=Sizes(), idle=False)
    name = holder(files, b"item000")
    files[name] = files[name][:1024] + bytes(512) + files[name][1536:]
    assert f"{name} at offset" in refusal(files)


@pytest.mark.parametrize("item", [0, 6, 20, 39])
@pytest.mark.parametrize("settings", [{}, {"appendfsync": "everysec"}])
def test_damage_stops_the_node_until_it_is_repaired(item, settings):
    files = files_of(**settings)
    text = b"item%03d" % item
    name = holder(files, text)
    position = files[name].index(text)
    start_of_batch = files[name].rindex(b"RPUSH", 0, position) - 4 - HEADER_SIZE
    for damaged in (position, start_of_batch + 20):
        broken = flipped(files, name, damaged)
        assert f"{name} at offset {start_of_batch}:" in refusal(broken)
    assert repaired(broken)("LLEN list") == item


def test_a_changed_byte_in_unsynced_batches_is_damage_too():
    files = files_of(appendfsync="no", sizes=Sizes())
    name = holder(files, b"item020")
    assert "checksum" in refusal(flipped(files, name, files[name].index(b"item020")))


def test_a_missing_segment_is_noticed():
    files = files_of(compact_at=5)
    first, second, _ = sorted(name for name in files if name.endswith(".aof"))[:3]
    without_first = {name: files[name] for name in files.keys() - {first}}
    assert "missing" in refusal(without_first)
    assert repaired(without_first)("LLEN list") == 6
    assert first in refusal({name: files[name] for name in files.keys() - {second}})


@pytest.mark.parametrize("compact_at", [None, 20])
def test_headers_and_the_manifest_are_repaired_without_loss(compact_at):
    files = files_of(compact_at=compact_at)
    without_manifest = {name: files[name] for name in files.keys() - {"manifest"}}
    headless = flipped(files, holder(files, b"item039"), 17)
    for broken in (flipped(files, "manifest", 26), without_manifest, headless):
        refusal(broken)
        assert repaired(broken)("LLEN list") == 40


def test_a_damaged_or_missing_snapshot_stops_the_node():
    files = files_of(compact_at=20)
    name = holder(files, b"REDIS")
    assert name in refusal(flipped(files, name, -20))
    assert name in refusal(files | {name: files[name] + b"x"})
    del files[name]
    assert f"{name}: the file is missing" in refusal(files)
    assert examine(MemoryDisk(files)).remedy is None


def test_a_newer_format_is_refused():
    files = files_of(1) | {"manifest": b'{"version":2}\n%08x\n' % crc32(b'{"version":2}')}
    assert "format version 2" in refusal(files)


def test_too_few_databases_are_refused():
    node = StoredNode().work()
    node("SELECT 9"), node("SET k v")
    with pytest.raises(StartError, match="higher 'databases'"):
        node.restart(databases=4)
    node = StoredNode(databases=40).work()
    node("SELECT 39"), node("SET k v")
    assert examine(node.disk).keys == 1


def test_commands_wait_for_a_short_load_and_are_refused_during_a_long_one():
    node = StoredNode(MemoryDisk(files_of()))
    early = node.send("LLEN list")
    assert early.read_raw() is None
    node.advance(1)
    assert early.read_raw().startswith(b"-LOADING")
    assert b"loading:1" in node.send("INFO persistence").read()
    node = StoredNode(MemoryDisk(files_of()))
    early = node.send("LLEN list")
    node.work()
    assert early.read() == 40


@pytest.mark.parametrize(
    "request_line", ["SHUTDOWN NOSAVE", "CONFIG GET dir", "MONITOR", "PSUBSCRIBE *", "CLIENT LIST"]
)
def test_a_password_in_the_log_guards_the_node_before_it_is_replayed(request_line):
    node = StoredNode().work()
    node("CONFIG SET requirepass secret")
    files = node.disk.contents()
    node = StoredNode(MemoryDisk(files))
    early = node.send(request_line)
    node.work()
    assert early.read_raw().startswith(b"-NOAUTH")


def test_a_long_start_refuses_administration_but_lets_a_client_connect_and_watch():
    node = StoredNode(MemoryDisk(files_of()))
    node.advance(1)
    assert node.send("CONFIG GET dir").read_raw().startswith(b"-LOADING")
    assert node.send("CLIENT SETINFO LIB-NAME tool").read() == b"OK"
    assert node.work()("CONFIG GET appendonly") == [b"appendonly", b"yes"]


def dump():
    node = StoredNode(appendonly="no").work()
    node("SET kept v"), node("SET lapsing v EX 1"), node("SAVE")
    return node.disk.contents()


def test_a_dump_alone_is_loaded_and_then_not_needed():
    node = start(dump())
    node.clock.seconds += 5
    assert node("RPUSH lapsing new") == 1
    node.disk.remove("dump.rdb")
    node.disk.sync_names()
    node.disk.cut_power(Random(2))
    node = node.restart()
    assert (node("GET kept"), node("LLEN lapsing")) == (b"v", 1)


def test_the_log_outranks_a_dump():
    assert start(files_of() | dump())("KEYS *") == [b"list"]


def test_a_damaged_dump_stops_the_node():
    assert "dump.rdb" in refusal(flipped(dump(), "dump.rdb", -12))


def test_appendonly_no_keeps_no_log_until_it_is_turned_on():
    node = start(dump(), appendonly="no")
    assert node.send("SET a 1").read_raw() == b"+OK\r\n"
    assert node.disk.names() == ["configured-users.json", "dump.rdb"]
    for value in (2, 3):
        node.send("CONFIG SET appendonly yes")
        assert b"aof_rewrite_in_progress:1" in node.send("INFO persistence").read()
        node("SET", "b", value)
        assert start(node.disk.contents())("MGET kept a b") == [b"v", b"1", b"%d" % value]
        node("CONFIG SET appendonly no")
        assert node.send("SET b unlogged").read_raw() == b"+OK\r\n"
    assert not node.disk.open_files


def test_compaction_comes_by_itself_and_frees_the_log():
    node = StoredNode(auto_aof_rewrite_min_size="20kb").work()
    for number in range(200):
        node("SET", "k", str(number) * 300)
        node.wait(1 / 8)
    assert int(node.info()["aof_rewrites"]) >= 5
    assert sum(map(len, node.disk.contents().values())) < 60_000
    assert len(node.disk.open_files) < 8
    assert node.restart()("GET k") == b"199" * 300


def test_the_directory_shrinks_with_its_data():
    node = start(files_of(200))
    node("DEL list"), node("BGREWRITEAOF")
    node.wait(1 / 8)
    files = node.disk.contents()
    assert len(files.pop("reserve.tmp")) < 20_000 and sum(map(len, files.values())) < 3000


def test_a_compaction_that_fails_harms_nothing():
    node = start(files_of(), rdbcompression="no")
    node.disk.capacity = 0
    node("BGREWRITEAOF")
    assert node.info()["aof_last_bgrewrite_status"] == "err"
    assert not [name for name in node.disk.names() if name.startswith("snapshot")]
    node.disk.capacity = None
    node("BGREWRITEAOF")
    assert node.info()["aof_last_bgrewrite_status"] == "ok"
    assert node.restart()("LLEN list") == 40
