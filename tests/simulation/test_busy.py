"""Whoever waits for a busy node keeps waiting, and whoever waits for a frozen one does not."""

import pytest

from slotwise.node.replication.context import Pace
from tests.txn.harness import A, B, Caller, cluster

# Longer than any other patience, such as a transaction's.
LONG_SECONDS = 7


@pytest.fixture
def sim():
    with cluster(replicas=1, databases=1) as sim:
        sim.run(sim.timeout)
        yield sim


def copies_of(sim, key):
    primary = sim.primary_of(key)
    (replica,) = sim.map.shard_of_node(primary.id).replicas
    return {"primary": primary, "replica": sim.machine_of(replica)}


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("role", ["primary", "replica"])
def test_a_transaction_waits_for_a_busy_copy_of_another_shard(sim, role, is_linked):
    caller, busy, before = Caller(sim), copies_of(sim, B)[role], sim.map
    if is_linked:
        caller("MSET", A, 0, B, 0)
    busy.work()
    caller.post("MSET", A, 1, B, 1)
    sim.run(LONG_SECONDS)
    assert not caller.has_reply
    busy.thaw()
    assert caller.read() == b"OK"
    assert caller.machine.cluster.transactions.coordinator.retries == 0
    assert sim.map == before


def test_a_replica_keeps_its_link_to_a_busy_primary(sim):
    primary, replica = copies_of(sim, A).values()
    primary.work()
    sim.run(LONG_SECONDS)
    assert replica.cluster.replication.role.is_streaming


@pytest.mark.parametrize("role", ["primary", "replica"])
def test_a_busy_copy_that_freezes_leaves_the_in_sync_set(sim, role):
    machine = copies_of(sim, A)[role]
    machine.work()
    sim.run(3 * sim.timeout)
    machine.freeze()
    sim.run(2 * sim.timeout)
    assert machine.id not in sim.map.shard_of_node(machine.id).in_sync


@pytest.mark.parametrize("role", ["primary", "replica"])
def test_a_sync_is_given_time_for_its_size_and_no_more(sim, role):
    primary, slow, size = sim.primary_of(A), copies_of(sim, A)[role], 3000
    primary.cluster.replication.context.pace = Pace(disk_rate=size // 2)
    slow.log_slowness = 10**7
    sim.send(primary, "SET", A, bytes(size))
    sim.run(2)
    assert len(sim.map.shard_of_node(slow.id).in_sync) == 2
    assert sim.primary_of(A) is primary
    sim.run(6 * sim.timeout)
    assert len(sim.map.shard_of_node(slow.id).in_sync) == 1


def test_links_that_broke_are_opened_again_for_the_next_long_work(sim):
    primary, before = sim.primary_of(A), sim.map
    primary.process.network.companion.die()
    sim.run(sim.timeout)
    primary.work()
    sim.run(5 * sim.timeout)
    assert sim.map == before


def test_a_replica_that_has_restarted_gets_vouches_again(sim):
    primary, replica = copies_of(sim, A).values()
    replica.cut_power()
    sim.converge()
    sim.run(sim.timeout)
    primary.work()
    sim.run(sim.timeout)
    assert replica.cluster.control._detector.vouched_for(
        replica.process.engine.scheduler.now()
    ) == (primary.id,)
