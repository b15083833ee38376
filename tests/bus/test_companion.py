"""The companion process, on a link to this test. The test's thread stands in for the engine's."""

import select
import socket
import time

import pytest

from slotwise.cluster.detector import MOST_VOUCHES
from slotwise.node.network.bus.companion import Companion
from slotwise.node.network.bus.connection import Connection
from slotwise.node.network.bus.frames import frame
from slotwise.node.network.bus.handshake import Handshake
from slotwise.node.wire.link import Link
from slotwise.node.wire.reactor import Reactor

INTERVAL = 0.001
VOUCH = b"!"


@pytest.fixture
def linked():
    """The companion, the node's end of the link, and the peer's socket."""
    reactor = Reactor()
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = Link(reactor, socket.create_connection(server.getsockname()))
        peer = server.accept()[0]
    connection = link.receiver = Connection(link, Handshake([b""], "0" * 40, ""), print, print)
    companion = Companion(reactor)
    companion.take(connection, VOUCH, INTERVAL)
    with peer:
        yield companion, connection, peer
    companion._give_up(OSError("the test is over"))


def work_until(peer, count):
    """Without a check-in. Returns what the peer got."""
    received, deadline = b"", time.monotonic() + 30
    while len(received) < count * len(frame(VOUCH)):
        assert time.monotonic() < deadline
        if select.select([peer], [], [], 0)[0]:
            received += peer.recv(len(frame(VOUCH)))
    return received


def is_silent_despite_work(peer):
    end = time.monotonic() + 50 * INTERVAL
    while time.monotonic() < end:
        pass
    return not select.select([peer], [], [], 0)[0]


def test_vouches_run_out_until_the_next_check_in(linked):
    companion, _, peer = linked
    for _ in range(2):
        assert work_until(peer, MOST_VOUCHES) == frame(VOUCH) * MOST_VOUCHES
        assert is_silent_despite_work(peer)
        companion.check_in()


def test_a_thread_that_stays_blocked_gets_no_vouches(linked):
    _, _, peer = linked
    work_until(peer, 1)
    time.sleep(MOST_VOUCHES * INTERVAL)
    work_until(peer, 1)
    assert len(peer.recv(2**16)) < len(frame(VOUCH)) * MOST_VOUCHES / 3


def test_a_link_that_the_node_closes_ends_for_the_peer(linked):
    companion, connection, peer = linked
    connection.close()
    companion.check_in()
    peer.settimeout(30)
    assert len(b"".join(iter(lambda: peer.recv(2**16), b""))) < MOST_VOUCHES * len(frame(VOUCH))
