"""No step's work grows with a collection: neither its growth, nor the expiry of its members."""

from itertools import pairwise
from random import Random

import pytest

from slotwise.node.rdb.encode import type_of, version_for, write_value
from slotwise.node.rdb.output import Output
from slotwise.node.rdb.payload import restore_value, with_footer
from slotwise.node.store.hash import Hash
from slotwise.node.store.set import Set
from slotwise.node.store.split_dict import SplitDict
from slotwise.node.wire.responses import decode
from tests.proxy.rig import A, B, simulated
from tests.support.local import LocalNode

DUE = 6000
# Each step of a removal is one such event.
EXPIRED = b"__keyevent@0__:hexpired"
NAMES = [b"m%d" % number for number in range(DUE)]
# It writes and publishes first, and then comes upon a key that it has not declared.
SCRIPT = """
local count = redis.call('INCR', KEYS[1])
redis.call('PUBLISH', 'news', count)
return {count, redis.call('HLEN', ARGV[1])}
"""


def test_a_split_dict_acts_as_a_dict_with_no_large_part():
    random, model = Random(1), dict.fromkeys(NAMES, 0)
    table = SplitDict(model.copy())
    for share_of_additions in (0.9, 0.02):
        for step in range(60_000):
            name = b"m%d" % random.randrange(50_000 if share_of_additions > 0.5 else 35_000)
            assert (table.get(name), name in table) == (model.get(name), name in model)
            if random.random() < share_of_additions:
                table[name] = model[name] = step
            elif name in model:
                del table[name], model[name]
        for each in (table, table.copy()):
            assert len(each) == len(model) and dict(zip(each, each.values(), strict=True)) == model
        assert max(map(len, table.frozen_parts())) < 10_000
    for name in list(model)[100:]:
        del table[name], model[name]
    assert {name: table[name] for name in model} == model and len(table.frozen_parts()) <= 2


def test_a_split_dict_and_its_copies_change_apart():
    random = Random(2)
    pairs = [(SplitDict(dict.fromkeys(NAMES, 0)), dict.fromkeys(NAMES, 0))]
    for step in range(40_000):
        table, model = random.choice(pairs)
        name = b"m%d" % random.randrange(2 * DUE)
        if step % 10_000 == 500:
            pairs.append((table.copy(), model.copy()))
        elif step % 3:
            table[name] = model[name] = step
        elif name in model:
            del table[name], model[name]
    for table, model in pairs:
        assert dict(table.popitem() for _ in range(len(table))) == model


@pytest.mark.parametrize("kind", [Hash, Set])
def test_a_large_value_is_saved_as_it_was_while_it_changes(kind):
    names = [b"m%d" % number for number in range(70_000)]
    value = Hash({}) if kind is Hash else Set(())
    add = (lambda name: value.put(name, name)) if kind is Hash else value.add
    for name in names:
        add(name)
    out, saved, unchanged = Output(False), Output(False), names.copy()
    saved.byte(type_of(value))
    steps = write_value(out, value)
    Random(3).shuffle(unchanged)
    while True:
        for _ in range(500):
            add(unchanged[-1] + b"new"), value.remove(unchanged.pop())
        if not next(steps, False):
            break
        saved.raw(out.take())
    saved.raw(out.take())
    restored = restore_value(with_footer(saved, version_for(type_of(value))), 2**30)
    assert len(unchanged) < 69_000 and sorted(restored.names()) == sorted(names)
    assert kind is Set or restored.values() == restored.names()


def test_a_set_and_a_hash_grow_past_one_dict_and_shrink_again():
    node = LocalNode()
    run, names = node.connect(), [b"%d" % number for number in range(66_000)]
    empty = node.engine.space.used_memory()
    assert run("SADD", "set", *names) == len(names)
    assert run("HSET", "hash", *(word for name in names for word in (name, name))) == len(names)
    members = node.engine.space.databases[0].find(b"set", Set).members
    assert isinstance(members, SplitDict)
    assert run("SADD few 7 x") == 2 and run("SDIFF few set") == [b"x"]
    assert run("SINTER few set") == [b"7"] and run("SMISMEMBER set 65999 x") == [1, 0]
    pairs = run("HGETALL hash")
    assert pairs[::2] == pairs[1::2] and set(pairs) == set(names)
    assert run("SREM", "set", *names[3:]) == run("HDEL", "hash", *names[1:]) - 2
    assert (run("SMEMBERS set"), run("HGETALL hash")) == (names[:3], [b"0", b"0"])
    assert run("DEL set hash few") == 3 and node.engine.space.used_memory() == empty


def add_expiring(run, key):
    pairs = [word for name in NAMES for word in (name, "v")]
    assert run("HSET", key, "stays", "v") == 1
    assert run("HSETEX", key, "PX", 500, "FIELDS", DUE, *pairs) == 1


def test_a_script_that_meets_many_expired_members_runs_once_after_their_removal():
    node = LocalNode(notify_keyspace_events="Eh")
    node.engine.space.active_expire = False
    run, listener = node.connect(), node.connect()
    add_expiring(run, "hash")
    listener("SUBSCRIBE", EXPIRED, "news"), listener.read()
    node.advance(0.2), node.advance(0.4)
    assert run("EVAL", SCRIPT, 1, "runs", "hash") == [1, 1]
    heard = [decode(reply)[1] for reply in iter(listener.read_raw, None)]
    assert heard == [EXPIRED] * 6 + [b"news"]


@pytest.mark.parametrize(
    ("requests", "reply"),
    [
        ([["EVAL", SCRIPT, 1, b"{%b}runs" % B, B]], [1, 1]),
        ([["EVAL", SCRIPT, 1, A, B]], [1, 1]),
        ([["EVAL", SCRIPT, 2, A, B, B]], [1, 1]),
        ([["COPY", B, A], ["HLEN", A]], 1),
        (["MULTI", ["INCR", A], ["HLEN", B], "EXEC"], [1, 1]),
        ([["INCR", A], ["EVAL", "return redis.call('HLEN', ARGV[1])", 1, b"{%b}" % B, B]], 1),
    ],
    ids=["local", "undeclared", "declared", "copy", "multi", "pipeline"],
)
def test_a_request_in_a_cluster_waits_for_their_removal(requests, reply):
    with simulated() as rig:
        client, space, removed = rig.connect(), rig.node(B).engine.space, [0]
        space.active_expire = False
        add_expiring(client, B)
        rig.sim.run(0.6)
        client.post(*requests)
        while len(client.replies) < len(requests):
            rig.sim.run(0.00005)
            removed.append(space.expired_members)
            space.active_expire = len(removed) > 500
        assert client.replies[-1] == reply
        assert max(after - before for before, after in pairwise(removed)) < DUE // 2
