"""`auto-balance`. BALANCING_SEEDS=first:end runs more seeds under random faults."""

import os
from contextlib import contextmanager

import pytest

from slotwise.cluster.orders import AutoBalance
from slotwise.cluster.slots import key_slot
from tests.simulation.appends import KEYS, Appends
from tests.simulation.balancing import INTERVAL, SETTINGS, TAGS, HotTags
from tests.simulation.faults import FAULTS, Nemesis
from tests.simulation.moving import is_at_rest, slots_of
from tests.simulation.runs import recording
from tests.simulation.simulation import Simulation
from tests.watching.scene import Scene, node_id

SEEDS = range(*map(int, os.environ.get("BALANCING_SEEDS", "0:2").split(":")))


@contextmanager
def loaded(keys=TAGS * 4, replicas=0, seed=1, **settings):
    with recording(Simulation(seed, 3, replicas, **SETTINGS | settings)) as sim:
        load = HotTags(sim, keys)
        sim.start()
        load.start()
        yield sim, load


def decisions(sim):
    return [line.partition("Auto-balance ")[2] for line in sim.log if "Auto-balance" in line]


def leader_of(sim):
    return sim.machine_of(sim.machines[-1].cluster.control.leader)


def test_hot_tags_spread_and_then_rest():
    with loaded() as (sim, load):
        for tag in TAGS:
            sim.read(tag, "SET", tag, tag)
        sim.run(15 * INTERVAL)
        assert load.spread() == [10, 10, 10] and len(load.orders) == 1
        assert [sim.read(tag, "GET", tag) for tag in TAGS] == TAGS
        *_, found, moved, rests = (line for line in decisions(sim) if "waits" not in line)
        assert found == "finds shares of 100%, 0%, 0%, and will measure again"
        assert moved.startswith("moves 20 slots") and moved.endswith("become 33%, 33%, 33%")
        assert rests == "finds no shard overloaded"


def test_while_it_is_off_nothing_is_measured():
    with loaded(auto_balance="off") as (sim, load):
        sim.run(5 * INTERVAL)
        assert not decisions(sim) and not load.orders
        for machine in sim.machines:
            sim.ask(machine, "CONFIG SET auto-balance load")
        sim.wait(lambda: all(each.process.services.profiler.running for each in sim.machines))
        for machine in sim.machines:
            sim.ask(machine, "CONFIG SET auto-balance off")
        sim.run(0.005)
        assert not any(each.process.engine.dispatcher.is_observed() for each in sim.machines)


def test_one_hot_key_is_named_once_and_stays():
    with loaded(TAGS[:1] * 120) as (sim, load):
        sim.run(10 * INTERVAL)
        assert not load.orders
        assert sum(f"too heavy for a shard: {key_slot(TAGS[0])}" in each for each in sim.log) == 1


def test_a_burst_moves_nothing():
    with loaded() as (sim, load):
        sim.wait(lambda: "will measure again" in "".join(decisions(sim)))
        load.stop()
        sim.run(5 * INTERVAL)
        assert not load.orders


def test_it_waits_while_a_replica_is_down_and_goes_on_under_a_new_leader():
    with loaded(replicas=1) as (sim, load):
        victim = leader_of(sim)
        victim.kill()
        sim.run(10 * INTERVAL)
        assert not load.orders and decisions(sim)[-1].endswith("is down")
        victim.start()
        sim.wait(lambda: load.orders and is_at_rest(sim))
        assert load.spread() == [10, 10, 10]


def test_an_order_applies_only_to_the_healthy_map_that_was_measured():
    scene = Scene()
    order = AutoBalance({node_id(1): slots_of(TAGS[0])}, epoch=scene.map.epoch)
    assert not order.is_settled(scene.map) and order.apply(scene.map).moves
    assert AutoBalance(order.gains, epoch=scene.map.epoch + 1).is_settled(scene.map)
    for degraded in Scene().fail(4), Scene().drop(4):
        result = order.apply(degraded.map)
        assert not result.moves and order.is_settled(result)


def test_memory_spreads_but_not_past_maxmemory():
    with loaded([], auto_balance="off") as (sim, load):
        for tag in TAGS:
            sim.read(tag, "SET", tag, bytes(4000))
        full = sim.machine_of(sim.map.shards[2].primary)
        sim.ask(full, "CONFIG SET maxmemory 1")
        sim.ask(leader_of(sim), "CONFIG SET auto-balance memory")
        sim.wait(lambda: load.orders and is_at_rest(sim))
        sim.run(5 * INTERVAL)
        load.keys = TAGS
        assert load.spread() == [15, 15, 0] and len(load.orders) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_under_random_faults_no_write_is_lost_and_the_load_spreads(seed):
    with loaded([*TAGS, *KEYS] * 4, replicas=1, seed=seed) as (sim, load):
        appends, nemesis = Appends(sim), Nemesis(sim, 4, FAULTS)
        appends.start()
        sim.run(sim.random.uniform(0, 4 * INTERVAL))
        nemesis.rage()
        appends.stop()
        nemesis.repair_all()
        appends.drain()
        sim.converge()
        sim.wait(lambda: max(load.spread()) <= 14, "the load to spread", step=0.01)
        load.stop()
        load.drain()
        sim.converge()
        load.check()
        appends.check()
