"""Seeded mixes of every fault. SIMULATION_SEEDS=first:end runs other seeds."""

import itertools
import os
from random import Random

import pytest

from slotwise.cluster import changes
from slotwise.cluster.placement import voter_target

from .simulator import Simulation

SEEDS = range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:60").split(":")))
SHAPES = [(1, 2, 0), (3, 0, 0), (2, 1, 0), (2, 1, 1), (3, 1, 0), (3, 1, 1)]


def propose_something(sim, machine):
    """What replication would ask for."""
    if not machine.process or machine.process.backlog is not None or not machine.control.is_current:
        return
    shard = machine.control.map.shard_of_node(machine.id)
    if shard and shard.primary == machine.id and shard.replicas:
        kind = sim.random.choice([changes.AddInSync] * 3 + [changes.DropInSync, changes.HandOver])
        change = kind.of(shard, sim.random.choice(shard.replicas), "a test")
        machine.control.propose(change, lambda cluster: None)


def may_wipe(sim):
    """One lost disk at a time: no consensus survives losing a majority's."""
    ids = {machine.id for machine in sim.machines}
    known = [machine.disk.committed for machine in sim.machines]
    return all(known) and all(set(m.members) == ids and len(m.voters) >= 3 for m in known)


def inject(sim):
    random = sim.random
    machine = random.choice(sim.machines)
    leaders = [m for m in sim.machines if m.process and m.control.leader == m.id]
    if leaders and random.random() < 0.3:
        machine = leaders[0]
    match random.randrange(14):
        case 0 | 1:
            machine.kill(resets=random.random() < 0.7)
        case 2:
            machine.kill()
            machine.move()
            machine.start()
        case 3 if may_wipe(sim) and sim.is_settled():
            machine.kill()
            machine.wipe()
        case 4:
            random.choice([machine.freeze, machine.work])()
            sim.after(random.uniform(0, 2), machine.thaw)
        case 5:
            sim.partition(random.sample(sim.machines, random.randint(1, 2)))
        case 6:
            sim.partition([machine], [random.choice(sim.machines)])
        case 7:
            sim.cut.clear()
        case 8:
            sim.slowness = random.choice([1, 1, 10, 40])
        case 9 | 10:
            for each in sim.machines:
                propose_something(sim, each)
        case _:
            for each in random.sample(sim.machines, 3):
                each.start()


def check_history(history):
    for epoch, new in history.items():
        if old := history.get(epoch - 1):
            assert len(set(old.voters) ^ set(new.voters)) <= 1
            for before, after in zip(old.shards, new.shards, strict=True):
                if after.primary != before.primary and after.version == before.version + 1:
                    assert after.primary in before.in_sync
    for old, new in itertools.pairwise(history[epoch] for epoch in sorted(history)):
        for before, after in zip(old.shards, new.shards, strict=True):
            assert after.primary in after.in_sync
            assert after.term >= before.term + (after.primary != before.primary)


def run_seed(seed):
    sim = Simulation(seed, *Random(seed).choice(SHAPES))
    for machine in sim.machines:
        sim.after(sim.random.uniform(0, 0.2), machine.start)
    for _ in range(60):
        sim.run(sim.random.choice([0.001, 0.004, 0.02, 0.1, 0.6]) * sim.random.uniform(0, 2))
        if any(machine.process for machine in sim.machines):
            inject(sim)
    sim.cut.clear()
    sim.slowness = 1
    for machine in sim.machines:
        machine.start()
    sim.run(3)
    voters = voter_target(len(sim.machines))
    sim.wait(lambda: sim.is_settled() and len(sim.map.voters) == voters)
    check_history(sim.history)
    return sim


@pytest.mark.parametrize("seed", SEEDS)
def test_one_history_and_recovery_once_the_faults_stop(seed):
    sim = run_seed(seed)
    living = {machine.id for machine in sim.machines}
    sim.wait(lambda: all(sim.map.is_up(s) for s in sim.map.shards if living & set(s.in_sync)))


def test_a_seed_replays_exactly():
    assert run_seed(1).log == run_seed(1).log
