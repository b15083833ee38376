"""How the reader's protocols talk to nodes without doing I/O.

A protocol is a generator. It yields requests, which its driver sends all at once, and receives
their replies. An empty list waits for a moment. A driver keeps one connection to each place.
"""

from collections.abc import Generator
from typing import Final, NamedTuple, TypeVar

from msgspec import msgpack

from slotwise.cluster.map import Address
from slotwise.node.wire.errors import CommandError

T = TypeVar("T")

PAUSE_SECONDS: Final = 0.05

_LASTING: Final = ("NOPERM", "NOAUTH", "WRONGPASS", "DENIED", "NOLOG", "ERR unknown")


class Request(NamedTuple):
    # None is the address that the user gave.
    place: Address | None
    args: list[bytes]
    # The shard whose primary it is for, if any.
    shard: str = ""


# A reply is a decoded value or a CommandError, which also stands for a failed connection.
Steps = Generator[list[Request], list[object], T]


class Failure(Exception):
    def __init__(self, place: Address | None, message: str) -> None:
        super().__init__(f"{place}: {message}" if place else message)
        self.message = message
        # Whether trying again is useless.
        self.is_lasting = message.startswith(_LASTING)


def checked(request: Request, reply: object) -> object:
    if isinstance(reply, CommandError):
        raise Failure(request.place, reply.message)
    return reply


def unpacked(request: Request, reply: object, kind: type[T]) -> T:
    data = checked(request, reply)
    if not isinstance(data, bytes):
        raise Failure(request.place, "an answer is out of order")
    return msgpack.decode(data, type=kind)
