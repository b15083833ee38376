"""The relay between this process, which dials, and a server of this process's own."""

import os
import select
import socket
import struct
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.cluster.slots import key_slot
from slotwise.local.network import RelayNetwork
from slotwise.local.relay_config import CUT
from slotwise.local.view import slot_of
from tests.support.processes import free_port, wait_until

HOST = "127.0.0.1"


class Rig:
    def __init__(self, directory, cleanup):
        self.front = free_port()
        self.dialler = SimpleNamespace(port=1, pid=os.getpid(), is_running=True)
        self.server = SimpleNamespace(port=free_port(), is_running=False)
        self.bystander = SimpleNamespace(port=2)
        self._cleanup = cleanup
        self.listen()
        self._network = cleanup.enter_context(closing(RelayNetwork(HOST, directory / "relay.log")))
        self._network.add(self.server.port, self.front, self.server.port)
        self.heal()

    def listen(self):
        self.listener = self._cleanup.enter_context(socket.create_server((HOST, self.server.port)))
        self.listener.settimeout(30)

    def dial(self):
        return self._cleanup.enter_context(socket.create_connection((HOST, self.front), 30))

    def accept(self):
        """Skips the relay's knocks, which send nothing."""
        while True:
            accepted = self._cleanup.enter_context(self.listener.accept()[0])
            accepted.settimeout(30)
            if accepted.recv(1):
                return accepted

    def connect(self):
        near = self.dial()
        near.sendall(b"!")
        return near, self.accept()

    def separate(self, *side, seconds=CUT, back=None):
        self._network.separate(side, seconds, seconds if back is None else back)
        self._network.update([self.dialler])

    def heal(self):
        self._network.heal()
        self._network.update([self.dialler])

    def is_silent(self, end):
        # The relay confirms each update in a turn of its own, after serving what was ready.
        for _ in range(3):
            self._network.update([self.dialler])
        return not select.select([end], [], [], 0)[0]


@pytest.fixture
def rig(tmp_path):
    with ExitStack() as cleanup:
        yield Rig(tmp_path, cleanup)
    assert (tmp_path / "relay.log").read_text() == ""


def reset(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def test_a_partition_holds_data_and_a_close_until_it_heals(rig):
    near, far = rig.connect()
    rig.separate(rig.dialler)
    near.sendall(b"there")
    far.sendall(b"back")
    far.shutdown(socket.SHUT_WR)
    assert rig.is_silent(near) and rig.is_silent(far)
    rig.heal()
    assert (far.recv(9), near.recv(9), near.recv(9)) == (b"there", b"back", b"")


@pytest.mark.parametrize("is_outgoing", [True, False])
@pytest.mark.parametrize("side", ["dialler", "server"])
def test_a_one_way_partition_holds_one_direction_and_new_dials(rig, side, is_outgoing):
    near, far = rig.connect()
    outgoing, incoming = (CUT, 0) if is_outgoing else (0, CUT)
    rig.separate(getattr(rig, side), seconds=outgoing, back=incoming)
    deaf, mute = (far, near) if (side == "dialler") == is_outgoing else (near, far)
    mute.sendall(b"held")
    deaf.sendall(b"passed")
    assert mute.recv(9) == b"passed" and rig.is_silent(deaf)
    rig.dial().sendall(b"!new")
    rig.heal()
    assert deaf.recv(9) == b"held" and rig.accept().recv(9) == b"new"


def test_a_partition_spares_a_program_that_is_not_the_clusters(rig):
    rig.dialler.is_running = False
    rig.separate(rig.server)
    near, far = rig.connect()
    far.sendall(b"back")
    assert near.recv(9) == b"back"


@pytest.mark.parametrize("side", [["bystander"], ["dialler", "server"]])
def test_a_partition_spares_those_on_one_side(rig, side):
    near, far = rig.connect()
    rig.separate(*(getattr(rig, name) for name in side))
    near.sendall(b"old")
    assert far.recv(9) == b"old"
    assert rig.connect()


def test_a_dial_that_is_given_up_in_a_partition_never_arrives(rig):
    rig.separate(rig.server)
    with rig.dial() as abandoned:
        abandoned.sendall(b"!abandoned")
    patient = rig.dial()
    patient.sendall(b"!patient")
    assert rig.is_silent(patient)
    rig.heal()
    assert rig.accept().recv(99) == b"patient"


def test_a_death_gives_a_reset_and_then_refusals_until_the_server_is_back(rig):
    near, far = rig.connect()
    rig.listener.close()
    reset(far)
    with pytest.raises(ConnectionResetError):
        near.recv(1)
    with pytest.raises(ConnectionRefusedError):
        rig.dial()
    rig.listen()
    assert wait_until(rig.connect)


def test_no_news_of_a_death_crosses_a_partition(rig):
    near, far = rig.connect()
    rig.separate(rig.server)
    rig.listener.close()
    reset(far)
    assert rig.is_silent(near)
    redial = rig.dial()
    assert rig.is_silent(redial)
    rig.heal()
    for end in (near, redial):
        with pytest.raises(ConnectionResetError):
            end.recv(1)


def test_a_delay_applies_each_way(rig):
    near, far = rig.connect()
    rig.separate(rig.server, seconds=0.05)
    for sender, receiver in ((near, far), (far, near)):
        start = time.monotonic()
        sender.sendall(b"slow")
        assert receiver.recv(9) == b"slow"
        assert time.monotonic() - start >= 0.05


def test_it_holds_a_bounded_amount_and_loses_none(rig):
    near, far = rig.connect()
    rig.separate(rig.server)
    data, sent = os.urandom(1 << 25), 0
    while sent < len(data) and select.select([], [near], [], 0.2)[1]:
        sent += near.send(data[sent : sent + (1 << 20)])
    assert sent < len(data)
    rig.heal()
    near.close()
    with far.makefile("rb") as stream:
        assert stream.read() == data[:sent]


@given(st.lists(st.sampled_from([b"{", b"}", b"a", b"\xff"])).map(b"".join))
def test_the_launcher_finds_the_slot_that_nodes_do(key):
    assert slot_of(key) == key_slot(key)
