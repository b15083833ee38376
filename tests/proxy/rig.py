"""A real proxy before a simulated cluster of three shards, and clients that wait for replies."""

from contextlib import contextmanager

from tests.proxy.support import key_on
from tests.simulation.proxies import ProxyMachine, ProxySession
from tests.simulation.runs import recording
from tests.simulation.session import HUNG_UP
from tests.simulation.simulation import Simulation

A, B, C = (key_on(shard).encode() for shard in range(3))


class ProxyCaller(ProxySession):
    def __init__(self, proxy):
        super().__init__(proxy)
        self.replies = []

    def post(self, *requests):
        """Each is a string or a list of words. They leave as one pipeline."""
        for request in requests:
            self.request([request] if isinstance(request, str) else request, self.replies.append)
        return self

    def read(self):
        self._sim.wait(lambda: self.replies, "a reply", step=0.0005)
        return self.replies.pop(0)

    def pipeline(self, *requests):
        self.post(*requests)
        return [self.read() for _ in requests]

    def multi(self, *requests):
        return self.pipeline("MULTI", *requests, "EXEC")[-1]

    def __call__(self, *parts):
        return self.post(parts).read()

    def is_cut(self):
        return self("PING") is HUNG_UP


class Rig:
    def __init__(self, sim, **settings):
        self.sim = sim
        self.proxy = ProxyMachine(sim, **settings)
        self.proxy.start()
        sim.wait(self.is_ready, "the proxy's streams")

    @property
    def pool(self):
        return self.proxy.process.services.pool

    def is_ready(self):
        return self.pool.shards and all(stream.is_open for stream in self.pool.shards)

    def connect(self):
        caller = ProxyCaller(self.proxy)
        assert caller("PING") == b"PONG"
        return caller

    def node(self, key):
        return self.sim.primary_of(key).process

    def read(self, key, command="GET"):
        """Past the proxy."""
        return self.sim.read(key, command, key)

    def cut_replies(self, *keys):
        """These keys' primaries run what the proxy sends, and it hears nothing."""
        self.sim.cuts.update((self.sim.primary_of(key), self.proxy) for key in keys)

    def cut_requests(self, *keys):
        self.sim.cuts.update((self.proxy, self.sim.primary_of(key)) for key in keys)

    def break_stream(self, key):
        """What is on its way, in either direction, is lost."""
        primary = self.sim.primary_of(key)
        for end in list(self.proxy.process.ends):
            if end.dialled and end.peer.process.machine is primary:
                end._in_flight.clear()
                end.peer._in_flight.clear()
                end.reset()


@contextmanager
def simulated(replicas=0, proxy=None, **settings):
    with recording(Simulation(1, 3, replicas, **{"databases": 3, **settings}).start()) as sim:
        yield Rig(sim, **proxy or {})
