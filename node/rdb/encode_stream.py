"""Writes a stream: its entries as listpacks, then its counters, groups and producers."""

from collections.abc import Iterator
from typing import Final

from mypy_extensions import i64

from slotwise.node.rdb import format
from slotwise.node.rdb.listpack import Packer
from slotwise.node.rdb.output import Output
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_PART, StreamBlock, has_names
from slotwise.node.store.stream_group import Delivery, Group
from slotwise.node.store.stream_producers import Producers

_SIGN: Final = 2**63


class _FrozenGroup:
    def __init__(self, group: Group) -> None:
        self.name = group.name
        self.numbers = _halves(group.last_id) + [group.entries_read & MAX_PART]
        self.deliveries = group.pending.deliveries()
        self.released = group.by_time.first(group.released)
        # In name order, as the groups are, so that equal streams give equal bytes.
        consumers = [group.consumers[name] for name in sorted(group.consumers)]
        self.consumers = [
            (consumer.name, consumer.seen_at, consumer.active_at, consumer.pending.deliveries())
            for consumer in consumers
        ]


class _FrozenProducers:
    def __init__(self, producers: Producers) -> None:
        self.limits = [producers.duration, producers.capacity]
        self.ids = [(name, list(producers.ids[name].items())) for name in sorted(producers.ids)]
        self.counters = [producers.added, producers.duplicates]


def stream_type(stream: Stream) -> i64:
    """The oldest that holds all of it."""
    if stream.needs_newest_rdb():
        return format.STREAM_5
    is_plain = stream.entries_added == int(stream.count) and stream.max_deleted_id == 0
    return format.STREAM_1 if is_plain and len(stream.groups) == 0 else format.STREAM_3


def write_stream(out: Output, stream: Stream) -> Iterator[bool]:
    counters = [int(stream.count)] + _halves(stream.last_id)
    kind = stream_type(stream)
    if kind != format.STREAM_1:
        counters += _halves(stream.first_id()) + _halves(stream.max_deleted_id)
        counters.append(stream.entries_added)
    groups = [_FrozenGroup(stream.groups[name]) for name in sorted(stream.groups)]
    producers = _FrozenProducers(stream.producers) if kind == format.STREAM_5 else None
    return _write(out, stream.blocks.copy(), counters, groups, producers)


def _write(
    out: Output,
    blocks: list[StreamBlock],
    counters: list[int],
    groups: list[_FrozenGroup],
    producers: _FrozenProducers | None,
) -> Iterator[bool]:
    out.number(len(blocks))
    for block in blocks:
        out.string(block.base.to_bytes(16, "big"))
        out.string(_pack(block))
        if out.is_full():
            yield True
    for number in counters:
        out.number(number)
    out.number(len(groups))
    for group in groups:
        yield from _write_group(out, group)
        if producers is not None:
            yield from _write_ids(out, group.released)
    if producers is not None:
        yield from _write_producers(out, producers)


def _write_group(out: Output, group: _FrozenGroup) -> Iterator[bool]:
    out.string(group.name)
    for number in group.numbers:
        out.number(number)
    out.number(len(group.deliveries))
    for delivery in group.deliveries:
        out.raw(delivery.id.to_bytes(16, "big"))
        out.time(delivery.time)
        out.number(delivery.count)
        if out.is_full():
            yield True
    out.number(len(group.consumers))
    for name, seen_at, active_at, deliveries in group.consumers:
        out.string(name)
        out.time(seen_at)
        out.time(active_at)
        yield from _write_ids(out, deliveries)


def _write_ids(out: Output, deliveries: list[Delivery]) -> Iterator[bool]:
    out.number(len(deliveries))
    for delivery in deliveries:
        out.raw(delivery.id.to_bytes(16, "big"))
        if out.is_full():
            yield True


def _write_producers(out: Output, producers: _FrozenProducers) -> Iterator[bool]:
    for number in producers.limits:
        out.number(number)
    out.number(len(producers.ids))
    for producer, ids in producers.ids:
        out.string(producer)
        out.number(len(ids))
        for name, entry_id in ids:
            out.string(name)
            for number in _halves(entry_id):
                out.number(number)
            if out.is_full():
                yield True
    for number in producers.counters:
        out.number(number)


def _pack(block: StreamBlock) -> bytes:
    packer = Packer()
    packer.integer(block.count)
    packer.integer(0)  # None is marked as deleted.
    packer.integer(len(block.names))
    for name in block.names:
        packer.string(name)
    packer.integer(0)
    milliseconds, sequence = _halves(block.base)
    for entry in block.entries():
        shares_names = has_names(entry.fields, block.names)
        strings = entry.fields[1::2] if shares_names else entry.fields
        packer.integer(format.ENTRY_SHARES_NAMES if shares_names else 0)
        packer.integer(_wrapped(entry.milliseconds - milliseconds))
        packer.integer(_wrapped(entry.sequence - sequence))
        if not shares_names:
            packer.integer(len(strings) // 2)
        for string in strings:
            packer.string(string)
        packer.integer(len(strings) + (3 if shares_names else 4))
    return packer.finish()


def _halves(entry_id: int) -> list[int]:
    return [entry_id >> 64, entry_id & MAX_PART]


def _wrapped(difference: int) -> int:
    return difference if abs(difference) < 2**60 else ((difference + _SIGN) & MAX_PART) - _SIGN
