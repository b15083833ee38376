"""What nodes and the second port say of the map just after a primary has died."""

import pytest

from slotwise.node.clustering import views
from slotwise.node.clustering.successors import LONGEST_SILENCE, LONGEST_WAIT
from tests.proxy.rig import A, simulated
from tests.simulation.runs import recording
from tests.simulation.session import Session
from tests.simulation.simulation import Simulation

# Until a client has seen its connection break, and its request has arrived.
REACTION_SECONDS = 0.002
AT_ONCE = 0.01
PRIMARIES_IN = {
    "SLOTS": lambda reply: {row[2][2] for row in reply},
    "SHARDS": lambda reply: {n[1] for shard in reply for n in shard[3] if b"master" in n},
    "NODES": lambda reply: {line[:40] for line in reply.splitlines() if b"master" in line},
}


def second_port(rig):
    client = rig.connect()
    clients = rig.proxy.process.services.engine.clients
    clients[client("CLIENT", "ID")].is_cluster_aware = True
    return client


def kill(sim, *machines):
    for machine in machines:
        machine.kill()
    sim.run(REACTION_SECONDS)


def primaries(sim):
    return {shard.primary.encode() for shard in sim.map.shards}


def seconds_for(sim, ask):
    start = sim.now
    assert len(ask()) == len(sim.map.shards)
    return sim.now - start


@pytest.mark.parametrize("victim", ["leader", "voter", "other"])
def test_every_node_names_the_successor(victim):
    """Of ten nodes five do not vote, and those have no link to most primaries."""
    with recording(Simulation(1, 5, 1).start()) as sim:
        leader = sim.machines[0].cluster.control.leader
        kinds = dict.fromkeys(sim.map.voters, "voter") | {leader: "leader"}
        dead = next(node for node in sim.map.members if kinds.get(node, "other") == victim)
        if dead.encode() not in primaries(sim):
            assert sim.ask(sim.machine_of(dead), "CLUSTER", "FAILOVER") == b"OK"
            sim.wait(lambda: dead.encode() in primaries(sim) and sim.is_settled())
        kill(sim, sim.machine_of(dead))
        start = sim.now
        asked = [
            (kind, sim.send(machine, "CLUSTER", kind))
            for machine in sim.machines
            for kind in PRIMARIES_IN
            if machine.process
        ]
        sim.wait(lambda: all(replies for _, replies in asked))
        assert sim.now - start < LONGEST_WAIT / 2
        assert dead.encode() not in primaries(sim)
        assert all(PRIMARIES_IN[kind](reply) == primaries(sim) for kind, [reply] in asked)


def test_a_node_that_hears_of_the_crash_together_with_the_request_waits_too():
    with recording(Simulation(1, 3, 1).start()) as sim:
        machine, before = sim.machine_of(sim.map.shards[1].primary), primaries(sim)
        machine.freeze()
        replies = sim.send(machine, "CLUSTER", "SLOTS")
        kill(sim, sim.primary_of(A))
        machine.thaw()
        [reply] = sim.wait(lambda: replies)
        assert PRIMARIES_IN["SLOTS"](reply) == primaries(sim) != before


def test_a_server_that_has_yet_to_see_its_connection_break_waits_too():
    """The kernel closes a dead process's sockets one by one. Until then it seems frozen."""
    with simulated(replicas=1, cluster_node_timeout=1000) as rig:
        sim, client, before = rig.sim, second_port(rig), primaries(rig.sim)
        dying = sim.primary_of(A)
        dying.freeze()
        client.post("CLUSTER SLOTS")
        asked = [sim.send(each, "CLUSTER", "SLOTS") for each in sim.machines if each is not dying]
        sim.run(LONGEST_SILENCE / 2)
        dying.kill()
        sim.wait(lambda: all(asked))
        for reply in [client.read(), *(replies[0] for replies in asked)]:
            assert PRIMARIES_IN["SLOTS"](reply) == primaries(sim) != before


def test_a_silent_primary_holds_up_one_request_each_time_that_it_falls_silent():
    with simulated(replicas=1, cluster_node_timeout=5000) as rig:
        sim, client = rig.sim, second_port(rig)
        silent = sim.machine_of(sim.map.shards[-1].primary)
        other = next(each for each in sim.machines if each is not silent)
        for ask in [lambda: sim.ask(other, "CLUSTER", "SLOTS"), lambda: client("CLUSTER", "SLOTS")]:
            for _ in range(2):
                assert seconds_for(sim, ask) < 2 * AT_ONCE
                silent.freeze()
                assert seconds_for(sim, ask) == pytest.approx(LONGEST_SILENCE, abs=0.05)
                assert seconds_for(sim, ask) < 2 * AT_ONCE
                silent.thaw()
                sim.run(AT_ONCE)


def test_the_second_port_names_the_successor_and_keeps_the_order_of_replies():
    with simulated(replicas=1) as rig:
        clients = {kind: second_port(rig) for kind in PRIMARIES_IN}
        leaver, before = second_port(rig), primaries(rig.sim)
        kill(rig.sim, rig.sim.primary_of(A))
        for kind, client in clients.items():
            client.post(["CLUSTER", kind], "PING")
        leaver.post("CLUSTER SLOTS")
        rig.sim.after(REACTION_SECONDS, leaver.hang_up)
        for kind, client in clients.items():
            assert PRIMARIES_IN[kind](client.read()) == primaries(rig.sim) != before
            assert client.read() == b"PONG"


def test_without_a_majority_only_the_first_requests_wait():
    with simulated(replicas=1, cluster_node_timeout=1000) as rig:
        sim, client = rig.sim, second_port(rig)
        shards = sim.map.shards
        survivor = sim.machine_of(shards[0].replicas[0])
        spared = [survivor, sim.machine_of(shards[1].primary)]
        kill(sim, *(machine for machine in sim.machines if machine not in spared))
        asks = [lambda: sim.ask(survivor, "CLUSTER", "SLOTS"), lambda: client("CLUSTER", "SLOTS")]
        for ask in asks:
            assert seconds_for(sim, ask) == pytest.approx(LONGEST_WAIT, abs=0.05)
            assert seconds_for(sim, ask) < AT_ONCE


def test_nobody_waits_for_a_replica_or_for_a_shard_that_has_no_other_copy():
    with simulated(replicas=1) as rig:
        sim, client = rig.sim, second_port(rig)
        first, other = sim.map.shards[1], sim.machine_of(sim.map.shards[0].primary)
        for node in reversed(first.nodes):
            kill(sim, sim.machine_of(node))
            assert seconds_for(sim, lambda: sim.ask(other, "CLUSTER", "SLOTS")) < AT_ONCE
            assert seconds_for(sim, lambda: client("CLUSTER", "SLOTS")) < AT_ONCE
            sim.wait(lambda node=node: sim.map.members[node].failed)


def test_many_who_wait_share_one_reply_and_a_transaction_does_not_wait(monkeypatch):
    with recording(Simulation(1, 3, 1).start()) as sim:
        machine, before = sim.machine_of(sim.map.shards[1].primary), primaries(sim)
        kill(sim, sim.primary_of(A))
        session, replies = Session(machine), []
        for request in ("MULTI", "CLUSTER SLOTS", "EXEC"):
            session.request([request], replies.append)
        waiting = [sim.send(machine, "CLUSTER", "SLOTS") for _ in range(200)]
        sim.wait(lambda: len(replies) == 3, step=0.0001)
        assert PRIMARIES_IN["SLOTS"](replies[2][0]) == before
        assert not any(waiting)

        made, view = [], views.slots_view
        monkeypatch.setattr(
            views, "slots_view", lambda *args: made.append(args[0].epoch) or view(*args)
        )
        sim.wait(lambda: all(waiting))
        assert len(made) == len(set(made)) <= 2
        assert PRIMARIES_IN["SLOTS"](waiting[-1][0]) == primaries(sim) != before
