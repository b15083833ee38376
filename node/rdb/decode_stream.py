"""Reads a stream value in any of its five RDB versions."""

from slotwise.node.rdb import format, listpack
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_PART
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Delivery, Group
from slotwise.node.store.stream_producers import MAX_CAPACITY, MAX_DURATION, NO_PRODUCERS, Producers
from slotwise.node.wire.numbers import INT64_MAX, parse_int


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
        yield from _read_producers(source, stream)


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
    # By id: the time and count of each delivery, and then its consumer.
    pending: dict[int, tuple[int, int]] = {}
    owners: dict[int, Consumer | None] = {}
    for _ in range(source.length()):
        yield from source.wait(b"888n")
        entry_id = int.from_bytes(source.raw(16), "big")
        _require(entry_id not in pending)
        pending[entry_id] = (int(source.time()), min(source.number(), INT64_MAX))
    yield from source.wait(b"n")
    for _ in range(source.length()):
        yield from source.wait(b"s88n" if kind >= format.STREAM_3 else b"s8n")
        name = source.string()
        _require(name not in group.consumers)
        seen_at = int(source.time())
        active_at = int(source.time()) if kind >= format.STREAM_3 else seen_at
        yield from _read_owned(source, stream.add_consumer(group, name, seen_at, active_at), owners)
    if kind >= format.STREAM_5:
        yield from source.wait(b"n")
        yield from _read_owned(source, None, owners)
    _require(len(owners) == len(pending))
    yield from _deliver_all(source, stream, group, pending, owners)


def _read_owned(
    source: Input, consumer: Consumer | None, owners: dict[int, Consumer | None]
) -> Reading:
    for _ in range(source.length()):
        yield from source.wait(b"88")
        entry_id = int.from_bytes(source.raw(16), "big")
        _require(entry_id not in owners)
        owners[entry_id] = consumer


def _deliver_all(
    source: Input,
    stream: Stream,
    group: Group,
    pending: dict[int, tuple[int, int]],
    owners: dict[int, Consumer | None],
) -> Reading:
    """In the order that decides which is claimed first: released entries as they are listed, and
    those of one millisecond by id."""
    for entry_id, (time, count) in pending.items():
        yield from source.wait(b"")
        _require(entry_id in owners)
        if owners[entry_id] is not None:
            stream.deliver(group, Delivery(entry_id, owners[entry_id], time, count))
    for entry_id, consumer in owners.items():
        if consumer is None:
            yield from source.wait(b"")
            stream.deliver(group, Delivery(entry_id, None, 0, pending[entry_id][1]))


def _read_producers(source: Input, stream: Stream) -> Reading:
    """Expired ids are kept: the log, or the next expiry, removes them."""
    yield from source.wait(b"nnn")
    duration, capacity = source.number(), source.number()
    _require(1 <= duration <= MAX_DURATION and 1 <= capacity <= MAX_CAPACITY)
    producers = Producers(duration, capacity, 0, 0)
    stream.set_producers(producers)
    for _ in range(source.length()):
        yield from source.wait(b"sn")
        producer = source.string()
        _require(producer not in producers.ids)
        for _ in range(source.length()):
            yield from source.wait(b"snn")
            name = source.string()
            _require(producers.entry_of(producer, name) is None)
            producers.insert(stream, producer, name, _read_id(source), True)
    yield from source.wait(b"nn")
    producers.set_counters(stream, source.number(), source.number())
    if producers.is_default():
        stream.set_producers(NO_PRODUCERS)


def _read_id(source: Input) -> int:
    return source.number() << 64 | source.number()


def _require(truth: bool) -> None:
    if not truth:
        raise _damaged()


def _damaged() -> RdbError:
    return RdbError("a stream is damaged")
