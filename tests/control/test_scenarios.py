"""Forming, failover and joining, each with a bound in simulated time."""

import itertools

import pytest

from slotwise.cluster import changes
from slotwise.cluster.founding import Plan
from tests.support.cluster import serves_every_slot

from .simulator import TIMEOUT, Machine, Process, Simulation


def led_by_a_primary(seed, shards=3, replicas=1):
    """A cluster, and its map's leader, which is also a shard's primary."""
    sim = Simulation(seed, shards, replicas).start()
    leader = sim.leader
    shard = sim.map.shard_of_node(leader.id)
    if shard.primary != leader.id:
        decide(sim, leader, changes.HandOver.of(shard, leader.id, "a test"))
    sim.run(sim.random.uniform(1, 2))
    return sim, leader


def decide(sim, machine, change):
    outcomes = []
    machine.control.propose(change, outcomes.append)
    sim.wait(lambda: outcomes)
    return outcomes[0]


def another_primary(sim):
    return next(sim.machine(s.primary) for s in sim.map.shards if s.primary != sim.leader.id)


def failover_time(sim, victim):
    others = [machine.control for machine in sim.machines if machine is not victim]
    shard_id = sim.map.shard_of_node(victim.id).id
    return sim.wait(lambda: all(each.map.shard(shard_id).primary != victim.id for each in others))


def primaries(sim):
    return [(shard.primary, shard.term) for shard in sim.map.shards]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_forms_in_any_start_order(order):
    sim = Simulation(0, shards=3, replicas=0)
    for index in order:
        sim.run(3)
        assert not sim.history
        sim.machines[index].start()
    assert sim.wait(sim.is_settled) < 0.2
    assert serves_every_slot(sim.map)


@pytest.mark.parametrize("hosts", [2, 3, 6])
def test_copies_of_a_shard_go_on_different_hosts(hosts):
    cluster = Simulation(0, shards=3, replicas=1, hosts=hosts, seeds=2).start().map
    for shard in cluster.shards:
        assert len({cluster.members[node].host for node in shard.nodes}) == 2


def test_nodes_with_different_plans_say_so_and_wait():
    sim = Simulation(0, shards=2, replicas=0)
    sim.machines[0].start()
    sim.plan = Plan(sim.plan.seeds, shards=1, replicas=1)
    sim.machines[1].start()
    sim.run(3)
    assert not sim.history
    assert sum("wants 1 shards, 1 replicas each" in line for line in sim.log) == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(3, 1), (1, 2)])
@pytest.mark.parametrize(("fault", "bound"), [("kill", 0.08), ("freeze", TIMEOUT + 0.1)])
def test_failover_of_a_primary_that_also_leads_the_map(seed, shape, fault, bound):
    sim, victim = led_by_a_primary(seed, *shape)
    getattr(victim, fault)()
    assert failover_time(sim, victim) < bound
    assert sum("was promoted: primary" in line for line in sim.log) == 1


@pytest.mark.parametrize(("fault", "bound"), [("kill", 0.03), ("freeze", TIMEOUT + 0.02)])
def test_failover_of_another_primary(fault, bound):
    sim, _ = led_by_a_primary(0)
    victim = another_primary(sim)
    getattr(victim, fault)()
    assert failover_time(sim, victim) < bound


def test_every_primary_may_die_at_once():
    sim = Simulation(0, shards=3, replicas=1).start()
    dead = {shard.primary for shard in sim.map.shards}
    for node in dead:
        sim.machine(node).kill()
    assert sim.wait(lambda: not dead & {shard.primary for shard in sim.map.shards}) < 0.1


def test_a_stale_replica_is_promoted_only_by_a_takeover():
    sim = Simulation(0, shards=3, replicas=1).start()
    shard = sim.map.shards[0]
    primary, replica = map(sim.machine, shard.nodes)
    decide(sim, primary, changes.DropInSync.of(shard, replica.id, "a test"))
    primary.kill()
    sim.run(5)
    assert [sim.map.is_up(each) for each in sim.map.shards] == [False, True, True]
    refused = decide(sim, replica, changes.HandOver.of(sim.map.shards[0], replica.id, "a test"))
    assert refused.shards[0].primary == primary.id
    taken = decide(sim, replica, changes.TakeOver.of(refused.shards[0], replica.id, "a test"))
    assert taken.shards[0].in_sync == (replica.id,)
    assert serves_every_slot(taken)


def test_a_restarted_primary_gets_a_new_term_before_it_is_current():
    sim = Simulation(0, shards=3, replicas=0).start()
    victim = another_primary(sim)
    term = sim.map.shard_of_node(victim.id).term
    victim.kill()
    sim.log.clear()
    victim.start()
    assert sim.wait(lambda: victim.control.is_current) < 0.1
    assert victim.control.map.shard_of_node(victim.id).term == term + 1
    [claim] = [line for line in sim.log if "Primary of" in line]
    assert f"term {term + 1}," in claim


@pytest.mark.parametrize("index", range(3))
def test_a_wiped_seed_takes_its_old_place_as_a_replica(index):
    sim = Simulation(index, shards=1, replicas=2).start()
    victim = sim.machines[index]
    old_id = victim.id
    victim.kill()
    victim.wipe()
    victim.move()
    victim.start()
    sim.wait(lambda: victim.id in sim.map.voters)
    (shard,) = sim.map.shards
    assert victim.id in shard.replicas
    assert victim.id not in shard.in_sync
    assert old_id not in sim.map.members


def test_a_wiped_first_seed_waits_while_the_others_are_down():
    sim = Simulation(0, shards=1, replicas=2).start()
    for machine in sim.machines:
        machine.kill()
    sim.machines[0].wipe()
    sim.machines[0].start()
    sim.run(20)
    assert sim.machines[0].control.map is None
    sim.start()


def test_a_shards_only_disk_may_turn_up_again():
    sim = Simulation(0, shards=3, replicas=0).start()
    victim = sim.machines[1]
    victim.kill()
    disk = victim.disk
    victim.wipe()
    sim.start().run(5)
    assert not serves_every_slot(sim.map)
    victim.kill()
    victim.disk = disk
    victim.start()
    sim.wait(
        lambda: serves_every_slot(sim.map) and len(sim.map.members) == len(sim.map.voters) == 3
    )


def test_comes_back_when_every_address_has_changed():
    sim = Simulation(0, shards=3, replicas=1, seeds=2).start()
    sim.run(1)
    for machine in sim.machines:
        machine.kill(resets=False)
        machine.move()
    started = sim.now
    sim.start()
    assert sim.now - started < 0.5
    assert [sim.map.members[m.id].bus for m in sim.machines] == [m.address for m in sim.machines]


def test_a_later_node_joins_as_a_spare_and_succeeds_a_dead_voter():
    sim = Simulation(0, shards=3, replicas=0).start()
    spare = Machine(sim, "spare", "elsewhere")
    sim.machines.append(spare)
    sim.start()
    assert sim.map.shard_of_node(spare.id) is None
    assert spare.id not in sim.map.voters
    sim.machines[0].kill()
    sim.wait(lambda: spare.id in sim.map.voters)
    assert len(sim.map.voters) == 3


def test_a_spare_stands_in_for_a_replica_that_stays_away():
    sim = Simulation(0, shards=2, replicas=1, spares=1).start()
    shard, spare = sim.map.shards[1], sim.machines[-1]
    sim.machine(shard.replicas[0]).kill()
    assert sim.wait(lambda: spare.id in sim.map.shards[1].replicas) > 5 * TIMEOUT
    assert spare.id not in sim.map.shards[1].in_sync


def test_a_node_without_a_majority_says_what_it_waits_for():
    sim = Simulation(0, shards=3, replicas=0).start()
    for machine in sim.machines:
        machine.kill()
    sim.machines[0].start()
    sim.run(10)
    assert sum("waits for a majority of the voters" in line for line in sim.log) == 1


def test_a_forgotten_leader_leaves_and_stays_out():
    sim = Simulation(0, shards=1, replicas=3).start()
    leader = sim.leader
    decide(sim, leader, changes.Forget(leader.id))
    sim.run(3)
    leader.kill()
    leader.start()
    sim.run(10)
    assert leader.id not in sim.map.members
    assert len(sim.map.voters) == 3


@pytest.mark.parametrize("leads", [False, True])
def test_endless_work_holds_off_failover_for_sixty_timeouts(leads):
    sim, leader = led_by_a_primary(0)
    victim = leader if leads else another_primary(sim)
    victim.work()
    sim.run(60 * TIMEOUT)
    assert sim.map.shard_of_node(victim.id).primary == victim.id
    assert failover_time(sim, victim) < 1.3 * TIMEOUT


@pytest.mark.parametrize(
    ("fault", "seconds"), [("kill", 0.1), ("freeze", TIMEOUT + 0.1), ("partition", TIMEOUT + 0.1)]
)
@pytest.mark.parametrize("leads", [False, True])
def test_a_busy_node_that_fails_is_replaced_as_soon_as_any_other(leads, fault, seconds):
    sim, leader = led_by_a_primary(0)
    victim = leader if leads else another_primary(sim)
    victim.work()
    sim.run(3 * TIMEOUT)
    sim.partition([victim]) if fault == "partition" else getattr(victim, fault)()
    assert failover_time(sim, victim) < seconds


def test_nodes_that_get_no_vouches_learn_from_the_leader_who_is_busy():
    sim = Simulation(0, 5, 1).start()
    sim.run(TIMEOUT)
    busy = sim.leader
    others = [machine for machine in sim.machines if machine is not busy]
    busy.work()
    sim.run(2 * TIMEOUT)
    assert all(machine.control.is_busy(busy.id) for machine in others)
    busy.thaw()
    sim.run(2 * TIMEOUT)
    assert not any(machine.control.is_busy(busy.id) for machine in others)


def test_a_busy_node_whose_link_to_the_leader_breaks_is_not_failed():
    sim, leader = led_by_a_primary(0)
    victim, before = another_primary(sim), sim.map
    victim.work()
    for end in [end for end in victim.process.ends if end.peer.process is leader.process]:
        end.close()
    sim.run(5 * TIMEOUT)
    assert sim.map == before


def test_work_on_any_nodes_at_any_times_fails_nobody():
    sim, _ = led_by_a_primary(0)
    before = sim.map
    for _ in range(200):
        machine = sim.random.choice(sim.machines)
        sim.random.choice([machine.work, machine.thaw])()
        sim.run(sim.random.uniform(0, TIMEOUT))
    assert sim.map == before


def test_a_stall_of_every_node_fails_nobody():
    sim, _ = led_by_a_primary(0)
    before = sim.map
    for machine in sim.machines:
        machine.freeze()
    sim.run(10)
    for machine in sim.machines:
        machine.thaw()
    sim.run(3)
    assert sim.map is before


def test_a_voter_that_was_cut_off_does_not_unseat_the_leader():
    sim, leader = led_by_a_primary(0)
    before = primaries(sim)
    replica = next(v for v in sim.map.voters if sim.map.shard_of_node(v).primary != v)
    sim.partition([sim.machine(replica)])
    sim.run(10)
    sim.cut.clear()
    sim.wait(sim.is_settled)
    assert sim.leader is leader
    assert primaries(sim) == before
    assert sum("Elected" in line for line in sim.log) == 1


def test_two_nodes_say_that_they_cannot_fail_over_but_allow_a_takeover():
    sim = Simulation(0, shards=1, replicas=1).start()
    assert sum("Automatic failover is off" in line for line in sim.log) == 2
    primary, replica = map(sim.machine, sim.map.shards[0].nodes)
    primary.kill()
    sim.run(5)
    assert sim.map.shards[0].primary == primary.id
    assert replica.control.force_takeover(
        changes.TakeOver.of(sim.map.shards[0], replica.id, "a test")
    )
    sim.wait(lambda: sim.map.shards[0].primary == replica.id)
    sim.start()
    assert sim.map.shards[0].in_sync == (replica.id,)


def test_traffic_grows_only_linearly_up_to_300_nodes():
    sim = Simulation(0, shards=150, replicas=1, seeds=3).start()
    sim.run(1)
    sim.sent.clear()
    sim.run(1)
    assert sim.sent.total() <= 2 * 5 * 300
    sim.sent.clear()
    victim = another_primary(sim)
    victim.kill()
    assert failover_time(sim, victim) < 0.05
    assert sim.sent["Advanced"] < 300
    assert sim.sent["Committed"] == 0


def count_calls(monkeypatch, name):
    """Returns a list, which gets the machine of each call of that method of a process."""
    callers, method = [], getattr(Process, name)

    def counted(process, argument):
        callers.append(process.machine)
        method(process, argument)

    monkeypatch.setattr(Process, name, counted)
    return callers


def test_many_seeds_that_start_one_by_one_dial_each_other_only_a_few_times(monkeypatch):
    dials, sim = count_calls(monkeypatch, "dial"), Simulation(1, 20, 1)
    for machine in sim.random.sample(sim.machines, 40):
        machine.start()
        sim.run(0.05)
    assert sim.wait(sim.is_settled) < 0.2
    assert len(dials) < 4 * 40**2


def test_a_bystander_saves_a_failover_at_its_next_beat(monkeypatch):
    saves, sim = count_calls(monkeypatch, "save"), Simulation(1, 15, 1).start()
    sim.run(1)
    saves.clear()
    victim = another_primary(sim)
    victim.kill()
    failover_time(sim, victim)
    assert 3 <= len(set(saves)) < 15
    sim.run(TIMEOUT / 2)
    assert all(each.disk.committed == sim.map for each in sim.machines if each is not victim)


def test_many_seeds_that_wait_for_the_last_do_not_all_talk_to_each_other():
    sim, sent = Simulation(1, 20, 1), []
    for machine in sim.machines[:-1]:
        machine.start()
    sim.run(1)
    sim.on_send = sent.append
    sim.run(TIMEOUT)
    assert 40 < len(sent) < 40 * 100
    sim.machines[-1].start()
    assert sim.wait(sim.is_settled) < 0.2


def test_a_blank_node_finds_its_cluster_through_the_one_seed_that_it_can_reach():
    sim = Simulation(1, 10, 1)
    cut_off, friend = sim.machines[-1], sim.machines[11]
    for machine in sim.machines[:-2] + [cut_off]:
        machine.start()
    sim.run(1)
    sim.partition([cut_off], [each for each in sim.machines[:-1] if each is not friend])
    sim.machines[-2].start()
    sim.wait(lambda: cut_off.control.map)
