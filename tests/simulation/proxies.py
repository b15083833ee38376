"""Real proxies on simulated machines, and their clients' connections."""

from collections import deque

from slotwise.cluster.map import DEFAULT_LISTENER, Address
from slotwise.node.config.settings import Config
from slotwise.node.wire.interfaces import Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from slotwise.proxy.build import build_proxy, welcome
from tests.simulation.machine import PORT, Machine, Process
from tests.simulation.session import HUNG_UP
from tests.simulation.stream import CLIENT_CHANNEL, Stream, dial
from tests.support.local import words


class _ProxyProcess(Process):
    """The counterpart of `proxy.server.Proxy`."""

    def boot(self):
        settings = self.sim.settings
        shared = {name: settings[name] for name in ("seeds", "databases")}
        config = Config(**shared, **self.machine.settings)
        self.services = build_proxy(config, self._clock, self, self._connect, self.sim.random)
        self.network.serve(CLIENT_CHANNEL, self._accept)

    def finish_turn(self):
        return min(self.services.engine.finish_turn(), self.services.pool.finish_turn())

    def _accept(self, end):
        welcome(self.services, DEFAULT_LISTENER, False, Stream(end))

    def _connect(self, host, port, connected):
        dial(self, Address(host, port), connected)


class _ClientProcess(Process):
    """It only owns the clients' ends of their connections."""

    def boot(self):
        pass

    def _end_turn(self):
        pass


class _ClientMachine(Machine):
    process_type = _ClientProcess


class ProxyMachine(Machine):
    """Its clients are on another machine, `clients`, which never fails."""

    process_type = _ProxyProcess

    def __init__(self, sim, **settings):
        super().__init__(sim, f"p{len(sim.proxies)}")
        self.settings = settings
        self.clients = _ClientMachine(sim, f"clients of {self.name}")
        self.clients.start()
        sim.proxies.append(self)


class ProxySession(Receiver):
    """A client's connection to a proxy, used like a `session.Session`."""

    def __init__(self, proxy):
        self.is_open = True
        self._sim = proxy.sim
        self._stream = None
        self._unsent = b""
        self._replies = ResponseSplitter()
        self._waiting = deque()
        dial(proxy.clients.process, Address(proxy.name, PORT), self._connected)

    def request(self, parts, answered):
        """Requests that are made at one instant leave in one write."""
        self._waiting.append(answered)
        if not self._unsent:
            self._sim.after(0, self._flush)
        self._unsent += encode_request(words(*parts))

    def hang_up(self):
        if self._stream:
            self._stream.abort()
        else:
            self.closed()

    def received(self, data):
        self._replies.feed(data)
        while self._waiting and (reply := self._replies.next()) is not None:
            self._waiting.popleft()(decode(reply))

    def closed(self):
        self.is_open = False
        self._sim.after(0, self._flush)

    def _connected(self, stream):
        if stream is None:
            self.closed()
        elif self.is_open:
            self._stream, stream.receiver = stream, self
            self._flush()
        else:
            stream.abort()

    def _flush(self):
        if not self.is_open:
            self._unsent = b""
            while self._waiting:
                self._waiting.popleft()(HUNG_UP)
        elif self._stream:
            unsent, self._unsent = self._unsent, b""
            self._stream.send(unsent)
