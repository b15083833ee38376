"""Bus traffic and failover time of a large cluster: python -m tests.simulation.scale 300.

Times are simulated: the network and the disks take theirs, and computing takes none. The CPU
column is what the real code took here, on the node that worked hardest.
"""

import argparse
import gc
import statistics
import time
from collections import Counter
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table

from slotwise.cluster.slots import key_slot
from tests.simulation.machine import PORT
from tests.simulation.simulation import Simulation

TIMEOUT = 1.0
SEEDS = 3
IDLE_SECONDS = 2.0
# A failover is counted over this long from the fault, heartbeats included.
WINDOW_SECONDS = 2.0
_HEADER_BYTES = 4


class MeteredSimulation(Simulation):
    def __init__(self, nodes):
        super().__init__(0, nodes // 2, 1, timeout=TIMEOUT)
        self.settings["seeds"] = ",".join(f"{each}:{PORT}" for each in self.machines[:SEEDS])
        self.messages, self.bytes, self.cpu = Counter(), Counter(), Counter()

    def observe_frame(self, source, target, payload):
        for machine in (source, target):
            self.messages[machine] += 1
            self.bytes[machine] += _HEADER_BYTES + len(payload)

    def perform(self, action):
        self.running, started = None, time.thread_time()
        action()
        self.cpu[self.running] += time.thread_time() - started

    @property
    def leader(self):
        leaders = Counter(each.cluster.control.leader for each in self.machines if each.process)
        return self.machine_of(leaders.most_common(1)[0][0])

    def measure(self, seconds, fault=None):
        """The outage if there is a fault, and then rates: sent and received, added together."""
        for counter in (self.messages, self.bytes, self.cpu):
            counter.clear()
        end = self.now + seconds
        outage = fault and fault()
        self.run(end - self.now)
        rates = [
            (statistics.median(counter[each] for each in self.machines), counter[self.leader])
            for counter in (self.messages, self.bytes)
        ]
        busiest = max(self.cpu[each] for each in self.machines)
        return outage, *(count / seconds for pair in rates for count in pair), busiest / seconds

    def outage(self, victim, strike):
        """The seconds from the fault until the victim's shard answers a write."""
        shard = self.map.shard_of_node(victim.id)
        keys = (b"%d" % number for number in range(10**6))
        key = next(each for each in keys if self.map.shard_of_slot(key_slot(each)) == shard)
        # Its replica has then just given a lease, which it must wait out.
        self.read(key, "SET", key, 0)
        started = self.now
        strike()
        self.wait(lambda: self.primary_of(key) is not victim, "a failover", step=0.0005)
        self.read(key, "SET", key, 1)
        return self.now - started

    def restore(self, victim):
        victim.thaw()
        victim.start()
        self.wait(self.is_settled, "the cluster to settle", step=0.05)

    def a_primary(self):
        primaries = [self.machine_of(shard.primary) for shard in self.map.shards]
        return next(each for each in reversed(primaries) if each.id not in self.map.voters)

    def the_leader_as_a_primary(self):
        leader = self.leader
        if self.map.shard_of_node(leader.id).primary != leader.id:
            assert self.ask(leader, "CLUSTER FAILOVER") == b"OK"
            self.wait(
                lambda: leader.cluster.replication.is_leading and self.is_settled(), step=0.05
            )
        return leader


def survey(nodes):
    """By situation: its outage; messages, then bytes, at the median node and the leader; CPU."""
    sim = MeteredSimulation(nodes).start()
    # A new cluster's map changes once more, when it adopts its users.
    sim.run(IDLE_SECONDS)
    rows = {"idle": sim.measure(IDLE_SECONDS)}
    for name, choose, fault in (
        ("a primary is killed", sim.a_primary, "kill"),
        ("a primary is frozen", sim.a_primary, "freeze"),
        ("the leader, a primary too, is killed", sim.the_leader_as_a_primary, "kill"),
    ):
        victim = choose()
        rows[name] = sim.measure(
            WINDOW_SECONDS, partial(sim.outage, victim, getattr(victim, fault))
        )
        sim.restore(victim)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=300)
    nodes = parser.parse_args().nodes
    # A full collection would be charged to whichever node was running.
    gc.disable()
    columns = "outage ms", "messages/s", "at leader", "bytes/s", "at leader", "most CPU"
    table = Table(f"{nodes} nodes", *columns, box=box.MARKDOWN)
    for name, (outage, *rates, cpu) in survey(nodes).items():
        shown = f"{outage * 1000:.0f}" if outage else ""
        table.add_row(name, shown, *(f"{rate:,.0f}" for rate in rates), f"{cpu:.1%}")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
