"""A simulated cluster of three shards, and clients that wait for their replies."""

from contextlib import contextmanager, suppress
from itertools import count

from msgspec import DecodeError, msgpack

from slotwise.cluster.slots import key_slot
from slotwise.node.txn.messages import Message
from slotwise.node.wire.responses import decode
from tests.simulation.runs import recording
from tests.simulation.session import HUNG_UP, Session
from tests.simulation.simulation import Simulation
from tests.support.replies import error_of


@contextmanager
def cluster(seed=1, replicas=0, **settings):
    with recording(Simulation(seed, 3, replicas, **{"databases": 3, **settings}).start()) as sim:
        yield sim


def key_on(shard, stem="k"):
    """A key of the first, second or third shard."""
    names = (f"{stem}{number}".encode() for number in count())
    return next(name for name in names if key_slot(name) * 3 // 16384 == shard)


A, B, C = (key_on(shard) for shard in range(3))


class Caller(Session):
    def __init__(self, sim, key=A, reach="ON"):
        super().__init__(sim.primary_of(key))
        self.raw_replies = []
        self._unread = 0
        if reach:
            assert self("CLIENT WHOLE-CLUSTER " + reach) == b"OK"

    def post(self, *parts):
        self.request(parts, lambda reply: reply is HUNG_UP and self.raw_replies.append(reply))

    def post_multi(self, *requests):
        for request in [["MULTI"], *requests, ["EXEC"]]:
            self.post(*request)
        self._unread += len(requests) + 1

    @property
    def has_reply(self):
        return len(self.raw_replies) > self._unread

    def read_raw(self):
        self._sim.wait(lambda: self.has_reply, "a reply", step=0.0005)
        reply = self.raw_replies[self._unread]
        del self.raw_replies[: self._unread + 1]
        self._unread = 0
        return reply

    def read(self):
        reply = self.read_raw()
        return reply if reply is HUNG_UP else decode(reply)

    def raw(self, *parts):
        self.post(*parts)
        return self.read_raw()

    def multi(self, *requests):
        self.post_multi(*requests)
        return self.read()

    def __call__(self, *parts):
        self.post(*parts)
        return self.read()

    def _receive(self, data):
        self._replies.feed(data)
        while (reply := self._replies.next()) is not None:
            self.raw_replies.append(reply)
            if self._waiting:
                self._waiting.popleft()


def record_messages(sim, kind=object):
    """From now on, the transactions' messages of this kind that go from one node to another."""
    seen, decode = [], msgpack.Decoder(list[Message]).decode

    def observe(source, target, payload):
        with suppress(DecodeError):
            seen.extend(message for message in decode(payload) if isinstance(message, kind))

    sim.observe_frame = observe
    return seen


def code_of(reply):
    return error_of(reply).split()[0]


def engines(sim):
    return [machine.process.engine for machine in sim.machines if machine.process]


def is_at_rest(sim):
    """No lock, promise or decision is left on any node."""
    nodes = [machine.process for machine in sim.machines if machine.process]
    return all(
        node.cluster.transactions.is_settled
        and not node.engine.space.has_locks
        and not node.engine.space.locked
        and not node.cluster.transactions.participant.locks.waiting
        for node in nodes
    )
