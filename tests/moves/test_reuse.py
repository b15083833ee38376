"""A primary without slots may leave its shard only once nobody needs its decisions."""

from contextlib import nullcontext

import pytest

from slotwise import resize
from slotwise.cluster.orders import Replicate, Resize
from slotwise.primaries import TransferError
from slotwise.resizing.remote import Remote
from tests.simulation.moving import order
from tests.simulation.runs import recording
from tests.simulation.simulation import Simulation
from tests.support.replies import error_of
from tests.txn.harness import A, B, C, Caller, cluster


def strand_a_decision(sim):
    """A's primary ends with no slots, and with a decision that B's, which is down, lacks."""
    coordinator, participant, heir = map(sim.primary_of, (A, B, C))
    caller = Caller(sim)
    caller.post("MSET", A, "new", B, "new")
    sim.wait(lambda: coordinator.process.services.txn_records.decided, step=0.00005)
    participant.kill()
    assert caller.read() == b"OK"
    old = sim.map.shard_of_node(coordinator.id)
    order(sim, heir, Resize({heir.id: old.slots}))
    sim.wait(lambda: not sim.map.shard(old.id).slots)
    sim.run(0.05)
    return coordinator, participant, heir


@pytest.mark.parametrize("through", [A, C])
@pytest.mark.parametrize("as_founder", [False, True])
def test_a_decision_outlasts_the_slots_of_its_shard(through, as_founder):
    with cluster(databases=1) as sim:
        asked = sim.primary_of(through)
        coordinator, participant, heir = strand_a_decision(sim)
        old, kept = (sim.map.shard_of_node(each.id) for each in (coordinator, heir))
        reuse = Replicate(coordinator.id, kept.id)
        order(sim, asked, Resize({}, (heir.id, coordinator.id)) if as_founder else reuse)
        sim.run(0.5)
        assert sim.map.shard(old.id) is not None
        participant.start()
        assert sim.read(B, "GET", B) == b"new"
        replies = order(sim, coordinator, reuse)
        assert sim.wait(lambda: replies) == [b"OK"]


def test_a_reset_waits_until_nobody_needs_the_nodes_decisions():
    with cluster(databases=1) as sim:
        coordinator, participant, _ = strand_a_decision(sim)
        assert "transactions" in error_of(sim.ask(coordinator, "CLUSTER RESET"))
        participant.start()
        assert sim.read(B, "GET", B) == b"new"
        assert sim.ask(coordinator, "CLUSTER RESET") == b"OK"


@pytest.mark.parametrize("is_dead_first", [True, False])
def test_a_dead_primary_is_not_forgotten_with_its_decisions(is_dead_first):
    with recording(Simulation(1, shards=3, replicas=0, spares=2).start()) as sim:
        coordinator, participant, heir = strand_a_decision(sim)
        node = coordinator.id
        if not is_dead_first:
            assert sim.ask(heir, "CLUSTER", "FORGET", node) == b"OK"
        coordinator.kill()
        sim.wait(lambda: node not in sim.map.members or sim.map.members[node].failed)
        if is_dead_first:
            assert "transactions" in error_of(sim.ask(heir, "CLUSTER", "FORGET", node))
        participant.start()
        sim.run(1)
        coordinator.start()
        assert sim.read(B, "GET", B) == b"new"
        sim.run(1)
        coordinator.kill()
        assert sim.ask(heir, "CLUSTER", "FORGET", node) == b"OK"
        sim.wait(lambda: node not in sim.map.members)


class SimulatedRemote(Remote):
    def __init__(self, sim):
        self._sim = sim
        super().__init__("127.0.0.1:7000")

    def ask(self, node, *args):
        reply = self._sim.ask(self._sim.machine_of(node), *args)
        if isinstance(reply, Exception):
            raise TransferError(str(reply))
        return reply

    def _survey(self):
        self.places = dict.fromkeys(self._sim.map.members, ("127.0.0.1", 7000))
        return self._sim.map


def test_the_command_line_reuses_primaries_that_have_lost_their_slots(monkeypatch):
    with recording(Simulation(1, shards=3, replicas=0, spares=1).start()) as sim:
        first, second, third = (shard.primary for shard in sim.map.shards)
        (spare,) = sim.map.members.keys() - {first, second, third}
        monkeypatch.setattr(resize, "Remote", lambda address: SimulatedRemote(sim))
        monkeypatch.setattr("time.sleep", sim.run)
        resize.move_slots("0-16383", to=first)
        resize.add_replica(first, second)
        resize.add_shard(spare, third)
        shapes = [(shard.nodes, shard.slot_count) for shard in sim.map.shards]
        assert shapes == [((first, second), 8192), ((spare, third), 8192)]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_wait_says_whether_the_slots_arrived(monkeypatch, is_cancelled):
    with recording(Simulation(1, shards=3, replicas=0).start()) as sim:
        source, target = sim.primary_of(A), sim.primary_of(C)
        sim.cuts.add((source, target, "moves"))
        order(sim, source, Resize({target.id: ((0, 99),)}))
        sim.wait(lambda: sim.map.moves)

        def meanwhile(seconds):
            monkeypatch.setattr("time.sleep", sim.run)
            resize.cancel() if is_cancelled else sim.heal()

        monkeypatch.setattr(resize, "Remote", lambda address: SimulatedRemote(sim))
        monkeypatch.setattr("time.sleep", meanwhile)
        with pytest.raises(SystemExit, match="cancelled") if is_cancelled else nullcontext():
            resize.wait()
        assert sim.map.shard_of_slot(0).primary == (source if is_cancelled else target).id
