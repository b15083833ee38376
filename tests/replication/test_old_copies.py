"""A directory that was put back or cut short never wins over a copy that has more."""

import itertools

import pytest

from slotwise.node.storage import salvage
from slotwise.node.wire.reply import encode_request
from tests.replication.conftest import cast, logged
from tests.simulation.damage import put_back, shorten
from tests.support.disk import MemoryDisk
from tests.support.replies import error_of
from tests.support.stored import StoredNode

WRITES = 10


def write_and_damage(sim, victims, damage="put back"):
    """Afterwards every node is down."""
    # A lone voter that is put back to before a change of the map would use its epoch again.
    sim.run(sim.timeout / 4)
    sim.ask(sim.primary_of(b"k"), "RPUSH k first")
    backups = {each: each.disk.contents() for each in victims}
    for number in range(1, WRITES):
        assert sim.ask(sim.primary_of(b"k"), "RPUSH", "k", number) == number + 1
    for machine in sim.machines:
        machine.kill()
    for each in victims:
        put_back(each, backups[each]) if damage == "put back" else shorten(each, 0.5)


def start_all_but(sim, absent):
    for machine in sim.machines:
        if machine is not absent:
            machine.start()


def wait_for_refusal(sim, machine):
    sim.wait(lambda: getattr(machine.cluster.replication.role, "stuck_on", ""))
    return error_of(sim.ask(machine, "LLEN k"))


def saved_files(machine, kind):
    return {name: data for name, data in machine.disk.contents().items() if name.startswith(kind)}


@pytest.mark.parametrize("damage", ["put back", "shortened"])
@pytest.mark.parametrize("shape", [(1, 1, 0), (1, 1, 1), (1, 2, 0)])
def test_the_later_log_wins_in_any_order_of_starts(new_cluster, shape, damage):
    for victim, order in itertools.product((0, 1), itertools.permutations(range(sum(shape)))):
        sim = new_cluster(*shape).start()
        write_and_damage(sim, [cast(sim)[victim]], damage)
        for index in order:
            sim.machines[index].start()
            sim.run(3 * sim.timeout)
        sim.converge()
        assert sim.read(b"k", "LLEN k") == WRITES


@pytest.mark.parametrize("victim", [0, 1])
def test_a_shard_says_why_it_waits_for_its_other_copy(sim, victim):
    old, good = cast(sim)[victim], cast(sim)[1 - victim]
    write_and_damage(sim, [old])
    start_all_but(sim, good)
    refusal = wait_for_refusal(sim, old)
    assert refusal.startswith("CLUSTERDOWN") and good.id[:8] in refusal
    assert logged(sim, "Not serving") == 1
    sim.converge()
    assert sim.read(b"k", "LLEN k") == WRITES


def test_two_old_copies_do_not_outvote_a_good_one(new_cluster):
    sim = new_cluster(1, 2, 0).start()
    *old, good = map(sim.machine_of, sim.map.shards[0].nodes)
    write_and_damage(sim, old)
    start_all_but(sim, good)
    assert good.id[:8] in wait_for_refusal(sim, old[0])
    sim.converge()
    assert sim.read(b"k", "LLEN k") == WRITES


def test_a_copy_that_kept_running_answers_for_one_that_is_down(new_cluster):
    sim = new_cluster(1, 2, 2).start()
    primary, _, absent = map(sim.machine_of, sim.map.shards[0].nodes)
    sim.ask(primary, "SET k v")
    absent.kill()
    primary.kill()
    primary.start()
    assert sim.read(b"k", "GET k") == b"v"


def test_a_shard_stops_waiting_for_a_copy_that_was_replaced(new_cluster):
    sim = new_cluster(1, 1, 3).start()
    primary, replica = cast(sim)
    write_and_damage(sim, [])
    start_all_but(sim, replica)
    wait_for_refusal(sim, primary)
    replica.lose_files()
    replica.start()
    assert sim.read(b"k", "LLEN k") == WRITES


def test_what_a_takeover_gives_up_is_saved_as_commands(sim):
    primary, replica = cast(sim)
    write_and_damage(sim, [primary])
    start_all_but(sim, replica)
    wait_for_refusal(sim, primary)
    assert sim.ask(primary, "CLUSTER FAILOVER TAKEOVER") == b"OK"
    assert sim.read(b"k", "LLEN k") == 1
    sim.converge()
    select = encode_request([b"SELECT", b"0"])
    pushes = [encode_request([b"RPUSH", b"k", b"%d" % number]) for number in range(1, WRITES)]
    assert saved_files(replica, "cut") == {"cut-1.aof": select + select.join(pushes)}
    assert logged(sim, "cut-1.aof") == 1


def test_a_snapshot_that_a_full_copy_replaces_is_saved(sim):
    primary, replica = cast(sim)
    backup = primary.disk.contents()
    sim.ask(primary, "SET k precious")
    sim.ask(replica, "BGREWRITEAOF")
    sim.wait(lambda: logged(sim, "Compacted"))
    replica.kill()
    put_back(primary, backup)
    primary.start()
    wait_for_refusal(sim, primary)
    sim.ask(primary, "CLUSTER FAILOVER TAKEOVER")
    sim.read(b"k", "GET k")
    sim.converge()
    (saved,) = saved_files(replica, "replaced").values()
    assert StoredNode(MemoryDisk({"dump.rdb": saved})).work()("GET k") == b"precious"


def test_nothing_is_cut_that_cannot_be_saved():
    node = StoredNode(MemoryDisk()).work()
    node("SET k v")
    node.storage.directory.disk.capacity = 0
    failures = []
    node.storage.cut_back(0, failures.append)
    assert node.work()("GET k") == b"v"
    assert "space" in failures[0]


def test_only_the_newest_cuts_are_kept():
    node = StoredNode(MemoryDisk()).work()
    node("SET k v")
    disk, manifest = node.storage.directory.disk, node.storage.directory.manifest
    for _ in range(18):
        name = salvage.next_name(disk, manifest, 0)
        salvage.save(disk, manifest, 0, node.storage.writer.end, name, 0)
    kept = {name for name in disk.names() if name.startswith("cut")}
    assert kept == {f"cut-{number}.aof" for number in range(3, 19)}


def test_the_only_in_sync_copy_knows_that_it_was_put_back(new_cluster):
    sim = new_cluster(1, 1, 3).start()
    primary, replica = cast(sim)
    backup = primary.disk.contents()
    sim.ask(primary, "SET k v")
    replica.kill()
    sim.wait(lambda: len(sim.map.shards[0].in_sync) == 1)
    put_back(primary, backup)
    primary.start()
    assert "as its own once did" in wait_for_refusal(sim, primary)
    sim.converge()
    assert sim.read(b"k", "GET k") == b"v"
