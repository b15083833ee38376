"""A pop that is sent again, and a coordinator whose slots go elsewhere."""

import pytest

from slotwise.cluster.orders import Resize
from tests.simulation.moving import order, slots_of
from tests.support.proxying import attach
from tests.txn.harness import A, B, C, Caller, cluster, code_of


def test_the_token_of_a_refused_write_does_not_pass_to_the_next(sim):
    first, second = Caller(sim), Caller(sim)
    first("RPUSH", A, "item")
    first("CLIENT ONCE token")
    first("BLPOP", A, 0)
    first("ACL SETUSER default -blpop")
    second("CLIENT ONCE token")
    assert code_of(second("BLPOP", A, 0)) == "NOPERM"
    assert second("INCR", A) == 1


def test_a_proxys_pop_is_logged_only_where_the_proxy_would_ask_again(sim):
    waiter = attach(Caller(sim), "PRIVATE")
    waiter("CLIENT ONCE token")
    waiter.post("BLPOP", A, B, 0)
    order(sim, waiter.machine, Resize({sim.primary_of(C).id: slots_of(A)}))
    sim.wait(lambda: sim.primary_of(A) is not waiter.machine)
    Caller(sim, B)("RPUSH", B, "item")
    assert waiter.read_raw().startswith(b"!TRYAGAIN")
    assert sim.read(B, "LLEN", B) == 1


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


def test_a_move_passes_on_a_kept_reply_only_once_it_is_committed():
    with cluster(timeout=20) as sim:
        popper, source, target = Caller(sim), sim.primary_of(A), sim.primary_of(C)
        popper("RPUSH", A, "item")
        popper("CLIENT ONCE token")
        source.disk_slowness = 2000
        popper.post("BLPOP", A, 0)
        order(sim, target, Resize({target.id: slots_of(A)}))
        sim.wait(lambda: target.cluster.migrator._records.is_whole)
        kept = target.process.services.txn_records.kept_replies
        assert source.process.services.txn_records.kept_replies() and not kept()
        assert not popper.has_reply
        source.disk_slowness = 1
        sim.wait(lambda: sim.primary_of(A) is target)
        assert kept()


@pytest.mark.parametrize("other", [A, B], ids=["one shard", "two shards"])
@pytest.mark.parametrize("form", ["multi", "script"])
def test_a_transaction_or_script_with_a_token_runs_once(sim, form, other):
    def send():
        caller = Caller(sim)
        caller("CLIENT ONCE token")
        if form == "multi":
            reply = caller.multi(["INCR", A], ["INCR", other])
        else:
            script = b"return {redis.call('incr', KEYS[1]), redis.call('incr', KEYS[2])}"
            reply = caller("EVAL", script, 2, A, other)
        return reply, caller("INCR", C)

    expected = [1, 2] if other == A else [1, 1]
    assert (send(), send()) == ((expected, 1), (expected, 2))
    assert Caller(sim)("GET", other) == b"%d" % expected[1]


def test_the_token_of_a_discarded_transaction_does_not_pass_to_the_next_write(sim):
    for count in (1, 2):
        caller = Caller(sim)
        for request in ("CLIENT ONCE token", "MULTI", "DISCARD"):
            assert caller(request) == b"OK"
        assert caller("INCR", A) == count
