"""A client's connection to a simulated node. No partition stands between the two."""

from collections import deque
from functools import partial

from slotwise.node.wire.interfaces import Outlet
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from tests.support.local import words

# Given in place of a reply when the connection has ended.
HUNG_UP = object()

_LATENCY = 0.0001


class Session(Outlet):
    def __init__(self, machine):
        super().__init__("127.0.0.1:50000", "127.0.0.1:7000")
        self.machine = machine
        self.is_open = machine.process is not None
        self._sim = machine.sim
        self._process = machine.process
        self._client = None
        self._replies = ResponseSplitter()
        self._waiting = deque()
        if self.is_open:
            self._process.sessions[self] = None

    def request(self, parts, answered):
        """`answered` is called later, with the decoded reply, a CommandError or HUNG_UP."""
        self._waiting.append(answered)
        if self.is_open:
            self._tell_node(partial(self._feed, encode_request(words(*parts))))
        else:
            self._sim.after(_LATENCY, self._fail_waiting)

    def hang_up(self):
        if self.is_open:
            self.abort()
            self._tell_node(lambda: self._client and self._client.closed())

    def send(self, data):
        if self.is_open:
            self._sim.after(_LATENCY, partial(self._receive, data))

    def close(self):
        self.abort()
        self._client.closed()

    def abort(self):
        if self.is_open:
            self.is_open = False
            del self._process.sessions[self]
            self._sim.after(_LATENCY, self._fail_waiting)

    def peer_has_left(self):
        return not self.is_open

    def _tell_node(self, action):
        self._sim.after(_LATENCY, partial(self._process.run, action, self))

    def _feed(self, data):
        self._client = self._client or self._process.engine.connect(self)
        self._client.received(data)

    def _receive(self, data):
        self._replies.feed(data)
        while self._waiting and (reply := self._replies.next()) is not None:
            self._waiting.popleft()(decode(reply))

    def _fail_waiting(self):
        while self._waiting:
            self._waiting.popleft()(HUNG_UP)
