"""What the log, transactions and snapshots rely on, for every command that can change a key."""

import pytest

from slotwise.node.commands import table
from slotwise.node.handlers.server.object import encoding_of
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.collection import Collection
from slotwise.node.store.events import KeyListener
from slotwise.node.store.value import copy_of, size_of
from tests.conformance.differential import keys_of
from tests.conformance.requests import Requests
from tests.conformance.scope import MEMBER_EXPIRY, is_named, seeds, writing_commands
from tests.conformance.vocabulary import KEYS, SETUP, WORDS
from tests.support.local import LocalNode, ManualClock
from tests.support.replay import Follower

NOW = int(ManualClock().wall())
# Here the test moves the clock, so deadlines may pass.
SOON = WORDS | {
    "seconds": [0, 1, 1, 2, 5],
    "milliseconds": [0, 1, 40, 400, 4000],
    "unix-seconds": range(NOW, NOW + 15),
    "unix-milliseconds": range(NOW * 1000, NOW * 1000 + 15_000),
    "producer key": ["x3", "x4", "x4"],
    "xcfgset duration": [1, 1, 2],
    "min-idle": [0, 100, 1000],
    "stream milliseconds": [0, 0, 100, 1000],
    "stream unix-milliseconds": range(NOW * 1000, NOW * 1000 + 15_000),
}
COMMANDS = writing_commands()
GROUPS = sorted({each.group for each in COMMANDS if each.flags & table.WRITE} | {"scripting"})

every_group = pytest.mark.parametrize("group", GROUPS)
every_seed = pytest.mark.parametrize("seed", seeds())


class Writer:
    def __init__(self, group, seed):
        self.node = LocalNode(stream_node_max_entries=4)
        self.run = self.node.connect()
        self.run.client.may_block = False
        self.space = self.node.engine.space
        commands = [
            each
            for each in COMMANDS
            if each.group == group
            or (group in ("hash", "set", "sorted-set") and is_named(each, MEMBER_EXPIRY))
        ]
        self._requests = Requests(f"{group} {seed}", commands, SOON, group)
        self.random = self._requests.random

    def prepare(self):
        for line in SETUP.strip().splitlines():
            self.run(line)

    def requests(self, count):
        """Time passes in between."""
        for command in self._requests.commands(count):
            self.node.advance(self.random.choice([0, 0, 0.03, 0.2]))
            spoil = self.random.random() < 0.1
            yield (self._requests.spoiled if spoil else self._requests.well_formed)(command)


def facts_of(db, key):
    """Read without expiring anything."""
    value = db.table.peek(key)
    if value is None:
        return None
    slot = db.table.slots[db.slot_number(key)]
    members = value.deadlines if isinstance(value, Collection) else None
    return (
        dump_value(value, False),
        slot.deadline(slot.find(key)),
        members and dict(members.times),
        db.table.member_deadlines.get(key),
    )


def keys_in(db):
    return db.table.all_keys()


def picture(node, keys=()):
    """Of some keys, or of all."""
    databases = node.engine.space.databases[:2]
    return {(db.index, key): facts_of(db, key) for db in databases for key in keys or keys_in(db)}


def roster_size(value):
    """A roster is built and tidied by reads too, which is neither undone nor copied."""
    return value._scan_index.size() if isinstance(value, Collection) and value._scan_index else 0


def inner_picture(node, keys):
    """With what a replay may rightly get otherwise."""
    space = node.engine.space
    found = [db.table.peek(key) for db in space.databases[:2] for key in set(keys or keys_in(db))]
    values = [value for value in found if value is not None]
    encodings = sorted(encoding_of(value, node.engine.config) for value in values)
    return picture(node, keys), encodings, space.used_memory() - sum(map(roster_size, values))


@every_seed
@every_group
def test_undo_restores_the_identical_state(group, seed):
    writer = Writer(group, seed)
    writer.prepare()
    node, run, space = writer.node, writer.run, writer.space
    for request in writer.requests(100):
        keys = keys_of(request)
        before = inner_picture(node, keys)
        space.undo.start()
        # The second run meets what the first left, as in a transaction.
        for _ in range(writer.random.choice([1, 2])):
            run(*request)
        for step in space.undo.stop():
            step()
        assert inner_picture(node, keys) == before, request
        run(*request)


@every_seed
@every_group
def test_effects_replay_to_the_identical_state_a_year_later(group, seed):
    writer = Writer(group, seed)
    follower = Follower(writer.node, stream_node_max_entries=4)
    writer.prepare()
    for request in writer.requests(150):
        writer.run(*request)
        keys = keys_of(request)
        assert picture(follower.node, keys) == picture(writer.node, keys), request
    assert picture(follower.node) == picture(writer.node)


class Witness(KeyListener):
    """Keeps what a snapshot would: each key as it was when its change was first announced."""

    def __init__(self):
        self.kept = {}

    def before_change(self, db, key):
        if (db.index, key) not in self.kept:
            self.kept[db.index, key] = facts_of(db, key)


@every_seed
@every_group
def test_a_change_is_announced_before_it_is_made(group, seed):
    writer, witness = Writer(group, seed), Witness()
    writer.prepare()
    writer.space.listen(witness)
    for request in writer.requests(40):
        if keys := keys_of(request):
            before, witness.kept = picture(writer.node, keys), {}
            writer.run(*request)
            for place, facts in picture(writer.node, keys).items():
                assert witness.kept.get(place, facts) == before[place], request


@every_seed
@every_group
def test_the_memory_account_does_not_drift(group, seed):
    writer = Writer(group, seed)
    writer.prepare()
    for request in writer.requests(200):
        writer.run(*request)
    for db in writer.space.databases[:2]:
        writer.run("SELECT", db.index)
        for key in keys_in(db):
            value = db.table.peek(key)
            assert size_of(value) - roster_size(value) == size_of(copy_of(value)), key
            writer.run("DEL", key)
    assert writer.space.used_memory() == 0
    assert not any(db.table.account.newest_rdb_values for db in writer.space.databases)


@every_seed
@pytest.mark.parametrize("group", [group for group in GROUPS if group != "server"])
def test_packing_between_commands_changes_nothing_that_they_see(group, seed):
    """But for what the server's commands say of memory."""
    plain, packed = Writer(group, seed), Writer(group, seed)
    plain.prepare()
    packed.prepare()
    for request, _ in zip(plain.requests(100), packed.requests(100), strict=True):
        keys = keys_of(request)
        for db in packed.space.databases[:2]:
            assert all(map(db.table.pack, keys))
        assert packed.run.raw(*request) == plain.run.raw(*request), request
        assert inner_picture(packed.node, keys)[:2] == inner_picture(plain.node, keys)[:2], request
    for db in packed.space.databases[:2]:
        for key in keys_in(db):
            db.take(key)
    assert packed.space.used_memory() == 0


@every_seed
@pytest.mark.parametrize(
    "group", ["string", "list", "array", "hash", "set", "sorted-set", "stream"]
)
def test_a_copy_is_equal_and_independent(group, seed):
    writer = Writer(group, seed)
    writer.prepare()
    db, key = writer.space.databases[0], KEYS[group][0].encode()
    writer.run("COPY", key, "copy")
    original = facts_of(db, key)
    for request in writer.requests(40):
        writer.run(*request)
    assert facts_of(db, b"copy") == original


@every_seed
def test_stream_effects_replay_under_another_block_size(seed):
    writer = Writer("stream", seed)
    follower = Follower(writer.node)
    writer.prepare()
    for request in writer.requests(300):
        writer.run(*request)
    ours, theirs = (run("XINFO STREAM x1 FULL COUNT 0") for run in (writer.run, follower.run))
    assert ours[:2] + ours[6:] == theirs[:2] + theirs[6:]
