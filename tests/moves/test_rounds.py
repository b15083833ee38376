"""One move at a time in the simulator, with something happening at a chosen stage of it."""

import pytest

from slotwise.cluster.changes import Promote
from slotwise.cluster.moves import Abandon, Flip, Round
from slotwise.cluster.orders import Cancel, Resize
from slotwise.node.migration.source import Source
from tests.moves.conftest import Scene, Talker
from tests.simulation.moving import order, slots_of
from tests.simulation.runs import recording
from tests.simulation.simulation import Simulation
from tests.support.replies import error_of

LIBRARY = "#!lua name=lib\nredis.register_function('f', function() return 7 end)"
VALUES = [
    "SET {b}s text PX 900000",
    "RPUSH {b}l a b c",
    "HSET {b}h f 1 g 2",
    "HEXPIRE {b}h 900 FIELDS 1 f",
    "SADD {b}set x y",
    "ZADD {b}z 1 m",
    "XADD {b}x 1-1 f v",
    "XGROUP CREATE {b}x g 0",
    "XREADGROUP GROUP g c STREAMS {b}x >",
]
CHANGES = [
    "APPEND {b}s more",
    "LMOVE {b}l {b}l2 LEFT RIGHT",
    "XADD {b}x 2-1 f w",
    "XREADGROUP GROUP g d STREAMS {b}x >",
    "COPY {b}z {b}z DB 2",
    # The other key stays behind, so these cannot be replayed on the target.
    "SADD {f}other z",
    "SUNIONSTORE {b}set {b}set {f}other",
    "SADD {b}set w",
    "RENAME {b}0 {f}gone",
    "MOVE {b}set 2",
    "DEL {f}other {f}gone",
]


def is_copying(scene):
    return bool(scene.target.process.services.round_log.saved_state()[1:])


def may_flip(scene):
    endpoint = scene.source.cluster.migrator._endpoint
    return isinstance(endpoint, Source) and endpoint._may_flip


def memory(machine):
    return machine.process.engine.space.used_memory()


@pytest.mark.parametrize("last", ["PING", "SWAPDB 1 2", "FLUSHDB", "FLUSHALL"])
def test_every_type_and_database_arrives_with_the_changes_made_meanwhile(scene, last):
    sim, client = scene.sim, Talker(scene.source)
    scene.fill(100)
    for request in ["CLIENT WHOLE-CLUSTER LOCAL", *VALUES, "SELECT 1", *VALUES, "SET {b}0 x"]:
        client(request)
    scene.start_move()
    scene.until(lambda: is_copying(scene))
    for request in [*CHANGES, last, "SET {b}after 1", "DEBUG DIGEST"]:
        client.send(request)
    replies = [client.next() for _ in range(len(CHANGES) + 3)]
    assert not [reply for reply in replies if isinstance(reply, Exception)]
    assert sim.primary_of(b"b") is scene.source
    scene.finish()
    assert sim.ask(scene.target, "DEBUG DIGEST") == replies[-1]
    assert memory(scene.source) == 0 < memory(scene.target)
    assert not any("tried again" in line for line in sim.log)


def test_the_target_shows_nothing_until_the_flip(scene):
    sim = scene.sim
    keys = scene.fill(100)
    sim.ask(scene.target, "CONFIG SET notify-keyspace-events KEA")
    listener = Talker(scene.target)
    listener("PSUBSCRIBE *")
    listener.session._waiting.append(listener.replies.append)
    scene.start_move()
    scene.until(lambda: len(scene.target.process.services.round_log.saved_state()) > 10)
    asked = [sim.send(scene.target, each) for each in ("DBSIZE", "KEYS *", "RANDOMKEY", "SCAN 0")]
    sim.wait(lambda: all(asked))
    assert asked == [[0], [[]], [None], [[b"0", []]]]
    scene.finish()
    assert (sim.ask(scene.source, "DBSIZE"), sim.ask(scene.target, "DBSIZE")) == (0, len(keys))
    assert not listener.replies


def test_keys_and_fields_expire_on_their_new_shard(scene):
    sim, client = scene.sim, Talker(scene.source)
    for request in "SET {b}s v PX 700", "HSET {b}h f 1", "HPEXPIRE {b}h 700 FIELDS 1 f":
        client(request)
    scene.start_move()
    scene.finish()
    assert sim.ask(scene.target, "DBSIZE") == 2
    sim.run(1)
    assert memory(scene.target) == memory(scene.replica_of(scene.target)) == 0


@pytest.mark.parametrize("stage", ["copying", "paused", "flipping", "flipped"])
@pytest.mark.parametrize("victims", ["source", "target", "all"])
def test_a_power_cut_at_any_stage_loses_nothing(scene, stage, victims):
    sim, keys = scene.sim, scene.fill()
    scene.start_move()
    scene.until(
        {
            "copying": lambda: is_copying(scene),
            "paused": lambda: scene.is_paused(scene.target),
            "flipping": lambda: may_flip(scene),
            "flipped": lambda: not sim.map.moves,
        }[stage]
    )
    for machine in sim.machines if victims == "all" else [getattr(scene, victims)]:
        machine.cut_power()
    sim.run(3 * sim.timeout)
    sim.converge()
    scene.finish()
    assert sim.primary_of(b"b") is sim.primary_of(b"a")
    assert sim.read(b"b", "MGET", *keys) == list(keys.values())


def test_a_snapshot_in_the_middle_of_a_copy_holds_what_has_arrived(scene):
    sim, keys, heir = scene.sim, scene.fill(300), scene.replica_of(scene.target)
    scene.start_move()
    scene.until(lambda: len(heir.process.services.round_log.saved_state()) > 10)
    sim.ask(heir, "BGREWRITEAOF")
    scene.until(lambda: heir.process.storage.directory.manifest.snapshot_size)
    assert sim.map.moves
    scene.finish()
    heir.kill()
    sim.converge()
    assert sim.ask(heir, "DBSIZE") == len(keys)


def test_requests_in_the_pause_keep_their_order_and_are_redirected_once(scene):
    scene.fill()
    scene.start_move()
    scene.until(lambda: may_flip(scene))
    old, new, other = Talker(scene.source), Talker(scene.target), Talker(scene.source)
    old.send("SET {b}k 1")
    old.send("INCR {f}k")
    new.send("EXISTS {b}0")
    assert other("INCR {f}k") == 1
    assert error_of(old.next()) == f"MOVED 3300 {scene.target}:7000"
    assert (old.next(), new.next()) == (2, 1)


def test_a_slow_target_does_not_prolong_the_pause(scene):
    sim = scene.sim
    scene.fill()
    scene.start_move()
    scene.until(lambda: scene.is_paused(scene.source))
    scene.target.freeze()
    began = sim.now
    assert sim.ask(scene.source, "INCR {b}n") == 1
    assert sim.now - began < 0.06
    scene.target.thaw()
    scene.finish()
    assert sim.read(b"b", "GET {b}n") == b"1"


def test_only_the_map_ends_a_pause_once_the_flip_is_proposed(scene):
    sim = scene.sim
    scene.fill()
    scene.start_move()
    scene.until(lambda: may_flip(scene))
    sim.run(0.0003)
    sim.partition([scene.source, scene.replica_of(scene.source)])
    shared = Talker(scene.source)
    shared("CLIENT WHOLE-CLUSTER LOCAL")
    assert error_of(shared("GET {b}0")).startswith("TRYAGAIN")
    assert error_of(sim.ask(scene.source, "SET {b}0 x")).startswith("TRYAGAIN")
    assert sim.ask(scene.source, "SET {f}k v") == b"OK"
    sim.heal()
    scene.finish()


def test_waiting_clients_are_sent_on_and_others_are_left_alone(scene):
    popper, stayer, subscriber, watcher, bystander, cacher = (
        Talker(scene.source) for _ in range(6)
    )
    popper.send("BLPOP {b}q 0")
    stayer.send("BLPOP {f}q 0")
    subscriber("SSUBSCRIBE {b}news")
    watcher("WATCH {b}w")
    bystander("WATCH {f}w")
    for request in "HELLO 3", "CLIENT TRACKING ON", "GET {b}cached":
        cacher(request)
    for each in subscriber, cacher:
        each.session._waiting.append(each.replies.append)
    scene.start_move()
    scene.finish()
    assert error_of(popper.next()).startswith("MOVED 3300")
    assert subscriber.next() == [b"sunsubscribe", b"{b}news", 0]
    assert cacher.next() == [b"invalidate", None]
    assert [watcher("MULTI"), watcher("EXEC")] == [b"OK", None]
    assert [bystander(each) for each in ("MULTI", "RPUSH {f}q 1", "EXEC")][-1] == [1]
    assert stayer.next() == [b"{f}q", b"1"]


def test_a_replica_never_shows_a_moved_key_as_missing(scene):
    sim, readers = scene.sim, []
    scene.fill()
    for primary in scene.source, scene.target:
        readers.append(Talker(scene.replica_of(primary)))
        readers[-1]("READONLY")
    scene.start_move()
    while sim.map.moves or len(readers[1].replies) < 20 or readers[1].replies[-1] != 1:
        for reader in readers:
            reader.send("EXISTS {b}0")
        sim.run(0.0002)
    assert 0 not in readers[0].replies + readers[1].replies


def test_flushing_shard_by_shard_leaves_no_key(scene):
    sim = scene.sim
    scene.fill()
    scene.start_move()
    scene.until(lambda: is_copying(scene))
    assert sim.ask(scene.target, "FLUSHALL") == b"OK"
    scene.until(lambda: scene.is_paused(scene.source))
    assert sim.ask(scene.source, "FLUSHALL") == b"OK"
    scene.finish()
    assert sim.ask(scene.target, "DBSIZE") == 0


def test_the_whole_cluster_counts_each_key_once_throughout(scene):
    keys, client = scene.fill(), Talker(scene.target)
    client("CLIENT WHOLE-CLUSTER ON")
    scene.start_move()
    while scene.sim.map.moves:
        assert client("DBSIZE") == len(keys)
    assert client("DBSIZE") == len(keys)


def test_a_cancelled_move_leaves_the_keys_at_the_source(scene):
    sim, keys = scene.sim, scene.fill(200)
    scene.start_move()
    scene.until(lambda: is_copying(scene))
    order(sim, scene.target, Cancel(slots_of(b"b")))
    scene.finish()
    assert (sim.ask(scene.source, "DBSIZE"), memory(scene.target)) == (len(keys), 0)


def test_a_new_shard_gets_functions_scripts_and_users_and_can_go_again(scene):
    sim, client = scene.sim, Talker(scene.source)
    keys = scene.fill()
    client("FUNCTION", "LOAD", LIBRARY)
    client("ACL SETUSER ann on >secret ~* +@all")
    (spare,) = [each for each in sim.machines if not sim.map.shard_of_node(each.id)]
    scene.start_move(to=spare)
    scene.until(lambda: len(spare.process.services.round_log.saved_state()) > 2)
    digest = client("SCRIPT", "LOAD", "return 8")
    scene.finish()
    spare.kill()
    sim.converge()
    new = Talker(spare)
    assert [new("AUTH ann secret"), new("FCALL f 1 b"), new("EVALSHA", digest, 0)] == [b"OK", 7, 8]

    old = sim.map.shard_of_node(spare.id)
    order(sim, spare, Resize({scene.target.id: old.slots}, retiring=old.id))
    sim.wait(lambda: spare.id not in sim.map.members, "the node to leave")
    assert len(sim.map.shards) == 2
    assert sim.read(b"b", "MGET", *keys) == list(keys.values())


@pytest.mark.parametrize("is_wiped", [False, True])
def test_a_new_shard_whose_only_copy_dies_before_its_first_slots_goes_on(is_wiped):
    with recording(Simulation(1, shards=2, replicas=1, spares=2)) as sim:
        scene = Scene(sim.start())
        keys = scene.fill()
        first, second = [each for each in sim.machines if not sim.map.shard_of_node(each.id)]
        first_id, second_id = first.id, second.id
        first.freeze()
        order(sim, scene.source, Resize({first_id: slots_of(b"b")}, (first_id, second_id)))
        scene.until(lambda: sim.map.moves)
        first.kill()
        sim.run(15 * sim.timeout)
        assert sim.map.shard_of_node(second_id).in_sync == (first_id,)
        if is_wiped:
            first.lose_files()
        first.start()
        scene.finish()
        assert first_id not in sim.map.members if is_wiped else sim.primary_of(b"b") is first
        assert sim.primary_of(b"b") in (first, second)
        assert sim.read(b"b", "MGET", *keys) == list(keys.values())


def test_a_shard_that_is_going_finishes_the_script_that_it_coordinates(scene):
    sim, client = scene.sim, Talker(scene.source)
    old = sim.map.shard_of_node(scene.source.id)
    client("CLIENT WHOLE-CLUSTER ON")
    # Each new key takes a round trip.
    script = "while not redis.call('get', '{a}' .. redis.call('incr', 'a')) do end return 1"
    sim.read(b"a", "SET {a}300 end")
    client.send("EVAL", script, 1, "a")
    order(sim, scene.source, Resize({scene.target.id: old.slots}, retiring=old.id))
    sim.wait(lambda: sim.map.shard_of_slot(0).primary == scene.target.id)
    assert not client.replies
    assert client.next() == 1
    sim.wait(lambda: sim.map.shard(old.id) is None)
    assert sim.read(b"a", "GET a") == b"300"


def test_a_flip_does_not_apply_once_either_shard_has_a_new_term(scene):
    scene.start_move()
    cluster = scene.sim.map
    flip = Flip(Round.of(cluster, cluster.moves[0], slots_of(b"b")))
    assert not flip.is_settled(cluster)
    assert flip.is_settled(Abandon(flip.round).apply(cluster))
    for shard in cluster.shards:
        assert flip.is_settled(Promote.of(shard, shard.replicas[0], "a test").apply(cluster))


@pytest.mark.parametrize("side", ["source", "target"])
def test_the_flip_waits_for_the_replicas_of_both_sides(scene, side):
    sim, primary = scene.sim, getattr(scene, side)
    scene.fill(100)
    scene.start_move()
    scene.until(lambda: is_copying(scene))
    scene.replica_of(primary).freeze()
    sim.send(scene.source, "SET {b}k v")
    scene.until(lambda: may_flip(scene))
    assert sim.map.shard_of_node(primary.id).in_sync == (primary.id,)
