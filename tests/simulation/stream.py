"""A client connection over the simulated network, so partitions and resets affect it."""

from slotwise.node.wire.interfaces import NO_RECEIVER, Duplex

CLIENT_CHANNEL = "client"

_ADDRESS = "127.0.0.1:50000"
# A real proxy's sockets probe every 5 seconds. Idle simulated time costs CPU.
_KEEPALIVE_SECONDS = 0.5


class Stream(Duplex):
    """It stands in for `node.wire.link.Link`, on one `network.End`."""

    def __init__(self, end):
        super().__init__(_ADDRESS, _ADDRESS, -1)
        self._end = end
        self._sim = end.process.sim
        self._is_closed = False
        end.on_frame, end.on_closed = self._receive, self._input_ended
        self._sim.after(_KEEPALIVE_SECONDS, self._keep_alive)

    def send(self, data):
        """Sometimes in two pieces, so that a reset can cut a request or a reply short."""
        random = self._sim.random
        cut = random.randint(0, len(data)) if random.random() < 0.3 else 0
        for piece in filter(None, (data[:cut], data[cut:])):
            self._end.send(piece)

    def close(self):
        if not self._is_closed:
            self._end.shut_down()
        self.abort()

    def abort(self):
        if not self._is_closed:
            self._is_closed = True
            self._end.close()
            receiver, self.receiver = self.receiver, NO_RECEIVER
            receiver.closed()

    def peer_has_left(self):
        return not self._end.is_open

    def _receive(self, data):
        if data:
            self.receiver.received(data)

    def _input_ended(self):
        if not self.receiver.input_ended():
            self.abort()

    def _keep_alive(self):
        """A peer that lost power sent no reset. It does when it is back and gets a probe."""
        end = self._end
        if end.is_open:
            if not end.peer.is_open:
                end.send(b"")
            self._sim.after(_KEEPALIVE_SECONDS, self._keep_alive)


def dial(process, address, connected):
    """`connected` gets a Stream, or None."""
    process.network.dial(
        address, CLIENT_CHANNEL, lambda end: connected(Stream(end)), lambda: connected(None)
    )
