"""A shard changes its primary on request, or because that one cannot go on."""

import pytest

from slotwise.node.engine.client import LOCAL
from slotwise.node.proxied.messages import LATER
from slotwise.node.replication.role import RoleListener
from slotwise.node.storage.barrier import Barrier
from tests.replication.conftest import cast, logged
from tests.simulation.session import Session
from tests.support.proxying import StreamClient
from tests.support.replies import error_of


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
    sim.wait(lambda: heir.cluster.replication.is_leading)
    voter.kill()
    assert "may or may not" in error_of(sim.ask(heir, "SET k v"))
    assert sim.ask(heir, "CLUSTER FAILOVER TAKEOVER") == b"OK"
    assert sim.read(b"k", "SET k w") == b"OK"
    sim.converge()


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
    primary.cluster.replication.listeners.append(Busy())
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.cluster.replication.is_handing_over)
    assert sim.ask(primary, "SET k v") == b"OK"
    assert logged(sim, "Giving up the handover") == 1


def test_a_primary_whose_disk_fails_steps_aside(sim):
    primary, replica = cast(sim)
    primary.disk.fails_syncs = True
    assert error_of(sim.ask(primary, "SET k v")).startswith("MISCONF")
    sim.wait(lambda: replica.cluster.replication.is_leading)
    assert sim.ask(replica, "SET k w") == b"OK"


def test_a_primary_whose_disk_hangs_steps_aside(sim):
    primary, replica = cast(sim)
    primary.disk_slowness = 10**7
    sim.send(primary, "SET k v")
    sim.wait(lambda: replica.cluster.replication.is_leading, seconds=10 * sim.timeout)
    assert sim.ask(replica, "SET k w") == b"OK"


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
    ended = StreamClient(replica).run(read, reach=LOCAL)
    assert (ended.standing, ended.error[:12]) == (LATER, b"-CLUSTERDOWN")


@pytest.mark.parametrize("change", ["SCRIPT LOAD return", "SCRIPT FLUSH"])
def test_a_proxy_is_not_told_that_a_change_which_met_a_handover_was_made(sim, change):
    primary, replica = cast(sim)
    proxy = StreamClient(primary)
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.cluster.replication.is_handing_over, step=0.0001)
    ended = proxy.run(change, reach=LOCAL)
    assert (ended.standing, ended.error[:12]) == (LATER, b"-CLUSTERDOWN")


def test_features_hear_of_each_term_that_a_node_leads(sim):
    class Diary(RoleListener, list):
        def started_leading(self, shard):
            self.append(shard.term)

        def stopped_leading(self):
            self.append("stopped")

    primary, replica = cast(sim)
    term = sim.map.shards[0].term
    replica.cluster.replication.listeners.append(diary := Diary())
    for heir in (replica, primary):
        sim.ask(heir, "CLUSTER FAILOVER")
        sim.wait(lambda heir=heir: heir.cluster.replication.is_leading and sim.is_settled())
    assert diary == [term + 1, "stopped"]


def test_a_script_that_waited_for_a_handover_is_not_kept_by_one_replica(sim):
    primary, replica = cast(sim)
    sim.send(replica, "CLUSTER FAILOVER")
    sim.wait(lambda: primary.cluster.replication.is_handing_over, step=0.00005)
    assert error_of(sim.ask(primary, "SCRIPT LOAD return")).startswith("ERR The primary changed")
    assert b"number_of_cached_scripts:0" in sim.ask(primary, "INFO memory")


def test_users_can_change_while_writes_are_refused(sim):
    primary, _ = cast(sim)
    assert sim.ask(primary, "CONFIG SET min-replicas-to-write 2") == b"OK"
    assert error_of(sim.ask(primary, "SET k v")).startswith("NOREPLICAS")
    assert sim.ask(primary, "ACL SETUSER ann") == b"OK"


def test_a_request_that_waited_does_not_run_once_its_client_has_given_up(sim):
    primary, _ = cast(sim)
    barrier = primary.cluster.replication.barriers.requests
    barrier.delay = barrier.lift = lambda: None
    primary.process.run(lambda: Barrier.delay(barrier))
    gone, patient = Session(primary), sim.send(primary, "INCR k")
    gone.request(["INCR k"], lambda reply: None)
    sim.run(0.15)
    # Its sending side has closed, and the node has not dropped the connection for that.
    gone.peer_has_left = lambda: True
    primary.process.run(lambda: Barrier.lift(barrier))
    assert (sim.wait(lambda: patient), sim.ask(primary, "GET k")) == ([1], b"1")
