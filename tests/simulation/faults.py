"""What can go wrong. Each fault strikes one machine, and may return what undoes it."""

from functools import partial

from slotwise.node.clustering.settings import STATE_FILE
from tests.simulation import damage


def kill(sim, machine):
    machine.kill()
    return machine.start


def cut_power(sim, machine):
    machine.cut_power()
    return machine.start


def reboot_at_once(sim, machine):
    """Too quickly for a failover, so a primary returns to replicas that may be ahead of it."""
    machine.cut_power()
    machine.start()


def black_out(sim, machine):
    for each in sim.machines:
        each.cut_power()
        sim.after(sim.random.choice([0.01, 0.3, 2]) * sim.random.random() * sim.timeout, each.start)


def crash_in_disk_work(sim, machine):
    machine.disk.changes_left = sim.random.randrange(12)
    if sim.random.random() < 0.5:
        compact(sim, machine)
    return machine.start


def terminate(sim, machine):
    machine.terminate()
    return machine.start


def freeze(sim, machine):
    machine.freeze()
    return machine.thaw


def work(sim, machine):
    machine.work()
    return machine.thaw


def isolate(sim, machine):
    company = sim.random.sample(sim.machines, sim.random.choice([0, 0, 0, 1]))
    sim.partition([machine, *company])
    return sim.heal


def cut_one_pair(sim, machine):
    sim.partition([machine], [_other(sim, machine)])
    return sim.heal


def cut_one_way(sim, machine):
    others = [each for each in sim.machines if each is not machine]
    order = sim.random.choice([1, -1])
    sim.cuts.update((machine, each)[::order] for each in others)
    return sim.heal


def reset_links(sim, machine):
    for end in list(machine.process.ends) if machine.process else ():
        if sim.random.random() < 0.6:
            end.reset()


def slow_network(sim, machine):
    machine.network_slowness = sim.random.choice([10, 50, 200])
    return partial(setattr, machine, "network_slowness", 1)


def slow_disk(sim, machine):
    machine.disk_slowness = sim.random.choice([10, 50, 400])
    return partial(setattr, machine, "disk_slowness", 1)


def break_disk(sim, machine):
    machine.has_had_disk_faults = True
    if sim.random.random() < 0.5:
        machine.disk.fails_syncs = True
    else:
        machine.disk.capacity = 0
    return partial(_mend_disk, machine)


def compact(sim, machine):
    sim.send(machine, "BGREWRITEAOF")


def fail_over(sim, machine):
    sim.send(_other(sim, machine), "CLUSTER", "FAILOVER", *sim.random.choice([[], ["FORCE"]]))


def lose_disk(sim, machine):
    if not _is_dispensable(sim, machine):
        return None
    machine.lose_files(kept=sim.random.choice([[], [STATE_FILE]]))
    return machine.start


def put_back_old_copy(sim, machine):
    """The copy is taken now, and put back when other faults would be undone."""
    backup, node = machine.disk.contents(), machine.id

    def put_back():
        if machine.id == node and _is_dispensable(sim, machine):
            damage.put_back(machine, backup)
            _restart_after_damage(sim, machine)

    return put_back if _is_dispensable(sim, machine) else None


def shorten_log(sim, machine):
    if _is_dispensable(sim, machine):
        damage.shorten(machine, sim.random.random())
        _restart_after_damage(sim, machine)


# With their weights.
FAULTS = {
    kill: 3,
    cut_power: 2,
    reboot_at_once: 2,
    black_out: 1,
    crash_in_disk_work: 1,
    terminate: 1,
    freeze: 2,
    work: 2,
    isolate: 3,
    cut_one_pair: 2,
    cut_one_way: 1,
    reset_links: 1,
    slow_network: 1,
    slow_disk: 2,
    break_disk: 1,
    compact: 3,
    fail_over: 2,
    lose_disk: 2,
    put_back_old_copy: 3,
    shorten_log: 2,
}


def _restart_after_damage(sim, machine):
    if sim.random.random() < 0.5:
        black_out(sim, machine)
    else:
        machine.start()


def _is_dispensable(sim, machine):
    """Within the promise: another good in-sync copy and a majority of the voters remain."""
    if not (sim.is_settled() and len(sim.map.voters) > 2 and _has_heir(sim, machine)):
        return False
    copies = [sim.machine_of(node) for shard in sim.map.shards for node in shard.nodes]
    are_verified = all(each.cluster.replication.context.is_verified for each in copies)
    return are_verified and all(each.cluster.control.is_saved for each in sim.machines)


def _has_heir(sim, machine):
    """A change that is on its way could still leave this machine as the only one in sync."""
    shard = sim.map.shard_of_node(machine.id)
    if shard is None:
        return True
    is_proposing = sim.machine_of(shard.primary).cluster.replication.role.is_proposing
    return bool(shard.replicas) and not is_proposing


def _other(sim, machine):
    return sim.random.choice([each for each in sim.machines if each is not machine])


def _mend_disk(machine):
    machine.disk.fails_syncs, machine.disk.capacity = False, None
    machine.start()


class Nemesis:
    """Each run has its own mix of faults. Some strike just as the map changes."""

    def __init__(self, sim, count, faults):
        self._sim = sim
        self._left = count
        self._repairs = {}
        self._faults = list(faults)
        # A fault must find requests at every stage, and those through a proxy take longer.
        self._longest_delay = 0.012 if sim.proxies else 0.003
        self._weights = [
            weight * sim.random.choice([0, 1, 1, 3]) + 0.01 for weight in faults.values()
        ]
        sim.map_watchers.append(self._follow_up)

    def rage(self):
        sim = self._sim
        while self._left > 0:
            self._prepare()
            sim.run(sim.random.choice([0.02, 0.2, 0.6, 1.6]) * sim.timeout)
        sim.run(sim.random.choice([0.1, 1.5]) * sim.timeout)

    def repair_all(self):
        for repair in list(self._repairs):
            self._repair(repair)
        for machine in self._sim.machines:
            machine.disk.changes_left = None
            machine.start()

    def _follow_up(self, old, new):
        if old.shards != new.shards and self._sim.random.random() < 0.3:
            self._prepare()

    def _prepare(self):
        if self._left > 0:
            self._left -= 1
            for workload in self._sim.workloads:
                workload.disturb()
            self._lag(self._sim.random.choice(self._sim.machines))
            self._sim.after(self._sim.random.uniform(0, self._longest_delay), self._strike)

    def _lag(self, machine):
        """So that the copies differ as the fault strikes."""
        trait = self._sim.random.choice(["log_slowness", "network_slowness"])
        if getattr(machine, trait) == 1:
            setattr(machine, trait, 15)
            self._sim.after(0.003, partial(setattr, machine, trait, 1))

    def _strike(self):
        sim, random = self._sim, self._sim.random
        (fault,) = random.choices(self._faults, self._weights)
        machine = random.choice(sim.machines)
        if sim.map and random.random() < 0.4:
            machine = sim.machine_of(random.choice(sim.map.shards).primary)
        sim.note(f"FAULT {fault.__name__} {machine}")
        if undo := fault(sim, machine):
            repair = partial(undo)
            self._repairs[repair] = f"{fault.__name__} {machine}"
            lasting = random.choice([0.05, 0.5, 1.5, 3, 5]) * random.uniform(0.7, 1.3)
            sim.after(lasting * sim.timeout, partial(self._repair, repair))

    def _repair(self, repair):
        if name := self._repairs.pop(repair, None):
            self._sim.note(f"UNDO {name}")
            repair()
