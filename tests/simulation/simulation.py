"""A cluster of real nodes on a simulated clock, network and disks. One seed fixes a run."""

import heapq
import itertools
from random import Random

from slotwise.cluster.slots import key_slot
from slotwise.node.wire.errors import CommandError
from tests.simulation.machine import PORT, Machine
from tests.simulation.session import HUNG_UP, Session


class Workload:
    """Clients, and the checks of what they saw. List a new one in `runs.WORKLOADS`."""

    def __init__(self, sim):
        self.sim = sim
        sim.workloads.append(self)

    def node_started(self, process):
        pass

    def start(self):
        pass

    def disturb(self):
        """A fault is about to strike, or the map has changed: put requests in flight."""

    def stop(self):
        """Send nothing more, and give up on what is unanswered."""

    def drain(self):
        """The faults are over: wait for what is in flight, which could still change the copies."""

    def check(self):
        """The cluster has converged."""


class Simulation:
    def __init__(self, seed, shards=1, replicas=2, spares=0, timeout=0.2, **settings):
        self.seed = seed
        self.random = Random(seed)
        self.now = 0.0
        self.timeout = timeout
        self.workloads = []
        # Each is called with the previous map and the new one, when a node first shows it.
        self.map_watchers = []
        self.map = None
        self.log = []
        # The machine whose code is running, for the log.
        self.running = None
        # Pairs of machines, of which the first cannot reach the second; a channel may follow.
        self.cuts = set()
        self.stalled = []
        count = shards * (replicas + 1) + spares
        self.machines = [Machine(self, f"n{index}") for index in range(count)]
        # Each `proxies.ProxyMachine` adds itself.
        self.proxies = []
        self.settings = {
            "cluster_enabled": "yes",
            "seeds": ",".join(f"{machine.name}:{PORT}" for machine in self.machines),
            "shards": shards,
            "replicas": replicas,
            "cluster_node_timeout": round(timeout * 1000),
            "databases": 1,
            "enable_debug_command": "yes",
            **settings,
        }
        self._events = []
        self._numbers = itertools.count()
        self._maps = {}

    def at(self, when, action):
        heapq.heappush(self._events, (when, next(self._numbers), action))

    def after(self, delay, action):
        heapq.heappush(self._events, (self.now + delay, next(self._numbers), action))

    def run(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, action = heapq.heappop(events)
            self.perform(action)
        self.now = end

    def perform(self, action):
        action()

    def observe_frame(self, source, target, payload):
        """One machine has sent this to another."""

    def wait(self, condition, what="the condition", seconds=30, step=0.002):
        """Returns the first true result."""
        deadline = self.now + seconds
        while not (result := condition()):
            assert self.now < deadline, f"timed out waiting for {what}"
            self.run(step)
        return result

    def start(self):
        for machine in self.machines:
            machine.start()
        self.wait(self.is_settled, "the cluster to form")
        return self

    def note(self, line):
        self.log.append(f"{self.now:.4f} {line}")

    def latency(self, source, target):
        slowness = max(source.network_slowness, target.network_slowness)
        return (0.0001 + 0.0005 * self.random.random()) * slowness

    def can_talk(self, source, target, channel):
        is_cut = (source, target) in self.cuts or (source, target, channel) in self.cuts
        return target.has_power and not is_cut

    def partition(self, side, others=None):
        others = others or [machine for machine in self.machines if machine not in side]
        self.cuts.update(itertools.product(side, others), itertools.product(others, side))

    def heal(self):
        self.cuts.clear()
        self.retransmit()

    def retransmit(self):
        stalled, self.stalled = self.stalled, []
        for end in stalled:
            self.after(self.random.uniform(0, self.timeout / 4), end.move)

    def machine_at(self, address):
        return next(each for each in self.machines + self.proxies if each.name == address.host)

    def machine_of(self, node):
        return self.machine_at(self.map.members[node].bus)

    def primary_of(self, key):
        return self.machine_of(self.map.shard_of_slot(key_slot(key)).primary)

    def observe_map(self, process, cluster):
        if cluster is None:
            return
        assert self._maps.setdefault(cluster.epoch, cluster) == cluster, "two maps of one epoch"
        if self.map is None or cluster.epoch > self.map.epoch:
            old, self.map = self.map, cluster
            for watcher in self.map_watchers if old else ():
                watcher(old, cluster)

    def is_settled(self):
        """Every machine runs and has the latest map, in which every copy is in sync."""
        cluster = self.map
        if cluster is None or len(cluster.members) != len(self.machines):
            return False
        for machine in self.machines:
            known = machine.process and machine.process.topology.map
            if not known or known.epoch != cluster.epoch or not machine.cluster.control.leader:
                return False
        return not any(member.failed for member in cluster.members.values()) and all(
            len(shard.in_sync) == len(shard.nodes)
            and self.machine_of(shard.primary).cluster.replication.is_leading
            for shard in cluster.shards
        )

    def send(self, machine, *parts):
        """From a new client. Returns a list, which will get the reply."""
        replies = []
        Session(machine).request(parts, replies.append)
        return replies

    def ask(self, machine, *parts):
        """Runs the simulation until the reply comes."""
        replies = self.send(machine, *parts)
        return self.wait(lambda: replies, f"{machine} to answer {parts}", step=0.0005)[0]

    def read(self, key, *parts):
        """From the key's primary, trying until it answers."""

        def attempt():
            reply = self.ask(self.primary_of(key), *parts)
            return None if reply is HUNG_UP or isinstance(reply, CommandError) else [reply]

        return self.wait(attempt, f"an answer to {parts}")[0]

    def converge(self):
        """With no fault left, the cluster must become whole by itself, with identical copies."""
        self.heal()
        digests = self.wait(self._digests_once_converged, "the cluster to converge", step=0.01)
        assert all(len(copies) == 1 for copies in digests), f"the copies differ: {digests}"

    def _digests_once_converged(self):
        """After a late failover or a late write between two of them, they are taken again."""
        if not self._has_converged():
            return None
        cluster, ends = self.map, self._log_ends()
        digests = [
            {self.ask(self.machine_of(node), "DEBUG DIGEST") for node in shard.nodes}
            for shard in cluster.shards
        ]
        are_answered = all(isinstance(digest, bytes) for copies in digests for digest in copies)
        is_stable = self.map is cluster and self._has_converged() and self._log_ends() == ends
        return digests if are_answered and is_stable else None

    def _log_ends(self):
        return [machine.process.storage.writer.end for machine in self.machines]

    def _has_converged(self):
        # A node that was told to stop, or whose disk had failed, may stop only now.
        for machine in self.machines:
            machine.start()
        if any(machine.process is None or machine.process.is_leaving for machine in self.machines):
            return False

        def positions(node):
            storage = self.machine_of(node).process.storage
            writer = storage.writer
            # Until a node has seen its disk work again, its own effects wait in memory.
            is_well = not storage.is_loading and writer.error is None
            is_ready = is_well and writer.applied == writer.settled == writer.end
            # A transaction's outcome waits there for the next batch.
            is_ready = is_ready and not writer.engine.space.effect_buffer.effects
            return (writer.log.term, writer.end) if is_ready else node

        return self.is_settled() and all(
            len({positions(node) for node in shard.nodes}) == 1 for shard in self.map.shards
        )
