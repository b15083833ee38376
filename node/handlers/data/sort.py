"""SORT."""

import heapq
import re
from typing import Any, Final

from slotwise.cluster.slots import hash_tag, key_slot
from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import FoundKeys, Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.handlers.ranges import limited
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.database import WRONG_TYPE, Database
from slotwise.node.store.hash import Hash
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import parse_double

family: Final = Family("generic")

_USAGE: Final = "key [BY pattern] [LIMIT offset count] [<GET pattern> ...] [ASC | DESC] [ALPHA]"
_CATEGORIES: Final = "@set @sortedset @list @dangerous"
# How many arguments follow each option.
_OPTIONS: Final = {
    b"asc": 0,
    b"desc": 0,
    b"alpha": 0,
    b"limit": 2,
    b"by": 1,
    b"get": 1,
    b"store": 1,
}
_SPECIAL: Final = re.compile(rb"[*?[\\]")
# A heap beats a full sort when at most this share of the items is wanted.
_FEW_WANTED: Final = 16


class _Pattern:
    """Names a string, or a hash's field, for each item: `prefix*suffix[->field]`."""

    def __init__(self, pattern: bytes) -> None:
        self._is_item = pattern == b"#"
        self._prefix, star, rest = pattern.partition(b"*")
        self.has_star = len(star) > 0
        suffix, _, self._field = rest.partition(b"->")
        self._suffix = suffix if self._field else rest

    def read(self, db: Database, item: bytes) -> bytes | None:
        if not self.has_star:
            return item if self._is_item else None
        value = db.get(self._prefix + item + self._suffix)
        if self._field:
            return value.get(self._field) if isinstance(value, Hash) else None
        if isinstance(value, Buffer):
            return bytes(value.content)
        return value if isinstance(value, bytes) else None


class _SortRequest:
    def __init__(self, client: Client, args: list[bytes], may_store: bool) -> None:
        self.descending = False
        self.alpha = False
        self.sorts = True
        self.offset = 0
        self.count = -1
        self.by: _Pattern | None = None
        self.gets: list[_Pattern] = []
        self.destination: bytes | None = None
        position = 2
        while position < len(args):
            option = args[position].lower()
            end = position + 1 + _OPTIONS.get(option, len(args))
            if end > len(args) or (option == b"store" and not may_store):
                raise syntax_error()
            if option == b"get" or (option == b"by" and b"*" in args[end - 1]):
                _check_pattern(client, args, option, args[end - 1])
            self._take(option, args[position + 1 : end])
            position = end

    def _take(self, option: bytes, values: list[bytes]) -> None:
        if option == b"limit":
            self.offset, self.count = max(as_int(values[0]), 0), as_int(values[1])
        elif option == b"by":
            self.by = _Pattern(values[0])
            self.sorts = self.sorts and self.by.has_star
        elif option == b"get":
            self.gets.append(_Pattern(values[0]))
        elif option == b"store":
            self.destination = values[0]
        elif option == b"alpha":
            self.alpha = True
        else:
            self.descending = option == b"desc"


def _destination(args: list[bytes]) -> list[int]:
    found: list[int] = []
    position = 2
    while position + 1 < len(args):
        option = args[position].lower()
        if option == b"store":
            found = [position + 1]
        position += 1 + _OPTIONS.get(option, 0)
    return found


def _patterned(args: list[bytes]) -> list[int]:
    """The keys that BY and GET read are not among the arguments."""
    return []


_READS: Final = [Keys("RO access"), FoundKeys("RO access", _patterned)]


@family.command(
    f"sort {_USAGE} [STORE key]",
    -2,
    f"write denyoom {_CATEGORIES}",
    [*_READS, FoundKeys("OW update", _destination)],
    summary="Sort a list, set or sorted set, by its items or by other keys, or store that.",
    span=Span.KEY_PATTERNS,
)
def sort(client: Client, args: list[bytes]) -> None:
    _sort(client, args[1], _SortRequest(client, args, True))


@family.command(
    f"sort_ro {_USAGE}",
    -2,
    f"readonly {_CATEGORIES}",
    _READS,
    summary="Sort a list, set or sorted set, by its items or by other keys.",
    span=Span.KEY_PATTERNS,
)
def sort_ro(client: Client, args: list[bytes]) -> None:
    _sort(client, args[1], _SortRequest(client, args, False))


def _check_pattern(client: Client, args: list[bytes], option: bytes, pattern: bytes) -> None:
    denied = f"ERR {option.decode().upper()} option of SORT denied"
    is_confined = client.engine.config[CLUSTER_ENABLED] and not client.reach
    if is_confined and pattern != b"#" and _may_leave(pattern, args[1]):
        raise CommandError(
            f"{denied} in Cluster mode when keys formed by the pattern may be in different slots."
        )


def _may_leave(pattern: bytes, key: bytes) -> bool:
    """Whether the pattern can name a key outside the slot of `key`."""
    special = _SPECIAL.search(pattern)
    fixed = pattern if special is None else pattern[: special.start()]
    return (special is not None and hash_tag(fixed) == fixed) or key_slot(fixed) != key_slot(key)


def _sort(client: Client, key: bytes, request: _SortRequest) -> None:
    db = client.db
    items = _chosen_items(client, key, request)
    results: list[bytes | None] = [*items]
    if len(request.gets) > 0:
        results = [pattern.read(db, item) for item in items for pattern in request.gets]
    if request.destination is None:
        client.reply.array(len(results))
        for result in results:
            client.reply.bulk_or_null(result)
    else:
        _store(client, request.destination, [result or b"" for result in results])


def _store(client: Client, key: bytes, items: list[bytes]) -> None:
    # The result is logged, so a replay need not sort or read the keys of BY and GET.
    if client.db.contains(key):
        client.log([b"DEL", key])
    if len(items) > 0:
        client.log([b"RPUSH", key] + items)
    client.reply.integer(len(items))
    client.db.store_result(key, ItemList(items), b"sortstore")


def _chosen_items(client: Client, key: bytes, request: _SortRequest) -> list[bytes]:
    value = client.db.get(key)
    if value is None:
        return []
    if not isinstance(value, (ItemList, Set, SortedSet)):
        raise CommandError(WRONG_TYPE)
    if not request.sorts and not isinstance(value, Set):
        start, stop = limited(0, value.length(), request.offset, request.count, request.descending)
        if isinstance(value, ItemList):
            items = value.between(start, stop)
        else:
            items = value.between(start, stop).members
        return items[::-1] if request.descending else items
    items = value.items() if isinstance(value, ItemList) else value.names()
    start, stop = limited(0, len(items), request.offset, request.count, False)
    if request.sorts:
        items = _sorted(client.db, items, request, stop)
    elif request.destination is not None or client.caller is not None:
        # A set has no order of its own, yet what is stored or scripted must be repeatable.
        items.sort(reverse=request.descending)
    return items[start:stop]


def _sorted(db: Database, items: list[bytes], request: _SortRequest, wanted: int) -> list[bytes]:
    """At least the first `wanted` of the items, in order."""
    by, descending = request.by, request.descending
    if by is None and request.alpha:
        return _first(items, wanted, descending)
    weights = [item if by is None else by.read(db, item) for item in items]
    if not request.alpha:
        scored = list(zip([_as_number(weight) for weight in weights], items, strict=True))
        return [pair[1] for pair in _first(scored, wanted, descending)]
    # An absent weight comes before an empty one, and ties keep their order in both directions.
    ranked = [
        (b"" if weight is None else b"+" + weight, -index if descending else index)
        for index, weight in enumerate(weights)
    ]
    return [items[abs(pair[1])] for pair in _first(ranked, wanted, descending)]


def _first(rows: list[Any], wanted: int, descending: bool) -> list[Any]:
    if wanted * _FEW_WANTED > len(rows):
        return sorted(rows, reverse=descending)
    return heapq.nlargest(wanted, rows) if descending else heapq.nsmallest(wanted, rows)


def _as_number(weight: bytes | None) -> float:
    number = 0.0 if weight is None else parse_double(weight)
    if number is None:
        raise CommandError("ERR One or more scores can't be converted into double")
    return number
