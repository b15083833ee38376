"""How two nodes prove to each other that they share a key, without sending it.

    dialler: Hello      acceptor: Hello      dialler: Proof      acceptor: Proof

A proof is an HMAC of its sender's role and both hellos, which hold fresh nonces, so it cannot
be replayed or reflected. The dialler goes first, so a scanner gets nothing to guess against. It
gives a proof for each of its keys, and the acceptor answers with the first that it has too.
"""

import hmac
import secrets
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from slotwise.cluster.map import NodeId

# Raise VERSION when the bus gains a message. Nodes talk if each is new enough for the other.
VERSION: Final = 2
OLDEST_VERSION: Final = 2
FRAME_LIMIT: Final = 1024
CONTROL_CHANNEL: Final = "control"

_Line = Annotated[str, Meta(pattern=r"\A[ -~]*\Z", max_length=200)]


class Hello(Struct, frozen=True, tag=True):
    version: int
    oldest_version: int
    node: NodeId
    # Empty from a node that has no cluster yet.
    cluster_id: _Line
    channel: _Line
    nonce: Annotated[bytes, Meta(min_length=16)]


class Proof(Struct, frozen=True, tag=True):
    macs: list[bytes]


# Every version must be able to read it, so its tag never changes.
class Rejection(Struct, frozen=True, tag="Refusal"):
    reason: _Line


_decode: Final = msgspec.msgpack.Decoder(Hello | Proof | Rejection).decode


class Handshake:
    """The dialler names a `channel` and sends `greeting()`; the acceptor names none."""

    def __init__(self, keys: list[bytes], node: str, cluster_id: str, channel: str = "") -> None:
        self.channel = channel
        self.dialled = bool(channel)
        # Set once the peer has proved itself.
        self.peer: Hello | None = None
        self._keys = keys
        self._node = node
        self._cluster_id = cluster_id
        self._claim: Hello | None = None
        self._transcript = b""

    def greeting(self) -> bytes:
        nonce = secrets.token_bytes(16)
        hello = Hello(VERSION, OLDEST_VERSION, self._node, self._cluster_id, self.channel, nonce)
        encoded = msgspec.msgpack.encode(hello)
        self._transcript += encoded
        return encoded

    def step(self, payload: bytes) -> bytes:
        """The answer to a frame, empty if none is due. Raises ValueError to refuse the peer."""
        message = _decode(payload)
        if isinstance(message, Rejection):
            raise ValueError(f"it says that {message.reason}")
        if isinstance(message, Hello) and self._claim is None:
            self._check(message)
            self._claim, self.channel = message, self.channel or message.channel
            self._transcript += payload
            return self._proof() if self.dialled else self.greeting()
        if isinstance(message, Proof) and self._claim is not None:
            self._keys = [key for key in self._keys if self._is_proved(key, message)][:1]
            if not self._keys:
                raise ValueError("the cluster secrets differ, or the passwords where none is set")
            self.peer = self._claim
            return b"" if self.dialled else self._proof()
        raise ValueError("the handshake is out of order")

    def _check(self, hello: Hello) -> None:
        if hello.version < OLDEST_VERSION or hello.oldest_version > VERSION:
            raise ValueError(f"bus versions {hello.version} and {VERSION} are too far apart")
        if self.dialled and hello.channel != self.channel:
            raise ValueError("the channels differ")
        ids = (hello.cluster_id, self._cluster_id)
        if all(ids) and ids[0] != ids[1]:
            raise ValueError("the two nodes belong to different clusters")
        if not all(ids) and hello.channel != CONTROL_CHANNEL:
            raise ValueError("one of the two nodes has no cluster yet")

    def _proof(self) -> bytes:
        return msgspec.msgpack.encode(Proof([self._mac(key, self.dialled) for key in self._keys]))

    def _is_proved(self, key: bytes, proof: Proof) -> bool:
        expected = self._mac(key, not self.dialled)
        return any(hmac.compare_digest(mac, expected) for mac in proof.macs)

    def _mac(self, key: bytes, of_dialler: bool) -> bytes:
        role = b"dialler" if of_dialler else b"acceptor"
        return hmac.digest(key, role + self._transcript, "sha256")


def refusal(reason: str) -> bytes:
    return msgspec.msgpack.encode(Rejection(printable(reason)))


def printable(reason: str) -> str:
    """A decoder's error may quote the peer's bytes, which must be escaped before they are
    logged."""
    return reason.encode("unicode_escape").decode()[:200]
