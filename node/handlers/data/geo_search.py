"""GEOSEARCH and the GEORADIUS forms: the members within a circle or a box."""

from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.commands.keyspec import Keys, KeySpec
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.geo import UNIT, write_distance, write_point
from slotwise.node.handlers.data.geo_query import (
    RADIUS_OPTIONS,
    RADIUS_STORE_OPTIONS,
    SEARCH_OPTIONS,
    SEARCH_STORE_OPTIONS,
    GeoQuery,
)
from slotwise.node.handlers.data.sorted_set_ranges import store_entries
from slotwise.node.store.geohash import Area, point_of
from slotwise.node.store.ranking import empty_entries
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.reply import Reply

family: Final = Family("geo")

_SOURCE: Final = Keys("RO access")
_ORDER: Final = "[ASC | DESC] [COUNT count [ANY]]"
_EXTRAS: Final = "[WITHCOORD] [WITHDIST] [WITHHASH]"
_CIRCLE: Final = f"float {UNIT} {_EXTRAS} {_ORDER}"
_STORE: Final = "[STORE key | STOREDIST key]"
_SEARCH: Final = (
    "<FROMMEMBER member | FROMLONLAT longitude latitude> "
    f"<BYRADIUS float {UNIT} | BYBOX float float {UNIT}> {_ORDER}"
)
# A search that may stop early reads a cell this many members at a time.
_CHUNK: Final = 256


class _Destination(KeySpec):
    """The key after STORE or STOREDIST, if `keyword` is the last of those to be given."""

    def __init__(self, keyword: str, first: int) -> None:
        super().__init__("OW update")
        self._keyword = keyword
        self._first = first

    def positions(self, args: list[bytes]) -> list[int]:
        found: list[int] = []
        position = self._first
        while position + 1 < len(args):
            option = args[position].upper()
            position += 1
            if option == b"STORE" or option == b"STOREDIST":
                found = [position] if option == self._keyword.encode() else []
                position += 1
        return found

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        search = {"keyword": self._keyword, "startfrom": self._first}
        return {"type": "keyword", "spec": search}, _SOURCE.describe()[1]


@mypyc_attr(acyclic=True)
class _Hit:
    def __init__(self, member: bytes, score: float, metres: float) -> None:
        self.member = member
        self.score = score
        self.metres = metres


@family.command(
    f"geosearch key {_SEARCH} {_EXTRAS}",
    -7,
    "readonly",
    [_SOURCE],
    summary="Find the places within a circle or a box.",
)
def geosearch(client: Client, args: list[bytes]) -> None:
    query = GeoQuery(client.db.find(args[1], SortedSet))
    query.read_options(args, 2, SEARCH_OPTIONS)
    _answer(client, query, b"")


@family.command(
    f"geosearchstore key key {_SEARCH} [STOREDIST]",
    -8,
    "write denyoom",
    [Keys("OW update"), Keys("RO access", 2)],
    summary="Store the places within a circle or a box under another key.",
)
def geosearchstore(client: Client, args: list[bytes]) -> None:
    query = GeoQuery(client.db.find(args[2], SortedSet), args[1])
    query.read_options(args, 3, SEARCH_STORE_OPTIONS)
    _answer(client, query, b"geosearchstore")


@family.command(
    f"georadius key longitude latitude {_CIRCLE} {_STORE}",
    -6,
    "write denyoom",
    [_SOURCE, _Destination("STORE", 6), _Destination("STOREDIST", 6)],
    summary="Find or store the places around a point.",
)
def georadius(client: Client, args: list[bytes]) -> None:
    _search_around(client, args, b"fromlonlat", RADIUS_STORE_OPTIONS)


@family.command(
    f"georadius_ro key longitude latitude {_CIRCLE}",
    -6,
    "readonly",
    [_SOURCE],
    summary="Find the places around a point.",
)
def georadius_ro(client: Client, args: list[bytes]) -> None:
    _search_around(client, args, b"fromlonlat", RADIUS_OPTIONS)


@family.command(
    f"georadiusbymember key member {_CIRCLE} {_STORE}",
    -5,
    "write denyoom",
    [_SOURCE, _Destination("STORE", 5), _Destination("STOREDIST", 5)],
    summary="Find or store the places around a member.",
)
def georadiusbymember(client: Client, args: list[bytes]) -> None:
    _search_around(client, args, b"frommember", RADIUS_STORE_OPTIONS)


@family.command(
    f"georadiusbymember_ro key member {_CIRCLE}",
    -5,
    "readonly",
    [_SOURCE],
    summary="Find the places around a member.",
)
def georadiusbymember_ro(client: Client, args: list[bytes]) -> None:
    _search_around(client, args, b"frommember", RADIUS_OPTIONS)


def _search_around(
    client: Client, args: list[bytes], centre: bytes, allowed: dict[bytes, int]
) -> None:
    query = GeoQuery(client.db.find(args[1], SortedSet))
    radius = 2 + SEARCH_OPTIONS[centre]
    if query.zset is not None or centre == b"fromlonlat":
        query.take(centre, args[2:radius])
        query.take(b"byradius", args[radius : radius + 2])
    query.read_options(args, radius + 2, allowed)
    _answer(client, query, b"georadiusstore")


def _answer(client: Client, query: GeoQuery, event: bytes) -> None:
    hits: list[_Hit] = []
    if query.zset is not None:
        hits = _find(query.zset, query.area(), query.count if b"any" in query.given else 0)
    if query.order:
        hits.sort(key=_metres_of, reverse=query.order < 0)
    if 0 < query.count < len(hits):
        del hits[query.count :]
    if query.destination is None:
        _write_hits(client.reply, query, hits)
        return
    entries = empty_entries()
    for hit in hits:
        entries.add(hit.metres / query.unit if query.stores_distances else hit.score, hit.member)
    store_entries(client, query.destination, entries, event)


def _find(zset: SortedSet, area: Area, enough: int) -> list[_Hit]:
    cells: list[tuple[i64, i64]] = []
    for low, high in area.score_ranges():
        start, stop = zset.rank(float(low), b""), zset.rank(float(high), b"")
        cells.append((start, stop))
    hits: list[_Hit] = []
    for start, stop in cells:
        while start < stop:
            entries = zset.between(start, min(start + _CHUNK, stop))
            start += _CHUNK
            for position in range(entries.count()):
                score = entries.scores[position]
                metres = area.distance_of(point_of(score))
                if metres >= 0.0:
                    hits.append(_Hit(entries.members[position], score, metres))
                    if len(hits) == enough:
                        return hits
    return hits


def _write_hits(reply: Reply, query: GeoQuery, hits: list[_Hit]) -> None:
    extras, given = query.extras(), query.given
    distances, hashes, points = b"withdist" in given, b"withhash" in given, b"withcoord" in given
    reply.array(len(hits))
    for hit in hits:
        if extras == 0:
            reply.bulk(hit.member)
            continue
        reply.array(extras + 1)
        reply.bulk(hit.member)
        if distances:
            write_distance(reply, hit.metres / query.unit)
        if hashes:
            reply.integer(int(hit.score))
        if points:
            write_point(reply, point_of(hit.score))


def _metres_of(hit: _Hit) -> float:
    return hit.metres
