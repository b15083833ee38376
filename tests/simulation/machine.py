"""A machine with a disk, and each run of the real node on it."""

from collections import deque
from functools import partial
from math import inf

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the tables of commands and settings)
from slotwise.cluster.map import Address, Member
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.replication.context import Pace
from slotwise.node.server.build import Membership, build_node
from slotwise.node.storage.segments import Sizes
from slotwise.node.storage.storage import Files
from slotwise.node.system.disk import Worker
from slotwise.node.system.errors import StartError
from tests.simulation.network import Network
from tests.simulation.stream import CLIENT_CHANNEL, Stream
from tests.support.disk import MemoryDisk, PowerCut

PORT = 7000
BUS_PORT = 17000

# Small enough that a few dozen writes cross segments, fill windows and outrun the retention.
_SIZES = Sizes(
    first_segment=1024,
    smallest_segment=1024,
    largest_segment=4096,
    large_sync=150,
    early_sync=4096,
    backlog=16384,
    retention=256,
)
_PACE = Pace(piece=200, window=600)
_TURN_SECONDS = 0.00005


class _Clock(Clock):
    """Each machine's steady clock has an origin and a rate of its own."""

    def __init__(self, sim):
        self.rate = sim.random.uniform(0.98, 1.02)
        self._origin = sim.random.uniform(0, 1000)
        self._sim = sim

    def wall(self):
        return 1_800_000_000.0 + self._sim.now

    def steady(self):
        return self._origin + self._sim.now * self.rate


class _Worker(Worker):
    """A thread. Other things may happen between its call and the report of it."""

    def __init__(self, process, syncs_log=False):
        self._process = process
        self._syncs_log = syncs_log
        self._waiting = deque()

    def run(self, work, done):
        self._waiting.append((work, done))
        if len(self._waiting) == 1:
            self._later(self._work)

    def run_or_call(self, work, done):
        if self._waiting or self._slowness() > 1 or self._process.sim.random.random() < 0.5:
            self.run(work, done)
            return
        try:
            work()
        except OSError as error:
            done(error)
        else:
            done(None)

    def _slowness(self):
        machine = self._process.machine
        return machine.disk_slowness * (machine.log_slowness if self._syncs_log else 1)

    def _later(self, action):
        process = self._process
        process.after(process.sim.random.uniform(0.0001, 0.001) * self._slowness(), action)

    def _work(self):
        try:
            self._waiting[0][0]()
            report = partial(self._report, None)
        except OSError as error:
            report = partial(self._report, error)
        if self._process.sim.random.random() < 0.2:
            self._later(report)
        else:
            report()

    def _report(self, error):
        _, done = self._waiting.popleft()
        if self._waiting:
            self._later(self._work)
        done(error)


class Process(Host):
    def __init__(self, machine):
        self.machine = machine
        self.sim = machine.sim
        self.id = None
        self.is_alive = True
        self.is_leaving = False
        self.ends = {}
        self.sessions = {}
        self.network = Network(self)
        # While it is frozen or at long work: what it will do afterwards, by source.
        self.backlog = None
        self.is_working = False
        self._clock = _Clock(self.sim)
        self._is_woken = False
        self._turn_at = inf

    def boot(self):
        sim, machine, disk = self.sim, self.machine, self.machine.disk
        seed = sim.random.getrandbits(32)
        files = Files(disk, _Worker(self, syncs_log=True), _Worker(self), _SIZES)
        file = StateFile(disk, _Worker(self))
        state = file.load(sim.random)
        self.id = machine.id = state.node_id
        listeners = {"default": Address(machine.name, PORT)}
        boot = sim.random.randrange(1, 2**62)
        me = Member(self.id, Address(machine.name, BUS_PORT), listeners, machine.name, boot=boot)
        membership = Membership(me, state, file, lambda _: self.network, sim.random, _PACE)
        config = Config(**sim.settings)
        self.services = build_node(config, self._clock, self, files, membership, seed)
        self.engine, self.storage = self.services.engine, self.services.storage
        self.cluster, self.topology = self.services.cluster, self.services.topology
        self.topology.listeners.append(partial(sim.observe_map, self))
        self.network.serve(CLIENT_CHANNEL, self._accept)
        for workload in sim.workloads:
            workload.node_started(self)

    def finish_turn(self):
        """Returns the seconds until the next turn is due."""
        return self.engine.finish_turn()

    def wake(self):
        self._is_woken = True

    def after(self, delay, action):
        self.sim.after(delay, partial(self.run, action))

    def run(self, action, source=None):
        """As the socket loop would: the action, then the end of the turn."""
        if self.backlog is not None:
            self.backlog.setdefault(source, []).append(action)
        elif self.is_alive:
            self.sim.running = self.machine
            try:
                action()
                self._end_turn()
            except PowerCut:
                self.machine.crash()
            except StartError:
                if not self.machine.has_had_disk_faults:
                    raise
                self.machine.kill()

    def _accept(self, end):
        stream = Stream(end)
        stream.receiver = self.engine.connect(stream)

    def _end_turn(self):
        if not self.is_alive:
            return
        self._is_woken = False
        delay = self.finish_turn() / self._clock.rate
        when = self.sim.now + _TURN_SECONDS + (0 if self._is_woken else max(0, delay))
        if when < self._turn_at:
            self._turn_at = when
            self.sim.at(when, partial(self._take_turn, when))

    def _take_turn(self, when):
        if when == self._turn_at:
            self._turn_at = inf
            self.run(self.wake)


class Machine:
    process_type = Process

    def __init__(self, sim, name):
        self.sim = sim
        self.name = name
        self.id = None
        self.disk = MemoryDisk()
        self.process = None
        self.has_power = True
        self.disk_slowness = 1
        self.log_slowness = 1
        self.network_slowness = 1
        self.has_had_disk_faults = False

    def __repr__(self):
        return self.name

    @property
    def cluster(self):
        return self.process.cluster

    def start(self):
        if self.process is None:
            self.has_power = True
            self.sim.retransmit()
            self.process = self.process_type(self)
            self.process.run(self.process.boot)

    def kill(self):
        """kill -9: the kernel resets the connections and keeps the unsynced writes."""
        for end in self._end_process():
            end.close()
        self.disk.kill()

    def cut_power(self, luck=None):
        self.has_power = False
        for end in self._end_process():
            end.vanish()
        self.disk.cut_power(luck or self.sim.random)

    def crash(self):
        self.sim.random.choice([self.kill, self.cut_power])()

    def terminate(self):
        """SIGTERM."""
        if process := self.process:
            process.is_leaving = True
            stop = partial(process.after, 0, self.kill)
            close = partial(process.storage.close, lambda error: stop())
            process.run(partial(process.cluster.replication.leave, close))

    def lose_files(self, kept=()):
        self.kill()
        self.disk = MemoryDisk({name: self.disk.contents()[name] for name in kept})

    def freeze(self):
        if process := self.process:
            process.is_working = False
            if process.backlog is None:
                process.backlog = {}

    def work(self):
        """One long command, until `thaw`. Only the companion runs meanwhile."""
        if (process := self.process) and process.backlog is None:
            process.backlog, process.is_working = {}, True
            process.network.companion.watch()

    def thaw(self):
        """Sockets that became ready meanwhile are served in any order."""
        process = self.process
        if process and process.backlog is not None:
            process.is_working = False
            sources, process.backlog = list(process.backlog.items()), None
            self.sim.random.shuffle(sources)
            for source, actions in sources:
                for action in actions:
                    process.run(action, source)

    def _end_process(self):
        process, self.process = self.process, None
        if process is None:
            return []
        process.is_alive, process.backlog = False, None
        for session in list(process.sessions):
            session.abort()
        return list(process.ends)
