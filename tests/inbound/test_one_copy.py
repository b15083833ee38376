import gzip
import io
import sys

import pytest

from slotwise import transfer
from slotwise.compare import compare
from slotwise.inbound.command import import_data
from tests.inbound.support import ask, assert_same, field, fill, start_source, url
from tests.rdb.samples import LIBRARY
from tests.support.processes import free_port, wait_until
from tests.tls.conftest import Authority


@pytest.mark.parametrize("way", ["diskless", "disk", "scan"])
def test_a_running_redis_is_copied(source, target, way, capsys):
    fill(source)
    ask(source, "FUNCTION", "LOAD", LIBRARY)
    ask(source, "CONFIG SET repl-diskless-sync " + ("no" if way == "disk" else "yes"))
    if way == "scan":
        ask(source, "ACL SETUSER default -psync -replconf -cluster")
    import_data([url(source)], address=url(target))
    assert ("no single instant" in capsys.readouterr().out) == (way == "scan")
    assert_same(source, target)
    assert ask(target, "FCALL answer 0") == 42


def test_passwords_tls_and_users(target, tmp_path, monkeypatch):
    authority, port = Authority(tmp_path), free_port()
    with start_source(tmp_path, tls_port=port, **authority.settings) as source:
        ask(source, "SET k v")
        ask(source, "ACL SETUSER app on >secret ~k* +get (~j* +set)")
        ask(source, "CONFIG SET requirepass sesame")
        for name, path in authority.settings.items():
            monkeypatch.setenv(f"SLOTWISE_SOURCE_{name.upper()}", path)
        with pytest.raises(SystemExit, match="SLOTWISE_SOURCE_PASSWORD"):
            import_data([f"rediss://127.0.0.1:{port}"], address=url(target))
        monkeypatch.setenv("SLOTWISE_SOURCE_PASSWORD", "sesame")
        import_data([f"rediss://127.0.0.1:{port}"], address=url(target), users=True)
    with target.connect() as run:
        assert [run("AUTH app secret"), run("GET k"), run("SET j 1")] == [b"OK", b"v", b"OK"]
        assert "NOPERM" in run("SET k 1").message
    assert ask(target, "ACL DELUSER app") == 1


def test_module_keys_are_refused_listed_or_skipped(source, target, capsys):
    if ask(source, "VADD vectors VALUES 2 1 2 first") != 1:
        pytest.skip("the source has no vector sets")
    ask(source, "SET k v")
    with pytest.raises(SystemExit, match="module type vectorset"):
        import_data([url(source)], address=url(target))
    with pytest.raises(SystemExit, match="1 key would be refused"):
        import_data([url(source)], address=url(target), dry_run=True)
    assert "'vectors'" in capsys.readouterr().out and ask(target, "DBSIZE") == 0
    import_data([url(source)], address=url(target), skip_unsupported=True)
    assert "'vectors'" in capsys.readouterr().out and ask(target, "KEYS *") == [b"k"]


def test_it_says_that_the_target_has_evicted_keys(source, target, capsys):
    for number in range(20):
        ask(source, "SET", f"large{number}", bytes(200_000))
    ask(target, "CONFIG SET maxmemory 2mb maxmemory-policy allkeys-random")
    try:
        import_data([url(source)], address=url(target))
    finally:
        ask(target, "CONFIG SET maxmemory 0 maxmemory-policy noeviction")
    assert "The target has evicted" in capsys.readouterr().out


def test_a_gzipped_file_on_standard_input(source, target, monkeypatch):
    ask(source, "SET k v")
    ask(source, "SAVE")
    packed = gzip.compress((source.directory / "dump.rdb").read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed[:-9])))
    with pytest.raises(SystemExit, match="ended before"):
        import_data(["-"], address=url(target))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    import_data(["-"], address=url(target))
    assert ask(target, "GET k") == b"v"


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_an_aof_loads(target, tmp_path, preamble, capsys):
    settings = {"aof_use_rdb_preamble": preamble, "aof_timestamp_enabled": "yes"}
    with start_source(tmp_path, appendonly="yes", **settings) as source:
        fill(source, 100)
        ask(source, "FUNCTION", "LOAD", LIBRARY)
        ask(source, "BGREWRITEAOF")
        wait_until(lambda: field(source, "aof_rewrite_in_progress") == "0")
        fill(source, 200)
        ask(source, "CLIENT PAUSE 60000 WRITE")
        import_data([tmp_path / "appendonlydir"], address=url(target))
        assert ask(target, "FCALL answer 0") == 42
        assert_same(source, target)
        ask(target, "FLUSHALL")
        parts = sorted((tmp_path / "appendonlydir").glob("*.[bi]*"))
        whole, file = b"".join(part.read_bytes() for part in parts), tmp_path / "appendonly.aof"
        file.write_bytes(whole + b"SET lost 1\r\n")
        with pytest.raises(SystemExit, match=f"at byte {len(whole)} is damaged"):
            import_data([file], address=url(target))
        assert ask(target, "DBSIZE") == 0
        file.write_bytes(whole + b"*1\r\n$5\r\nMULTI\r\n*1\r\n$8\r\nFLUSHALL\r\n*1")
        import_data([file], address=url(target))
        assert "the last 35 bytes" in capsys.readouterr().out
        assert_same(source, target)


def test_long_work_shows_its_progress_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(transfer, "_LOG_SECONDS", 0.01)
    with transfer.progress_bar() as progress:
        progress.add_task("Importing", total=8, completed=2)
        wait_until(lambda: "Importing: 25%." in capsys.readouterr().err)


def test_compare_names_each_difference(source, target, capsys):
    changes = {
        "SET text a": ("SET text b", "has different values"),
        "SET brief a EX 900": ("EXPIRE brief 800", "has different expiry times"),
        "RPUSH list a b": ("LMOVE list list LEFT RIGHT", "has different values"),
        "ZADD zset 1 a": ("ZADD zset 2 a", "has different values"),
        "HSET hash f v": ("HEXPIRE hash 900 FIELDS 1 f", "has members with different expiry times"),
        "PFADD sketch a": ("PFADD sketch b", "has different values"),
        "XADD log 1 f v": ("XGROUP CREATE log g 0", "has different values"),
        "SET first a": ("DEL first", "is only in A"),
        "DEL second": ("SET second a", "is only in B"),
    }
    for command in changes:
        ask(source, command)
    import_data([url(source)], address=url(target))
    assert_same(source, target)
    for command, _ in changes.values():
        ask(target, command)
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        compare(url(source), url(target))
    *lines, total = capsys.readouterr().out.splitlines()
    assert total == "Different: 9 keys."
    assert set(lines) == {
        f"Key '{command.split()[1]}' in database 0 {problem}."
        for command, (_, problem) in changes.items()
    }
    with pytest.raises(SystemExit, match="2"):
        compare(url(source), f"127.0.0.1:{free_port()}")
