"""Runs the real control plane on a simulated clock, network and disk. One seed fixes a run."""

import heapq
import itertools
from collections import Counter
from functools import partial
from random import Random

from slotwise.cluster.control import Control
from slotwise.cluster.detector import BEATS_PER_TIMEOUT, MOST_VOUCHES
from slotwise.cluster.founding import Plan, random_id
from slotwise.cluster.map import Address, Member
from slotwise.cluster.state import SavedState

TIMEOUT = 1.0


class End:
    """One end of a connection. Like TCP, it delivers in order and waits out a partition."""

    def __init__(self, process):
        self.process = process
        self.peer = None
        self.is_open = True
        self.in_flight = []
        process.ends[self] = None

    def send(self, envelope):
        self.process.sim.on_send(envelope)
        self.transmit(lambda: self.peer.process.control.receive(self.peer, envelope))

    def close(self):
        self.transmit(self.peer._hang_up)
        self.is_open = False
        self.process.ends.pop(self, None)

    def _hang_up(self):
        self.is_open = False
        self.process.ends.pop(self, None)
        self.process.control.link_down(self)

    def transmit(self, arrive):
        if self.is_open:
            self.in_flight.append(arrive)
            self.process.sim.after(self.process.sim.latency(), self._deliver_oldest)

    def _deliver_oldest(self):
        sim, target = self.process.sim, self.peer.process
        if not sim.can_talk(self.process.machine, target.machine):
            sim.after(0.3, self._deliver_oldest)
            return
        arrive = self.in_flight.pop(0)
        target.run(lambda: self.peer.is_open and arrive())


class Dial:
    """An attempt to connect. It succeeds once the other process has run and its answer is back."""

    def __init__(self, process, address):
        self.process = process
        self.address = address
        self.near = None
        self.is_over = False
        process.sim.after(3 * process.sim.latency(), self._arrive)
        process.after(TIMEOUT, self._fail)

    def _arrive(self):
        sim = self.process.sim
        machine = sim.resolve(self.address)
        if machine and sim.can_talk(self.process.machine, machine):
            if target := machine.process:
                target.run(lambda: self._accept(target))
            else:
                self.process.after(sim.latency(), self._fail)

    def _accept(self, target):
        if self.process.is_alive and not self.is_over:
            self.near, far = End(self.process), End(target)
            self.near.peer, far.peer = far, self.near
            far.transmit(lambda: self._succeed(target.control.me.id))
            target.control.link_up(far, self.process.control.me.id, None)

    def _succeed(self, node):
        self.is_over = True
        self.process.control.link_up(self.near, node, self.address)

    def _fail(self):
        if not self.is_over:
            self.is_over = True
            if self.near:
                self.near.close()
            self.process.control.dial_failed(self.address)


class Process:
    """One run of a node, and its `World`."""

    def __init__(self, machine):
        self.machine = machine
        self.sim = sim = machine.sim
        self.is_alive = True
        self.backlog = None  # While frozen or at long work: what it will do afterwards.
        self.work = None  # Stands for the long work under way.
        self.watchers = []
        self.ends = {}
        self.timer = None
        self.unsynced = None
        me = Member(
            machine.disk.node_id,
            machine.address,
            {"default": Address(machine.address.host, 7000)},
            machine.host,
            boot=sim.random.randrange(1, 2**62),
        )
        self.control = Control(me, machine.disk, sim.plan, TIMEOUT, self, sim.random)
        self.set_timer(sim.now)

    def run(self, action):
        if self.backlog is not None:
            self.backlog.append(action)
        elif self.is_alive:
            action()

    def after(self, delay, action):
        self.sim.after(delay, lambda: self.run(action))

    def now(self):
        return self.sim.now

    def set_timer(self, when):
        timer = self.timer = object()
        self.after(max(when - self.sim.now, 0), lambda: self.timer is timer and self.control.tick())

    def dial(self, address):
        Dial(self, address)

    def save(self, state):
        self.unsynced = state

        def synced():
            self.machine.disk, self.unsynced = state, None
            self.control.saved()

        self.after(self.sim.disk_latency(), synced)

    def check_in(self, watchers, is_linked):
        self.watchers = [member.id for member in watchers if is_linked(member.id)]

    def vouch(self, work, left=MOST_VOUCHES):
        """As its companion would."""
        sim = self.sim
        if self.is_alive and self.work is work and left:
            for machine in sim.machines:
                target = machine.process
                if target and machine.id in self.watchers and sim.can_talk(self.machine, machine):
                    target.after(sim.latency(), partial(target.control.vouched, self.machine.id))
            sim.after(TIMEOUT / BEATS_PER_TIMEOUT, partial(self.vouch, work, left - 1))

    def map_changed(self, cluster):
        self.sim.check_map(self, cluster)

    def log(self, line):
        self.sim.log.append(f"{self.sim.now:.3f} {self.machine.name}: {line}")


class Machine:
    def __init__(self, sim, name, host):
        self.sim = sim
        self.name = name
        self.host = host
        self.process = None
        self.move()
        self.wipe()

    @property
    def id(self):
        return self.disk.node_id

    @property
    def control(self):
        return self.process.control

    def move(self):
        """A new address; its name follows."""
        self.address = Address(f"ip-{next(self.sim.numbers)}", 17000)

    def wipe(self):
        self.disk = SavedState(random_id(self.sim.random))

    def start(self):
        self.process = self.process or Process(self)

    def kill(self, resets=True):
        """Without resets it is a power cut. A save under way is kept or lost."""
        process, self.process = self.process, None
        if process is None:
            return
        process.is_alive, process.backlog = False, None
        if process.unsynced and self.sim.random.random() < 0.5:
            self.disk = process.unsynced
        for end in list(process.ends) if resets else ():
            end.close()

    def freeze(self):
        if process := self.process:
            process.work = None
            if process.backlog is None:
                process.backlog = []

    def work(self):
        """One long command, until `thaw`."""
        if (process := self.process) and process.backlog is None:
            process.backlog, process.work = [], object()
            self.sim.after(1.5 * TIMEOUT / BEATS_PER_TIMEOUT, partial(process.vouch, process.work))

    def thaw(self):
        if self.process and self.process.backlog is not None:
            self.process.work = None
            backlog, self.process.backlog = self.process.backlog, None
            for action in backlog:
                action()


class Simulation:
    def __init__(self, seed, shards, replicas, spares=0, seeds=None, hosts=None):
        self.random = Random(seed)
        self.now = 0.0
        self.numbers = itertools.count()
        self.log = []
        self.sent = Counter()
        self.cut = set()
        self.slowness = 1
        self.history = {}
        self._events = []
        self.entries = {}
        self._term_owners = {}
        count = shards * (replicas + 1) + spares
        self.machines = [
            Machine(self, f"n{i:03}", f"host{i % (hosts or count)}") for i in range(count)
        ]
        names = tuple(Address(machine.name, 17000) for machine in self.machines[:seeds])
        self.plan = Plan(names, shards, replicas)

    def after(self, delay, action):
        heapq.heappush(self._events, (self.now + delay, next(self.numbers), action))

    def latency(self):
        return self.random.uniform(0.0001, 0.001) * self.slowness

    def disk_latency(self):
        return self.random.uniform(0.001, 0.004) * self.slowness

    def resolve(self, address):
        return next((m for m in self.machines if address.host in (m.name, m.address.host)), None)

    def can_talk(self, one, other):
        return (one.name, other.name) not in self.cut

    def partition(self, side, others=None):
        others = others or [machine for machine in self.machines if machine not in side]
        for one, other in itertools.product(side, others):
            self.cut |= {(one.name, other.name), (other.name, one.name)}

    def on_send(self, envelope):
        message = envelope.message
        self.sent[type(message).__name__] += 1
        if entry := getattr(message, "entry", None):
            assert self.entries.setdefault(entry.stamp, entry) == entry, "two leaders in a term"

    def check_map(self, process, cluster):
        assert self.history.setdefault(cluster.epoch, cluster) == cluster, "two maps of one epoch"
        assert cluster.cluster_id == self.history[min(self.history)].cluster_id, "a second cluster"
        me = process.control.me
        shard = cluster.shard_of_node(me.id)
        if shard and shard.primary == me.id and process.control.is_current:
            owner = self._term_owners.setdefault((shard.id, shard.term), process)
            assert owner is process, "two runs led one shard in one term"

    def run(self, seconds):
        self.run_until(lambda: False, seconds)

    def run_until(self, condition, seconds):
        """How long the condition took to come true, or None."""
        start = self.now
        while not condition():
            if not self._events or self._events[0][0] > start + seconds:
                self.now = start + seconds
                return None
            self.now, _, action = heapq.heappop(self._events)
            action()
        return self.now - start

    def wait(self, condition, seconds=30):
        took = self.run_until(condition, seconds)
        assert took is not None, "\n".join(["it did not happen", *self.log[-60:]])
        return took

    def start(self):
        for machine in self.machines:
            machine.start()
        self.wait(self.is_settled)
        return self

    @property
    def map(self):
        return self.history[max(self.history)]

    @property
    def leader(self):
        return next(m for m in self.machines if m.process and m.control.leader == m.id)

    def machine(self, node_id):
        return next(machine for machine in self.machines if machine.id == node_id)

    def is_settled(self):
        """Every running node is in the map, knows it to be so, and follows one leader."""
        running = [machine.control for machine in self.machines if machine.process]
        first = running[0]
        return (
            first.leader is not None
            and all(each.is_current and each.leader == first.leader for each in reversed(running))
            and all(each.map.epoch == first.map.epoch for each in running)
            and not any(first.map.members[each.me.id].failed for each in running)
        )
