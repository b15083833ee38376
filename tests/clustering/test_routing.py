"""Keys b, c and a are in slots 3300, 7365 and 15495: the first, second and third shard."""

import pytest
from msgspec.structs import replace

from slotwise.cluster.changes import DropInSync, HandOver, Promote
from slotwise.node.commands import table
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.wire.errors import CommandError

MOVED_A = b"-MOVED 15495 inside:7002\r\n"
MOVED_B = b"-MOVED 3300 inside:7000\r\n"
CROSSSLOT = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
READONLY = b"-READONLY You can't write against a read only replica.\r\n"


def keyed_requests(key):
    """A request for every command that has keys at stated places, with `key` at all of them."""
    for command in table.ALL_COMMANDS:
        args = command.name.encode().split(b"|")
        args += [key] * (abs(command.arity) - len(args))
        for spec in command.key_specs:
            if isinstance(spec, CountedKeys):
                args[spec.index : spec.index + 1 + spec.step] = [b"1"] + [key] * spec.step
        if any(isinstance(spec, Keys | CountedKeys) for spec in command.key_specs):
            yield command, args + [key] * (command.arity < 0 and not command.keys(args))


def verdict(session, command, args):
    try:
        session.node.topology.router.check(session.client, command, args)
    except CommandError as error:
        return error.message
    return "served"


def test_every_keyed_command_meets_every_outcome(node, replica):
    at_primary, at_replica, reader = node.connect(), replica.connect(), replica.connect()
    replica.topology.router.has_copy = True
    assert reader("READONLY") == b"OK"
    node.fail(1)
    moved = "MOVED 3300 inside:7000"
    for command, args in keyed_requests(b"b"):
        assert verdict(at_primary, command, args) == "served", args
        assert verdict(at_replica, command, args) == (
            "served" if command.group == "pubsub" else moved
        )
        assert verdict(reader, command, args) == (
            moved if command.flags & table.WRITE else "served"
        )
        if len(positions := set(command.key_positions(args))) > 1:
            args[max(positions)] = b"{b"
            assert verdict(at_primary, command, args).startswith("CROSSSLOT"), args
    for key, expected in ((b"a", "MOVED 15495 inside:7002"), (b"c", "CLUSTERDOWN")):
        for command, args in keyed_requests(key):
            assert verdict(at_primary, command, args).startswith(expected), args


def test_keys_must_share_a_slot_even_on_one_node(run):
    assert run("MSET {b}1 x {b}2 y") == b"OK"
    assert run.raw("MGET b f") == CROSSSLOT
    assert run.raw("MGET {a}1 {a}2") == MOVED_A


def test_a_client_is_sent_to_the_listener_that_it_came_in_by(run):
    run.local = "127.0.0.1:6380"
    assert run.raw("GET a") == b"-MOVED 15495 ::1:8002\r\n"
    assert run("CLUSTER SLOTS")[0][2][:2] == [b"::1", 8000]


def test_without_a_map_no_key_is_served_and_nothing_is_written(node, run):
    node.follow(None)
    assert run.raw("GET b") == b"-CLUSTERDOWN Hash slot not served\r\n"
    assert run.raw("FLUSHALL").startswith(b"-CLUSTERDOWN")
    assert run("PING") == b"PONG"


def test_a_restarted_node_describes_the_cluster_before_it_serves(node, run):
    slots = run("CLUSTER SLOTS")
    node.topology.stop_serving(node.topology.map)
    assert run("CLUSTER SLOTS") == slots
    assert run.raw("GET b") == b"-CLUSTERDOWN Hash slot not served\r\n"


def test_a_removed_node_redirects_until_it_is_reset(replica):
    run, cluster, me = replica.connect(), replica.topology.map, replica.topology.my_id
    shard = cluster.shard_of_node(me)
    cluster = cluster.with_shard(replace(shard, replicas=(), in_sync=(shard.primary,)), "removed")
    others = {node: member for node, member in cluster.members.items() if node != me}
    replica.topology.stop_serving(replace(cluster, members=others, voters=(shard.primary,)))
    assert (run.raw("GET a"), run.raw("GET b")) == (MOVED_A, MOVED_B)
    assert len(run("CLUSTER SLOTS")) == len(run("CLUSTER SHARDS")) == len(cluster.shards)
    replica.topology.stop_serving(None)
    assert run("CLUSTER SLOTS") == []
    assert run.raw("GET b") == b"-CLUSTERDOWN Hash slot not served\r\n"


def test_a_replica_answers_reads_only_on_request_and_from_a_copy(replica):
    run = replica.connect()
    run("READONLY")
    assert run.raw("GET b") == MOVED_B
    replica.topology.router.has_copy = True
    assert run("GET b") is None
    assert run.raw("GET a") == MOVED_A
    assert run.raw("FLUSHALL") == READONLY
    for undo in ("READWRITE", "RESET"):
        run("READONLY")
        run(undo)
        assert run.raw("GET b") == MOVED_B


def test_a_transaction_is_routed_as_it_is_queued_and_again_as_a_whole(node, run):
    def exec_after(*lines, then=lambda: None):
        for line in ("MULTI", *lines):
            run(line)
        then()
        return run.raw("EXEC")

    assert exec_after("SET b 1", "GET a").startswith(b"-EXECABORT")
    assert exec_after("SET b 1", "GET f") == CROSSSLOT
    assert exec_after("SET b 1", "PING") == b"*2\r\n+OK\r\n+PONG\r\n"
    deposed = exec_after("SET b 2", then=lambda: node.change_shard(0, Promote, 3))
    assert deposed == b"-MOVED 3300 inside:7003\r\n"
    assert run.raw("EXEC") == b"-ERR EXEC without MULTI\r\n"


def test_a_watch_survives_a_change_of_replicas_but_not_of_primaries(node, run):
    def exec_watched(*changes):
        run("WATCH b")
        for change in changes:
            node.change_shard(0, *change)
        run("MULTI")
        return run("EXEC")

    assert exec_watched((HandOver, 3), (HandOver, 0)) is None
    assert exec_watched((DropInSync, 3)) == []


def test_a_deposed_primary_releases_its_blocked_clients(node, run):
    assert run.raw("BLPOP b 0") is None
    node.change_shard(0, Promote, 3)
    assert run.read_raw() == b"-MOVED 3300 inside:7003\r\n"


def test_shard_subscribers_stay_through_a_failover_and_leave_with_the_slot(node, run):
    run("SSUBSCRIBE b")
    node.change_shard(0, Promote, 3)
    assert run.read_raw() is None
    node.follow(None)
    assert run.read() == [b"sunsubscribe", b"b", 0]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("'get', 'a'", "ERR Script attempted to access a non local key in a cluster node"),
        ("'mget', 'b', 'f'", "ERR Command 'mget' in script attempted to access keys that don't"),
    ],
)
def test_a_script_reaches_only_this_nodes_keys(run, call, error):
    assert run("EVAL", "redis.call('set', 'b', 1) return redis.call('incr', 'f')", 0) == 1
    assert run("EVAL", f"return redis.call({call})", 0).message.startswith(error)


def test_a_script_on_a_replica_may_read_but_not_write(replica):
    run = replica.connect()
    replica.topology.router.has_copy = True
    run("READONLY")
    assert run("EVAL", "return redis.call('exists', KEYS[1])", 1, "b") == 0
    assert run.raw("EVAL", "return redis.call('del', KEYS[1])", 1, "b").startswith(b"-READONLY")
