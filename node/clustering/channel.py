"""Typed messages between nodes, on links that keep their order and may break at any time."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final, Generic, Protocol, TypeVar

import msgspec

from slotwise.cluster.map import Address, Member
from slotwise.node.network.bus.connection import Connection
from slotwise.node.system.scheduler import Scheduler

M = TypeVar("M")

# While a long script runs, messages wait. A peer that sends more than this loses its link.
_MOST_WAITING_BYTES: Final = 256 * 2**20
_MESSAGE_OVERHEAD: Final = 512

_encode: Final[Callable[[object], bytes]] = msgspec.msgpack.Encoder().encode


class CompanionControl(Protocol):
    """The process that vouches for this node while its engine is busy, or a simulation of it."""

    def take(self, connection: Connection, vouch: bytes, interval: float) -> None:
        """It sends that message on the connection once an interval, while a check-in is overdue
        and the engine is at work. Nobody else may send on it. If it cannot, the connection ends."""

    def check_in(self) -> None: ...


class Network(Protocol):
    """The bus, or a simulation of it."""

    cluster_id: str
    node_id: str

    @property
    def companion(self) -> CompanionControl: ...

    def serve(self, channel: str, opened: Callable[[Connection], None]) -> None: ...

    def dial(
        self,
        address: Address,
        channel: str,
        opened: Callable[[Connection], None],
        failed: Callable[[], None],
    ) -> None: ...


def _ignore(*_: object) -> None:
    pass


class PeerLink(Generic[M]):
    """The peer gets a prefix of what is sent. Whoever is handed a link sets its callbacks, which
    run between commands and never after `close`. A power cut or a partition is only silence."""

    def __init__(self, connection: Connection, decode: Callable[[bytes], M], scheduler: Scheduler):
        self.node = connection.node
        self.is_open = True
        self.on_message: Callable[[M], None] = _ignore
        self.on_drained: Callable[[], None] = _ignore
        self.on_closed: Callable[[], None] = _ignore
        self.connection = connection
        self._decode = decode
        self._scheduler = scheduler
        self._waiting_bytes = 0
        connection.on_frame = self._receive
        connection.on_drained = partial(scheduler.soon, self._report_drained)
        connection.on_closed = partial(scheduler.soon, self._report_loss)

    @property
    def backlog(self) -> int:
        """Bytes that the peer has yet to take. The sender must bound them."""
        return self.connection.outlet.backlog

    def send(self, message: M) -> None:
        """Never blocks and never calls back. On a closed link it does nothing."""
        self.connection.send(_encode(message))

    def close(self) -> None:
        """Drops whatever is unsent."""
        self.is_open = False
        self.on_message = self.on_drained = self.on_closed = _ignore
        self.connection.close()

    def _receive(self, payload: bytes) -> None:
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            raise ValueError("too many of its messages wait for a long command to end")
        # One huge value must not leave the next message without room.
        size = min(len(payload), _MOST_WAITING_BYTES // 4) + _MESSAGE_OVERHEAD
        self._waiting_bytes += size
        self._scheduler.soon(_Delivery(self, self._decode(payload), size))

    def deliver(self, message: M, size: int) -> None:
        self._waiting_bytes -= size
        self.on_message(message)

    def _report_drained(self) -> None:
        self.on_drained()

    def _report_loss(self) -> None:
        on_closed = self.on_closed
        self.close()
        on_closed()


class _Delivery(Generic[M]):
    """Compiled, this costs far less than a `partial`."""

    def __init__(self, link: PeerLink[M], message: M, size: int) -> None:
        self._link = link
        self._message = message
        self._size = size

    def __call__(self) -> None:
        self._link.deliver(self._message, self._size)


class Channel(Generic[M]):
    """One feature's links. `kinds` is the type of its messages, usually a union of Structs."""

    def __init__(self, network: Network, scheduler: Scheduler, name: str, kinds: Any) -> None:
        self._network = network
        self._scheduler = scheduler
        self._name = name
        self._decode: Callable[[bytes], M] = msgspec.msgpack.Decoder(kinds).decode

    def serve(self, accepted: Callable[[PeerLink[M]], None]) -> None:
        self._network.serve(self._name, partial(self._open, accepted))

    def dial(
        self, member: Member, opened: Callable[[PeerLink[M]], None], failed: Callable[[], None]
    ) -> None:
        """Calls one of the two within about a node timeout."""

        def check(link: PeerLink[M]) -> None:
            if link.node == member.id:
                opened(link)
            else:
                link.close()
                failed()

        self.dial_address(member.bus, check, failed)

    def dial_address(
        self, address: Address, opened: Callable[[PeerLink[M]], None], failed: Callable[[], None]
    ) -> None:
        """Reaches whichever node answers there."""
        give_up = partial(self._scheduler.soon, failed)
        self._network.dial(address, self._name, partial(self._open, opened), give_up)

    def _open(self, opened: Callable[[PeerLink[M]], None], connection: Connection) -> None:
        self._scheduler.soon(partial(opened, PeerLink(connection, self._decode, self._scheduler)))
