"""The wrapper between an engine and a client, with no sockets."""

import ssl

import pytest

from slotwise.node.config.settings import Config
from slotwise.node.network.tls import handshakes
from slotwise.node.network.tls.contexts import TlsContext
from slotwise.node.network.tls.settings import Purpose
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.interfaces import Duplex, Receiver
from slotwise.node.wire.reply import encode_request
from tests.support.local import LocalNode
from tests.tls.conftest import Authority


class Wire(Duplex):
    def __init__(self):
        super().__init__("127.0.0.1:50000", "127.0.0.1:6379", 7)
        self.sent = ssl.MemoryBIO()
        self.is_open = True
        self.is_stuck = False

    def send(self, data):
        self.sent.write(data)
        if self.is_stuck:
            self.backlog += len(data)

    def close(self):
        self.abort()

    def abort(self):
        if self.is_open:
            self.is_open = False
            self.receiver.closed()


class Server:
    def __init__(self, authority, purpose=Purpose.SERVE_CLIENTS, **settings):
        self.node = LocalNode()
        self.context = TlsContext(Config(**authority.settings | settings), purpose)
        self.handshakes = handshakes.Handshakes(self.node.engine.scheduler)

    def accept(self):
        wire = Wire()
        self.handshakes.accept(self.context, self._welcome, wire)
        return wire

    def settle(self):
        self.node.settle()

    def _welcome(self, link):
        link.receiver = self.node.engine.connect(link)


class Client:
    def __init__(self, server, context, piece=2**16):
        self.server, self.wire, self.piece = server, server.accept(), piece
        self.output = ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.wire.sent, self.output, server_hostname="localhost")

    def flush(self):
        while self.output.pending and self.wire.is_open:
            self.wire.receiver.received(self.output.read(self.piece))
            self.server.settle()

    def write(self, *args):
        for _ in range(4):
            try:
                self.tls.write(encode_request(list(args)))
                return self.flush()
            except ssl.SSLWantReadError:
                self.flush()
        pytest.fail("the handshake does not end")

    def __call__(self, *args):
        self.write(*args)
        reply = b""
        try:
            while piece := self.tls.read(2**16):
                reply += piece
        except ssl.SSLWantReadError:
            pass
        return reply


@pytest.fixture
def server(authority):
    return Server(authority)


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize(("piece", "size"), [(1, 100), (2**16, 2**20)])
def test_requests_pass_in_pieces_of_any_size(authority, version, piece, size):
    client = Client(Server(authority, tls_protocols=version), authority.client(), piece)
    value = bytes(range(256)) * (size // 256) + b"end"
    assert client(b"ECHO", value) == b"$%d\r\n%s\r\n" % (len(value), value)
    assert client.tls.version() == version
    assert b"addr=127.0.0.1:50000 laddr=127.0.0.1:6379 fd=7 " in client(b"CLIENT", b"INFO")


@pytest.mark.parametrize(
    ("purpose", "rule", "admitted"),
    [
        (Purpose.SERVE_CLIENTS, "yes", {"ours"}),
        (Purpose.SERVE_CLIENTS, "optional", {"ours", "none"}),
        (Purpose.SERVE_CLIENTS, "no", {"ours", "none", "foreign"}),
        (Purpose.SERVE_NODES, "no", {"ours"}),
    ],
)
def test_who_is_admitted(authority, stranger, purpose, rule, admitted):
    server = Server(authority, purpose, tls_auth_clients=rule)
    for name, identity in {"ours": True, "none": None, "foreign": stranger}.items():
        client = Client(server, authority.client(identity))
        if name in admitted:
            assert client(b"PING") == b"+PONG\r\n"
        else:
            with pytest.raises(ssl.SSLError, match="ALERT"):
                client(b"PING")
            assert not client.wire.is_open
    assert server.node.engine.dispatcher.stats.connections == len(admitted)


def test_the_cipher_is_the_chosen_one(authority):
    cipher = "ECDHE-ECDSA-CHACHA20-POLY1305"
    server = Server(authority, tls_protocols="TLSv1.2", tls_ciphers=cipher)
    client = Client(server, authority.client())
    client(b"PING")
    assert client.tls.cipher()[0] == cipher


class Recorder(Receiver):
    def __init__(self):
        self.data, self.is_closed = b"", False

    def received(self, data):
        self.data += data

    def closed(self):
        self.is_closed = True


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_dialler_sends_nothing_to_a_node_of_another_authority(authority, stranger, is_trusted):
    server = Server(authority if is_trusted else stranger, tls_auth_clients="no")
    near, far = Wire(), server.accept()
    tunnel = server.handshakes.connect(TlsContext(Config(**authority.settings), Purpose.DIAL), near)
    tunnel.receiver = recorder = Recorder()
    tunnel.send(b"PING\r\n")
    assert tunnel.backlog == 6
    for source, target in [(near, far), (far, near)] * 3:
        server.settle()
        if source.sent.pending and target.is_open:
            target.receiver.received(source.sent.read())
    assert (recorder.data, recorder.is_closed) == (b"+PONG\r\n" * is_trusted, not is_trusted)
    assert server.node.engine.dispatcher.stats.commands == is_trusted


def test_plain_text_is_refused_and_logged_once_without_its_content(server, caplog):
    for _ in range(3):
        wire = server.accept()
        wire.receiver.received(b"AUTH hunter2\r\n")
        server.settle()
        assert not wire.is_open
    (line,) = caplog.messages
    assert line.startswith("Closing a TLS connection from 127.0.0.1: ")
    assert "hunter2" not in line


def test_a_damaged_record_ends_the_connection(server, authority):
    client = Client(server, authority.client())
    client(b"PING")
    client.tls.write(b"SET key value\r\n")
    record = bytearray(client.output.read())
    record[-1] ^= 1
    client.wire.receiver.received(bytes(record))
    assert not client.wire.is_open
    assert server.node.connect()("DBSIZE") == 0


def test_handshakes_are_bounded_in_number_and_time(authority, monkeypatch):
    monkeypatch.setattr(handshakes, "MOST_HANDSHAKES", 2)
    server = Server(authority)
    client = Client(server, authority.client())
    client(b"PING")
    silent = [server.accept() for _ in range(3)]
    assert [wire.is_open for wire in silent] == [False, True, True]
    server.node.advance(handshakes.HANDSHAKE_SECONDS)
    server.settle()
    assert not any(wire.is_open for wire in silent)
    assert client(b"PING") == b"+PONG\r\n"


def test_a_handshake_that_waits_its_turn_cannot_fill_memory(server):
    wire = server.accept()
    for _ in range(6):
        wire.receiver.received(bytes(2**16))
    assert not wire.is_open


def test_a_crowd_is_signed_for_over_several_turns(server, authority):
    ticks = iter(range(10**6))
    scheduler = Scheduler(lambda: next(ticks) / 1000, lambda: None)
    server.handshakes = handshakes.Handshakes(scheduler)
    crowd = [Client(server, authority.client()) for _ in range(8)]
    for client in crowd:
        with pytest.raises(ssl.SSLWantReadError):
            client.tls.do_handshake()
        client.wire.receiver.received(client.output.read())
    scheduler.run_due(scheduler.now())
    assert 0 < sum(client.wire.sent.pending > 0 for client in crowd) < len(crowd)
    server.settle = lambda: (scheduler.run_due(scheduler.now()), server.node.settle())
    while scheduler.is_due(scheduler.now()):
        server.settle()
    assert all(client(b"PING") == b"+PONG\r\n" for client in crowd)


def test_the_engine_sees_the_backlog(server, authority):
    client, admin = Client(server, authority.client()), server.node.connect()
    client(b"PING")
    client.wire.is_stuck = True
    client.write(b"ECHO", bytes(10_000))
    assert b" omem=%d " % client.wire.backlog in admin("CLIENT LIST")
    client.wire.backlog = 123
    client.wire.receiver.backlog_shrank()
    assert b" omem=123 " in admin("CLIENT LIST")
    client.wire.backlog = 0
    client.wire.receiver.drained()
    assert admin("CLIENT LIST").count(b" omem=0 ") == 2


def test_either_end_can_close(server, authority):
    quitter, leaver = (Client(server, authority.client()) for _ in range(2))
    assert quitter(b"QUIT") == b"+OK\r\n"
    assert quitter.tls.read() == b""
    leaver(b"PING")
    leaver.tls.write(b"SET last words\r\n")
    with pytest.raises(ssl.SSLWantReadError):
        leaver.tls.unwrap()
    leaver.flush()
    assert not quitter.wire.is_open and not leaver.wire.is_open
    assert not server.node.engine.clients
    assert server.node.connect()("GET last") == b"words"


def test_a_renewed_certificate_is_used_once_it_is_whole(tmp_path, stranger):
    authority = Authority(tmp_path)
    server = Server(authority)

    def served():
        client = Client(server, authority.client())
        assert client(b"PING") == b"+PONG\r\n"
        return client.tls.getpeercert()["serialNumber"]

    first = served()
    stranger.leaf.private_key_pem.write_to_path(tmp_path / "other")
    (tmp_path / "other").replace(tmp_path / "key.pem")
    assert served() == first
    authority.issue()
    assert served() != first
