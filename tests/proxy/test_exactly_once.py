"""What becomes of requests whose stream breaks."""

import pytest

from slotwise.cluster.orders import Resize
from tests.proxy.rig import A, B, C, simulated
from tests.simulation.moving import order, slots_of
from tests.simulation.session import HUNG_UP
from tests.support.replies import error_of

_BOTH = "return {redis.call('incr', KEYS[1]), redis.call('incr', KEYS[2])}"
# Each adds one to A.
REQUESTS = {
    "write": ([["INCR", A]], [1]),
    "reads around a write": ([["GET", A], ["INCR", A], ["GET", A]], [None, 1, b"1"]),
    "multi": (["MULTI", ["INCR", A], "EXEC"], [b"OK", b"QUEUED", [1]]),
    "script": ([["EVAL", _BOTH, 2, A, b"{%b}2" % A]], [[1, 1]]),
    "script across shards": ([["EVAL", _BOTH, 2, A, B]], [[1, 1]]),
    "a read between two writes that wait": (
        [["EVAL", _BOTH, 2, A, B], ["GET", A], ["EVAL", _BOTH, 2, b"{%b}2" % A, B]],
        [[1, 1], b"1", [1, 2]],
    ),
    "a read before a write that waits": (
        [["INCR", A], ["GET", A], ["EVAL", _BOTH, 2, b"{%b}2" % A, B]],
        [1, b"1", [1, 1]],
    ),
    "pipeline across shards": ([["INCR", key] for key in (A, B, C, B)], [1, 1, 1, 2]),
}


@pytest.fixture
def rig():
    with simulated() as rig:
        yield rig


def has_run(rig, key=A):
    rig.sim.wait(lambda: rig.node(key).engine.space.databases[0].table.peek(key) is not None)
    rig.sim.run(0.02)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_whose_reply_is_lost_with_its_primary_runs_once(name):
    requests, replies = REQUESTS[name]
    with simulated(replicas=1) as rig:
        client = rig.connect()
        rig.cut_replies(A)
        client.post(*requests)
        has_run(rig)
        rig.sim.primary_of(A).kill()
        assert [client.read() for _ in replies] == replies
        assert client("GET", A) == b"1"


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_that_never_arrived_runs_once(rig, name):
    requests, replies = REQUESTS[name]
    client = rig.connect()
    rig.cut_requests(A)
    client.post(*requests)
    rig.sim.run(0.01)
    rig.break_stream(A)
    rig.sim.heal()
    assert [client.read() for _ in replies] == replies
    assert client("GET", A) == b"1"


@pytest.mark.parametrize("queues", [[A], [A, B]])
def test_a_pop_whose_reply_is_lost_gets_the_item_that_it_took(rig, queues):
    client = rig.connect().post(["BLPOP", *queues, 0])
    rig.sim.run(0.01)
    rig.cut_replies(A)
    rig.sim.read(queues[-1], "RPUSH", queues[-1], "one", "two")
    rig.sim.wait(lambda: rig.read(queues[-1], "LLEN") == 1)
    rig.break_stream(A)
    rig.sim.heal()
    assert (client.read(), client("LLEN", queues[-1])) == ([queues[-1], b"one"], 1)


def test_a_reply_is_still_there_after_its_slot_has_moved(rig):
    client, source, target = rig.connect(), rig.sim.primary_of(A), rig.sim.primary_of(C)
    rig.cut_replies(A)
    client.post(["INCR", A])
    has_run(rig)
    shard = rig.sim.map.shard_of_node(source.id)
    order(rig.sim, target, Resize({target.id: shard.slots}, retiring=shard.id))
    rig.sim.wait(lambda: not rig.sim.map.shard(shard.id).slots)
    rig.sim.run(1)
    assert rig.sim.map.shard(shard.id) is not None
    rig.sim.heal()
    assert (client.read(), client("GET", A)) == (1, b"1")
    rig.sim.wait(lambda: rig.sim.map.shard(shard.id) is None)


def test_a_write_after_a_slot_move_reaches_the_new_owner(rig):
    client, target = rig.connect(), rig.sim.primary_of(C)
    order(rig.sim, target, Resize({target.id: slots_of(A)}))
    count = 0
    while rig.sim.primary_of(A) is not target or count < 20:
        count += 1
        assert client.pipeline(["INCR", A], ["INCR", B]) == [count, count]


def test_kept_replies_survive_a_snapshot_and_a_restart(rig):
    client, primary = rig.connect(), rig.sim.primary_of(A)
    rig.cut_replies(A)
    client.post(["INCR", A])
    has_run(rig)
    manifest = primary.process.storage.directory.manifest
    rig.sim.ask(primary, "BGREWRITEAOF")
    rig.sim.wait(lambda: primary.process.storage.directory.manifest != manifest)
    primary.kill()
    rig.break_stream(A)
    rig.sim.heal()
    primary.start()
    assert (client.read(), client("GET", A)) == (1, b"1")


def test_acknowledged_replies_are_dropped_and_reads_log_nothing(rig):
    client, node = rig.connect(), rig.node(A)
    client("SET", A, 1)
    rig.sim.wait(lambda: not node.services.txn_records.has_kept_events())
    end = node.storage.writer.end
    assert (client("GET", A), client("MGET", A, B), client("SETNX", A, 2)) == (
        b"1",
        [b"1", None],
        0,
    )
    assert node.storage.writer.end == end


def test_past_the_hold_timeout_a_pipeline_is_cut_and_has_no_gap():
    with simulated(proxy={"proxy_hold_timeout": 300}) as rig:
        client = rig.connect()
        rig.cut_replies(A)
        client.post(["INCR", A], "PUBLISH news 1", "DBSIZE", ["INCR", B])
        has_run(rig)
        rig.break_stream(A)
        assert error_of(client.read()).startswith("UNKNOWN")
        assert [client.read() for _ in range(3)] == [HUNG_UP] * 3
        assert rig.read(B) is None


def test_a_proxy_that_comes_back_too_late_does_not_repeat_a_write():
    with simulated(proxy={"proxy_hold_timeout": 300}) as rig:
        client, primary = rig.connect(), rig.sim.primary_of(A)
        rig.cut_replies(A)
        client.post(["INCR", A])
        has_run(rig)
        rig.proxy.freeze()
        for end in list(primary.process.ends):
            if end.peer.process.machine is rig.proxy:
                end._in_flight.clear()
                end.reset()
        rig.sim.heal()
        rig.sim.wait(lambda: not primary.process.services.txn_records.has_kept_events(), step=0.1)
        rig.proxy.thaw()
        assert error_of(client.read()).startswith("UNKNOWN")
        assert rig.read(A) == b"1"


def test_a_request_that_was_never_sent_is_held_only_so_long():
    with simulated(proxy={"proxy_hold_timeout": 300}) as rig:
        client = rig.connect()
        rig.sim.primary_of(A).kill()
        rig.sim.run(0.01)
        first, second, other = client.pipeline(["INCR", A], ["INCR", A], ["INCR", B])
        assert [error_of(each)[-11:] for each in (first, second)] == ["did not run"] * 2
        assert other == 1


def test_two_short_outages_in_one_pipeline_are_not_one_long_one():
    with simulated(proxy={"proxy_hold_timeout": 300}) as rig:
        client = rig.connect()
        rig.sim.ask(rig.sim.primary_of(B), "CLIENT PAUSE 1000 WRITE")
        rig.cut_requests(A)
        client.post(["INCR", A], "PUBLISH news 1", ["INCR", B])
        rig.sim.run(0.01)
        rig.break_stream(A)
        rig.sim.heal()
        rig.sim.run(0.6)
        rig.break_stream(B)
        assert [client.read() for _ in range(3)] == [1, 0, 1]


def test_a_held_write_is_dropped_with_all_behind_it_once_its_client_has_left(rig):
    gone, patient, primary = rig.connect(), rig.connect(), rig.sim.primary_of(A)
    primary.kill()
    gone.post(["INCR", A], ["INCR", B], "DBSIZE")
    patient.post(["DECR", A])
    rig.sim.run(0.2)
    gone.hang_up()
    primary.start()
    assert (patient.read(), patient("MGET", A, B)) == (-1, [b"-1", None])


def test_so_is_one_that_has_waited_at_its_node(rig):
    gone, primary = rig.connect(), rig.sim.primary_of(A)
    rig.sim.ask(primary, "CLIENT PAUSE 400 WRITE")
    gone.post(["INCR", A])
    rig.sim.run(0.2)
    gone.hang_up()
    assert rig.connect()("DECR", A) == -1


def test_a_request_that_keeps_ending_primaries_is_given_up(rig):
    client, primary = rig.connect(), rig.sim.primary_of(A)
    rig.cut_requests(A)
    client.post(["INCR", A])
    for _ in range(3):
        rig.sim.run(0.005)
        assert not client.replies
        primary.kill()
        rig.sim.heal()
        primary.start()
        rig.sim.wait(lambda: not rig.is_ready(), step=0.0001)
        rig.sim.wait(rig.is_ready, step=0.0001)
        rig.cut_requests(A)
    assert "Three primaries" in error_of(client.read())


def test_a_write_is_not_answered_by_fewer_replicas_than_were_asked_for():
    with simulated(replicas=1, min_replicas_to_write=1) as rig:
        client, primary = rig.connect(), rig.sim.primary_of(A)
        (replica,) = map(rig.sim.machine_of, rig.sim.map.shard_of_node(primary.id).replicas)
        replica.freeze()
        client.post(["INCR", A])
        rig.sim.wait(lambda: len(rig.sim.map.shard_of_node(primary.id).in_sync) == 1)
        assert rig.connect()("EXISTS", A) == 1 and not client.replies
        replica.thaw()
        assert (client.read(), client("GET", A)) == (1, b"1")


def test_a_watch_that_is_lost_fails_the_transaction(rig):
    client = rig.connect()
    assert client("WATCH", A) == b"OK"
    rig.break_stream(A)
    assert client("GET", A) is None
    assert (client.multi(["INCR", A]), client("GET", A)) == (None, None)


def test_a_retry_blocks_only_for_the_time_that_is_left(rig):
    forms = [["BLPOP", A, 1], ["BZMPOP", 1, 1, A, "MIN"], ["XREAD", "BLOCK", 1000, "STREAMS", A, 0]]
    clients = [rig.connect() for _ in forms]
    for client, form in zip(clients, forms, strict=True):
        client.post(form)
    rig.sim.run(0.7)
    rig.break_stream(A)
    rig.sim.run(0.2)
    assert not any(client.replies for client in clients)
    rig.sim.run(0.2)
    assert [client.replies for client in clients] == [[None]] * 3


def test_blocked_clients_keep_their_order_through_a_failover():
    with simulated(replicas=1) as rig:
        clients = [rig.connect() for _ in range(4)]
        for client in clients:
            client.post(["BLPOP", A, 0])
            rig.sim.run(0.005)
        rig.sim.primary_of(A).kill()
        rig.connect()("RPUSH", A, 0, 1, 2, 3)
        assert [client.read()[1] for client in clients] == [b"0", b"1", b"2", b"3"]


def test_connections_to_nodes_do_not_grow_with_clients(rig):
    before = len(rig.node(A).ends)
    for number in range(10):
        rig.connect().post(f"SELECT {number % 3}", ["WATCH", A], ["BLPOP", A, B, 0])
    rig.sim.run(0.05)
    # One more, between the two primaries.
    assert len(rig.node(A).ends) <= before + 1
