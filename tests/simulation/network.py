"""A bus that behaves as TCP does: in order, waiting out a partition, and reset by a dead peer."""

from collections import deque
from functools import partial

from slotwise.cluster.detector import MOST_VOUCHES
from slotwise.node.network.bus.connection import Connection
from slotwise.node.wire.interfaces import Outlet

_SOCKET_BUFFER = 4096
_HANG_UP = None


def _ignore(*_):
    pass


class End(Connection):
    """One end of a connection. It stands in for a real one."""

    def __init__(self, process, node, channel, dialled):
        self.process = process
        self.node = node or ""
        self.channel = channel
        self.dialled = dialled
        self.outlet = Outlet()
        self.peer = None
        self.is_open = True
        self.on_frame = self.on_drained = self.on_closed = _ignore
        self._sim = process.sim
        self._in_flight = deque()
        self._unsent = 0
        self._is_moving = False
        process.ends[self] = None

    @property
    def backlog(self):
        return self.outlet.backlog

    def send(self, payload):
        if self.is_open:
            self._count_unsent(len(payload))
            self._sim.observe_frame(self.process.machine, self.peer.process.machine, payload)
            self._transmit(payload)

    def close(self):
        """Some of what is in flight may be lost."""
        if self.is_open:
            self.vanish()
            self._transmit(_HANG_UP)

    def shut_down(self):
        """What is in flight arrives first."""
        if self.is_open:
            self.is_open = False
            self.process.ends.pop(self, None)
            self._transmit(_HANG_UP)

    def vanish(self):
        self.is_open = False
        self.process.ends.pop(self, None)
        while self._in_flight and self._sim.random.random() < 0.3:
            self._in_flight.pop()

    def reset(self):
        """By something between the two ends."""
        self.close()
        self.process.run(self.on_closed, self)

    def move(self):
        sim = self._sim
        self._is_moving = True
        sim.after(sim.latency(self.process.machine, self.peer.process.machine), self._arrive)

    def _count_unsent(self, change):
        self._unsent += change
        self.outlet.backlog = max(0, self._unsent - _SOCKET_BUFFER)

    def _transmit(self, payload):
        self._in_flight.append(payload)
        if not self._is_moving:
            self.move()

    def _arrive(self):
        peer, sim = self.peer, self._sim
        if not sim.can_talk(self.process.machine, peer.process.machine, self.channel):
            sim.stalled.append(self)
            return
        self._is_moving = False
        count = sim.random.randint(1, max(1, 2 * len(self._in_flight)))
        payloads = [self._in_flight.popleft() for _ in range(min(count, len(self._in_flight)))]
        if self._in_flight:
            self.move()
        if peer.is_open:
            peer.process.run(partial(peer._receive, payloads), peer)
        elif self.is_open and not peer._in_flight:
            peer._transmit(_HANG_UP)

    def _receive(self, payloads):
        sender = self.peer
        had_backlog = sender._unsent > _SOCKET_BUFFER
        for payload in payloads:
            if not self.is_open:
                return
            if payload is _HANG_UP:
                self.vanish()
                self.on_closed()
            else:
                sender._count_unsent(-len(payload))
                self.on_frame(payload)
        if had_backlog and sender.is_open and not sender.backlog:
            sender.process.after(0, lambda: sender.on_drained())


class Companion:
    """It stands in for `node.bus.companion.Companion` and its process."""

    def __init__(self, process):
        self._process = process
        self._vouches = {}
        self._interval = None
        self._left = MOST_VOUCHES
        self._checked_in_at = process.sim.now
        self._is_looking = False

    def take(self, connection, vouch, interval):
        self._vouches[connection], self._interval = vouch, interval

    def check_in(self):
        self._vouches = {end: vouch for end, vouch in self._vouches.items() if end.is_open}
        self._checked_in_at, self._left = self._process.sim.now, MOST_VOUCHES

    def die(self):
        for end in self._vouches:
            if end.is_open:
                end.reset()

    def watch(self):
        """The engine has begun long work. At other times the companion has nothing to send."""
        if self._interval and not self._is_looking:
            sim, self._is_looking = self._process.sim, True
            sim.at(max(sim.now, self._checked_in_at + 1.5 * self._interval), self._look)

    def _look(self):
        process = self._process
        self._is_looking = process.is_alive and process.is_working and self._left > 0
        if self._is_looking:
            self._left -= 1
            for end, vouch in self._vouches.items():
                end.send(vouch)
            process.sim.after(self._interval, self._look)


class Network:
    """One process's bus."""

    def __init__(self, process):
        self.cluster_id = ""
        self.services = {}
        self.companion = Companion(process)
        self._process = process

    def serve(self, channel, opened):
        self.services[channel] = opened

    def dial(self, address, channel, opened, failed):
        _Dial(self._process, address, channel, opened, failed)


class _Dial:
    """It succeeds once the other process has run and its answer is back."""

    def __init__(self, process, address, channel, opened, failed):
        self._process = process
        self._channel = channel
        self._opened = opened
        self._failed = failed
        self._near = None
        self._is_over = False
        sim = process.sim
        self._machine = sim.machine_at(address)
        sim.after(2 * sim.latency(process.machine, self._machine), self._arrive)
        sim.after(sim.timeout, self._give_up)

    def _arrive(self):
        sim, here, there = self._process.sim, self._process.machine, self._machine
        channel = self._channel
        if not (sim.can_talk(here, there, channel) and sim.can_talk(there, here, channel)):
            return
        if target := there.process:
            target.run(partial(self._accept, target), self)
        else:
            sim.after(sim.latency(there, here), self._give_up)

    def _accept(self, target):
        process = self._process
        opened = target.network.services.get(self._channel)
        if opened is None:
            process.sim.after(0, self._give_up)
        elif process.is_alive and not self._is_over:
            self._near = near = End(process, target.id, self._channel, True)
            far = End(target, process.id, self._channel, False)
            near.peer, far.peer = far, near
            near.on_frame, near.on_closed = self._succeed, self._fail
            far.send(b"")
            opened(far)

    def _succeed(self, _):
        self._is_over = True
        self._near.on_frame = self._near.on_closed = _ignore
        self._opened(self._near)

    def _give_up(self):
        if not self._is_over:
            self._process.run(self._fail, self)

    def _fail(self):
        if not self._is_over:
            self._is_over = True
            if self._near:
                self._near.close()
            self._failed()
