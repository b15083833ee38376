"""When a batch is kept open, and when it goes to the log."""

import contextlib
import socket

import pytest

from slotwise.node.storage.segments import Sizes
from slotwise.node.system.disk import RealDisk
from slotwise.node.wire.reactor import Reactor, Watcher
from slotwise.node.wire.reply import encode_request
from tests.support.stored import StoredNode

INCR = encode_request([b"INCR", b"n"])


def new_node(**settings):
    return StoredNode(sizes=Sizes(), **settings).work()


def is_logged_before_the_turn_ends(node, requests):
    end, session = node.writer.end, node.connect()
    for request in requests:
        session.client.received(request)
    is_logged = node.writer.end > end
    node.work()
    return is_logged


def test_a_turn_gathers_only_writes_that_would_wait_for_a_running_sync():
    node = new_node()
    first, second = node.connect(), node.connect()
    first.client.received(INCR)
    assert not node.engine.should_linger()
    node.settle()
    assert not node.engine.should_linger()
    second.client.received(INCR)
    assert node.engine.should_linger()
    node.sync_worker.finish()
    assert not node.engine.should_linger()
    node.work()
    assert (first.read(), second.read()) == (1, 2)


def test_nothing_is_gathered_when_replies_do_not_wait_for_the_disk():
    node = new_node(durability="async")
    node.send("INCR n")
    node.writer.log.sync()
    node.connect().client.received(INCR)
    assert not node.engine.should_linger()


@pytest.mark.parametrize(
    ("is_syncing", "requests", "is_logged"),
    [
        (False, [INCR] * 100, False),
        (False, [INCR] * 300, True),
        (True, [INCR] * 300, False),
        (True, [INCR] * 1100, True),
        (True, [encode_request([b"SET", b"k", bytes(200_000)])], True),
    ],
)
def test_a_batch_is_bounded_but_grows_during_a_sync(is_syncing, requests, is_logged):
    node = new_node()
    if is_syncing:
        node.send("INCR n")
    assert is_logged_before_the_turn_ends(node, requests) == is_logged


@pytest.mark.parametrize("has_endless_input", [False, True])
def test_a_turn_ends_though_the_disk_never_answers(has_endless_input):
    class Reader(Watcher):
        def ready(self, events):
            if not has_endless_input:
                near.recv(1)

    reactor, ends = Reactor(), []
    reactor.should_linger = lambda: True
    reactor.before_sleep.append(lambda: ends.append("ended") or 1.0)
    near, far = socket.socketpair()
    with near, far:
        reactor.watch(near.fileno(), Reader())
        far.send(b"x")
        assert reactor.turn(1.0)
    assert ends == ["ended"]


def test_allocated_room_reads_as_zeros_and_uncached_data_stays(tmp_path):
    with contextlib.closing(RealDisk(tmp_path)) as disk, contextlib.closing(disk.create("f")) as f:
        f.allocate(10_000)
        f.write(5, b"head", b"er")
        f.uncache()
        assert f.read(0, 20_000) == bytes(5) + b"header" + bytes(9989)
