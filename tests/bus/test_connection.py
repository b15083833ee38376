"""The handshake and framing, over wires in memory."""

import tracemalloc
from random import Random

import msgspec
import pytest

from slotwise.cluster import changes, messages
from slotwise.cluster.delta import difference
from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.placement import first_map
from slotwise.node.network.bus import handshake
from slotwise.node.network.bus.connection import DEFAULT_FRAME_LIMIT, Connection
from slotwise.node.network.bus.frames import frame
from slotwise.node.network.bus.handshake import Handshake, Proof
from slotwise.node.wire.interfaces import Outlet

CLUSTER = "c" * 40
SECRET = b"open sesame"
MISMATCH = "the cluster secrets differ, or the passwords where none is set"


class End(Outlet):
    def __init__(self, node, channel="", secret=SECRET, cluster=CLUSTER):
        super().__init__()
        self.unsent = b""
        self.frames = []
        self.complaints = []
        self.is_open = self.is_aborted = False
        shake = Handshake(secret.split(b"|"), node * 40, cluster, channel)
        self.connection = Connection(self, shake, self.opened, self.complaints.append)

    def send(self, data):
        self.unsent += data

    def abort(self):
        self.is_aborted = True
        self.connection.closed()

    def opened(self, connection):
        self.is_open = True
        connection.on_frame = self.frames.append


def pump(one, other, piece=1000):
    """Carries bytes both ways until there are none. Returns what each end sent."""
    sent = {one: b"", other: b""}
    while one.unsent or other.unsent:
        for source, target in ((one, other), (other, one)):
            data, source.unsent = source.unsent[:piece], source.unsent[piece:]
            sent[source] += data
            target.connection.received(data)
    return sent[one], sent[other]


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_peers_learn_each_others_ids_and_exchange_frames(piece):
    dialler, acceptor = End("a", "log"), End("b")
    assert SECRET not in b"".join(pump(dialler, acceptor, piece))
    assert (dialler.connection.node, acceptor.connection.node) == ("b" * 40, "a" * 40)
    assert acceptor.connection.channel == "log"
    payloads = [b"", b"x" * 5000, b"\0"]
    for payload in payloads:
        dialler.connection.send(payload)
    pump(dialler, acceptor, piece)
    assert acceptor.frames == payloads


@pytest.mark.parametrize(
    ("difference", "reason"),
    [
        ({"secret": b""}, MISMATCH),
        ({"cluster": "d" * 40}, "the two nodes belong to different clusters"),
        ({"cluster": ""}, "one of the two nodes has no cluster yet"),
    ],
)
def test_both_ends_say_why_a_peer_is_refused(difference, reason):
    dialler, acceptor = End("a", "log", **difference), End("b")
    pump(dialler, acceptor)
    assert not dialler.is_open and not acceptor.is_open
    assert acceptor.complaints == [reason]
    assert dialler.complaints == [f"it says that {reason}"]


def test_one_key_in_common_is_enough():
    dialler, acceptor = End("a", "log", secret=b"one|two"), End("b", secret=b"three|two")
    pump(dialler, acceptor)
    assert dialler.is_open and acceptor.is_open


def test_a_blank_node_may_use_the_control_channel():
    dialler, acceptor = End("a", "control", cluster=""), End("b")
    pump(dialler, acceptor)
    assert dialler.is_open and acceptor.is_open


@pytest.mark.parametrize(("oldest", "opens"), [(0, True), (1, False)])
def test_a_newer_node_is_taken_if_it_still_speaks_this_version(oldest, opens):
    version = handshake.VERSION
    hello = handshake.Hello(version + 1, version + oldest, "a" * 40, CLUSTER, "log", bytes(16))
    acceptor = End("b")
    acceptor.connection.received(frame(msgspec.msgpack.encode(hello)))
    assert acceptor.is_aborted != opens


def test_a_recorded_handshake_is_useless_in_either_direction():
    from_dialler, from_acceptor = pump(End("a", "log"), End("b"))
    for end, recording in ((End("b"), from_dialler), (End("a", "log"), from_acceptor)):
        end.connection.received(recording)
        assert end.complaints == [MISMATCH]


def test_a_proof_cannot_be_reflected_or_come_first():
    dialler = End("a", "log")
    pump(dialler, dialler)
    assert dialler.complaints == [MISMATCH]
    acceptor = End("b")
    acceptor.connection.received(frame(msgspec.msgpack.encode(Proof([]))))
    assert acceptor.complaints == ["the handshake is out of order"]


def test_a_frame_over_the_limit_is_refused_from_its_header():
    stranger = End("b")
    stranger.connection.received((handshake.FRAME_LIMIT + 1).to_bytes(4, "big"))
    dialler, acceptor = End("a", "log"), End("b")
    pump(dialler, acceptor)
    acceptor.connection.received((DEFAULT_FRAME_LIMIT + 1).to_bytes(4, "big"))
    assert stranger.is_aborted and acceptor.is_aborted


def mutated(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(data) + 1)
        hostile = [
            b"\xdd\x7f\xff\xff\xff",
            b"\xdb\xff\xff\xff\xff",
            b"\xdf\x10\0\0\0",
            b"\x91" * 900,
        ]
        junk = random.choice([random.randbytes(1), random.randbytes(1), b"", *hostile])
        data[start : start + random.choice([0, 1, 1, 9])] = junk
    return bytes(data)


def test_fuzzed_handshakes_never_open_or_raise():
    random = Random(0)
    recording, _ = pump(End("a", "log"), End("b"))
    for _ in range(3000):
        acceptor = End("b")
        acceptor.connection.received(mutated(random, recording))
        assert not acceptor.is_open
        assert all(line.isascii() and line.isprintable() for line in acceptor.complaints)


def sample_envelopes():
    place = Address("h", 7000)
    members = [Member(digit * 40, place, {"default": place}, "h") for digit in "123"]
    old = first_map(CLUSTER, members, shards=1, replicas=2)
    promote = changes.Promote.of(old.shards[0], members[1].id, "a test")
    samples = [
        messages.Heartbeat(1, True, 2, (1, 2), True, (members[0].id,)),
        messages.Append(messages.LogEntry(1, old)),
        messages.Advanced(difference(old, promote.apply(old))),
        messages.Propose(promote),
        messages.Propose(changes.Join(members[0])),
    ]
    return [messages.Envelope(CLUSTER, message) for message in samples]


def test_fuzzed_messages_decode_or_end_the_connection_in_little_memory():
    random = Random(0)
    decode = msgspec.msgpack.Decoder(messages.Envelope).decode
    samples = [msgspec.msgpack.encode(envelope) for envelope in sample_envelopes()]
    assert list(map(decode, samples)) == sample_envelopes()
    tracemalloc.start()
    try:
        refused = 0
        for _ in range(2000):
            dialler, acceptor = End("a", "control"), End("b")
            pump(dialler, acceptor)
            acceptor.connection.on_frame = decode
            acceptor.connection.received(frame(mutated(random, random.choice(samples))))
            refused += acceptor.is_aborted
        assert tracemalloc.get_traced_memory()[1] < 16 * 1024**2
    finally:
        tracemalloc.stop()
    assert 1000 < refused < 2000


def test_a_map_that_names_a_stranger_is_refused():
    fields = msgspec.msgpack.decode(sample_envelopes()[1].message.entry.map.encode())
    fields["voters"] = ["9" * 40]
    with pytest.raises(ValueError, match="only its members"):
        ClusterMap.decode(msgspec.msgpack.encode(fields))
