"""One TLS connection: plain bytes on one side, another connection on the other."""

import ssl
from typing import Protocol

from slotwise.node.wire.interfaces import NO_RECEIVER, Duplex, Receiver

_RECORD_SIZE = 16 * 1024
# A memory BIO never shrinks, so large replies pass through it in pieces.
_PIECE_SIZE = 4 * _RECORD_SIZE
_MOST_HANDSHAKE_BYTES = 256 * 1024


class HandshakeOwner(Protocol):
    def schedule(self, tunnel: "Tunnel") -> None:
        """Call its `advance` when there is time for a signature."""

    def established(self, tunnel: "Tunnel") -> None:
        """Comes before any input is passed on."""

    def failed(self, tunnel: "Tunnel", error: Exception) -> None: ...

    def ended(self, tunnel: "Tunnel") -> None: ...


class Tunnel(Duplex):
    """What is sent before the handshake is over waits for it, and counts as backlog."""

    def __init__(self, wire: Duplex, context: ssl.SSLContext, owner: HandshakeOwner) -> None:
        super().__init__(wire.peer, wire.local, wire.descriptor)
        self.is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._wire = wire
        self._owner = owner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, self.is_server)
        self._early = bytearray()
        self._handshake_bytes = 0
        self._has_spoken = False
        self._is_established = False
        self._is_input_over = False
        self._is_closing = False
        self._is_closed = False
        wire.receiver = _WireEvents(self)

    def send(self, data: bytes) -> None:
        if self._is_closing:
            return
        if not self._is_established:
            self._early += data
            self.note_backlog()
            return
        view, sent = memoryview(data), 0
        while sent < len(data):
            try:
                sent += self._tls.write(view[sent : sent + _PIECE_SIZE])
            except ssl.SSLError:
                return  # The read side reports the end.
            self._flush()

    def close(self) -> None:
        if self._is_established and not self._is_closing:
            try:
                self._tls.unwrap()
            except ssl.SSLError:
                pass  # It would wait for the peer's own notice, which nobody needs.
            self._flush()
        self._is_closing = True
        self._wire.close()

    def abort(self) -> None:
        self._wire.abort()

    def peer_has_left(self) -> bool:
        return self._is_input_over or self._wire.peer_has_left()

    def take(self, data: bytes) -> None:
        if self._is_input_over or self._is_closing:
            return
        self._incoming.write(data)
        if not self._is_established:
            # The first request may come in one piece with the end of the handshake.
            if self._handshake_bytes > _MOST_HANDSHAKE_BYTES:
                self._fail(ValueError("its handshake is too long"))
                return
            self._handshake_bytes += len(data)
        if self._has_spoken:
            self.advance()
        else:
            self._owner.schedule(self)

    def advance(self) -> None:
        if self._is_closed:
            return
        if not self._is_established:
            self._shake_hands()
        if self._is_established and not self._is_closing:
            self._pass_on_input()

    def end_input(self) -> bool:
        """Both the peer's notice and the end of its stream lead here."""
        if self._is_input_over or self._is_closing:
            return True
        self._is_input_over = True
        return self._is_established and self.receiver.input_ended()

    def note_backlog(self) -> None:
        self.backlog = self._wire.backlog + len(self._early)

    def wire_closed(self) -> None:
        self._is_closing = self._is_closed = True
        self.backlog = 0
        self._owner.ended(self)
        receiver, self.receiver = self.receiver, NO_RECEIVER
        receiver.closed()

    def _shake_hands(self) -> None:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            self._flush()
            return
        except ssl.SSLError as error:
            self._fail(error)
            return
        self._is_established = True
        early, self._early = bytes(self._early), bytearray()
        self._flush()
        self.send(early)
        self._owner.established(self)

    def _pass_on_input(self) -> None:
        pieces: list[bytes] = []
        try:
            is_over = self._decrypt(pieces)
        except ssl.SSLError as error:
            self._fail(error)
            return
        self._flush()
        if pieces:
            self.receiver.received(b"".join(pieces))
        if is_over and not self.end_input():
            self.abort()

    def _decrypt(self, pieces: list[bytes]) -> bool:
        """Returns whether the peer has given notice that it sends no more."""
        try:
            while self._incoming.pending:
                if not (piece := self._tls.read(_RECORD_SIZE)):
                    return True
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        return False

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._has_spoken = True
            self._wire.send(self._outgoing.read())
            self.note_backlog()

    def _fail(self, error: Exception) -> None:
        self._owner.failed(self, error)
        self._flush()  # The alert tells the peer why.
        self.abort()


class _WireEvents(Receiver):
    """Receives the underlying connection's events. It is a separate class since, once compiled,
    Outlet and Receiver cannot share a subclass."""

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    def received(self, data: bytes) -> None:
        self._tunnel.take(data)

    def is_behind(self) -> bool:
        return self._tunnel.receiver.is_behind()

    def backlog_shrank(self) -> None:
        self._tunnel.note_backlog()

    def drained(self) -> None:
        self._tunnel.note_backlog()
        if self._tunnel.backlog == 0:
            self._tunnel.receiver.drained()

    def input_ended(self) -> bool:
        return self._tunnel.end_input()

    def closed(self) -> None:
        self._tunnel.wire_closed()
