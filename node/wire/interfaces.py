"""The interfaces between a connection and code that does no I/O: `Outlet` and `Receiver`."""

from typing import Final

from mypy_extensions import i64, mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class Outlet:
    """The sending side of a connection. This base class discards what is sent."""

    def __init__(self, peer: str = "", local: str = "") -> None:
        self.peer = peer
        self.local = local
        # Bytes accepted by `send` that the peer has not taken. The sender must bound it.
        self.backlog: i64 = 0

    def send(self, data: bytes) -> None:
        pass

    def close(self) -> None:
        """End the connection once the backlog is sent."""

    def abort(self) -> None:
        """End the connection now."""

    def peer_has_left(self) -> bool:
        """Whether the peer has hung up, even if no event has said so yet."""
        return False


@mypyc_attr(allow_interpreted_subclasses=True)
class Receiver:
    """The callbacks for a connection's events. This base class ignores them."""

    def received(self, data: bytes) -> None:
        pass

    def is_behind(self) -> bool:
        """Backpressure: True if enough input is queued for its next turn, which is scheduled."""
        return False

    def backlog_shrank(self) -> None:
        """Some of the backlog has been sent, but not all."""

    def drained(self) -> None:
        """The backlog has been sent."""

    def input_ended(self) -> bool:
        """The peer will send no more. Return True to close the connection later yourself."""
        return False

    def closed(self) -> None:
        """Called once, however the connection ended; never from inside `Outlet.send`."""


NO_RECEIVER: Final = Receiver()


@mypyc_attr(allow_interpreted_subclasses=True)
class Duplex(Outlet):
    """A connection on a socket, plain or encrypted. Set `receiver` before the loop's next turn."""

    def __init__(self, peer: str, local: str, descriptor: int) -> None:
        super().__init__(peer, local)
        self.descriptor = descriptor
        self.receiver = NO_RECEIVER
