"""What a node does while it is not sure of its place in the cluster."""

import pytest

from slotwise.node.commands import table
from slotwise.node.replication.always_allowed import _COMMANDS, _FAMILIES
from tests.replication.conftest import cast
from tests.simulation.session import Session
from tests.support.replies import error_of

ALWAYS_ALLOWED = [
    *("PING", "HELLO", "INFO", "ROLE", "CLUSTER NODES", "CLIENT LIST", "ACL LIST", "SLOWLOG GET"),
    *("CONFIG GET port", "CONFIG SET maxmemory 0"),
]


def restart_alone(sim, machine):
    for each in sim.machines:
        each.kill()
    machine.start()
    sim.wait(lambda: not machine.process.storage.is_loading)


def key_count(machine):
    return machine.process.engine.space.databases[0].table.count


def test_the_list_names_only_commands_that_exist():
    assert all(table.named(name.encode()) for name in _COMMANDS | _FAMILIES)


def test_an_heir_runs_only_harmless_commands_until_it_leads(sim):
    primary, heir = cast(sim)
    heir.log_slowness = 200
    primary.kill()
    sim.wait(lambda: heir.process.topology.my_shard.primary == heir.id)
    held = [sim.send(heir, each) for each in ("SNAPSHOT HOLD", "SCRIPT EXISTS x", "DEBUG DIGEST")]
    assert not any(isinstance(sim.ask(heir, each), Exception) for each in ALWAYS_ALLOWED)
    assert not heir.cluster.replication.is_leading and not any(held)
    sim.wait(lambda: all(held))
    assert heir.cluster.replication.is_leading


def test_an_export_just_after_a_failover_holds_all_of_an_answered_mset(new_cluster):
    sim = new_cluster(2, 1, 1).start()
    coordinator, participant = sim.primary_of(b"a"), sim.primary_of(b"b")
    heir = sim.machine_of(sim.map.shard_of_node(participant.id).replicas[0])
    session, replies = Session(coordinator), []
    session.request(["CLIENT WHOLE-CLUSTER ON"], replies.append)
    session.request(["MSET a 1 b 1"], replies.append)
    sim.wait(lambda: len(replies) == 2, step=0.00005)
    participant.kill()
    assert replies == [b"OK", b"OK"] and key_count(heir) == 0
    assert error_of(sim.ask(heir, "SNAPSHOT HOLD")).startswith("TRYAGAIN")
    sim.wait(lambda: heir.process.topology.my_shard.primary == heir.id)
    exporter, counts = Session(heir), []
    exporter.request(["SNAPSHOT HOLD"], counts.append)
    exporter.request(["SNAPSHOT BEGIN NOFUNCTIONS"], counts.append)
    sim.wait(lambda: len(counts) == 2)
    assert counts == [b"OK", 1]


@pytest.mark.parametrize("role", [0, 1], ids=["primary", "replica"])
def test_a_restarted_node_destroys_nothing_before_it_hears_from_its_cluster(sim, role):
    machine, other = cast(sim)[role], cast(sim)[1 - role]
    sim.ask(cast(sim)[0], "SET k v")
    restart_alone(sim, machine)
    assert error_of(sim.ask(machine, "CLUSTER RESET")).startswith("ERR")
    assert error_of(sim.ask(machine, f"CLUSTER FORGET {other.id}")).startswith("ERR")
    for command in (
        *("FLUSHALL", "FUNCTION FLUSH", "DEBUG POPULATE 1", "SNAPSHOT BEGIN FUNCTIONS"),
        *("CLUSTER FLUSHSLOTS", "CLUSTER ADDSLOTS 1", "CLUSTER DELSLOTS 1", "CLUSTER MEET n0 7000"),
        f"CLUSTER REPLICATE {other.id}",
    ):
        assert error_of(sim.ask(machine, command)).startswith("CLUSTERDOWN"), command
    assert not any(isinstance(sim.ask(machine, each), Exception) for each in ALWAYS_ALLOWED)
    assert key_count(machine) == 1
    sim.converge()
    assert sim.read(b"k", "GET k") == b"v"


def test_a_replica_is_not_reset_while_its_primary_is_away(new_cluster):
    sim = new_cluster(1, 1, 0).start()
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v")
    primary.kill()
    sim.wait(lambda: not replica.cluster.replication.role.is_streaming)
    assert "only good copy" in error_of(sim.ask(replica, "CLUSTER RESET"))


def test_an_empty_node_can_be_reset_without_its_cluster(sim):
    primary, _ = cast(sim)
    restart_alone(sim, primary)
    assert sim.ask(primary, "CLUSTER RESET") == b"OK"
    assert sim.ask(primary, "CLUSTER ADDSLOTS 0") == b"OK"


@pytest.mark.parametrize("seed_count", [1, 2])
@pytest.mark.parametrize("absence", [0.01, 3.1, 5.37])
def test_wiped_seeds_rejoin_the_cluster_that_the_others_hold(new_cluster, seed_count, absence):
    seeds = ",".join(f"n{index}:7000" for index in range(seed_count))
    sim = new_cluster(1, seed_count - 1, 5 - seed_count, seeds=seeds).start()
    wiped, cluster_id = sim.machines[:seed_count], sim.map.cluster_id
    for machine in wiped:
        machine.lose_files()
    sim.run(absence * sim.timeout)
    for machine in wiped:
        machine.start()
    sim.wait(lambda: all(machine.cluster.control.map for machine in wiped))
    assert {machine.cluster.control.cluster_id for machine in wiped} == {cluster_id}


def test_a_wiped_node_that_became_a_seed_after_it_joined_rejoins(new_cluster):
    sim = new_cluster(1, 1, 3, seeds="n0:7000").start()
    wiped, cluster_id = sim.machines[1], sim.map.cluster_id
    wiped.lose_files()
    sim.settings["seeds"] = "n1:7000"
    wiped.start()
    sim.wait(lambda: wiped.cluster.control.map)
    assert wiped.cluster.control.cluster_id == cluster_id
