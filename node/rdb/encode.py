"""Writes values, each in the oldest and plainest RDB form that carries it."""

from collections.abc import Iterator
from typing import Any, Final

from mypy_extensions import i64

from slotwise.node.rdb import format
from slotwise.node.rdb.arrays import write_array
from slotwise.node.rdb.encode_stream import stream_type, write_stream
from slotwise.node.rdb.output import PIECE_SIZE, Output
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.collection import Collection
from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.hash import Hash
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.ranking import ScoredEntries
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.store.sparse_array import SparseArray
from slotwise.node.store.split_dict import SplitDict
from slotwise.node.store.stream import Stream
from slotwise.node.store.value import Stored

_FEW: Final = 2048


class _MemberDeadlines:
    def __init__(self, deadlines: Deadlines[bytes]) -> None:
        self.names = list(deadlines.times)
        self.times = list(deadlines.times.values())
        self.soonest = int(deadlines.soonest)


def type_of(value: Stored) -> i64:
    if isinstance(value, (bytes, Buffer)):
        return format.STRING
    if isinstance(value, Hash):
        return format.HASH if value.deadlines is None else format.HASH_EXPIRING
    if isinstance(value, ItemList):
        return format.LIST
    if isinstance(value, Set):
        return format.SET
    if isinstance(value, SortedSet):
        return format.ZSET
    if isinstance(value, SparseArray):
        return format.ARRAY
    assert isinstance(value, Stream)
    return stream_type(value)


def version_for(kind: i64) -> int:
    if kind == format.ARRAY or kind == format.STREAM_5:
        return format.NEWEST_VERSION
    if kind == format.HASH_EXPIRING:
        return format.FIELD_EXPIRY_VERSION
    return format.STREAM_VERSION if kind == format.STREAM_3 else format.BASE_VERSION


def write_value(out: Output, value: Stored) -> Iterator[bool]:
    """The result writes as it is iterated, and yields True after each bounded step. It works from
    shallow copies, so the value may change as soon as this returns."""
    if isinstance(value, bytes):
        return _write_string(out, value)
    if isinstance(value, Buffer):
        return _write_string(out, bytes(value.content))
    if isinstance(value, ItemList):
        return _write_list(out, value.copy())
    if isinstance(value, SparseArray):
        return write_array(out, value.copy())
    if isinstance(value, (Hash, Set)) and value.deadlines is None:
        members = value.fields() if isinstance(value, Hash) else value.members
        if isinstance(members, SplitDict):
            return _write_parts(out, value.length(), members.frozen_parts())
    if isinstance(value, Hash):
        names, values = value.names(), value.values()
        if value.deadlines is None:
            return _write_hash(out, names, values)
        return _write_expiring_hash(out, names, values, _MemberDeadlines(value.deadlines))
    if isinstance(value, Stream):
        return write_stream(out, value)
    assert isinstance(value, Collection)
    deadlines = None if value.deadlines is None else _MemberDeadlines(value.deadlines)
    ranked = value.between(0, value.length()) if isinstance(value, SortedSet) else None
    names = value.names() if ranked is None else ranked.members
    return _write_members(out, names, ranked, deadlines)


def _write_string(out: Output, data: bytes) -> Iterator[bool]:
    if len(data) <= PIECE_SIZE:
        out.string(data)
        return
    out.number(len(data))
    for start in range(0, len(data), PIECE_SIZE):
        yield True
        out.raw(data[start : start + PIECE_SIZE])


def _write_list(out: Output, items: ItemList) -> Iterator[bool]:
    out.number(items.length())
    for start in range(0, items.length(), _FEW):
        for item in items.between(start, min(start + _FEW, items.length())):
            out.string(item)
            if out.is_full():
                yield True


def _write_members(
    out: Output,
    members: list[bytes],
    ranked: ScoredEntries | None,
    deadlines: _MemberDeadlines | None,
) -> Iterator[bool]:
    out.number(len(members))
    for position in range(len(members)):
        out.string(members[position])
        if ranked is not None:
            out.double(ranked.scores[position])
        if out.is_full():
            yield True
    while deadlines is not None and len(deadlines.names) > 0:
        field = Output(False)
        while len(deadlines.names) > 0 and not field.is_full():
            field.string(deadlines.names.pop())
            field.time(deadlines.times.pop())
        out.aux(format.MEMBER_EXPIRY_FIELD, field.take())
        if out.is_full():
            yield True


def _write_parts(out: Output, count: i64, parts: list[dict[bytes, Any]]) -> Iterator[bool]:
    """Of a large hash or set. A part that has been written is let go, which saves a copy."""
    out.number(count)
    while len(parts) > 0:
        for name, value in parts.pop().items():
            out.string(name)
            if value is not None:
                out.string(value)
            if out.is_full():
                yield True


def _write_hash(out: Output, fields: list[bytes], values: list[bytes]) -> Iterator[bool]:
    out.number(len(fields))
    for position in range(len(fields)):
        out.string(fields[position])
        out.string(values[position])
        if out.is_full():
            yield True


def _write_expiring_hash(
    out: Output, fields: list[bytes], values: list[bytes], deadlines: _MemberDeadlines
) -> Iterator[bool]:
    # Copying the hash's own dict, or growing one as large, would stall clients for too long.
    times: list[dict[bytes, int]] = [{} for _ in range(len(deadlines.names) // _FEW + 1)]
    while len(deadlines.names) > 0:
        name = deadlines.names.pop()
        times[hash(name) % len(times)][name] = deadlines.times.pop()
        if len(deadlines.names) % _FEW == _FEW - 1:
            yield True
    out.time(deadlines.soonest)
    out.number(len(fields))
    for position in range(len(fields)):
        name = fields[position]
        when = times[hash(name) % len(times)].pop(name, 0)
        out.number(when - deadlines.soonest + 1 if when else 0)
        out.string(name)
        out.string(values[position])
        if out.is_full():
            yield True
