import pytest

from tests.support.replay import Follower


def waiting(node, command):
    session = node.connect()
    assert session.raw(command) is None
    return session


def delivery(entry_id):
    return [[b"s", [[entry_id, [b"a", b"b"]]]]]


def test_every_reader_gets_the_next_entry(node, run):
    run("XADD s 1 a b")
    readers = [waiting(node, "XREAD BLOCK 0 STREAMS other s $ $") for _ in range(3)]
    run("XADD s 2 a b")
    assert [reader.read() for reader in readers] == [delivery(b"2-0")] * 3


def test_a_reader_outlasts_its_key_and_keeps_its_deadline(node, run):
    run("XADD s 5 a b")
    reader = waiting(node, "XREAD BLOCK 1000 STREAMS s $")
    node.advance(0.9)
    for command in ("SET s text", "DEL s", "XADD s 4 a b"):
        run(command)
        assert reader.read_raw() is None
    node.advance(0.2)
    assert reader.read_raw() == b"*-1\r\n"


def test_consumers_are_served_in_turn_and_only_deliveries_are_logged(node, run):
    follower = Follower(node)
    run("XGROUP CREATE s g $ MKSTREAM")
    gone, first, second = (
        waiting(node, f"XREADGROUP GROUP g {name} BLOCK 0 STREAMS s >") for name in "abc"
    )
    gone.has_left = True
    follower.effects.clear()
    run("XADD s 1 a b")
    assert first.read() == delivery(b"1-0")
    assert second.read_raw() is None
    assert [effect[0] for effect in follower.effects] == [b"XADD", b"XREADGROUP"]
    run("XADD s 2 a b")
    assert second.read() == delivery(b"2-0")
    assert follower.run("XINFO STREAM s FULL") == run("XINFO STREAM s FULL")


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("DEL s", b"-NOGROUP"),
        ("FLUSHALL", b"-NOGROUP"),
        ("XGROUP DESTROY s g", b"-NOGROUP"),
        ("SET s text", b"-WRONGTYPE"),
    ],
)
def test_a_consumer_hears_that_its_group_is_gone(node, run, command, error):
    run("XGROUP CREATE s g $ MKSTREAM")
    consumer = waiting(node, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
    run(command)
    assert consumer.read_raw().startswith(error)


def test_nothing_waits_inside_a_transaction(run):
    run("XGROUP CREATE s g $ MKSTREAM")
    run("MULTI")
    run("XREAD BLOCK 0 STREAMS s $")
    run("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
    assert run("EXEC") == [None, None]


def held_by_another(run):
    run("XGROUP CREATE s g $ MKSTREAM")
    run("XADD s 1 a b")
    run("XREADGROUP GROUP g holder STREAMS s >")


@pytest.mark.parametrize("idle", [500, 25_000])
def test_a_waiting_consumer_claims_an_entry_once_it_is_idle(node, run, idle):
    held_by_another(run)
    patient = waiting(node, "XREADGROUP GROUP g c BLOCK 0 CLAIM 900000 STREAMS s >")
    reader = waiting(node, f"XREADGROUP GROUP g d BLOCK 0 CLAIM {idle} STREAMS s >")
    node.advance(idle / 1000 - 0.01)
    assert reader.read_raw() is None
    node.advance(0.02)
    [[_, [[entry_id, _, waited, deliveries]]]] = reader.read()
    assert (entry_id, deliveries) == (b"1-0", 1)
    assert idle <= waited <= idle + 11
    assert patient.read_raw() is None


def test_a_release_wakes_a_claiming_consumer_and_trips_no_watch(node, run):
    held_by_another(run)
    plain = waiting(node, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
    claiming = waiting(node, "XREADGROUP GROUP g d BLOCK 0 CLAIM 900000 STREAMS s >")
    run("WATCH s")
    run("XNACK s g FAIL IDS 1 1")
    assert claiming.read()[0][1][0][0] == b"1-0"
    assert plain.read_raw() is None
    run("MULTI")
    assert run("EXEC") == []


def test_a_claim_replays_on_a_copy_that_orders_one_millisecond_otherwise(node, run):
    follower = Follower(node)
    held_by_another(run)
    run("XADD s 2 a b")
    run("XCLAIM s g c 0 2 1 FORCE")
    follower.run("RESTORE", "s", 0, run("DUMP s"), "REPLACE")
    assert run("XREADGROUP GROUP g d COUNT 1 CLAIM 0 STREAMS s >")[0][1][0][0] == b"2-0"
    assert follower.run("DUMP s") == run("DUMP s")


def test_claim_holds_for_a_stream_after_one_that_is_read_by_id(run):
    held_by_another(run)
    run("XGROUP CREATE t g $ MKSTREAM")
    reply = run("XREADGROUP GROUP g c CLAIM 0 STREAMS t s 0 >")
    assert reply == [[b"t", []], [b"s", [[b"1-0", [b"a", b"b"], 0, 1]]]]
