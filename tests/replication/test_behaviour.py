"""What users see of replication, on the simulator's clock."""

from contextlib import ExitStack

import pytest

from node.rdb.writer import Snapshot
from node.replication.context import LEASE_SECONDS
from node.replication.role import RoleListener
from node.storage.examination import examine
from node.wire.errors import CommandError
from tests.simulation.runs import recording
from tests.simulation.session import Session
from tests.simulation.simulation import Simulation
from tests.support.disk import MemoryDisk
from tests.support.local import LocalNode
from tests.support.stored import StoredNode


@pytest.fixture
def new_cluster():
    with ExitStack() as stack:
        yield lambda *shape, **settings: stack.enter_context(
            recording(Simulation(1, *shape, **settings))
        )


@pytest.fixture
def sim(new_cluster):
    """One primary, one replica and a third voter."""
    return new_cluster(1, 1, 1).start()


def cast(sim):
    shard = sim.map.shards[0]
    return sim.machine_of(shard.primary), sim.machine_of(shard.replicas[0])


def error_of(reply):
    assert isinstance(reply, CommandError), reply
    return reply.message


def attach_as_proxy(sim, machine):
    """The session, and a list that gets its later output undecoded."""
    session, replies, output = Session(machine), [], []
    session.request(["PROXY ATTACH SHARED 0"], replies.append)
    sim.wait(lambda: replies)
    session.send = output.append
    return session, output


def logged(sim, text):
    return sum(text in line for line in sim.log)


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


def test_only_takeover_promotes_a_stale_copy_while_other_shards_serve(new_cluster):
    sim = new_cluster(2, 1, 1).start()
    primary, replica = cast(sim)
    replica.kill()
    sim.ask(primary, "SET b lost")
    primary.kill()
    replica.start()
    sim.run(1)
    assert error_of(sim.ask(replica, "GET b")).startswith("CLUSTERDOWN")
    assert sim.ask(sim.primary_of(b"a"), "SET a v") == b"OK"
    assert "use CLUSTER FAILOVER FORCE" in error_of(sim.ask(replica, "CLUSTER FAILOVER"))
    assert "not in sync" in error_of(sim.ask(replica, "CLUSTER FAILOVER FORCE"))
    assert sim.ask(replica, "CLUSTER FAILOVER TAKEOVER") == b"OK"
    assert sim.read(b"b", "GET b") is None
    sim.converge()
    assert sim.primary_of(b"b") is replica


def test_takeover_works_without_a_majority_in_a_cluster_of_two(new_cluster):
    sim = new_cluster(1, 1, 0).start()
    primary, replica = cast(sim)
    sim.ask(primary, "SET k v")
    primary.kill()
    sim.run(1)
    assert error_of(sim.ask(replica, "CLUSTER FAILOVER FORCE")).startswith("CLUSTERDOWN")
    assert sim.ask(replica, "CLUSTER FAILOVER TAKEOVER") == b"OK"
    assert sim.read(b"k", "GET k") == b"v"
    sim.converge()


def test_the_primary_of_two_can_do_without_a_lost_voter(new_cluster):
    sim = new_cluster(1, 1, 0).start()
    voter, heir = cast(sim)
    sim.ask(heir, "CLUSTER FAILOVER")
    sim.wait(lambda: heir.node.replication.is_leading)
    voter.kill()
    assert "may or may not" in error_of(sim.ask(heir, "SET k v"))
    assert sim.ask(heir, "CLUSTER FAILOVER TAKEOVER") == b"OK"
    assert sim.read(b"k", "SET k w") == b"OK"
    sim.converge()


def test_a_busy_replica_stays_in_sync_until_a_reply_waits_for_it(new_cluster):
    sim = new_cluster(1, 1, 1).start()
    primary, replica = cast(sim)
    replica.node.control.give_busy_notice(10)
    replica.freeze()
    sim.run(5 * sim.timeout)
    assert replica.id in sim.map.shards[0].in_sync
    assert sim.ask(primary, "SET k v") == b"OK"
    assert replica.id not in sim.map.shards[0].in_sync


def test_failover_is_refused_on_a_primary_and_with_a_bad_option(sim):
    primary, replica = cast(sim)
    assert "to a replica" in error_of(sim.ask(primary, "CLUSTER FAILOVER"))
    assert error_of(sim.ask(replica, "CLUSTER FAILOVER NOW")) == "ERR syntax error"


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_handover_answers_writes_in_flight_and_sends_later_ones_on(new_cluster, durability):
    sim = new_cluster(1, 1, 1, durability=durability).start()
    primary, replica = cast(sim)
    session, replies = Session(primary), []
    sim.send(replica, "CLUSTER FAILOVER")
    for _ in range(40):
        session.request(["INCR n"], replies.append)
        sim.run(0.0002)
    sim.wait(lambda: len(replies) == 40)
    done = [reply for reply in replies if isinstance(reply, int)]
    assert 0 < len(done) < 40
    assert {error_of(reply) for reply in replies[len(done) :]} == {f"MOVED 3432 {replica}:7000"}
    assert sim.ask(replica, "GET n") == b"%d" % len(done)
    assert logged(sim, "left the in-sync set") == logged(sim, "Cutting off") == 0


def test_a_handover_that_cannot_finish_is_given_up(sim):
    class Busy(RoleListener):
        def has_work_in_flight(self):
            return True

    primary, replica = cast(sim)
    primary.node.replication.listeners.append(Busy())
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.node.replication.is_handing_over)
    assert sim.ask(primary, "SET k v") == b"OK"
    assert logged(sim, "Giving up the handover") == 1


def test_a_primary_whose_disk_fails_steps_aside(sim):
    primary, replica = cast(sim)
    primary.disk.fails_syncs = True
    assert error_of(sim.ask(primary, "SET k v")).startswith("MISCONF")
    sim.wait(lambda: sim.primary_of(b"k") is replica)
    assert sim.ask(replica, "SET k w") == b"OK"


def test_a_primary_whose_disk_hangs_steps_aside(sim):
    primary, replica = cast(sim)
    primary.disk_slowness = 10**7
    sim.send(primary, "SET k v")
    sim.wait(lambda: sim.primary_of(b"k") is replica, seconds=10 * sim.timeout)
    assert sim.ask(replica, "SET k w") == b"OK"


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


def test_a_password_set_while_a_primary_starts_is_logged(new_cluster):
    sim = new_cluster(1, 1, 0).start()
    primary, replica = cast(sim)
    primary.kill()
    primary.start()
    sim.wait(lambda: not primary.process.storage.is_loading, step=0.0002)
    assert sim.ask(primary, "CONFIG SET requirepass secret") == b"OK"
    sim.run(sim.timeout)
    assert error_of(sim.ask(replica, "PING")).startswith("NOAUTH")


@pytest.mark.parametrize("read", ["DBSIZE", "KEYS *", "SCAN 0", "RANDOMKEY"])
def test_a_proxy_with_an_old_map_gets_no_keyless_read_from_a_replica(sim, read):
    _, replica = cast(sim)
    proxy, output = attach_as_proxy(sim, replica)
    proxy.request([read], None)
    assert sim.wait(lambda: output)[0].startswith(b"!CLUSTERDOWN")


@pytest.mark.parametrize(
    "change", ["ACL SETUSER app off", "SCRIPT LOAD return", "CONFIG SET requirepass x", "ACL LOAD"]
)
def test_a_proxy_is_not_told_that_a_change_which_met_a_handover_was_made(sim, change):
    primary, replica = cast(sim)
    proxy, output = attach_as_proxy(sim, primary)
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.node.replication.is_handing_over, step=0.0001)
    proxy.request([change], None)
    assert sim.wait(lambda: output)[0].startswith(b"!CLUSTERDOWN")


def test_a_primary_whose_log_is_behind_its_replica_yields(sim):
    primary, replica = cast(sim)
    backup = primary.disk.contents()
    sim.ask(primary, "SET k v")
    sim.run(sim.timeout)
    primary.cut_power()
    primary.disk = MemoryDisk(backup)
    primary.start()
    sim.converge()
    assert logged(sim, "the primary's log lacks committed writes")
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


def test_features_hear_of_each_term_that_a_node_leads(sim):
    class Diary(RoleListener, list):
        def started_leading(self, shard):
            self.append(shard.term)

        def stopped_leading(self):
            self.append("stopped")

    primary, replica = cast(sim)
    term = sim.map.shards[0].term
    replica.node.replication.listeners.append(diary := Diary())
    for heir in (replica, primary):
        sim.ask(heir, "CLUSTER FAILOVER")
        sim.wait(lambda heir=heir: heir.node.replication.is_leading and sim.is_settled())
    assert diary == [term + 1, "stopped"]


@pytest.mark.parametrize(
    "change", ["ACL SETUSER ann on", "SCRIPT LOAD return", "CONFIG SET requirepass word"]
)
def test_a_change_that_waited_for_a_handover_is_not_kept_by_one_replica(sim, change):
    primary, replica = cast(sim)
    users = sim.ask(primary, "ACL LIST")
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.node.replication.is_handing_over, step=0.00005)
    assert error_of(sim.ask(primary, change)).startswith("ERR The primary changed")
    assert sim.ask(primary, "ACL LIST") == users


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
