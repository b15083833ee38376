"""A proxy inside the test process. The test plays the nodes, a reply at a time."""

from msgspec.structs import replace

from slotwise.cluster.changes import TakeOver
from slotwise.cluster.placement import first_map
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Host
from slotwise.node.wire.interfaces import Outlet
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.requests import RequestParser
from slotwise.proxy.build import build_proxy
from slotwise.proxy.upstream import OPEN_LOGIN
from tests.clustering.conftest import member
from tests.support.local import ManualClock, Session, words


class NodeEnd(Outlet):
    """A node's end of one connection. It answers the handshake by itself."""

    def __init__(self, rig, index, receiver):
        super().__init__()
        self.rig = rig
        self.index = index
        self.receiver = receiver
        self.is_open = True
        self.is_private = False
        self.parser = RequestParser()
        self.requests = []

    def send(self, data):
        self.parser.feed(data)

    def abort(self):
        if self.is_open:
            self.is_open = False
            self.receiver.closed()

    def read(self):
        while self.is_open and (args := self.parser.next()):
            if self.index in self.rig.loading:
                self.receiver.received(b"-LOADING wait\r\n")
            elif args[-1] == b"READY" or b"ATTACH" in args:
                self.is_private |= b"PRIVATE" in args
                self.receiver.received(b"+OK\r\n")
            else:
                self.requests.append(b" ".join(args).decode("latin-1"))

    def answer(self, *replies):
        self.receiver.received("".join(f"{reply}\r\n" for reply in replies).encode())
        self.rig.settle()

    def die(self):
        self.abort()
        self.rig.settle()


class Rig:
    """Nodes 0, 1 and 2 are the primaries of 3, 4 and 5."""

    def __init__(self, keeps_order=True):
        self.clock = ManualClock()
        self.ends = []
        self.unreachable = set()
        self.loading = set()
        self._dials = []
        order = "strict" if keeps_order else "per-shard"
        config = Config(proxy_node_listener="outside", pipeline_order=order)
        # The test plays the nodes, so it dials for the pool and gives it the maps.
        proxy = build_proxy(config, self.clock, Host(), lambda *_: None)
        self.engine, self.pool = proxy.engine, proxy.pool
        self.pool.dial = lambda *dial: self._dials.append(dial)
        self.pool.follow(first_map("c" * 40, [member(each) for each in range(6)], 3, 1))

    def connect(self):
        session = Session(self)
        session.client.reroute(OPEN_LOGIN)
        return session

    def send(self, *requests):
        session = self.connect()
        session.write(b"".join(encode_request(words(request)) for request in requests))
        return session

    def settle(self):
        for _ in range(4):
            self.engine.finish_turn()
            self.pool.finish_turn()
            while self._dials:
                self._open(*self._dials.pop(0))
            for end in self.ends:
                end.read()

    def wait(self, seconds):
        while seconds > 0:
            self.clock.seconds += min(seconds, 1.0)
            seconds -= 1.0
            self.settle()

    def busy(self, index):
        """The one open connection to that node that has had requests."""
        (end,) = [end for end in self.ends if end.index == index and end.is_open and end.requests]
        return end

    def sent_to(self, index):
        return [request for end in self.ends if end.index == index for request in end.requests]

    def promote(self, shard, failed=True):
        cluster = self.pool.map
        if failed:
            cluster = cluster.with_member(replace(member(shard), failed=True))
        change = TakeOver.of(cluster.shards[shard], member(shard + 3).id, "a test")
        self.pool.follow(replace(change.apply(cluster), epoch=cluster.epoch + 1))
        self.settle()

    def _open(self, host, port, receiver, opened):
        assert host == "::1"
        if port - 8000 in self.unreachable:
            receiver.closed()
        else:
            self.ends.append(NodeEnd(self, port - 8000, receiver))
            opened(self.ends[-1])
