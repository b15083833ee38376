"""Random writes, compactions and disk faults, with the power cut at any change to the disk."""

import os
from random import Random

import pytest

from slotwise.node.wire.errors import CommandError
from tests.support.disk import MemoryDisk, PowerCut
from tests.support.stored import StoredNode

SEEDS = range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:60").split(":")))


class Experiment:
    """Every write pushes its number onto one list, so the list shows what was kept."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.disk = MemoryDisk()
        self.is_sync = seed % 3 > 0
        self.settings = {
            "durability": "sync" if self.is_sync else "async",
            "auto_aof_rewrite_min_size": "8kb",
            "rdbcompression": "no",
        }
        self.sent = 0
        self.waiting = {}
        # What must survive a killed process, and what must survive a power cut.
        self.answered = set()
        self.promised = set()

    def live(self):
        random, disk = self.random, self.disk
        disk.changes_left = random.randrange(random.choice([20, 150]))
        try:
            node = StoredNode(disk, **self.settings)
            for _ in range(400):
                self.act(node)
                node.settle()
                self.collect(node)
        except PowerCut:
            pass
        self.waiting.clear()
        disk.capacity, disk.fails_syncs = None, False
        if random.random() < 0.7:
            disk.cut_power(random)
            self.answered = set(self.promised)
        disk.kill()

    def act(self, node):
        random, roll = self.random, self.random.random()
        if roll < 0.25:
            self.sent += 1
            padding = "." * random.choice([0, 10, 300, 1500])
            self.waiting[node.send("RPUSH", "list", f"{self.sent}:{padding}")] = self.sent
        elif roll < 0.85:
            random.choice([node.sync_worker, node.io_worker, node.io_worker]).step()
        elif roll < 0.93:
            node.advance(0.3)
        elif roll < 0.95:
            node.send("BGREWRITEAOF")
        elif node.writer.log is not None:
            self.disk.fails_syncs = random.random() < 0.15
            self.disk.capacity = 0 if random.random() < 0.15 else None

    def collect(self, node):
        for session in list(self.waiting):
            if (reply := session.read_raw()) is not None:
                number = self.waiting.pop(session)
                if reply.startswith(b":"):
                    self.answered.add(number)
                else:
                    assert reply.startswith((b"-MISCONF", b"-LOADING"))
        if self.is_sync or (node.writer.log and node.writer.durable == node.writer.end):
            self.promised |= self.answered

    def verify(self):
        items = StoredNode(MemoryDisk(self.disk.contents())).work()("LRANGE list 0 -1")
        assert not isinstance(items, CommandError)
        numbers = [int(item.partition(b":")[0]) for item in items]
        assert len(numbers) == len(set(numbers))
        assert self.answered <= set(numbers)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_answered_write_is_lost(seed):
    experiment = Experiment(seed)
    for _ in range(5):
        experiment.live()
        experiment.verify()


def crash_at_every_change(files, procedure, **settings):
    """Yields a node that was started after each crash."""
    for changes in range(1000):
        for seed in range(3):
            node = StoredNode(MemoryDisk(files), **settings)
            try:
                procedure(node, changes)
                return
            except PowerCut:
                node.disk.cut_power(Random(3 * changes + seed))
                yield node.restart()
    raise AssertionError("the procedure never ended")


def test_a_crash_while_a_dump_is_adopted_or_the_log_is_turned_on():
    node = StoredNode(appendonly="no").work()
    node("SET k v"), node("SAVE")

    def turn_on(node, changes):
        node.disk.changes_left = changes
        node.work()("CONFIG SET appendonly yes")

    for appendonly in ("yes", "no"):
        survivors = crash_at_every_change(node.disk.contents(), turn_on, appendonly=appendonly)
        assert {survivor("GET k") for survivor in survivors} == {b"v"}


def test_a_crash_at_every_step_of_a_compaction():
    node = StoredNode().work()
    for _ in range(20):
        node("APPEND", "k", "v" * 200)

    def compact(node, changes):
        node.work().disk.changes_left = changes
        node("BGREWRITEAOF")

    survivors = crash_at_every_change(node.disk.contents(), compact)
    assert {survivor("STRLEN k") for survivor in survivors} == {4000}
