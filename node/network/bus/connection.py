"""One connection on the bus: the handshake, then frames for whoever serves its channel."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from slotwise.node.network.bus.frames import FrameReader, frame
from slotwise.node.network.bus.handshake import FRAME_LIMIT, Handshake, printable, refusal
from slotwise.node.wire.interfaces import Outlet, Receiver

DEFAULT_FRAME_LIMIT: Final = 16 * 1024**2


def _ignore(*_: object) -> None:
    pass


@mypyc_attr(allow_interpreted_subclasses=True)
class Connection(Receiver):
    """`opened` gets it once the peer is proved, and sets the `on_` callbacks and the limit.

    An `on_frame` that raises ValueError, as the decoders do, ends the connection.
    """

    def __init__(
        self,
        outlet: Outlet,
        handshake: Handshake,
        opened: Callable[["Connection"], None],
        log_error: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.outlet = outlet
        self.dialled = handshake.dialled
        # The peer's node id, its bus version and the channel; set when it opens.
        self.node = ""
        self.version = 0
        self.channel = ""
        self.frame_limit = FRAME_LIMIT
        self.on_frame: Callable[[bytes], None] = _ignore
        self.on_drained: Callable[[], None] = _ignore
        # Not called after this end's own `close`.
        self.on_closed: Callable[[], None] = _ignore
        self.is_closed = False
        self._handshake = handshake
        self._opened = opened
        self._log_error = log_error
        self._frames = FrameReader()
        if self.dialled:
            self.send(handshake.greeting())

    def send(self, payload: bytes) -> None:
        """Never blocks and never calls back. The sender must bound `outlet.backlog`."""
        self.outlet.send(frame(payload))

    def close(self) -> None:
        """Drops whatever is unsent."""
        self.on_closed = _ignore
        self.outlet.abort()

    def received(self, data: bytes) -> None:
        self._frames.feed(data)
        try:
            while not self.is_closed:
                payload = self._frames.take(self.frame_limit)
                if payload is None:
                    return
                if self.node:
                    self.on_frame(payload)
                else:
                    self._handshake_step(payload)
        except (ValueError, RecursionError) as error:
            if not self.node:
                self.send(refusal(str(error)))
            self._log_error(printable(str(error)))
            self.outlet.abort()

    def drained(self) -> None:
        self.on_drained()

    def closed(self) -> None:
        on_closed, self.is_closed = self.on_closed, True
        # Break the cycle with its owner, as the garbage collector skips old objects.
        self.on_frame = self.on_drained = self.on_closed = self._opened = _ignore
        on_closed()

    def _handshake_step(self, payload: bytes) -> None:
        if answer := self._handshake.step(payload):
            self.send(answer)
        if peer := self._handshake.peer:
            self.node, self.version, self.channel = peer.node, peer.version, peer.channel
            self.frame_limit = DEFAULT_FRAME_LIMIT
            self.on_closed = _ignore
            self._opened(self)
