"""Reads values in every form that Redis and Valkey write, and lets no invalid one through."""

import math
from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from slotwise.node.rdb import format, listpack
from slotwise.node.rdb.arrays import read_array
from slotwise.node.rdb.decode_stream import read_stream
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.rdb.packed import unpack_intset, unpack_ziplist, unpack_zipmap
from slotwise.node.store.collection import Collection
from slotwise.node.store.hash import PACKED_FIELDS, Hash
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.store.sparse_array import SparseArray
from slotwise.node.store.stream import Stream
from slotwise.node.store.value import Value
from slotwise.node.wire.numbers import INT64_MAX, parse_double, parse_int

_UNPACKERS: Final[dict[int, Callable[[bytes], list[bytes]]]] = {
    format.HASH_ZIPMAP: unpack_zipmap,
    format.LIST_ZIPLIST: unpack_ziplist,
    format.SET_INTSET: unpack_intset,
    format.ZSET_ZIPLIST: unpack_ziplist,
    format.HASH_ZIPLIST: unpack_ziplist,
    format.LIST_OF_ZIPLISTS: unpack_ziplist,
}
_LISTS: Final = {
    format.LIST,
    format.LIST_ZIPLIST,
    format.LIST_OF_ZIPLISTS,
    format.LIST_OF_LISTPACKS,
}
_SETS: Final = {format.SET, format.SET_INTSET, format.SET_LISTPACK}
_ZSETS: Final = {format.ZSET, format.ZSET_TEXT, format.ZSET_ZIPLIST, format.ZSET_LISTPACK}
_HASHES: Final = {format.HASH, format.HASH_EXPIRING, format.HASH_EXPIRING_DRAFT}
_PACKED_HASHES: Final = {
    format.HASH_ZIPMAP,
    format.HASH_ZIPLIST,
    format.HASH_LISTPACK,
    format.HASH_LISTPACK_EXPIRING,
    format.HASH_LISTPACK_EXPIRING_DRAFT,
}
_STREAMS: Final = {
    format.STREAM_1,
    format.STREAM_2,
    format.STREAM_3,
    format.STREAM_4,
    format.STREAM_5,
}
_PLAIN_NODE: Final = 1
_PACKED_NODE: Final = 2
MEMBER_EXPIRY: Final = (
    bytes([format.AUX, len(format.MEMBER_EXPIRY_FIELD)]) + format.MEMBER_EXPIRY_FIELD
)
_MODULE_ALPHABET: Final = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"


def read_value(source: Input, kind: int) -> tuple[Value, Reading]:
    """For any type but a string: an empty value, and the reader that fills it."""
    if source.version == format.VALKEY_VERSION and kind > format.HASH_EXPIRING_DRAFT:
        raise RdbError(f"Valkey's value type {kind} is not supported")
    if kind in _HASHES or kind in _PACKED_HASHES:
        fields = Hash({})
        if kind in _HASHES:
            return fields, _read_hash(source, kind, fields)
        return fields, _read_packed_hash(source, kind, fields)
    if kind in _LISTS:
        items = ItemList([])
        return items, _read_list(source, kind, items)
    if kind in _SETS:
        members = Set([])
        return members, _read_set(source, kind, members)
    if kind in _ZSETS:
        ranked = SortedSet()
        return ranked, _read_sorted_set(source, kind, ranked)
    if kind == format.ARRAY:
        array = SparseArray()
        return array, read_array(source, array)
    stream = Stream()
    if kind in _STREAMS:
        return stream, read_stream(source, kind, stream)
    return stream, _refuse(source, kind)


def module_name(module_id: int) -> str:
    """An id is nine letters of six bits each, then ten bits of version."""
    return "".join([_MODULE_ALPHABET[(module_id >> shift) & 63] for shift in range(58, 4, -6)])


def _refuse(source: Input, kind: int) -> Reading:
    if kind in (format.MODULE, format.MODULE_DRAFT):
        yield from source.wait(b"n")
        raise RdbError(f"the module type {module_name(source.number())} is not supported")
    raise format.unknown_code(kind, source.version)


def _unpack(source: Input, kind: int, group: int = 1) -> list[bytes]:
    blob = source.string()
    unpacker = _UNPACKERS.get(kind)
    items = listpack.unpack(blob) if unpacker is None else unpacker(blob)
    if len(items) % group:
        raise RdbError("a packed value has an incomplete entry")
    source.spend(len(items))
    return items


def _read_list(source: Input, kind: int, items: ItemList) -> Reading:
    while not source.ready(b"s" if kind == format.LIST_ZIPLIST else b"n"):
        yield
    for _ in range(1 if kind == format.LIST_ZIPLIST else source.length()):
        while not source.ready(b"ns" if kind == format.LIST_OF_LISTPACKS else b"s"):
            yield
        node: i64 = _PLAIN_NODE if kind == format.LIST else _PACKED_NODE
        if kind == format.LIST_OF_LISTPACKS:
            node = source.length()
        if node == _PLAIN_NODE:
            items.push(source.string(), False)
        elif node == _PACKED_NODE:
            for item in _unpack(source, kind):
                items.push(item, False)
        else:
            raise RdbError("a list has a node of an unknown kind")


def _read_set(source: Input, kind: int, members: Set) -> Reading:
    while not source.ready(b"n" if kind == format.SET else b"s"):
        yield
    if kind == format.SET:
        for _ in range(source.length()):
            while not source.ready(b"s"):
                yield
            _require_new(members.add(source.string()))
    else:
        for member in _unpack(source, kind):
            _require_new(members.add(member))
    yield from _read_member_expiry(source, members)


def _read_sorted_set(source: Input, kind: int, ranked: SortedSet) -> Reading:
    is_plain = kind in (format.ZSET, format.ZSET_TEXT)
    while not source.ready(b"n" if is_plain else b"s"):
        yield
    if is_plain:
        for _ in range(source.length()):
            while not source.ready(b"s8" if kind == format.ZSET else b"st"):
                yield
            member = source.string()
            score = source.double() if kind == format.ZSET else _score(source.text_double())
            _rank(ranked, member, score)
    else:
        items = _unpack(source, kind, 2)
        for position in range(0, len(items), 2):
            _rank(ranked, items[position], _score(items[position + 1]))
    yield from _read_member_expiry(source, ranked)


def _score(text: bytes) -> float:
    score = parse_double(text)
    return math.nan if score is None else score


def _rank(ranked: SortedSet, member: bytes, score: float) -> None:
    if math.isnan(score):
        raise RdbError("a score is not a number")
    _require_new(not ranked.has(member))
    ranked.add(member, score)


def _read_member_expiry(source: Input, members: Collection) -> Reading:
    while True:
        while not source.ready(b"1"):
            yield
        if source.peek() != format.AUX:
            return
        while not source.ready(b"1ss"):
            yield
        if not source.starts_with(MEMBER_EXPIRY):
            return
        source.raw(len(MEMBER_EXPIRY))
        field = Input(source.string())
        field.room = 0
        source.spend(field.unread() // 8)
        field.run_to_end(_read_deadlines(field, members))


def _read_deadlines(field: Input, members: Collection) -> Reading:
    while field.unread():
        while not field.ready(b"s8"):
            yield
        member = field.string()
        if not members.has(member):
            raise RdbError("an expiry time belongs to no member")
        members.set_deadline(member, max(1, field.time()))


def _read_hash(source: Input, kind: int, fields: Hash) -> Reading:
    while not source.ready(b"8n" if kind == format.HASH_EXPIRING else b"n"):
        yield
    # Valkey puts a field's deadline after it. Redis puts it before, counted from the soonest.
    trails = kind != format.HASH and source.version == format.VALKEY_VERSION
    leads = kind != format.HASH and not trails
    origin = int(source.time()) - 1 if kind == format.HASH_EXPIRING else 0
    count = source.length()
    if kind == format.HASH and count <= PACKED_FIELDS:
        items: list[bytes] = []
        while len(items) < 2 * count:
            while not source.ready(b"s"):
                yield
            items.append(source.string())
        _fill(fields, items, 2)
        return
    if count > PACKED_FIELDS:
        fields.turn_into_dict()
    for _ in range(count):
        while not source.ready(b"nss" if leads else b"ss8" if trails else b"ss"):
            yield
        when = source.number() if leads else 0
        field = source.string()
        _require_new(fields.put(field, source.string()))
        if when:
            _expire(fields, field, origin + when)
        elif trails and (when := int(source.time())) != -1:
            _expire(fields, field, when)


def _read_packed_hash(source: Input, kind: int, fields: Hash) -> Reading:
    while not source.ready(b"8s" if kind == format.HASH_LISTPACK_EXPIRING else b"s"):
        yield
    if kind == format.HASH_LISTPACK_EXPIRING:
        source.time()  # The soonest deadline.
    group = 3 if kind >= format.HASH_LISTPACK_EXPIRING_DRAFT else 2
    items = _unpack(source, kind, group)
    _fill(fields, items, group)
    if group == 3:
        for position in range(0, len(items), 3):
            if items[position + 2] != b"0":
                _expire(fields, items[position], parse_int(items[position + 2]))


def _fill(fields: Hash, items: list[bytes], group: int) -> None:
    """Each group of items starts with a field and its value."""
    pairs: dict[bytes, bytes] = {}
    position = 0
    while position < len(items):
        pairs[items[position]] = items[position + 1]
        position += group
    _require_new(group * len(pairs) == len(items))
    fields.fill(pairs)


def _expire(fields: Hash, field: bytes, when: int | None) -> None:
    if when is None or not 0 <= when <= INT64_MAX:
        raise RdbError("a field's expiry time is invalid")
    fields.set_deadline(field, max(1, when))


def _require_new(is_new: bool) -> None:
    if not is_new:
        raise RdbError("a member or field occurs twice")
