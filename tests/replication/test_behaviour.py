"""What users see of replication, on the simulator's clock."""

import pytest

from slotwise.examination import examine
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.replication.context import LEASE_SECONDS
from tests.replication.conftest import cast, logged
from tests.simulation.session import Session
from tests.support.disk import MemoryDisk
from tests.support.local import LocalNode
from tests.support.replies import error_of
from tests.support.stored import StoredNode


def test_a_read_costs_a_round_trip_only_once_the_lease_has_lapsed(new_cluster):
    sim = new_cluster(1, 1, 1, timeout=10).start()
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v")
    replica.freeze()
    assert sim.ask(primary, "GET k") == b"v"
    sim.run(LEASE_SECONDS * 1.1)
    replies = sim.send(primary, "GET k")
    sim.run(0.1)
    assert replies == []
    replica.thaw()
    sim.run(0.002)
    assert replies == [b"v"]


def test_steady_reads_never_wait_for_their_lease(new_cluster):
    sim = new_cluster(1, 1, 1, timeout=10).start()
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v")
    replica.network_slowness = 10
    for _ in range(30):
        replies = sim.send(primary, "GET k")
        sim.run(0.0003)
        assert replies == [b"v"]
        sim.run(0.01)


def test_a_failover_overlaps_the_wait_for_the_old_lease_and_holds_requests(sim):
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v")
    primary.kill()
    killed_at = sim.now
    sim.run(0.002)
    assert sim.ask(replica, "GET k") == b"v"
    assert sim.now - killed_at < LEASE_SECONDS + 0.015


def test_a_restarting_primary_holds_requests(new_cluster):
    sim = new_cluster(1, 1, 0).start()
    primary, _ = cast(sim)
    sim.ask(primary, "SET k v")
    primary.kill()
    primary.start()
    assert sim.ask(primary, "GET k") == b"v"


def test_async_durability_answers_at_once(new_cluster):
    sim = new_cluster(1, 1, 1, durability="async").start()
    primary, replica = cast(sim)
    replica.freeze()
    primary.log_slowness = 100
    replies = sim.send(primary, "SET k v")
    sim.run(0.0003)
    assert replies == [b"OK"]
    assert sim.ask(primary, "WAIT 1 20") == 0
    replica.thaw()
    assert sim.ask(primary, "WAIT 1 0") == 1
    assert sim.ask(primary, "WAITAOF 1 1 0") == [1, 1]


def test_a_replica_set_to_async_still_syncs_for_its_primary(sim):
    primary, replica = cast(sim)
    sim.ask(replica, "CONFIG SET durability async")
    sim.ask(primary, "SET k v")
    assert replica.process.storage.writer.durable == primary.process.storage.writer.end
    assert logged(sim, "left the in-sync set") == 0


def test_min_replicas_refuses_writes_and_answers_none_from_one_disk(sim):
    primary, replica = cast(sim)
    sim.ask(primary, "CONFIG SET min-replicas-to-write 1")
    assert sim.ask(primary, "SET k v") == b"OK"
    replica.freeze()
    assert "may or may not" in error_of(sim.ask(primary, "SET k w"))
    assert error_of(sim.ask(primary, "SET k x")).startswith("NOREPLICAS")
    script = sim.ask(primary, "EVAL", "return redis.call('SET', 'k', 'y')", 1, "k")
    assert error_of(script).startswith("NOREPLICAS")
    assert sim.ask(primary, "GET k") == b"w"
    replica.thaw()
    sim.converge()
    assert sim.ask(primary, "SET k z") == b"OK"


def test_a_standalone_node_has_too_few_replicas():
    session = LocalNode().connect()
    assert session("ROLE") == [b"master", 0, []]
    session("CONFIG SET min-replicas-to-write 1")
    assert error_of(session("SET k v")).startswith("NOREPLICAS")
    assert session("GET k") is None
    session("CONFIG SET min-replicas-to-write 0")
    assert session("SET k v") == b"OK"


def test_a_cut_off_primary_gives_up_on_its_clients_and_releases_them_when_deposed(sim):
    primary, _ = cast(sim)
    blocked, waiting = sim.send(primary, "BLPOP list 0"), sim.send(primary, "WAIT 5 0")
    sim.run(0.01)
    sim.partition([primary])
    assert "may or may not" in error_of(sim.ask(primary, "SET k v"))
    assert error_of(sim.ask(primary, "GET k")).startswith("CLUSTERDOWN")
    sim.converge()
    assert error_of(blocked[0]).startswith("MOVED")
    assert waiting == [0]
    assert sim.read(b"k", "GET k") is None


def test_a_short_break_resumes_and_a_long_one_takes_a_copy(sim):
    primary, replica = cast(sim)
    for writes, copies in ((1, 0), (60, 1)):
        replica.kill()
        for number in range(writes):
            sim.ask(primary, "SET", number % 20, "x" * 100)
            sim.ask(primary, "BGREWRITEAOF")
        sim.converge()
        assert logged(sim, "Taking a full copy") == copies


def test_a_busy_replica_stays_in_sync_while_a_reply_waits_for_it(sim):
    primary, replica = cast(sim)
    sim.run(sim.timeout)
    replica.work()
    replies = sim.send(primary, "SET k v")
    sim.run(5 * sim.timeout)
    assert replica.id in sim.map.shards[0].in_sync and not replies
    replica.freeze()
    assert sim.wait(lambda: replies) == [b"OK"]
    assert replica.id not in sim.map.shards[0].in_sync


def test_a_copy_that_a_repair_has_cut_short_does_not_pass_for_a_whole_one(sim):
    primary, _ = cast(sim)
    sim.ask(primary, "SET k precious")
    sim.run(sim.timeout)
    for machine in sim.machines:
        machine.kill()
    files = primary.disk.contents().items()
    primary.disk = MemoryDisk(
        {name: data.replace(b"precious", b"perished") for name, data in files}
    )
    examine(primary.disk).remedy.apply()
    sim.converge()
    assert sim.read(b"k", "GET k") == b"precious"


def test_a_primary_whose_log_is_behind_its_replica_yields(sim):
    primary, replica = cast(sim)
    backup = primary.disk.contents()
    sim.ask(primary, "SET k v")
    sim.run(sim.timeout)
    primary.cut_power()
    primary.disk = MemoryDisk(backup)
    primary.start()
    sim.converge()
    assert logged(sim, "its log is later than the primary's")
    assert sim.ask(replica, "GET k") == b"v"


def test_a_replica_shows_every_answered_write_but_never_waits_for_ever(sim):
    primary, replica = cast(sim)
    reader, replies = Session(replica), []
    reader.request(["READONLY"], lambda reply: None)
    sim.ask(primary, "SET k v")
    reader.request(["GET k"], replies.append)
    sim.run(0.003)
    assert replies == [b"v"]
    sim.ask(primary, "SET k w")
    sim.partition([replica])
    reader.request(["GET k"], replies.append)
    sim.wait(lambda: len(replies) == 2)
    assert error_of(replies[1]).startswith("MASTERDOWN")


def test_only_the_primary_expires_keys_and_its_heir_carries_on(sim):
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v PX 30")
    primary.freeze()
    sim.run(0.1)
    assert replica.process.engine.space.databases[0].table.count == 1
    sim.wait(lambda: replica.process.engine.space.databases[0].table.count == 0)
    assert sim.primary_of(b"k") is replica


def dump_of(*command):
    node = LocalNode()
    node.connect()(*command)
    snapshot, content = Snapshot(node.engine), b""
    while not snapshot.done:
        content += snapshot.step()
    return MemoryDisk({"dump.rdb": content})


@pytest.mark.parametrize("holder", range(3))
def test_the_founder_that_brings_keys_is_primary_and_its_replicas_start_out_of_sync(
    new_cluster, holder
):
    sim = new_cluster(1, 2, 0)
    sim.machines[holder].disk = dump_of("SET k v")
    for machine in sim.machines:
        machine.start()
    sim.wait(lambda: sim.map, step=0.0002)
    assert sim.map.shards[0].in_sync == (sim.machines[holder].id,)
    sim.converge()
    sim.machines[holder].kill()
    assert sim.read(b"k", "GET k") == b"v"


def test_keys_that_a_replica_brought_are_saved_before_they_are_replaced(new_cluster):
    sim = new_cluster(1, 1, 0)
    for machine in sim.machines:
        standalone = StoredNode(machine.disk, databases=1).work()
        standalone("SET", "owner", machine.name)
        machine.disk.kill()
    primary, replica = cast(sim.start())
    sim.converge()
    assert sim.ask(primary, "GET owner") == primary.name.encode()
    (rescued,) = [data for name, data in replica.disk.contents().items() if "before-" in name]
    assert (
        StoredNode(MemoryDisk({"dump.rdb": rescued})).work()("GET owner") == replica.name.encode()
    )


def test_a_spare_with_a_leftover_log_serves_channels(new_cluster):
    sim = new_cluster(1, 1, 1)
    spare = sim.machines[2]
    StoredNode(spare.disk, databases=1).work()("SCRIPT LOAD return")
    spare.disk.kill()
    sim.start()
    assert sim.map.shard_of_node(spare.id) is None
    assert sim.ask(spare, "PUBLISH news hello") == 0


def test_no_founder_says_that_it_is_its_own_replica(sim):
    assert logged(sim, "Replica of") == 1


def test_a_replica_never_waits_for_its_disk_while_it_has_readers(sim, monkeypatch):
    primary, replica = cast(sim)
    worker, offers = replica.process.storage.directory.sync_worker, []
    monkeypatch.setattr(worker, "run_or_call", lambda *call: offers.append(worker.run(*call)))
    sim.run(1.1)
    sim.ask(primary, "SET k v")
    assert len(offers) == 1
    reader = Session(replica)
    for request in ([b"READONLY"], [b"GET", b"k"]):
        reader.request(request, lambda reply: None)
    sim.run(0.1)
    sim.ask(primary, "SET k w")
    assert len(offers) == 1
