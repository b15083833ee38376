"""A coordinator whose slots go elsewhere."""

from slotwise.cluster.orders import Resize
from tests.simulation.moving import order
from tests.txn.harness import B, C, Caller, cluster


def test_a_shard_that_is_about_to_leave_decides_nothing():
    with cluster(timeout=20) as sim:
        waiter, pusher = Caller(sim), Caller(sim, B)
        leaver, shard = waiter.machine, sim.map.shard_of_node(waiter.machine.id)
        waiter.post("BLMOVE", B, C, "LEFT", "LEFT", 0)
        order(sim, leaver, Resize({pusher.machine.id: shard.slots}, retiring=shard.id))
        sim.wait(lambda: leaver.cluster.migrator._is_proposing, step=0.00002)
        sim.cuts.update((leaver, other, "control") for other in sim.machines)
        pusher.post("RPUSH", B, "item")
        records = leaver.process.services.txn_records
        sim.wait(lambda: records.decided or waiter.has_reply, step=0.00002)
        # One participant hears of the shard's end before it can hear of any decision.
        sim.heal()
        sim.cuts.add((leaver, sim.primary_of(C), "txn"))
        sim.wait(lambda: sim.map.shard(shard.id) is None)
        assert sum(sim.read(key, "LLEN", key) for key in (B, C)) == 1
