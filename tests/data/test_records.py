"""Keys and values in the pages of a slot, and when collections are packed there."""

import random
import tracemalloc

import pytest

from slotwise.node.engine.eviction import used_memory
from slotwise.node.store.accounting import UndoLog
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.table import KeyTable
from slotwise.node.wire.errors import CommandError
from tests.support.local import LocalNode

LENGTHS = [0, 1, 7, 8, 9, 16, 30, 126, 127, 128, 504, 511, 512, 600]
SMALL = {
    "hash": ("HSET {} a 1 b 2", "HGETALL {}"),
    "set": ("SADD {} a b c", "SMEMBERS {}"),
    "integers": ("SADD {} 3 1 2", "SMEMBERS {}"),
    "zset": ("ZADD {} 1.5 a -inf b", "ZRANGE {} 0 -1 WITHSCORES"),
    "list": ("RPUSH {} a b c", "LRANGE {} 0 -1"),
    "buffer": ("SETBIT {} 70 1", "BITCOUNT {}"),
}


def contents(table):
    """In the order of their positions."""
    found = []
    for slot in table.occupied:
        for position, key in enumerate(slot.all_keys()):
            assert slot.find(key) == position
            value = slot.value(position)
            value = value if isinstance(value, bytes) else value.items()
            found.append((key, (value, slot.deadline(position))))
    return found


def change(table, model, chance, keys, growth):
    key, slot = chance.choice(keys), table.slots[0]
    data, deadline = chance.randbytes(chance.choice(LENGTHS)), chance.choice([0, 0, 7])
    value, plain = (data, data) if chance.random() < 0.7 else (ItemList([data]), [data])
    if key not in model:
        assert not table.has(key)
        if chance.random() < growth:
            table.add(0, key, value, chance.getrandbits(31), deadline)
            model[key] = (plain, deadline)
    elif chance.random() < growth:
        stamp = slot.stamp(slot.find(key))
        table.replace(slot, slot.find(key), value)
        assert slot.stamp(slot.find(key)) == stamp
        model[key] = (plain, model[key][1])
    else:
        table.remove(slot, slot.find(key))
        del model[key]
    table.pack(chance.choice(keys))


@pytest.mark.parametrize("seed", range(3))
def test_a_slot_agrees_with_a_dict_and_undo_restores_its_order(seed):
    chance, undo, model = random.Random(seed), UndoLog(), {}
    table = KeyTable(undo, 1)
    keys = [chance.randbytes(chance.choice(LENGTHS[:10])) for _ in range(500)]
    for growth in (0.9, 0.5, 0.05, 0.05, 0.9, 0.5):
        for _ in range(800):
            change(table, model, chance, keys, growth)
        before = contents(table)
        assert dict(before) == model
        undo.start()
        changed = dict(model)
        for _ in range(150):
            change(table, changed, chance, keys, 0.5)
        for step in undo.stop():
            step()
        assert contents(table) == before
    while (slot := table.slots[0]) is not None:
        table.remove(slot, 0)
    assert table.account.used == 0


def test_pages_stay_near_the_account_as_values_change_size_and_go():
    table, keys = KeyTable(UndoLog(), 1), [b"key:%d" % number for number in range(1000)]
    tracemalloc.start()
    try:
        for key in keys:
            table.add(0, key, b"", 0, 0)
        slot = table.slots[0]
        for length in (100, 400, 10, 60):
            for key in keys:
                table.replace(slot, slot.find(key), bytes(length))
            assert tracemalloc.get_traced_memory()[0] < 1.4 * table.account.used
        for key in keys[200:]:
            table.remove(slot, slot.find(key))
        assert tracemalloc.get_traced_memory()[0] < 1.4 * table.account.used
    finally:
        tracemalloc.stop()


def push_out_of_the_new_keys(run):
    run("EVAL", "for n = 1, 1024 do redis.call('RPUSH', 'filler' .. n, 'x') end", 0)


def test_a_small_collection_is_packed_unless_it_is_new_or_in_use():
    node = LocalNode()
    run = node.connect()

    def sizes():
        return [run("MEMORY", "USAGE", name) for name in SMALL]

    def read_all():
        return [run(read.format(name)) for name, (_, read) in SMALL.items()]

    for name, (write, _) in SMALL.items():
        run(write.format(name))
    replies, unpacked = read_all(), sizes()
    push_out_of_the_new_keys(run)
    packed = sizes()
    assert max(packed) < 100 < min(unpacked)
    assert read_all() == replies
    node.advance(29)
    assert min(sizes()) > 100
    node.advance(2)
    assert sizes() == packed


def test_a_collection_that_an_undo_step_refers_to_is_not_packed():
    node = LocalNode()
    run, space = node.connect(), node.engine.space
    run("SADD set a")
    space.undo.start()
    run("SADD set b")
    steps = space.undo.stop()
    push_out_of_the_new_keys(run)
    node.advance(31)
    while steps:
        steps.pop(0)()
    node.advance(31)
    assert run("MEMORY USAGE set") < 100
    assert run("SMEMBERS set") == [b"a"]


def test_reads_take_a_bounded_share_of_maxmemory_and_get_no_write_refused():
    node = LocalNode(maxmemory=400_000)
    run, count = node.connect(), 0
    while not isinstance(run("SADD", count, *"abcdefghijklmnopqrstuvwxyz"), CommandError):
        count += 1
    # As objects, some 50 would fit.
    assert count > 1000
    run("DEL", *range(50))
    run("EVAL_RO", f"for n = 50, {count} do redis.call('SCARD', n) end", 0)
    assert 400_000 < used_memory(node.engine.space) < 430_000
    assert run("SADD another a") == 1
