"""A backup's directory, written here without a cluster."""

import io
import itertools
import random
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from slotwise.backup.chains import find_chains
from slotwise.backup.command import backup
from slotwise.backup.listing import examine
from slotwise.backup.restore import restore
from slotwise.backup.times import SECOND, parse_moment, show
from slotwise.backup.writer import ChainWriter, NewChain, prune, recover
from slotwise.inbound.replay import save, scratch_engine
from slotwise.node.changes.types import Change
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.system.disk import RealDisk
from slotwise.primaries import TransferError
from tests.support.disk import MemoryDisk, PowerCut
from tests.support.local import words

T = parse_moment("2027-01-01T00:00:00Z")
MINUTE = 60 * SECOND


@pytest.fixture(scope="module")
def snapshot():
    engine = scratch_engine()
    engine.apply([words("SET count 0")])
    save(engine, file := io.BytesIO())
    return file.getvalue()


def start_chain(disk, snapshot, moment):
    with closing(NewChain(disk)) as draft:
        draft.write(snapshot)
        return draft.publish(moment, 1, None, b"start")


def add(chain, moment, command="INCR count"):
    chain.append([Change(moment, [words(command)])], moment + 1, b"%d" % moment)


@pytest.fixture
def directory(tmp_path, snapshot):
    """Counts a minute at a time, to 4. After a gap, another chain starts again from 0."""
    (path := tmp_path / "backup").mkdir()
    with closing(RealDisk(path)) as disk:
        chain = start_chain(disk, snapshot, T)
        for minute in range(1, 5):
            add(chain, T + minute * MINUTE)
        chain = start_chain(disk, snapshot, T + 10 * MINUTE)
        add(chain, T + 11 * MINUTE, "incrby count 50")
        add(chain, T + 11 * MINUTE + SECOND, "incrby count 50")
    return path


class Values(Sink):
    def __init__(self, file):
        self.found = {}
        parser = Parser(self)
        parser.feed(file.read_bytes())
        parser.finish()

    def key(self, database, key, value, deadline):
        self.found[key] = value


def count_at(directory, moment, folder=None):
    file = (folder or directory.parent) / "out.rdb"
    restore(directory, until=moment and show(moment), rdb=file)
    assert file.stat().st_mode & 0o777 == 0o600
    return int(Values(file).found[b"count"])


def test_a_moment_has_the_changes_before_it(directory):
    moments = [T, T + MINUTE, T + MINUTE + 1, T + 4 * MINUTE + 1, T + 10 * MINUTE, None]
    assert [count_at(directory, moment) for moment in moments] == [0, 0, 1, 4, 0, 100]
    for moment in T - 1, T + 4 * MINUTE + 2, T + 12 * MINUTE:
        with pytest.raises(SystemExit, match=r"is not covered. The backup covers 202"):
            count_at(directory, moment)
    assert {path.stat().st_mode & 0o777 for path in directory.iterdir()} == {0o600}


def test_the_first_version_of_the_format_stays_readable(tmp_path):
    assert count_at(Path(__file__).with_name("version-1"), None, tmp_path) == 100


def test_the_list_shows_gaps_and_finds_commands(directory, capsys):
    for pattern, found in ("incrby", 2), ("cou*", 6), ("INCR* 5?", 2), ("INCR 50", 0):
        backup(directory, list_=True, match=pattern)
        assert f"Found {found} commands" in (said := capsys.readouterr().out)
        assert f"Gap: {show(T + 4 * MINUTE + 1)} to {show(T + 10 * MINUTE)}" in said
        assert (f"{show(T + 11 * MINUTE)} db 0 INCRBY 'count' '50'" in said) == bool(found)


def test_every_altered_shortened_or_missing_file_is_noticed(directory):
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert examine(find_chains(MemoryDisk(files)))[1] == []
    for name, content in files.items():
        is_open = name.endswith(".open")
        # The last record of an open segment may be torn.
        reach = content.rindex(content[20:28]) if is_open else len(content)
        variants = [content[:n] + bytes([content[n] ^ 4]) + content[n + 1 :] for n in range(reach)]
        variants += [] if is_open else [content[:n] for n in range(reach)] + [content + b"\0"]
        for variant in variants:
            assert examine(find_chains(MemoryDisk(files | {name: variant})))[1], name
        if name not in ("000001-000002.changes", "000002-000001.open"):
            others = {each: files[each] for each in files.keys() - {name}}
            assert examine(find_chains(MemoryDisk(others)))[1], name


def test_damage_stops_only_the_moments_that_need_the_file(directory):
    shutil.copy(directory / "000002-000001.open", directory / "000001-000001.changes")
    assert [count_at(directory, T), count_at(directory, None)] == [0, 100]
    with pytest.raises(SystemExit, match=r"000001-000001.changes: it belongs to another backup"):
        count_at(directory, T + 4 * MINUTE)
    (directory / "000002.rdb").write_bytes(b"REDIS0011\xff" + bytes(8))
    with pytest.raises(SystemExit, match=r"000002.rdb: the size or the checksum is wrong"):
        count_at(directory, None)
    with pytest.raises(SystemExit, match="1"):
        backup(directory, list_=True)


def test_a_power_cut_at_any_step_loses_nothing_that_was_synced(snapshot):
    for changes in itertools.count():
        for seed in range(4):
            disk, synced, finished = MemoryDisk({"notes": b""}), 0, {}
            disk.changes_left = changes
            with suppress(PowerCut):
                for start in T, T + 3 * MINUTE:
                    chain, synced = start_chain(disk, snapshot, start), start
                    for moment in range(start + MINUTE, start + 4 * MINUTE, MINUTE):
                        add(chain, moment - 1)
                        synced = moment
                    chain.finish_segment()
                    finished = disk.contents()
                prune(disk, T + 3 * MINUTE)
                assert [chain.number for chain in find_chains(disk)] == [2]
                return
            disk.cut_power(random.Random(seed))
            for _ in range(2):
                spans, problems = examine(chains := find_chains(disk))
                assert not problems and max([0, *(span.end for span in spans.values())]) >= synced
                recover(disk, pytest.fail)
            assert "notes" in disk.names()
            assert not [name for name in disk.names() if name.endswith((".tmp", ".open"))]
            assert all(finished.get(name, data) == data for name, data in disk.contents().items())
            for chain in chains:
                resumed = ChainWriter(disk, chain)
                assert resumed.position in (b"start", b"%d" % (resumed.end - 1))


def test_a_chain_is_kept_until_an_intact_later_one_is_old_enough(directory):
    with closing(RealDisk(directory)) as disk:
        prune(disk, T + 10 * MINUTE - 1)
        (directory / "000002.rdb").write_bytes(b"")
        prune(disk, T + 100 * MINUTE)
    assert count_at(directory, T + 4 * MINUTE + 1) == 4


def test_a_time_without_a_zone_is_local_and_must_be_clear(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        try:
            assert parse_moment("2027-01-01 01:00") == parse_moment(show(T)) == T
            for text in "2027-10-31T02:30", "2027-03-28T02:30", "yesterday", "0001-01-01":
                with pytest.raises(TransferError):
                    parse_moment(text)
        finally:
            patch.undo()
            time.tzset()
