"""Whatever was accepted loads again: from the log, from a snapshot and from a DUMP payload."""

from random import Random

import pytest

from slotwise.node.commands import table
from slotwise.node.rdb.loader import Loader
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.storage.frames import decode_effects, encode_effects
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.collection import Collection
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.sparse_array import SparseArray
from slotwise.node.store.stream import Stream
from tests.conformance.boundaries import BOUNDARIES, with_an_extreme
from tests.conformance.differential import keys_of
from tests.conformance.requests import Requests
from tests.conformance.scope import MEMBER_EXPIRY, is_named, seeds, writing_commands
from tests.conformance.vocabulary import INT64_MAX, LATER, SETUP
from tests.rdb.samples import entries_of
from tests.support.local import LocalNode
from tests.support.replay import Follower

WRITES = [each for each in writing_commands() if each.flags & table.WRITE]
GROUPS = sorted({each.group for each in WRITES})

# Counters start near their ends, where the next command can push them over.
NEAR_THE_END = f"""
    XSETID x1 2-0 ENTRIESADDED {INT64_MAX - 1}
    XGROUP CREATE x1 h 1-0 ENTRIESREAD {INT64_MAX - 1}
    XCLAIM x1 g c 0 1-0 RETRYCOUNT {INT64_MAX}
    XNACK x1 g FATAL IDS 1 1-1
    PEXPIREMEMBERAT t1 a {LATER}000
    PEXPIREMEMBERAT z1 a {LATER}000
"""


def content_of(value):
    """Not by way of RDB, which would hide what that loses."""
    if isinstance(value, Buffer):
        return bytes(value.content)
    if isinstance(value, ItemList):
        return value.between(0, value.length())
    if isinstance(value, SparseArray):
        return entries_of(value), value.cursor
    if isinstance(value, Collection):
        has_payloads = value.type_name() != b"set"
        members = {
            name: (has_payloads and value.payload(name), value.deadline(name))
            for name in value.names()
        }
        return value.type_name(), members
    if isinstance(value, Stream):
        entries = [(each.id(), each.fields) for block in value.blocks for each in block.entries()]
        groups = {name: content_of_group(group) for name, group in value.groups.items()}
        counters = value.last_id, value.entries_added, value.max_deleted_id
        return entries, counters, groups, content_of_producers(value.producers)
    return value


def content_of_group(group):
    pending = [(each.id, each.owner, each.time, each.count) for each in group.pending.deliveries()]
    consumers = {name: (each.seen_at, each.active_at) for name, each in group.consumers.items()}
    released = [each.id for each in group.by_time.first(group.released)]
    return group.last_id, group.entries_read, pending, consumers, released


def content_of_producers(producers):
    ids = {producer: list(ids.items()) for producer, ids in producers.ids.items()}
    return producers.duration, producers.capacity, producers.added, producers.duplicates, ids


def picture(node):
    return {
        (db.index, key): (content_of(db.table.peek(key)), slot.deadline(slot.find(key)))
        for db in node.engine.space.databases
        for slot in db.table.occupied
        for key in slot.all_keys()
    }


class EncodingFollower(Follower):
    def submit(self, effects):
        return super().submit(decode_effects(encode_effects(effects)))


class Copies:
    def __init__(self):
        # The limit keeps large offsets from allocating. Other copies need not share the settings.
        self.node = LocalNode(proto_max_bulk_len="1mb", stream_node_max_entries=4)
        self.follower = EncodingFollower(self.node)
        self.other = LocalNode().connect()
        self.run = self.node.connect()
        self.run.client.may_block = False
        for line in filter(str.strip, (SETUP + NEAR_THE_END).splitlines()):
            assert not self.run.raw(line.strip()).startswith(b"-"), line

    def send(self, *request):
        """Says whether it was accepted."""
        reply = self.run.raw(*request)
        assert b"internal error" not in reply, request
        if reply.startswith(b"-"):
            return False
        for key in keys_of(list(request)):
            if (payload := self.run("DUMP", key)) is not None:
                assert self.other("RESTORE", "copy", 0, payload, "REPLACE") == b"OK", request
                assert content_at(self.other, b"copy") == content_at(self.run, key), request
        return True

    def compare(self):
        expected = picture(self.node)
        assert picture(self.follower.node) == expected
        snapshot, loaded = Snapshot(self.node.engine), LocalNode()
        loader = Loader(loaded.engine)
        while not snapshot.done:
            loader.feed(snapshot.step())
        loader.finish()
        assert picture(loaded) == expected


def content_at(session, key):
    return content_of(session.client.db.table.peek(key))


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("group", GROUPS)
def test_writes_with_boundary_arguments(group, seed):
    has_members = group in ("hash", "set", "sorted-set")
    commands = [
        each
        for each in WRITES
        if each.group == group or (has_members and is_named(each, MEMBER_EXPIRY))
    ]
    copies, requests = Copies(), Requests(f"{group} {seed}", commands, BOUNDARIES, group)
    for step, command in enumerate(requests.commands(200)):
        copies.send(*requests.well_formed(command))
        if step % 20 == 0:
            copies.compare()
    copies.compare()


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("key", [b"s1", b"l1", b"a1", b"t1", b"h1", b"z1", b"x1", b"x3"])
def test_payloads_with_boundary_numbers(key, seed):
    copies, random = Copies(), Random(seed)
    payload, accepted = copies.run("DUMP", key), 0
    for number in range(100):
        name = b"%d" % number
        if copies.send(b"RESTORE", name, b"0", with_an_extreme(payload, random)):
            accepted += 1
            if key == b"x1":
                copies.send(b"XADD", name, b"*", b"f", b"v")
                copies.send(b"XREADGROUP", b"GROUP", b"h", b"c", b"STREAMS", name, b">")
                copies.send(b"XAUTOCLAIM", name, b"g", b"c", b"0", b"-")
    assert accepted
    copies.compare()


def test_a_stream_counts_no_further_than_the_largest_integer():
    copies = Copies()
    for entry_id in (b"3-0", b"4-0"):
        assert copies.send(b"XADD", b"x1", entry_id, b"f", b"v")
    assert copies.send(b"XREADGROUP", b"GROUP", b"h", b"c", b"STREAMS", b"x1", b">")
    copies.compare()
    info = copies.run("XINFO STREAM x1")
    assert info[info.index(b"entries-added") + 1] == INT64_MAX
