"""Snapshots of all shards that show each transaction whole or not at all."""

from tests.rdb.samples import loaded
from tests.txn.harness import A, B, Caller, code_of


def value_in_snapshot(reader, key):
    pieces = iter(lambda: reader("SNAPSHOT READ"), None)
    return loaded(b"".join(data for _, data in pieces)).connect()("GET", key)


def test_a_hold_waits_for_transactions_under_way_and_keeps_new_ones_out(sim):
    readers = {key: Caller(sim, key, None) for key in (A, B)}
    writer, later = Caller(sim), Caller(sim)
    writer.post("MSET", A, "first", B, "first")
    sim.wait(lambda: writer.machine.process.services.txn_records.decided, step=0.00005)
    assert [reader("SNAPSHOT HOLD") for reader in reversed(readers.values())] == [b"OK", b"OK"]
    assert Caller(sim)("SET", b"{%b}alone" % A, 1) == b"OK"
    later.post("MSET", A, "second", B, "second")
    for reader in readers.values():
        assert not later.has_reply
        reader("SNAPSHOT BEGIN NOFUNCTIONS")
        sim.run(0.1)
    assert later.read() == b"OK"
    assert [value_in_snapshot(reader, key) for key, reader in readers.items()] == [b"first"] * 2


def test_a_hold_that_is_left_standing_ends_and_its_snapshot_is_refused(sim):
    reader = Caller(sim, B, None)
    assert reader("SNAPSHOT HOLD") == b"OK"
    assert Caller(sim)("MSET", A, 1, B, 1) == b"OK"
    assert code_of(reader("SNAPSHOT BEGIN NOFUNCTIONS")) == "TRYAGAIN"
