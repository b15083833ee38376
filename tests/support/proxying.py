"""What a proxy says to a node before its first request, and a small client of streams."""

from functools import partial

from slotwise.node.access.secret import OPEN_KEY, proxy_proof
from slotwise.node.engine.client import WHOLE
from slotwise.node.network.bus.frames import FrameReader, frame
from slotwise.node.proxied.messages import (
    FRAME_LIMIT,
    Identity,
    Replies,
    Resume,
    Run,
    decode_results,
    encode,
)
from slotwise.node.wire.responses import decode
from slotwise.proxy.session import OPEN_LOGIN
from tests.simulation.session import Session
from tests.support.local import words


def prove(run, key=OPEN_KEY):
    """`run` sends one command and returns its decoded reply."""
    return run("PROXY", "PROVE", proxy_proof(key, run("PROXY", "CHALLENGE", "")))


class StreamClient(Session):
    """Acts as a proxy with one client, on a stream to a simulated node, whatever its role."""

    def __init__(self, machine):
        super().__init__(machine)
        self._frames, self._events = None, []
        assert (prove(self._ask), self._ask("PROXY STREAM")) == (b"OK", b"OK")
        self._frames = FrameReader()
        identity = Identity(1, True, self.peer, self.local, OPEN_LOGIN, 0, False, b"", True, False)
        self._send_batch(Resume(b"test", "", 0, 0), identity)

    def __call__(self, *parts):
        """The decoded reply of a command that runs."""
        (reply,) = self.run(*parts).replies
        return decode(reply)

    def run(self, *parts, reach=WHOLE):
        """The Replies event."""
        self._send_batch(Run(1, 1, [words(*parts)], reach))
        self._sim.wait(lambda: self._events, step=0.0005)
        return self._events.pop()

    def _ask(self, *parts):
        replies = []
        self.request(parts, replies.append)
        return self._sim.wait(lambda: replies, step=0.0005)[0]

    def _send_batch(self, *items):
        self._tell_node(partial(self._feed, frame(encode((0, 0.0, items)))))

    def _receive(self, data):
        if self._frames is None:
            super()._receive(data)
            return
        self._frames.feed(data)
        while (payload := self._frames.take(FRAME_LIMIT)) is not None:
            self._events += [each for each in decode_results(payload)[-1] if type(each) is Replies]
