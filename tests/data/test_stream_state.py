import random
import tracemalloc

import pytest

from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_group import Delivery


def filled(count, pending):
    stream = Stream()
    group = stream.add_group(b"g", 0, 0)
    consumer = stream.add_consumer(group, b"c", 0, 0)
    for number in range(count):
        entry_id = 1_800_000_000_000 + number << 64
        stream.append(entry_id, [b"sensor", b"%d" % number])
        if pending:
            stream.deliver(group, Delivery(entry_id, consumer, 1_800_000_000_000, 1))
    return stream


@pytest.mark.parametrize("pending", [False, True])
def test_size_is_close_to_what_is_allocated(pending):
    tracemalloc.start()
    stream = filled(3000, pending)
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # Sizes are those of compiled objects. An interpreted one is larger.
    if pending and not hasattr(Delivery, "__mypyc_attrs__"):
        allocated -= 3000 * 64
    assert stream.size == pytest.approx(allocated, rel=0.25)


def test_numbers_and_their_look_alikes_read_back_as_they_were_written():
    numbers = [2**bits + step for bits in (0, 6, 7, 13, 55, 56, 63) for step in (-1, 0)]
    values = [b"%d" % number for number in numbers] + [b"", b"-1", b"007", b"+1", b"x" * 64]
    stream, model = Stream(), []
    for milliseconds in [*numbers, 2**64 - 1]:
        for sequence, value in zip([*numbers, *range(2**64 - 5, 2**64)], values, strict=True):
            model.append((milliseconds << 64 | sequence, [value if sequence % 2 else b"f", value]))
            stream.append(*model[-1])
    found = stream.between(0, 2**128 - 1, len(model))
    assert [(entry.id(), entry.fields) for entry in found] == model
    found = stream.between_reversed(0, model[200][0], 150)
    assert [(entry.id(), entry.fields) for entry in found] == model[200:50:-1]


def test_pending_entries_stay_in_order_with_their_latest_owners():
    rng, stream, model = random.Random(1), Stream(), {}
    group = stream.add_group(b"g", 0, 0)
    consumers = [stream.add_consumer(group, name, 0, 0) for name in (b"a", b"b")]
    # Around where the short form of an id stops telling them apart.
    times = [0, 7, 2**44 - 1, 2**44, 2**64 - 1]
    ids = [time << 64 | 2**17 + step for time in times for step in range(-150, 150)]
    for doomed in (ids[:600], ids[600:][::-1], rng.sample(ids, len(ids))):
        for entry_id in rng.choices(ids, k=2000):
            model[entry_id] = Delivery(entry_id, rng.choice(consumers), 0, 1)
            stream.deliver(group, model[entry_id])
        for count, entry_id in enumerate(doomed):
            assert group.pending.get(entry_id) is model.get(entry_id)
            assert stream.acknowledge(group, entry_id) == (model.pop(entry_id, None) is not None)
            if count % 100 == 99:
                ordered, low = [model[each] for each in sorted(model)], rng.choice(ids)
                later = [each for each in ordered if each.id >= low]
                assert group.pending.starting_at(low, 300) == later[:300]
                for consumer in consumers:
                    own = [each for each in ordered if each.owner == consumer.name]
                    assert consumer.pending.deliveries() == own
    assert group.pending.count == 0


def test_a_stream_is_freed_in_bounded_steps():
    stream = filled(3000, pending=True)
    steps = 1
    while not stream.free_some(600):
        steps += 1
    assert steps >= 5
    assert not stream.blocks and not stream.groups


def test_idle_times_follow_the_clock(node, run):
    run("XADD s 1 a b")
    run("XGROUP CREATE s g 0")
    run("XREADGROUP GROUP g c STREAMS s >")
    node.advance(2)
    assert run("XPENDING s g IDLE 2000 - + 9") == [[b"1-0", b"c", 2000, 1]]
    assert run("XPENDING s g IDLE 2001 - + 9") == []
    assert run("XCLAIM s g d 2001 1 JUSTID") == []
    assert run("XCLAIM s g d 2000 1 IDLE 500") == [[b"1-0", [b"a", b"b"]]]
    assert run("XPENDING s g - + 9") == [[b"1-0", b"d", 500, 2]]
    assert run("XINFO CONSUMERS s g")[0][4:] == [b"idle", 2000, b"inactive", 2000]


def test_generated_ids_rise_when_the_clock_falls(node, run):
    assert run("XADD s * a b") == b"1800000000000-0"
    node.advance(-5)
    assert run("XADD s * a b") == b"1800000000000-1"


@pytest.mark.parametrize(
    "command",
    ["XCLAIM s g c 0 1 AT 5", "XAUTOCLAIM s g c 0 0 AT 5", "XREADGROUP GROUP g c AT 5 STREAMS s >"],
)
def test_only_the_log_may_state_the_time(run, command):
    run("XGROUP CREATE s g 0 MKSTREAM")
    assert run.raw(command).startswith(b"-ERR")
