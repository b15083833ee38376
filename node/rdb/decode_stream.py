"""Reads a stream value in any of its five RDB versions."""

from typing import Final

from slotwise.node.rdb import format, listpack
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_PART
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Delivery, Group
from slotwise.node.wire.numbers import INT64_MAX, parse_int

# Owns the pending entries that XNACK took from their consumers. Redis shows the same name.
_NOBODY: Final = b""


class _ListpackItems:
    """A listpack's items, taken in order."""

    def __init__(self, items: list[bytes]) -> None:
        self._items = items
        self._position = 0

    def left(self) -> int:
        return len(self._items) - self._position

    def take(self, count: int) -> list[bytes]:
        _require(0 < count <= self.left())
        self._position += count
        return self._items[self._position - count : self._position]

    def integer(self) -> int:
        number = parse_int(self.take(1)[0])
        if number is None:
            raise _damaged()
        return number


def read_stream(source: Input, kind: int, stream: Stream) -> Reading:
    yield from source.wait(b"n")
    for _ in range(source.length()):
        yield from source.wait(b"ss")
        _read_block(source, stream)
    yield from source.wait(b"nnnn" if kind == format.STREAM_1 else b"nnnnnnnnn")
    _read_counters(source, kind, stream)
    for _ in range(source.length()):
        yield from _read_group(source, kind, stream)
    if kind >= format.STREAM_4:
        yield from _skip_producers(source)


def _read_block(source: Input, stream: Stream) -> None:
    base = source.string()
    _require(len(base) == 16)
    milliseconds, sequence = int.from_bytes(base[:8], "big"), int.from_bytes(base[8:], "big")
    items = _ListpackItems(listpack.unpack(source.string()))
    source.spend(items.left())
    expected = int(stream.count) + items.integer()
    items.integer()  # How many are marked as deleted.
    names = items.take(items.integer())
    _require(items.integer() == 0)
    while items.left():
        flags = items.integer()
        entry_id = ((milliseconds + items.integer()) & MAX_PART) << 64
        entry_id |= (sequence + items.integer()) & MAX_PART
        if flags & format.ENTRY_SHARES_NAMES:
            fields = names + names
            fields[::2], fields[1::2] = names, items.take(len(names))
        else:
            fields = items.take(2 * items.integer())
        items.integer()  # How many items the entry has.
        if not flags & format.ENTRY_DELETED:
            _require(entry_id > stream.last_id)
            stream.append(entry_id, fields)
    _require(int(stream.count) == expected)


def _read_counters(source: Input, kind: int, stream: Stream) -> None:
    added = source.number()
    last_id = _read_id(source)
    _require(added == int(stream.count) and last_id >= stream.last_id)
    max_deleted_id = 0
    if kind != format.STREAM_1:
        _read_id(source)  # The first.
        max_deleted_id = _read_id(source)
        added = source.number()
        # Redis and release 0.1 count on past the largest integer, where `set_counters` stops.
        _require(int(stream.count) <= added)
    stream.set_counters(last_id, added, max_deleted_id)


def _read_group(source: Input, kind: int, stream: Stream) -> Reading:
    yield from source.wait(b"snnn" if kind == format.STREAM_1 else b"snnnn")
    name = source.string()
    _require(name not in stream.groups)
    last_id = _read_id(source)
    read = stream.position_of(last_id) if kind == format.STREAM_1 else source.number()
    group = stream.add_group(name, last_id, read if read <= INT64_MAX else UNKNOWN)
    unowned: dict[bytes, tuple[int, int]] = {}
    for _ in range(source.length()):
        yield from source.wait(b"888n")
        raw_id = source.raw(16)
        _require(raw_id not in unowned)
        unowned[raw_id] = (int(source.time()), min(source.number(), INT64_MAX))
    yield from source.wait(b"n")
    for _ in range(source.length()):
        yield from source.wait(b"s88n" if kind >= format.STREAM_3 else b"s8n")
        name = source.string()
        _require(name not in group.consumers)
        seen_at = int(source.time())
        active_at = int(source.time()) if kind >= format.STREAM_3 else seen_at
        consumer = stream.add_consumer(group, name, seen_at, active_at)
        yield from _read_owned(source, stream, group, consumer, unowned)
    if kind >= format.STREAM_5:
        yield from source.wait(b"n")
        if len(unowned) == 0:
            _require(source.length() == 0)
        else:
            nobody = group.consumers.get(_NOBODY) or stream.add_consumer(group, _NOBODY, 0, UNKNOWN)
            yield from _read_owned(source, stream, group, nobody, unowned)
    _require(len(unowned) == 0)


def _read_owned(
    source: Input,
    stream: Stream,
    group: Group,
    consumer: Consumer,
    unowned: dict[bytes, tuple[int, int]],
) -> Reading:
    for _ in range(source.length()):
        yield from source.wait(b"88")
        raw_id = source.raw(16)
        _require(raw_id in unowned)
        time, count = unowned.pop(raw_id)
        stream.deliver(group, Delivery(int.from_bytes(raw_id, "big"), consumer, time, count))


def _skip_producers(source: Input) -> Reading:
    """The ids by which XADD IDMP recognises a repeat, between its two limits and two counts."""
    yield from source.wait(b"nnn")
    source.number()
    source.number()
    for _ in range(source.length()):
        source.omissions.add("the ids that XADD IDMP remembers")
        yield from source.wait(b"sn")
        source.string()
        for _ in range(source.length()):
            yield from source.wait(b"snn")
            source.string()
            _read_id(source)
    yield from source.wait(b"nn")
    source.number()
    source.number()


def _read_id(source: Input) -> int:
    return source.number() << 64 | source.number()


def _require(truth: bool) -> None:
    if not truth:
        raise _damaged()


def _damaged() -> RdbError:
    return RdbError("a stream is damaged")
