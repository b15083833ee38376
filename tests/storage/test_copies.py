"""What replication uses: frames, histories, cutting back and snapshots."""

from contextlib import closing

import pytest

from slotwise.node.storage.frames import BadFrame, FrameParser
from slotwise.node.storage.gate import LogGate
from slotwise.node.storage.history import common_end
from slotwise.node.storage.incoming import IncomingSnapshot
from tests.storage.test_power_cuts import crash_at_every_change
from tests.support.stored import SMALL, StoredNode


class Gate(LogGate):
    def __init__(self, writer):
        super().__init__(writer)
        self.shipped = b""
        self.commit_point = self.needed = 2**62
        writer.use_gate(self)

    def appended(self, header, payload):
        self.shipped += header + payload

    def committed(self):
        return self.commit_point

    def oldest_needed(self):
        return self.needed


def primary(term=1, writes=20):
    node = StoredNode().work()
    Gate(node.writer)
    node.writer.lead(term)
    for _ in range(writes):
        node("APPEND", "k", str(term) * 200)
    return node


def catch_up(replica, source):
    replica.writer.follow()
    parser, offset = FrameParser(replica.writer.end), replica.writer.end
    while chunk := source.writer.log.read(offset, 333):
        offset += len(chunk)
        parser.feed(chunk)
        for frame in iter(parser.next, None):
            replica.writer.receive(frame)
        replica.writer.sync_received(is_urgent=False, is_idle=False)
        replica.writer.apply_received()
    return replica.work()


def snapshot_of(node):
    node("BGREWRITEAOF")
    manifest, file = node.storage.open_snapshot()
    with closing(file):
        return manifest, file.read(0, manifest.snapshot_size)


def install(node, manifest, content):
    incoming = IncomingSnapshot(node.storage.directory, manifest.offset, manifest.term, list)
    for position in range(0, len(content), 40):
        incoming.write(content[position : position + 40])
    outcomes = []
    node.storage.install(incoming, outcomes.append)
    node.work()
    return outcomes


def test_frames_are_shipped_before_the_sync_and_as_they_are_stored():
    node = primary(writes=1)
    node.send("SET a 1")
    assert node.writer.durable < node.writer.end
    assert node.writer.gate.shipped == node.writer.log.read(0, 10_000)


def test_the_parser_refuses_any_changed_bit():
    stream = primary(writes=1).writer.gate.shipped
    for position in range(len(stream)):
        parser = FrameParser(0)
        parser.feed(stream[:position] + bytes([stream[position] ^ 4]) + stream[position + 1 :])
        with pytest.raises(BadFrame):
            list(iter(parser.next, None))


def test_a_deposed_primary_cuts_back_and_catches_up():
    old = primary()
    new = catch_up(StoredNode().work(), old)
    shared = new.writer.end
    for _ in range(20):
        old("APPEND", "k", "lost" * 100)
    new.writer.lead(2)
    new("APPEND k kept")
    assert common_end(old.writer.log.history, new.writer.log.history) == shared
    old.storage.cut_back(shared)
    old = catch_up(old.work(), new).restart()
    assert old("GET k") == b"1" * 4000 + b"kept"
    assert old.writer.log.history == new.writer.log.history


def test_logs_of_nodes_on_their_own_have_nothing_in_common():
    assert common_end([(0, 500)], [(0, 500), (1, 900)]) == 0


def test_a_crash_while_cutting_back_leaves_a_prefix():
    node = primary(writes=3)
    offset = node.writer.end
    for _ in range(20):
        node("APPEND", "k", "v" * 200)

    def cut(node, changes):
        node.work().disk.changes_left = changes
        node.storage.cut_back(offset)
        node.work()

    lengths = {each("STRLEN k") for each in crash_at_every_change(node.disk.contents(), cut)}
    assert min(lengths) == 600


def test_a_snapshot_replaces_a_longer_log_in_one_step():
    source, other = primary(2, writes=3), primary(1)
    manifest, content = snapshot_of(source)

    def receive(node, changes):
        node.work().disk.changes_left = changes
        install(node, manifest, content)

    values = {each("GET k") for each in crash_at_every_change(other.disk.contents(), receive)}
    assert values == {b"1" * 4000, b"2" * 600}
    assert install(other, manifest, content) == [None]
    source("SET after 1")
    assert catch_up(other, source).restart()("MGET k after") == [b"2" * 600, b"1"]


def test_a_damaged_snapshot_is_not_installed():
    manifest, content = snapshot_of(primary(2, writes=3))
    node = primary(1)
    assert "ends too early" in install(node, manifest, content[:-3])[0]
    assert node("GET k") == node.restart()("GET k") == b"1" * 4000


def test_an_empty_data_set_is_installed_without_a_file():
    manifest, file = primary(2, writes=1).storage.open_snapshot()
    node = primary(1)
    assert (file, install(node, manifest, b"")) == (None, [None])
    assert node("DBSIZE") == node.restart()("DBSIZE") == 0


def test_a_snapshot_counts_only_once_it_is_committed():
    node = primary()
    node.writer.gate.commit_point = node.writer.end - 1
    node("BGREWRITEAOF")
    node.wait(1)
    assert node.storage.directory.manifest.offset == 0
    node.writer.gate.commit_point += 1
    node.wait(1)
    assert node.storage.directory.manifest.offset == node.writer.end


def test_closing_does_not_wait_for_a_compaction():
    node = primary()
    node.writer.gate.commit_point = 0
    node("BGREWRITEAOF")
    outcomes = []
    node.storage.close(outcomes.append)
    node.work()
    assert outcomes == [None]


def test_the_log_is_kept_for_a_replica_within_bounds():
    node = primary()
    node.writer.gate.needed = 0
    node("BGREWRITEAOF")
    assert node.writer.log.read(0, 100) == node.writer.gate.shipped[:100]
    while node.writer.end < 2 * SMALL.retention:
        node("SET", "k", "v" * 1000)
    node("BGREWRITEAOF")
    assert 0 < node.writer.log.start <= node.writer.end - SMALL.retention
