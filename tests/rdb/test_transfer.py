import subprocess
from contextlib import closing

import pytest

from slotwise.importing import Importer
from slotwise.inbound.command import import_data
from slotwise.primaries import Primaries
from slotwise.transfer import export_file
from tests.rdb.samples import (
    COMMON,
    FIELD_EXPIRY,
    FILES,
    LIBRARY,
    MEMBER_EXPIRY,
    contents,
    filled,
    loaded,
    saved,
)
from tests.support.cluster import RealCluster
from tests.support.processes import SLOTWISE, start_node


@pytest.fixture
def address(real_node):
    return f"127.0.0.1:{real_node.port}"


def file_with(path, *scripts):
    path.write_bytes(saved(filled(*scripts)))
    return path


def test_files_pass_through_a_cluster_unchanged(tmp_path, capsys):
    first = [COMMON, FIELD_EXPIRY, MEMBER_EXPIRY, [("FUNCTION", "LOAD", LIBRARY)]]
    second = [[("MSET", *range(10000))]]
    files = [file_with(tmp_path / "1.rdb", *first), file_with(tmp_path / "2.rdb", *second)]
    with RealCluster(tmp_path, shards=2, replicas=0) as cluster:
        import_data(files, address=f"127.0.0.1:{cluster.nodes[0].port}")
        for node in cluster.nodes:
            with node.connect() as run:
                assert run("DBSIZE") > 2000
                assert run("FCALL answer 0") == 42
        export_file(tmp_path / "out.rdb", address=f"redis://127.0.0.1:{cluster.nodes[1].port}")
    expected, exported = (
        contents(filled(*first, *second)),
        loaded((tmp_path / "out.rdb").read_bytes()),
    )
    assert contents(exported) == expected
    assert exported.connect()("FCALL answer 0") == 42
    assert f"Exported {len(expected):,} keys" in capsys.readouterr().out


def test_existing_keys_are_kept_unless_replaced(real_node, address, tmp_path, capsys):
    node = filled([["SET text new"], ["RPUSH list new"], ["SET other v"], ["SET gone v"]])
    table = node.engine.space.databases[0]
    table.set_deadline(b"gone", 1)
    (file := tmp_path / "dump.rdb").write_bytes(saved(node))
    with real_node.connect() as run:
        run("MSET text old list old gone old")
        import_data([file], address=address)
        assert run("MGET text list other gone") == [b"old", b"old", b"v", b"old"]
        assert capsys.readouterr().out.splitlines() == [
            "Imported 1 key.",
            "Skipped 1 key that had expired.",
            "Keys that existed and were kept: 2. --replace overwrites them.",
        ]
        import_data([file], address=address, replace=True)
        assert [run("GET text"), run("LINDEX list 0"), run("GET gone")] == [b"new", b"new", b"old"]


def test_a_file_that_cannot_be_imported_changes_nothing(real_node, address, tmp_path):
    good, bad = FILES / "redis-6.2.rdb", tmp_path / "bad.rdb"
    bad.write_bytes(good.read_bytes()[:-1])
    with pytest.raises(SystemExit, match=r"bad\.rdb: the file ends too early"):
        import_data([good, bad], address=address)
    bad.write_bytes(saved(filled([["SELECT 20"], ["SET k v"]], databases=32)))
    with pytest.raises(SystemExit, match="refuses database 20"):
        import_data([good, bad], address=address)
    with real_node.connect() as run:
        assert run("DBSIZE") == 0


def test_an_import_outlasts_a_lost_connection(real_node, address):
    with real_node.connect() as run, closing(Primaries(address)) as primaries:
        importer = Importer(primaries, replace=False)
        importer.sink.key(0, b"first", b"v", 0)
        importer.sink.key(2, b"second", b"v", 0)
        assert run("CLIENT KILL TYPE normal") >= 1
        importer.finish()
        assert importer.counts == {"stored": 2}
        assert [run("KEYS *"), run("SELECT 2"), run("KEYS *")] == [[b"first"], b"OK", [b"second"]]


def test_the_password_comes_from_the_environment(tmp_path, monkeypatch):
    (file := tmp_path / "out.rdb").write_bytes(b"earlier")
    with start_node(tmp_path / "node", requirepass="sesame") as node:
        with pytest.raises(SystemExit, match="SLOTWISE_PASSWORD"):
            export_file(file, address=f"127.0.0.1:{node.port}")
        assert file.read_bytes() == b"earlier"
        monkeypatch.setenv("SLOTWISE_PASSWORD", "sesame")
        export_file(file, address=f"127.0.0.1:{node.port}")
    assert contents(loaded(file.read_bytes())) == {}


def test_an_abandoned_export_lets_go(node, run):
    idle = node.connect()
    for session in run, idle:
        assert session("SNAPSHOT BEGIN FUNCTIONS") == 0
    run.close()
    assert node.engine.space.lazy_free.holds == 1
    node.advance(61)
    assert node.engine.space.lazy_free.holds == 0
    assert "no snapshot is open" in idle("SNAPSHOT READ").message


def test_the_help_says_what_instant_an_export_shows():
    text = subprocess.check_output([*SLOTWISE, "export", "--help"], text=True)
    assert "each shard at one instant" in " ".join(text.split())
