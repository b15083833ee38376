import pytest

from slotwise.node.engine.interfaces import CommitGate, Observer


class ManualGate(CommitGate):
    def __init__(self):
        self.batches = []

    def submit(self, effects):
        if effects:
            self.batches.append(effects)
        return len(self.batches)


@pytest.fixture
def gate(node):
    node.engine.outbox.gate = ManualGate()
    return node.engine.outbox.gate


def test_a_write_and_a_read_of_it_wait_for_the_commit(node, gate):
    writer, reader = node.connect(), node.connect()
    assert writer.raw("SET k v") is None
    assert reader.raw("GET k") is None
    assert node.connect()("PING") == b"PONG"
    node.engine.outbox.release(1)
    assert (writer.read(), reader.read()) == (b"OK", b"v")
    assert reader("GET k") == b"v"


def test_replies_keep_their_order_across_commits(node, gate, run):
    for request in ("INCR n", "PING", "INCR n", "QUIT"):
        assert run.raw(request) is None
    node.engine.outbox.release(1)
    assert (run.read(), run.read(), run.read_raw()) == (1, b"PONG", None)
    assert not run.is_closed
    node.engine.outbox.release(2)
    assert (run.read(), run.read(), run.is_closed) == (2, b"OK", True)


def test_abandoned_replies_are_never_sent(node, gate):
    writer, bystander = node.connect(), node.connect()
    writer.raw("SET k v")
    node.engine.outbox.abandon()
    assert writer.is_closed and writer.read_raw() is None
    assert bystander("PING") == b"PONG"


def test_a_transaction_is_one_batch_of_absolute_effects(node, gate, run):
    run.write(b"MULTI\r\nSELECT 2\r\nSET a 1 EX 10\r\nGET a\r\nDEL none\r\nEXPIRE a 20\r\nEXEC\r\n")
    assert gate.batches == [
        [2, [b"SET", b"a", b"1", b"PXAT", b"1800000010000"], [b"PEXPIREAT", b"a", b"1800000020000"]]
    ]


def test_a_message_published_with_a_write_waits_for_it(node, gate, run):
    listener = node.connect()
    listener("SUBSCRIBE news")
    run.write(b"SET k v\r\nPUBLISH news k\r\n")
    assert listener.read_raw() is None
    node.engine.outbox.release(1)
    assert listener.read() == [b"message", b"news", b"k"]


def test_a_refusal_in_the_middle_of_a_command_does_not_let_its_reply_out(node, gate, run):
    class FailingDisk(Observer):
        def ran(self, client, command, args, seconds):
            if command.name == "set":
                node.engine.outbox.refuse_held("MISCONF")

    run.raw("SET a 1")
    node.engine.dispatcher.add_observer(FailingDisk())
    run.write(b"EVAL \"redis.call('SET', 'b', 1) return 7\" 0\r\n")
    assert run.is_closed and run.read_raw() is None
