"""CLUSTER's commands that change the map, in the simulator."""

import pytest

from tests.moves.conftest import Talker
from tests.simulation.runs import recording
from tests.simulation.simulation import Simulation
from tests.support.cluster import serves_every_slot
from tests.support.replies import error_of

STRANGER = "f" * 40


@pytest.fixture
def bare():
    with recording(Simulation(1, shards=4, replicas=0, seeds="")) as sim:
        for machine in sim.machines:
            machine.start()
        sim.run(0.1)
        yield sim


def meet(machine, other):
    return machine.sim.ask(machine, "CLUSTER", "MEET", other.name, 7000)


def test_refusals(scene):
    source, target, replica = scene.source, scene.target, scene.replica_of(scene.source)
    scene.fill(1)
    for machine, request, error in [
        (source, "ADDSLOTS 1", "Slot 1 is already busy"),
        (source, "ADDSLOTS 16384", "Invalid or out of range slot"),
        (source, "DELSLOTS 5 5", "Slot 5 specified multiple times"),
        (source, "DELSLOTSRANGE 9 5", "start slot number 9 is greater than end slot number 5"),
        (source, "DELSLOTSRANGE 1 2 3", "wrong number of arguments"),
        (source, "FLUSHSLOTS", "DB must be empty"),
        (source, f"SETSLOT 1 IMPORTING {target.id}", "I'm already the owner of hash slot 1"),
        (target, f"SETSLOT 1 MIGRATING {source.id}", "I'm not the owner of hash slot 1"),
        (source, f"SETSLOT 1 MIGRATING {STRANGER}", "I don't know about node"),
        (source, f"SETSLOT 9999 NODE {replica.id}", "Target node is not a master"),
        (source, "SETSLOT 1 SIDEWAYS", "Invalid CLUSTER SETSLOT action"),
        (replica, "SETSLOT 1 STABLE", "Please use SETSLOT only with masters"),
        (source, f"REPLICATE {source.id}", "Can't replicate myself"),
        (target, f"REPLICATE {replica.id}", "I can only replicate a master"),
        (target, f"REPLICATE {source.id}", "To set a master the node must be empty"),
        (source, f"FORGET {source.id}", "I tried hard"),
        (source, f"FORGET {target.id}", "Can't forget a master that has slots"),
        (source, f"FORGET {STRANGER}", "Unknown node"),
        (source, "RESET", "CLUSTER RESET can't be called with master nodes containing keys"),
        (source, "MEET n1 port", "Invalid base port specified: port"),
        (source, "MEET 'a b' 7000", "Invalid node address specified"),
        (source, "SET-CONFIG-EPOCH 1", "The user can assign a config epoch only"),
        (source, "ORDER nonsense", "The order is malformed"),
    ]:
        assert error_of(scene.sim.ask(machine, f"CLUSTER {request}")).startswith(f"ERR {error}")
    assert "only for the log" in error_of(scene.sim.ask(source, "MOVELOG END x"))
    assert not scene.sim.map.moves and serves_every_slot(scene.sim.map)


def test_setslot_answers_once_the_keys_have_moved(scene):
    keys, client = scene.fill(), Talker(scene.source)
    assert client(f"CLUSTER SETSLOT 3300 MIGRATING {scene.target.id}") == b"OK"
    assert client("CLUSTER COUNTKEYSINSLOT 3300") == 0
    assert scene.sim.ask(scene.target, f"CLUSTER SETSLOT 3300 NODE {scene.target.id}") == b"OK"
    assert scene.sim.ask(scene.target, "CLUSTER COUNTKEYSINSLOT 3300") == len(keys)


def test_slots_that_are_given_up_and_taken_back_keep_their_keys(scene):
    keys, client = scene.fill(), Talker(scene.source)
    assert client("CLUSTER DELSLOTSRANGE 3000 4000") == b"OK"
    assert error_of(client("GET {b}0")).startswith("CLUSTERDOWN")
    assert client("CLUSTER ADDSLOTSRANGE 3000 4000") == b"OK"
    assert client("MGET", *keys) == list(keys.values())


def test_one_bare_node_with_every_slot_is_a_cluster(bare):
    machine = bare.machines[0]
    assert bare.ask(machine, "CLUSTER ADDSLOTSRANGE 0 99") == b"OK"
    machine.cut_power()
    machine.start()
    bare.run(0.1)
    assert bare.ask(machine, "CLUSTER NODES").endswith(b"connected 0-99\n")
    assert bare.ask(machine, "CLUSTER ADDSLOTSRANGE 100 16383") == b"OK"
    assert bare.ask(machine, "SET k v") == b"OK"


@pytest.mark.parametrize("pairs", ["10 20 30", "01 02 03", "01 12 23"])
def test_bare_nodes_meet_in_either_direction(bare, pairs):
    first, second, third, _ = machines = bare.machines
    bare.ask(first, "CLUSTER ADDSLOTSRANGE 0 8191")
    bare.ask(second, "CLUSTER ADDSLOTSRANGE 8192 16383")
    for one, other in pairs.split():
        assert meet(machines[int(one)], machines[int(other)]) == b"OK"
    assert bare.ask(third, "CLUSTER", "REPLICATE", second.id) == b"OK"
    bare.converge()
    assert bare.read(b"a", "SET a 1") == b"OK"
    assert len(bare.map.shards) == len(bare.map.voters) == 3
    second.kill()
    bare.wait(lambda: bare.primary_of(b"a") is third)
    assert bare.read(b"a", "GET a") == b"1"


def test_a_node_that_is_reset_is_empty_and_stays_away_until_it_is_met(scene):
    sim, node = scene.sim, scene.replica_of(scene.source)
    scene.fill()
    assert sim.ask(node, "CLUSTER RESET") == b"OK"
    assert node.id not in sim.map.members
    assert sim.ask(node, "DBSIZE") == 0
    node.kill()
    node.start()
    sim.run(10 * sim.timeout)
    assert node.id not in sim.map.members
    assert meet(node, scene.target) == b"OK"
    assert sim.ask(node, "CLUSTER", "REPLICATE", scene.source.id) == b"OK"
    sim.converge()
    assert sim.ask(node, "DBSIZE") > 0


def test_a_forgotten_primary_without_slots_takes_its_shard_along_even_if_it_is_dead(bare):
    first, *others = bare.machines
    bare.ask(first, "CLUSTER ADDSLOTSRANGE 0 16383")
    for other in others:
        assert meet(other, first) == b"OK"
    bare.converge()
    others[0].kill()
    for other in others[:2]:
        assert bare.ask(first, "CLUSTER", "FORGET", other.id) == b"OK"
        bare.wait(lambda gone=other.id: gone not in first.process.topology.map.members)
        assert bare.ask(first, "CLUSTER", "FORGET", other.id) == b"OK"
    assert len(bare.map.shards) == 2
