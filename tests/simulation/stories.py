"""Sequences of faults that chance would rarely find. Each aims at the window that one safety rule
closes. They assert nothing themselves: the workload's checks judge them, as in any other run."""

import itertools
from random import Random

from slotwise.node.clustering.settings import STATE_FILE
from slotwise.node.network.bus.handshake import CONTROL_CHANNEL as CONTROL
from slotwise.node.replication.primary import Primary
from tests.simulation import damage
from tests.simulation.appends import KEYS
from tests.simulation.session import Session

REPLICATION = "replication"

# With the shape of the cluster that each needs.
STORIES = []

_MOMENT = 0.006
_STALLED = 2000


def story(replicas, spares):
    return lambda tell: STORIES.append((tell, (1, replicas, spares))) or tell


class _WorstLuck(Random):
    """Nothing unsynced survives a power cut that draws from this."""

    def random(self):
        return 1.0

    def choice(self, options):
        return min(options)


class Stage:
    """A settled shard. `heir` is the replica that a failover prefers, and `other` the last."""

    def __init__(self, sim, appends):
        self.sim = sim
        self._appends = appends
        self.write(sim.primary_of(KEYS[0]), wait=True)
        self.recast()

    @property
    def shard(self):
        return self.sim.map.shards[0]

    def recast(self):
        self.sim.wait(self.sim.is_settled, "the cluster to settle")
        self.primary = self.sim.machine_of(self.shard.primary)
        replicas = [self.sim.machine_of(node) for node in self.shard.in_sync]
        replicas.remove(self.primary)
        self.heir, self.other = replicas[0], replicas[-1]

    def write(self, machine, wait=False):
        replies = []
        self._appends.append(Session(machine), KEYS[0], replies.append)
        if wait:
            self.until(lambda: replies)

    def read(self, machine, as_replica=False):
        session = Session(machine)
        if as_replica:
            session.request(["READONLY"], lambda reply: None)
        self._appends.read(session, KEYS[0], lambda reply: None, as_replica)

    def pause(self, seconds=_MOMENT):
        self.sim.run(seconds)

    def until(self, condition, seconds=1.0, meanwhile=None):
        """A story goes on whether or not it came true."""
        deadline = self.sim.now + seconds
        while not condition() and self.sim.now < deadline:
            if meanwhile:
                meanwhile()
            self.sim.run(_MOMENT if meanwhile else 0.0002)

    def until_leading(self, machine, meanwhile=None):
        self.until(lambda: machine.cluster.replication.is_leading, meanwhile=meanwhile)

    def stall(self, channel, sources, targets=None):
        pairs = itertools.product(sources, targets or self.sim.machines)
        self.sim.cuts.update((source, target, channel) for source, target in pairs)

    def sever(self, channel, machine):
        self.stall(channel, [machine])
        self.stall(channel, self.sim.machines, [machine])

    def reboot(self, machine):
        machine.cut_power(_WorstLuck())
        machine.log_slowness = 1
        machine.start()

    def drop_and_restart(self, replica):
        replica.kill()
        self.write(self.primary, wait=True)
        replica.start()

    def outdate(self, machine, writes=3):
        """Returns a copy of its directory, after writes that the copy lacks."""
        backup = machine.disk.contents()
        for _ in range(writes):
            self.write(self.primary, wait=True)
        return backup

    def fail_over_to_a_disk_after_a_power_cut(self):
        self.primary.kill()
        self.reboot(self.heir)
        self.go_on_alone(self.heir)

    def go_on_alone(self, machine):
        """A restarted in-sync copy has every answered write, so this must lose none."""
        self.until(lambda: isinstance(machine.cluster.replication.role, Primary))
        if machine.id == self.shard.primary:
            self.sim.send(machine, "CLUSTER FAILOVER TAKEOVER")
            self.until_leading(machine)


@story(replicas=1, spares=1)
def a_primary_loses_what_it_had_shipped(stage):
    stage.primary.log_slowness = _STALLED
    stage.write(stage.primary)
    stage.pause()
    stage.reboot(stage.primary)


@story(replicas=1, spares=1)
def a_replica_loses_what_it_had_not_synced(stage):
    stage.heir.log_slowness = _STALLED
    stage.write(stage.primary)
    stage.pause()
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=1, spares=1)
def a_replica_restarts_with_unsynced_pages(stage):
    stage.heir.log_slowness = _STALLED
    stage.write(stage.primary)
    stage.pause()
    stage.heir.kill()
    stage.heir.log_slowness = 1
    stage.heir.start()
    stage.pause(0.05)
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=1, spares=1)
def a_sync_fails_once(stage):
    stage.heir.has_had_disk_faults = stage.heir.disk.fails_syncs = True
    stage.write(stage.primary)
    stage.pause()
    stage.heir.disk.fails_syncs = False
    stage.pause(0.4)
    stage.recast()
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=1, spares=1)
def an_heir_is_read_before_its_log_is_safe(stage):
    stage.heir.log_slowness = _STALLED
    stage.write(stage.primary)
    stage.pause()
    stage.primary.kill()
    stage.pause(0.1)
    stage.read(stage.heir)
    stage.pause()
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=2, spares=0)
def a_replica_holds_a_write_that_the_heir_lacks(stage):
    stage.stall(REPLICATION, [stage.primary], [stage.heir])
    stage.write(stage.primary)
    stage.pause()
    stage.read(stage.other, as_replica=True)
    stage.sim.send(stage.other, "BGREWRITEAOF")
    stage.pause(0.03)
    stage.sever(REPLICATION, stage.other)
    stage.reboot(stage.other)
    stage.pause(0.05)
    stage.read(stage.other, as_replica=True)
    stage.primary.kill()
    stage.until_leading(stage.heir)


@story(replicas=1, spares=1)
def a_write_races_a_replica_into_the_in_sync_set(stage):
    stage.drop_and_restart(stage.heir)
    stage.until(lambda: getattr(stage.primary.cluster.replication.role, "is_proposing", True))
    stage.stall(REPLICATION, [stage.primary])
    stage.write(stage.primary)
    stage.pause(0.02)
    stage.primary.kill()
    stage.until_leading(stage.heir)


@story(replicas=1, spares=1)
def a_returning_replica_is_slow_to_sync(stage):
    stage.drop_and_restart(stage.heir)
    stage.until(lambda: not stage.heir.process.storage.is_loading)
    stage.heir.log_slowness = _STALLED
    stage.pause(0.04)
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=1, spares=1)
def a_returning_replica_syncs_its_backlog_and_no_more(stage):
    primary, heir = stage.primary, stage.heir
    stage.drop_and_restart(heir)
    feeds = getattr(primary.cluster.replication.role, "feeds", {})
    stage.until(lambda: heir.id in feeds and feeds[heir.id].is_streaming)
    stage.stall(REPLICATION, [heir])
    stage.pause(0.01)
    heir.log_slowness = _STALLED
    stage.write(primary, wait=True)
    stage.sim.heal()
    stage.pause(0.08)
    stage.fail_over_to_a_disk_after_a_power_cut()


@story(replicas=2, spares=2)
def a_proposal_arrives_a_term_late(stage):
    sim, primary, heir, other = stage.sim, stage.primary, stage.heir, stage.other
    stage.drop_and_restart(other)
    stage.until(lambda: getattr(other.cluster.replication.role, "is_streaming", False))
    stage.stall(CONTROL, [primary])
    stage.pause()
    stage.sever(REPLICATION, other)
    sim.send(heir, "CLUSTER FAILOVER FORCE")
    stage.until_leading(heir)
    stage.write(heir, wait=True)
    sim.cuts = {cut for cut in sim.cuts if cut[2] != CONTROL}
    sim.retransmit()
    stage.until(lambda: other.id in stage.shard.in_sync, 0.1)
    primary.kill()
    heir.kill()
    stage.pause(0.15)


@story(replicas=1, spares=1)
def only_the_map_loses_touch_with_the_primary(stage):
    stage.sever(CONTROL, stage.primary)
    stage.until_leading(stage.heir, meanwhile=lambda: stage.read(stage.primary))
    stage.write(stage.heir, wait=True)
    stage.read(stage.primary)
    stage.write(stage.primary)
    stage.pause()


@story(replicas=1, spares=1)
def an_acknowledgement_arrives_after_the_failover(stage):
    stage.stall(REPLICATION, [stage.heir])
    stage.sever(CONTROL, stage.primary)
    stage.until_leading(stage.heir)
    stage.write(stage.heir, wait=True)
    stage.read(stage.primary)
    stage.sim.cuts = {cut for cut in stage.sim.cuts if cut[2] != REPLICATION}
    stage.sim.retransmit()
    stage.pause(0.06)


@story(replicas=1, spares=3)
def a_replica_gives_a_lease_and_restarts_as_primary(stage):
    sim, primary, heir = stage.sim, stage.primary, stage.heir
    stage.sever(CONTROL, primary)
    stage.sever(CONTROL, heir)
    stage.until(lambda: all(sim.map.members[each.id].failed for each in (primary, heir)))
    stage.read(primary)
    stage.pause(0.002)
    heir.kill()
    sim.cuts = {cut for cut in sim.cuts if primary in cut}
    stage.sever(REPLICATION, primary)
    heir.start()
    stage.go_on_alone(heir)
    stage.write(heir, wait=True)
    stage.read(primary)
    stage.pause()


@story(replicas=1, spares=3)
def the_heir_has_already_lost_its_disk(stage):
    stage.heir.cut_power()
    stage.heir.lose_files()
    stage.primary.kill()
    stage.pause(0.1)


@story(replicas=1, spares=3)
def the_heir_returns_without_its_log(stage):
    stage.heir.lose_files(kept=[STATE_FILE])
    stage.primary.kill()
    stage.heir.start()
    stage.pause(0.15)


@story(replicas=1, spares=1)
def a_primary_is_cut_off_with_its_client(stage):
    stage.sim.partition([stage.primary])
    stage.write(stage.primary, wait=True)


@story(replicas=2, spares=0)
def a_primary_restarts_out_of_the_maps_reach(stage):
    sim, primary = stage.sim, stage.primary
    primary.log_slowness = _STALLED
    stage.stall(REPLICATION, [primary], [stage.heir])
    stage.write(primary)
    stage.pause()
    stage.sever(CONTROL, primary)
    stage.sever(REPLICATION, stage.other)
    stage.reboot(primary)
    for end in [*stage.heir.process.ends, *stage.other.process.ends]:
        end.reset()
    sim.cuts.remove((primary, stage.heir, REPLICATION))
    sim.retransmit()
    stage.write(primary)
    stage.until(lambda: primary.cluster.replication.context.is_verified)
    sim.cuts = {cut for cut in sim.cuts if cut[2] == CONTROL}
    sim.retransmit()
    stage.write(primary, wait=True)


@story(replicas=1, spares=3)
def a_primary_returns_with_a_shorter_log_before_its_replica(stage):
    stage.outdate(stage.primary)
    stage.heir.kill()
    damage.shorten(stage.primary, 0.5)
    stage.primary.start()
    stage.until_leading(stage.primary)
    stage.read(stage.primary)


@story(replicas=2, spares=2)
def an_old_copy_of_a_replica_is_promoted(stage):
    damage.put_back(stage.heir, stage.outdate(stage.heir))
    stage.primary.kill()
    stage.other.kill()
    stage.heir.start()
    stage.until_leading(stage.heir)
    stage.read(stage.heir)


@story(replicas=1, spares=3)
def an_old_copy_is_promoted_while_it_catches_up(stage):
    damage.put_back(stage.heir, stage.outdate(stage.heir, writes=40))
    stage.primary.kill()
    stage.primary.start()
    stage.heir.start()
    stage.until(lambda: getattr(stage.heir.cluster.replication.role, "is_streaming", False))
    stage.stall(REPLICATION, [stage.heir])
    stage.pause()
    stage.primary.kill()
    stage.until_leading(stage.heir)


@story(replicas=1, spares=3)
def the_only_in_sync_copy_is_put_back(stage):
    backup = stage.outdate(stage.primary)
    stage.heir.kill()
    stage.until(lambda: len(stage.shard.in_sync) == 1)
    damage.put_back(stage.primary, backup)
    stage.heir.start()
    stage.until(lambda: not stage.sim.map.members[stage.heir.id].failed)


@story(replicas=1, spares=3)
def the_only_in_sync_copy_returns_without_its_log(stage):
    stage.heir.kill()
    stage.until(lambda: len(stage.shard.in_sync) == 1)
    stage.primary.lose_files(kept=[STATE_FILE])
    stage.primary.start()
    stage.until_leading(stage.primary)
    stage.read(stage.primary)
    stage.heir.start()
    stage.until(lambda: stage.heir.process.topology.map)
    stage.sim.send(stage.heir, "CLUSTER FAILOVER TAKEOVER")
    stage.until_leading(stage.heir)


@story(replicas=1, spares=3)
def the_only_in_sync_copy_is_put_back_and_returns_first(stage):
    backup = stage.outdate(stage.primary)
    stage.heir.kill()
    stage.until(lambda: len(stage.shard.in_sync) == 1)
    damage.put_back(stage.primary, backup)
    stage.primary.start()
    stage.until_leading(stage.primary)
    stage.read(stage.primary)
