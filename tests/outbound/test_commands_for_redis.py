"""What a node logs, run in a real Redis."""

import time
from contextlib import closing

import pytest

from slotwise.cluster.slots import key_slot
from slotwise.compare import _difference
from slotwise.inbound.snapshots import ABSENT, Dump, dumps
from slotwise.node.changes.entries import commands_in
from slotwise.node.changes.for_redis import MayFail, for_redis
from slotwise.node.changes.replay import apply_change
from slotwise.node.changes.types import Position
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.hash import Hash
from slotwise.outbound.deadlines import NEVER, Deadlines
from slotwise.outbound.in_slots import in_slots
from slotwise.outbound.target import Checkpoint, Spoiled, Target
from slotwise.primaries import Primaries
from tests.conformance.scope import seeds
from tests.conformance.test_properties import GROUPS, NOW, Writer, keys_in
from tests.inbound.support import ask, url
from tests.rdb.samples import contents, filled
from tests.support.local import LocalNode
from tests.support.processes import ServerProcess, program
from tests.support.recording import Log


class Batches(Log):
    def submit(self, effects):
        """Each starts in database 0."""
        return super().submit([0, *effects])


@pytest.fixture
def server(redis):
    with closing(Primaries(url(redis))) as primaries:
        yield primaries.server(primaries.entry)


@pytest.fixture
def target(server):
    target = Target(server)
    target.connect()
    return target


def dump_of(db, key):
    value = db.table.peek(key)
    if value is None:
        return ABSENT
    if not isinstance(value, Hash | bytes) and getattr(value, "deadlines", None):
        value = value.copy()
        for name in value.names():
            value.set_deadline(name, 0)
    slot = db.table.slots[db.slot_number(key)]
    return Dump(dump_value(value, False), slot.deadline(slot.find(key)), 0)


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("group", GROUPS)
def test_effects_give_the_same_data_in_a_redis_that_gets_them_late(
    group, seed, server, target, monkeypatch
):
    writer = Writer(group, seed)
    log = Batches(writer.node)
    writer.prepare()
    commands = [[b"SELECT", b"0"]]
    for request in writer.requests(30 if group == "hyperloglog" else 150):
        writer.run(*request)
        for effect in [0, *commands_in(log.effects).effects]:
            commands += [[b"SELECT", b"%d" % effect]] if type(effect) is int else for_redis(effect)
        log.effects = []
    # Any deadline that is not held has passed for Redis, or shows in `earliest`.
    deadlines = Deadlines(lambda: (NOW + 3600) * 1000, target.ask, target.census)
    deadlines.begin_batch()
    target.commit([deadlines.adjusted(0, args) for args in commands], None)
    monkeypatch.setattr(time, "time", writer.node.clock.wall)
    for db in writer.space.databases[:2]:
        keys = sorted(
            {b"absent", *keys_in(db), *(key for page in server.scan(db.index) for key in page)}
        )
        for key, theirs in zip(keys, dumps(server, keys), strict=True):
            assert not 0 < theirs.deadline < deadlines.earliest, key
            assert _difference(dump_of(db, key), theirs) == "", key


@pytest.mark.parametrize("lacking", [["hsetex"], ["hsetex", "hpexpireat", "hpexpiretime"]])
def test_a_hash_with_expiring_fields_reaches_an_older_redis(lacking, tmp_path):
    deadline = NOW * 2000
    node = LocalNode()
    run = node.connect()
    run("HSET h a 1 b 2")
    run(f"HPEXPIREAT h {deadline} FIELDS 1 a")
    log = Log(node)
    run("RESTORE", "copy", 0, run("DUMP h"))
    run("HINCRBYFLOAT copy a 0.5")
    commands = [args for effect in log.effects for args in for_redis(effect)]
    # Valkey, too, takes no payload of a version after 11.
    assert int.from_bytes(commands[0][3][-10:-8], "little") == 9
    older = [program("redis-server"), "--save", ""]
    older += [word for name in lacking for word in ("--rename-command", name, "")]
    with ServerProcess(older, tmp_path) as redis, closing(Primaries(url(redis))) as primaries:
        target = Target(primaries.server(primaries.entry))
        target.connect()
        target.commit(target.fitted(commands), None)
        assert ask(redis, "HMGET copy a b") == [b"1.5", b"2"]
        kept = -1 if "hpexpireat" in lacking else deadline // 1000
        assert ask(redis, "HEXPIRETIME copy FIELDS 2 a b") == [kept, -1]


@pytest.mark.parametrize("command", ["FLUSHALL", "FLUSHDB", "SWAPDB 1 2"])
def test_a_command_on_one_shard_concerns_only_its_slots(command, server, target):
    names = [b"%d" % n for n in range(60)] + [b"{a}x", b"x{b}{a}", b"{}a", b"{}{b}", b"{{c}}", b""]
    writes = [[b"SELECT", b"1"], *([b"SET", key, b"1"] for key in names[10:])]
    writes += [[b"SELECT", b"2"], *([b"SET", key, b"2"] for key in names[:20] + names[60:])]
    target.ask(*writes)
    node, name = filled(writes), command.split()[0]
    before, ranges = contents(node), b"0-8000,%d" % key_slot(b"{a}x")
    apply_change(node.engine, [1, [b"INSLOTS", ranges, *command.encode().split()]])
    databases = {"FLUSHALL": [], "FLUSHDB": [1], "SWAPDB": [1, 2]}[name]
    target.ask(in_slots(ranges, name == "SWAPDB", databases, b"spare"))

    def place(db, key):
        if (key_slot(key) > 8000 and key != b"{a}x") or (name, db) == ("FLUSHDB", 2):
            return db
        return 3 - db if name == "SWAPDB" else None

    expected = {(to, key): value for (db, key), value in before.items() if (to := place(db, key))}
    assert contents(node) == expected
    pages = [(db, page) for db in (1, 2) for page in list(server.scan(db))]
    found = {
        (db, key): (target.ask([b"SELECT", b"%d" % db], [b"GET", key]), 0)
        for db, page in pages
        for key in page
    }
    assert found == expected


def test_a_sweep_holds_what_has_come_near_even_if_it_moves_meanwhile(target):
    now = start = target.now() + 100_000
    deadline = b"%d" % (start + 60_000)

    def slowly(args):
        nonlocal now
        now += 1
        return target.ask(args)

    deadlines = Deadlines(lambda: now, slowly, target.census)

    def run(*commands):
        deadlines.begin_batch()
        target.commit([deadlines.adjusted(0, args) for args in commands], None)

    def stored():
        reads = [[b"PEXPIRETIME", key] for key in keys]
        every = target.ask([b"SELECT", b"0"], [b"MULTI"], *reads, [b"EXEC"])
        return {*every, *target.ask([b"HPEXPIRETIME", b"h", b"FIELDS", b"1", b"f"])}

    keys = [b"k%d" % n for n in range(3000)]
    run(*([b"SET", key, b"v", b"PXAT", deadline] for key in keys))
    run([b"HSET", b"h", b"f", b"v"], [b"HPEXPIREAT", b"h", deadline, b"FIELDS", b"1", b"f"])
    deadlines.sweep(1)
    assert (deadlines.earliest, stored()) == (int(deadline), {int(deadline)})
    now += 56_000
    deadlines.sweep(1)
    assert deadlines.is_sweeping
    run(*([b"RENAME", key, key + b"x"] for key in keys))
    keys = [key + b"x" for key in keys]
    while deadlines.is_sweeping:
        deadlines.sweep(1)
    assert int(deadline) * 10 < deadlines.earliest <= min(NEVER, *stored())
    deadlines.release()
    assert stored() == {int(deadline)}


def test_keys_that_are_renamed_while_it_finishes_expire_too(target):
    keys, deadline = [b"k%d" % n for n in range(3000)], target.now() + 100_000
    renames = [[b"RENAME", key, key + b"x"] for key in keys]

    def meanwhile(args):
        reply = target.ask(args)
        target.ask([b"SELECT", b"0"], *renames)
        renames.clear()
        return reply

    deadlines = Deadlines(lambda: deadline, meanwhile, target.census)
    deadlines.begin_batch()
    writes = [[b"SET", key, b"v", b"PXAT", b"%d" % deadline] for key in keys]
    target.commit([deadlines.adjusted(0, args) for args in writes], None)
    deadlines.release()
    reads = [[b"PEXPIRETIME", key + b"x"] for key in keys]
    assert set(target.ask([b"SELECT", b"0"], [b"MULTI"], *reads, [b"EXEC"])) == {deadline}


def test_a_refused_change_shows_in_the_checkpoint_without_the_exports_help(target):
    checkpoint = Checkpoint(1, "source", Position(1, "stream", "", 0, {}, {}), NEVER)
    target.commit([[b"SET", b"k", b"v"], MayFail([b"LPOP", b"k"])], checkpoint)
    assert target.connect() == checkpoint
    with pytest.raises(Spoiled):
        target.commit([[b"LPOP", b"k"]], checkpoint)
    assert target.connect().is_spoiled
