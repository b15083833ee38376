from random import Random

import pytest

from slotwise.node.engine.interfaces import CommitGate
from tests.rdb.samples import contents, loaded
from tests.support.disk import ManualWorker, MemoryDisk
from tests.support.local import LocalNode
from tests.support.processes import start_node


class SavingNode(LocalNode):
    def __init__(self, is_logged=True, **settings):
        super().__init__(**settings)
        self.disk, self.worker = MemoryDisk(), ManualWorker()
        self.saver = self.services.saver
        self.saver.attach(self.disk, self.worker, is_logged)
        self.run = self.connect()

    def work(self, seconds=0):
        self.advance(seconds)
        while self.worker.step():
            self.settle()

    def saved_keys(self):
        data = self.disk.contents().get("dump.rdb")
        return data and {key for _, key in contents(loaded(data))}

    def info(self, field):
        return self.run("INFO persistence").split(f"{field}:".encode())[1].split()[0]


@pytest.fixture
def node():
    node = SavingNode()
    node.run("SET a 1")
    return node


def test_save_answers_once_the_file_is_durable_and_serves_others_meanwhile(node, run):
    assert run.raw("SAVE") is None
    assert node.run("SET b 2") == b"OK"
    assert node.run.raw("BGSAVE") == b"-ERR Background save already in progress\r\n"
    assert node.info("rdb_bgsave_in_progress") == b"1"
    node.work(10)
    assert run.read() == b"OK"
    node.disk.cut_power(Random(1))
    assert (node.saved_keys(), node.disk.names()) == ({b"a"}, ["dump.rdb"])
    assert run("LASTSAVE") == node.clock.seconds
    assert node.info("rdb_changes_since_last_save") == b"1"


def test_bgsave_in_a_transaction_saves_all_of_it(node, run):
    for command in "MULTI", "BGSAVE", "SET b 2":
        run(command)
    assert run("EXEC") == [b"Background saving scheduled", b"OK"]
    node.work(1)
    assert node.saved_keys() == {b"a", b"b"}


class Uncommitted(CommitGate):
    def submit(self, effects):
        return 1


def test_the_file_appears_only_when_its_writes_are_committed(node, run):
    node.engine.outbox.gate = Uncommitted()
    run.raw("BGSAVE")
    node.work()
    assert node.saved_keys() is None
    node.engine.outbox.release(1)
    node.work()
    assert node.saved_keys() == {b"a"}


def test_a_save_of_abandoned_writes_ends(node, run):
    node.engine.outbox.gate = Uncommitted()
    run.raw("SAVE")
    node.work()
    node.engine.outbox.abandon()
    node.work(60)
    assert "not committed" in run.read().message
    assert node.disk.names() == []


def test_rules_need_both_time_and_changes(node, run):
    run("CONFIG", "SET", "save", "10 2 100 1")
    node.work(11)
    assert node.saved_keys() is None
    run("SET b 2")
    node.work(1)
    assert node.saved_keys() == {b"a", b"b"}
    run("SET c 3")
    node.work(99)
    assert node.info("rdb_saves") == b"1"
    node.work(2)
    assert node.info("rdb_saves") == b"2"


@pytest.mark.parametrize("rules", ["1", "0 1", "1 -1", "a b"])
def test_bad_rules_are_refused(run, rules):
    assert "Invalid save parameters" in run("CONFIG", "SET", "save", rules).message


def test_without_a_log_the_rules_are_those_of_redis():
    assert SavingNode(False).run("CONFIG GET save")[1] == b"3600 1 300 100 60 10000"
    assert SavingNode(False, save="").run("CONFIG GET save")[1] == b""


def test_a_full_disk_keeps_the_old_file_and_stops_writes_until_there_is_room(node, run):
    run("BGSAVE")
    node.work()
    run("SET b 2")
    run("CONFIG", "SET", "save", "1000 1")
    room, node.disk.capacity = node.disk.capacity, 0
    run.raw("SAVE")
    node.work()
    assert "No space left" in run.read().message
    assert (node.saved_keys(), node.disk.names()) == ({b"a"}, ["dump.rdb"])
    assert node.info("rdb_last_bgsave_status") == b"err"
    assert run("SET c 3").message.startswith("MISCONF")
    assert run("GET a") == b"1"
    assert not node.saver.before_shutdown()
    node.disk.capacity = room
    node.work(6)
    assert run("SET c 3") == b"OK"
    assert node.saved_keys() == {b"a", b"b"}


def test_shutdown_saves_in_place_of_a_running_save(node, run):
    run("BGSAVE")
    run("SET b 2")
    assert node.saver.before_shutdown(True)
    run("SET c 3")
    assert node.saver.before_shutdown()
    node.work()
    assert (node.saved_keys(), node.disk.names()) == ({b"a", b"b", b"c"}, ["dump.rdb"])


def test_shutdown_saves_only_if_it_should(node, run):
    assert node.saver.before_shutdown()
    run("CONFIG", "SET", "save", "1000 1")
    assert node.saver.before_shutdown(False)
    assert node.saver.before_shutdown()
    node.saver.suspend()
    assert node.saver.before_shutdown(True)
    assert node.disk.names() == []


def test_without_a_log_a_node_comes_back_from_the_file_it_saved_on_stopping(tmp_path):
    with start_node(tmp_path, appendonly="no") as server:
        with server.connect() as run:
            run("SET a 1")
            assert run("SAVE") == b"OK"
            run("SET b 2")
        server.process.terminate()
        assert server.process.wait() == 0
        server.start()
        with server.connect() as run:
            assert run("MGET a b") == [b"1", b"2"]
