"""An engine inside the test process, with a clock that the test moves."""

from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.server.build import build_node
from slotwise.node.wire.inline import split_words
from slotwise.node.wire.interfaces import Outlet
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode


def words(*parts):
    """One string is split as redis-cli would split it; several are one argument each."""
    if len(parts) == 1 and isinstance(parts[0], str):
        return split_words(parts[0].encode())
    return [part if isinstance(part, bytes) else str(part).encode() for part in parts]


class ManualClock(Clock):
    def __init__(self, seconds=1_800_000_000.0):
        self.seconds = seconds

    def wall(self):
        return self.seconds

    def steady(self):
        return self.seconds


class Session(Outlet):
    """A connection to a LocalNode."""

    def __init__(self, node, peer="127.0.0.1:50000"):
        super().__init__(peer, "127.0.0.1:6379")
        self.node = node
        self.is_closed = False
        self.has_left = False
        self._replies = ResponseSplitter()
        self.client = node.engine.connect(self)

    def send(self, data):
        self._replies.feed(data)

    def close(self):
        self.abort()

    def abort(self):
        self.is_closed = True
        self.client.closed()

    def peer_has_left(self):
        return self.has_left

    def write(self, data):
        self.client.received(data)
        self.node.settle()

    def read_raw(self):
        """The next reply as it was sent, or None if there is none yet."""
        return self._replies.next()

    def read(self):
        reply = self.read_raw()
        assert reply is not None, "no reply"
        return decode(reply)

    def raw(self, *parts):
        self.write(encode_request(words(*parts)))
        return self.read_raw()

    def __call__(self, *parts):
        """Run a command and decode its reply. An error comes back as a CommandError."""
        self.write(encode_request(words(*parts)))
        return self.read()


class LocalNode:
    def __init__(self, clock=None, files=None, config=None, host=None, **settings):
        self.clock = clock or ManualClock()
        config = config or Config(**settings)
        self.services = build_node(config, self.clock, host or Host(), files, seed=1)
        self.engine = self.services.engine

    def connect(self):
        return Session(self)

    def settle(self):
        while self.engine.finish_turn() <= 0:
            pass

    def advance(self, seconds):
        self.clock.seconds += seconds
        self.settle()
