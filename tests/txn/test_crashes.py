"""Whoever dies at whichever step, a transaction is whole or absent, and its locks go."""

import copy
from itertools import count

import pytest

from tests.simulation.session import HUNG_UP
from tests.txn.harness import A, B, C, Caller, cluster, code_of, is_at_rest, key_on

SCRIPT = "for _, key in ipairs(ARGV) do redis.call('incr', key) end return {}"


def by_multi(caller):
    caller.post_multi(*(["INCR", key] for key in (A, B, C)))


def by_script(caller):
    caller.post("EVAL", SCRIPT, 0, A, B, C)


def progress(sim):
    def of(process):
        writer, records = process.storage.writer, process.services.txn_records
        held = len(process.engine.space.locked), len(records.prepared), len(records.decided)
        return *held, process.cluster.replication.is_leading and writer.settled

    return [of(machine.process) for machine in sim.machines]


def run_steps(sim, caller, steps):
    """Until that many logs or locks have moved. Says whether the transaction was still going."""
    seen = progress(sim)
    while steps and not (caller.has_reply and not any(each[0] or each[1] for each in seen)):
        sim.run(0.00005)
        if seen != (seen := progress(sim)):
            steps -= 1
    return steps == 0


def kill_coordinator(sim, caller):
    sim.primary_of(A).kill()


def cut_participants_power(sim, caller):
    sim.primary_of(B).cut_power()
    sim.run(2 * sim.timeout)


def cut_all_power(sim, caller):
    for machine in sim.machines:
        machine.cut_power()


def hang_up(sim, caller):
    caller.hang_up()


@pytest.mark.parametrize(
    ("send", "strike"),
    [
        (by_multi, kill_coordinator),
        (by_multi, cut_participants_power),
        (by_multi, cut_all_power),
        (by_multi, hang_up),
        (by_script, kill_coordinator),
        (by_script, cut_participants_power),
    ],
)
def test_a_crash_at_every_step(send, strike):
    with cluster(replicas=1, databases=1) as sim:
        total = 0
        for steps in count(1):
            caller = Caller(sim)
            send(caller)
            if not run_steps(sim, caller, steps):
                break
            strike(sim, caller)
            reply = caller.read()
            sim.converge()
            sim.wait(lambda: is_at_rest(sim), "every lock to go", step=0.02)
            (value,) = {int(each or 0) for each in Caller(sim)("MGET", A, B, C)}
            assert value - total in ((0, 1) if reply is HUNG_UP else (1,))
            total = value
        assert steps > 8


def prepare_at_b(sim):
    """Stops the coordinator once B's shard has promised, and its log has that."""
    caller = Caller(sim)
    caller.post("MSET", A, "new", B, "new")
    participant = sim.primary_of(B).process
    sim.wait(lambda: participant.services.txn_records.prepared, step=0.00005)
    caller.machine.freeze()
    sim.run(0.02)
    return caller


@pytest.mark.parametrize("record", ["promise", "decision", "commit"])
def test_nobody_acts_on_a_record_that_its_disk_has_yet_to_sync(record):
    with cluster(timeout=20, databases=1) as sim:
        machine = sim.primary_of(A if record == "decision" else B)
        caller = prepare_at_b(sim) if record == "commit" else Caller(sim)
        synced = copy.deepcopy(machine.disk)
        machine.disk_slowness = 100_000
        caller.machine.thaw() if record == "commit" else caller.post("MSET", A, "new", B, "new")
        sim.run(1.5)
        assert caller.has_reply == (record == "commit")
        machine.kill()
        machine.disk, machine.disk_slowness = synced, 1
        machine.start()
        sim.converge()
        assert sim.read(A, "GET", A) == sim.read(B, "GET", B)


def test_a_snapshot_holds_the_promise_and_not_its_changes():
    with cluster(timeout=20) as sim:
        Caller(sim)("MSET", A, "old", B, "old")
        sim.wait(lambda: is_at_rest(sim))
        caller, participant = prepare_at_b(sim), sim.primary_of(B)
        sim.ask(participant, "BGREWRITEAOF")
        sim.wait(lambda: b"aof_rewrite_in_progress:0" in sim.ask(participant, "INFO"))
        assert participant.process.storage.directory.manifest.snapshot_size > 0
        participant.kill()
        participant.start()
        sim.wait(lambda: participant.process.services.txn_records.prepared)
        assert participant.process.engine.space.databases[0].table.peek(B) == b"old"
        caller.machine.kill()
        caller.machine.start()
        assert sim.read(B, "GET", B) == sim.read(A, "GET", A) == b"old"


def test_a_transaction_goes_on_after_a_snapshot_took_its_changes_out():
    with cluster(timeout=20) as sim:
        caller, participant = prepare_at_b(sim), sim.primary_of(B)
        sim.ask(participant, "BGREWRITEAOF")
        caller.machine.thaw()
        assert caller.read() == b"OK"
        assert sim.read(B, "GET", B) == b"new"
        participant.kill()
        participant.start()
        assert sim.read(B, "GET", B) == b"new"


def test_a_lock_in_doubt_holds_up_only_its_keys_and_those_not_for_ever(sim):
    caller = prepare_at_b(sim)
    caller.machine.kill()
    plain, shared = Caller(sim, B, None), Caller(sim, B, "LOCAL")
    assert plain("SET", key_on(1, "other"), 1) == b"OK"
    started = sim.now
    assert code_of(shared("GET", B)) == "TRYAGAIN"
    assert sim.now - started < 0.1
    assert code_of(plain("GET", B)) == code_of(plain("DBSIZE")) == "TRYAGAIN"
    caller.machine.start()
    assert sim.read(B, "GET", B) is None


def test_a_request_waits_for_a_shard_to_return_and_else_says_that_nothing_ran(sim):
    caller, bystander, machine = Caller(sim), Caller(sim), sim.primary_of(B)
    machine.kill()
    caller.post("MSET", A, 1, B, 1)
    assert bystander("MSET", key_on(0, "other"), 1, C, 1) == b"OK"
    assert code_of(caller.read()) == "TRYAGAIN"
    assert caller("GET", A) is None
    caller.post("MSET", A, 2, B, 2)
    sim.after(1, machine.start)
    assert caller.read() == b"OK"


def test_a_script_that_was_cut_short_leaves_nothing_for_the_next_try(sim):
    caller, machine = Caller(sim), sim.primary_of(B)
    caller("GET", B)
    machine.freeze()
    script = "return {redis.pcall('incr', ARGV[1]), redis.pcall('incr', ARGV[2])}"
    caller.post("EVAL", script, 0, B, A)
    sim.run(0.01)
    for end in [end for end in caller.machine.process.ends if end.channel == "txn"]:
        end.reset()
    machine.thaw()
    assert caller.read() == [1, 1]


def test_a_shard_whose_disk_is_full_promises_nothing(sim):
    caller, machine = Caller(sim), sim.primary_of(B)
    machine.disk.capacity = 0
    sim.wait(lambda: sim.ask(machine, "SET", B, "x" * 2000) != b"OK")
    assert code_of(caller("MSET", A, 1, B, 1)) == "MISCONF"
    assert caller("GET", A) is None
    machine.disk.capacity = None


def test_a_blocked_client_follows_its_key_to_a_new_primary():
    with cluster(replicas=1) as sim:
        waiter = Caller(sim)
        waiter.post("BLPOP", A, B, 0)
        sim.run(0.01)
        sim.primary_of(B).kill()
        sim.read(B, "RPUSH", B, "item")
        assert waiter.read() == [B, b"item"]
