import pytest
from msgspec.structs import replace

from slotwise.cluster.ranges import bits_of, ranges_of
from slotwise.cluster.slots import key_slot
from tests.proxy.rig import NodeEnd, Rig
from tests.proxy.support import key_on
from tests.support.replies import error_of

A, B, C = (key_on(shard) for shard in range(3))


@pytest.fixture
def rig():
    return Rig()


def test_clients_share_a_connection(rig):
    one, other = rig.send(f"GET {A}"), rig.send(f"INCR {A}")
    rig.busy(0).answer("+first", ":2")
    assert (one.read(), other.read(), len(rig.ends)) == (b"first", 2, 1)


def test_a_write_waits_for_the_one_before_it_on_another_shard(rig):
    rig.send(f"SET {A} 1", f"SET {B} 1")
    assert rig.sent_to(1) == []
    rig.busy(0).answer("+OK")
    assert rig.sent_to(1) == [f"SET {B} 1"]


def test_per_shard_order_fans_out_and_still_answers_in_order():
    rig = Rig(keeps_order=False)
    client = rig.send(f"INCR {A}", f"INCR {B}")
    rig.busy(1).answer(":2")
    assert client.read_raw() is None
    rig.busy(0).answer(":1")
    assert (client.read(), client.read()) == (1, 2)


def test_per_shard_order_holds_when_a_slot_move_splits_a_request():
    rig = Rig(keeps_order=False)
    moved = key_on(0, "moved")
    client = rig.send(f"MSET {A} 1 {moved} 1", f"INCR {moved}")
    rig.busy(0).answer("!MOVED 0 elsewhere:1")
    cluster, bit = rig.pool.map, 1 << key_slot(moved.encode())
    source, target, other = cluster.shards
    source, target = (replace(s, slots=ranges_of(bits_of(s.slots) ^ bit)) for s in (source, target))
    rig.pool.follow(replace(cluster, shards=(source, target, other), epoch=cluster.epoch + 1))
    rig.settle()
    assert rig.sent_to(1) == []
    rig.busy(0).answer("+OK")
    rig.busy(1).answer(":2")
    assert (client.read(), client.read()) == (b"OK", 2)


def test_a_reply_waits_only_a_moment_for_the_rest_of_its_pipeline(rig):
    client = rig.send(f"INCR {A}", f"INCR {B}")
    rig.busy(0).answer(":1")
    rig.wait(0.01)
    assert client.read() == 1


def test_a_pipeline_that_hops_goes_as_one_transaction(rig):
    writes = [f"INCR {key}" for key in (A, B, C, A)]
    client = rig.send(*writes)
    assert rig.busy(0).requests == ["MULTI", *writes, "EXEC"]
    rig.busy(0).answer("+OK", *["+QUEUED"] * 4, "*4", ":1", "-ERR no", ":1", ":2")
    assert [client.read_raw() for _ in writes] == [b":1\r\n", b"-ERR no\r\n", b":1\r\n", b":2\r\n"]


@pytest.mark.parametrize("is_unchanged", [1, 0])
@pytest.mark.parametrize("read", ["GET", "EXISTS"])
def test_reads_that_hop_are_shown_only_if_nothing_changed_meanwhile(rig, read, is_unchanged):
    client = rig.send(*[f"{read} {key}" for key in (A, B, A, B)])
    rig.busy(0).answer(":100", "+a", "+a")
    rig.busy(1).answer(":200", "+b", "+b")
    assert rig.sent_to(1)[-1].startswith("PROXY UNCHANGED 200 ")
    rig.busy(0).answer(":1")
    assert client.read_raw() is None
    rig.busy(1).answer(f":{is_unchanged}")
    if is_unchanged:
        assert [client.read() for _ in range(4)] == [b"a", b"b", b"a", b"b"]
    else:
        assert client.read_raw() is None and rig.sent_to(0)[-1] == "EXEC"


@pytest.mark.parametrize(("values", "is_unchanged"), [("*1", 1), ("*1", 0), ("-NOPERM no", 1)])
def test_an_mget_goes_in_parts_and_else_to_a_coordinator(rig, values, is_unchanged):
    client = rig.send(f"MGET {A} {B} {A}x{{{A}}}")
    assert rig.sent_to(0) == ["PROXY MARK", f"MGET {A} {A}x{{{A}}}"]
    rig.busy(0).answer(":100", "*2", "$1", "a", "$-1")
    rig.busy(1).answer(":200", *([values, "$1", "b"] if values == "*1" else [values]))
    rig.busy(0).answer(":1")
    rig.busy(1).answer(f":{is_unchanged}")
    if values == "*1" and is_unchanged:
        assert client.read() == [b"a", b"b", None]
    else:
        assert client.read_raw() is None
        assert rig.sent_to(0)[-1] == f"MGET {A} {B} {A}x{{{A}}}"


@pytest.mark.parametrize(("last", "is_unchanged"), [("*1", 1), ("*1", 0), ("-NOPERM no", 1)])
def test_mgets_in_a_pipeline_are_read_together_or_not_at_all(rig, last, is_unchanged):
    reads = [f"MGET {A} {B}", f"GET {A}", f"MGET {A} {A}", f"MGET {B} {A}", f"MGET {A} {B}"]
    client = rig.send(*reads)
    assert rig.sent_to(1) == ["PROXY MARK", *[f"MGET {B}"] * 3]
    rig.busy(0).answer(":100", "*1", ":1", ":3", "*2", ":4", ":5", "*1", ":7", "*1", ":8")
    rig.busy(1).answer(":200", "*1", ":2", "*1", ":6", *([last, ":9"] if last == "*1" else [last]))
    rig.busy(0).answer(":1")
    rig.busy(1).answer(f":{is_unchanged}")
    if last == "*1" and is_unchanged:
        assert [client.read() for _ in reads] == [[1, 2], 3, [4, 5], [6, 7], [8, 9]]
    else:
        assert client.read_raw() is None
        assert rig.sent_to(0)[-7:] == ["MULTI", *reads, "EXEC"]


def test_commands_across_shards_share_a_transaction_even_among_many_clients(rig):
    writes = [f"MSET {A} 1 {B} 1", f"DEL {A} {C}", f"INCR {A}", f"MSET {A} 2 {C} 2"]
    for _ in range(7):
        rig.send(*writes)
    assert [end.requests for end in rig.ends] == [["MULTI", *writes, "EXEC"]] * 7


def test_reads_that_hop_survive_a_failover(rig):
    client = rig.send(*[f"GET {key}" for key in (A, B, A, B)])
    rig.promote(0)
    rig.busy(1).answer(":200", "+b", "+b")
    rig.busy(3).answer("+OK", *["+QUEUED"] * 4, "*4", ":1", ":2", ":3", ":4")
    assert [client.read() for _ in range(4)] == [1, 2, 3, 4]


def test_a_blocked_pop_is_sent_again_under_the_same_token(rig):
    rig.send(f"BLPOP {A} 0")
    rig.promote(0)
    assert rig.sent_to(3) == rig.sent_to(0) and rig.sent_to(3)[0].startswith("CLIENT ONCE ")


@pytest.mark.parametrize(
    ("form", "given", "left"),
    [
        (f"BLPOP {A} {{}}", 5, "3.000"),
        (f"BZMPOP {{}} 1 {A} MIN", 1, "0.001"),
        (f"BLMOVE {A} {B} LEFT LEFT {{}}", 0, 0),
        (f"XREADGROUP GROUP block streams BLOCK {{}} STREAMS {A} >", 5000, 3000),
    ],
)
def test_a_retry_blocks_only_for_the_time_that_is_left(rig, form, given, left):
    rig.send(form.format(given))
    rig.wait(2)
    rig.promote(0)
    assert rig.sent_to(3)[-1] == form.format(left)


def test_many_pipelines_that_hop_share_round_trips_instead(rig):
    for _ in range(7):
        rig.send(*[f"INCR {key}" for key in (A, B, C, A)])
    (shared,) = [end for end in rig.ends if not end.is_private]
    assert shared.requests == [f"INCR {A}"] * 3
    shared.answer(":1", ":2", ":3")
    assert (rig.sent_to(1), rig.sent_to(2)) == ([f"INCR {B}"] * 3, [])


def test_a_refused_group_goes_singly(rig):
    rig.send(*[f"INCR {key}" for key in (A, B, C, A)])
    rig.busy(0).answer("+OK", *["-OOM full"] * 4, "-EXECABORT discarded")
    assert rig.sent_to(0)[6:] == [f"INCR {A}"]


def test_nothing_overtakes_a_group_that_is_refused(rig):
    rig.send(*[f"GET {A}", f"INCR {B}"] * 2, f"EVAL x 1 {A}")
    rig.busy(0).answer("+OK", *["-OOM full"] * 4, "-EXECABORT discarded")
    assert rig.sent_to(0)[6:] == [f"GET {A}"]


@pytest.mark.parametrize("refusal", ["NOREPLICAS", "OOM", "MISCONF", "NOPERM", "BUSY"])
def test_a_refused_retry_does_not_deny_that_the_first_try_may_have_popped(rig, refusal):
    client = rig.send(f"BLMOVE {A} {B} LEFT LEFT 0")
    rig.promote(0)
    rig.busy(3).answer("+OK", f"-{refusal} no")
    assert error_of(client.read()).startswith("UNKNOWN")


def test_settings_are_changed_only_after_their_transaction(rig):
    rig.send("MULTI", "CONFIG SET maxclients 1", "CONFIG SET maxmemory 1", "EXEC")
    assert rig.sent_to(0) == ["MULTI", "UNWATCH", "UNWATCH", "EXEC"]


def test_a_read_is_retried_and_a_sent_write_is_not(rig):
    reader, writer = rig.send(f"GET {A}"), rig.send(f"INCR {A}")
    rig.unreachable.add(0)
    rig.busy(0).die()
    assert error_of(writer.read()).startswith("UNKNOWN")
    held = rig.send(f"DECR {A}")
    rig.wait(2)
    rig.promote(0)
    assert sorted(rig.sent_to(3)) == [f"DECR {A}", f"GET {A}"]
    rig.busy(3).answer(":5", ":5")
    assert (reader.read(), held.read()) == (5, 5)


def test_a_read_is_not_retried_past_its_own_pipelines_later_write(rig):
    client = rig.send(f"GET {A}", f"INCR {A}", f"STRLEN {A}")
    rig.promote(0)
    rig.wait(0.01)
    assert [error_of(client.read())[:7] for _ in range(2)] == ["UNKNOWN"] * 2
    assert rig.sent_to(3) == [f"STRLEN {A}"]


@pytest.mark.parametrize("keeps_order", [True, False])
def test_nothing_overtakes_a_request_that_was_turned_away(keeps_order):
    rig = Rig(keeps_order)
    client = rig.send(f"SET {A} 1", f"SET {A} 2")
    rig.promote(0, failed=False)
    client.write(f"SET {A} 3\r\n".encode())
    assert rig.sent_to(3) == []
    rig.busy(0).answer("!MOVED 1 elsewhere:1")
    rig.wait(0.1)
    assert rig.sent_to(3) == [f"SET {A} {number}" for number in (1, 2, 3)]


def test_a_handover_lets_the_old_primary_answer(rig):
    client = rig.send(f"INCR {A}")
    rig.promote(0, failed=False)
    rig.busy(0).answer(":1")
    assert client.read() == 1


def test_a_node_that_leaves_the_map_has_a_while_to_answer(rig):
    first, second = rig.send(f"INCR {C}"), rig.send(f"INCR {C}")
    cluster = rig.pool.map
    staying = tuple(node for shard in cluster.shards[:2] for node in shard.nodes)
    members = {node: cluster.members[node] for node in staying}
    rig.pool.follow(replace(cluster, members=members, voters=staying, shards=cluster.shards[:2]))
    rig.busy(2).answer(":1")
    assert first.read() == 1
    rig.wait(10)
    assert error_of(second.read()).startswith("UNKNOWN")


def test_a_request_that_meets_a_lock_leaves_the_shared_connection(rig):
    rig.send(f"INCR {A}")
    rig.send(f"GET {A}")
    rig.busy(0).answer("!TRYAGAIN locked")
    ends = [(end.is_private, end.requests) for end in rig.ends if end.is_open]
    assert sorted(ends) == [(False, [f"GET {A}"]), (True, [f"INCR {A}"])]


def test_a_request_is_held_only_so_long(rig):
    rig.unreachable.add(0)
    client = rig.send(f"INCR {A}", f"INCR {A}", f"GET {B}")
    rig.wait(9)
    assert client.read_raw() is None
    rig.wait(4)
    assert [error_of(client.read())[-11:] for _ in range(2)] == ["did not run"] * 2
    assert rig.sent_to(1) == [f"GET {B}"]


def test_a_node_that_is_loading_judges_no_login(rig):
    rig.loading.add(0)
    rig.send("AUTH word")
    rig.wait(0.1)
    assert (rig.sent_to(0), rig.sent_to(1)) == ([], ["RESET", "AUTH word"])


def test_a_watch_that_is_lost_fails_the_transaction(rig):
    client = rig.send(f"WATCH {A}")
    rig.busy(0).answer("+OK")
    rig.promote(0)
    client.write(f"MULTI\r\nINCR {A}\r\nEXEC\r\n".encode())
    assert [client.read() for _ in range(4)] == [b"OK", b"OK", b"QUEUED", None]
    assert rig.sent_to(3) == []


def test_a_client_that_never_reads_has_few_requests_open(rig):
    rig.send(*[f"GET {A}"] * 1000)
    assert 0 < len(rig.sent_to(0)) <= 128


def test_idle_connections_are_closed(rig):
    client = rig.send(f"EVAL x 1 {A}")
    rig.busy(0).answer(":1")
    client.abort()
    rig.wait(6)
    assert not any(end.is_open for end in rig.ends)


def test_a_held_write_is_dropped_with_all_behind_it_once_its_client_has_left(rig):
    rig.unreachable.add(0)
    gone, patient = rig.send(f"INCR {A}", f"INCR {B}", "DBSIZE"), rig.send(f"DECR {A}")
    gone.has_left = True
    rig.unreachable.clear()
    rig.wait(1)
    assert (rig.sent_to(0), rig.sent_to(1), rig.sent_to(2)) == ([f"DECR {A}"], [], [])
    assert gone.is_closed and not patient.is_closed


def test_so_is_one_that_waited_for_a_slow_handshake(rig, monkeypatch):
    with monkeypatch.context() as frozen:
        frozen.setattr(NodeEnd, "read", lambda end: None)
        gone, _ = rig.send(f"INCR {A}"), rig.send(f"DECR {A}")
        gone.has_left = True
        rig.wait(1)
    rig.wait(1)
    rig.wait(1)
    assert rig.sent_to(0) == [f"DECR {A}"]


def test_a_client_that_only_closes_its_sending_side_is_served(rig):
    client = rig.connect()
    client.has_left = True
    client.write(f"INCR {A}\r\n".encode())
    rig.busy(0).answer(":1")
    assert client.read() == 1


def test_a_scan_that_meets_a_lock_stays_a_question_for_one_shard(rig):
    rig.send("SCAN 0")
    rig.busy(0).answer(":1", "!TRYAGAIN locked")
    rig.wait(1)
    retry = rig.busy(0)
    assert retry.requests[0] == "SCAN 0" and not retry.is_private
