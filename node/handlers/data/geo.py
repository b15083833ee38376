"""GEOADD, GEOPOS, GEOHASH and GEODIST."""

import math
from typing import Final

from slotwise.node.commands.arguments import as_double, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.sorted_sets import add_members, score_in
from slotwise.node.store.geohash import EAST_LIMIT, NORTH_LIMIT, GeoPoint, point_of
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int
from slotwise.node.wire.reply import Reply

family: Final = Family("geo")

UNIT: Final = "<M | KM | FT | MI>"
_METRES: Final = {b"m": 1.0, b"km": 1000.0, b"ft": 0.3048, b"mi": 1609.34}
_READS: Final = [Keys("RO access")]


@family.command(
    "geoadd key [NX | XX] [CH] <longitude latitude member> ...",
    -5,
    "write denyoom",
    [Keys("RW update")],
    summary="Add places to a sorted set, or move them.",
)
def geoadd(client: Client, args: list[bytes]) -> None:
    options: list[bytes] = []
    first = 2
    while first < len(args) and args[first].lower() in (b"nx", b"xx", b"ch"):
        options.append(args[first].lower())
        first += 1
    if (len(args) - first) % 3 or (b"nx" in options and b"xx" in options):
        raise syntax_error()
    as_zadd = [b"ZADD", args[1]] + options
    for position in range(first, len(args), 3):
        as_zadd.append(format_int(as_point(args[position], args[position + 1]).score()))
        as_zadd.append(args[position + 2])
    add_members(client, as_zadd, 0)


@family.command("geopos key [member ...]", -2, "readonly", _READS, summary="Read coordinates.")
def geopos(client: Client, args: list[bytes]) -> None:
    zset = client.db.find(args[1], SortedSet)
    client.reply.array(len(args) - 2)
    for member in args[2:]:
        point = point_in(zset, member)
        if point is None:
            client.reply.null_array()
        else:
            write_point(client.reply, point)


@family.command(
    "geohash key [member ...]", -2, "readonly", _READS, summary="Read places as geohash strings."
)
def geohash(client: Client, args: list[bytes]) -> None:
    zset = client.db.find(args[1], SortedSet)
    client.reply.array(len(args) - 2)
    for member in args[2:]:
        point = point_in(zset, member)
        client.reply.bulk_or_null(None if point is None else point.standard_hash())


@family.command(
    f"geodist key member member [{UNIT}]",
    -4,
    "readonly",
    _READS,
    summary="Measure the distance between two places.",
)
def geodist(client: Client, args: list[bytes]) -> None:
    if len(args) > 5:
        raise syntax_error()
    unit = as_unit(args[4]) if len(args) == 5 else 1.0
    zset = client.db.find(args[1], SortedSet)
    here, there = point_in(zset, args[2]), point_in(zset, args[3])
    if here is None or there is None:
        client.reply.null()
    else:
        write_distance(client.reply, here.metres_to(there) / unit)


def as_point(longitude: bytes, latitude: bytes) -> GeoPoint:
    east, north = as_double(longitude), as_double(latitude)
    if abs(east) > EAST_LIMIT or abs(north) > NORTH_LIMIT:
        raise CommandError(f"ERR invalid longitude,latitude pair {east:f},{north:f}")
    return GeoPoint(east, north)


def as_unit(arg: bytes) -> float:
    """Its length in metres."""
    metres = _METRES.get(arg.lower())
    if metres is None:
        raise CommandError("ERR unsupported unit provided. please use M, KM, FT, MI")
    return metres


def point_in(zset: SortedSet | None, member: bytes) -> GeoPoint | None:
    score = score_in(zset, member)
    return None if math.isnan(score) else point_of(score)


def write_point(reply: Reply, point: GeoPoint) -> None:
    reply.array(2)
    reply.double(point.longitude)
    reply.double(point.latitude)


def write_distance(reply: Reply, distance: float) -> None:
    # Redis rounds the scaled number, which is not always what "%.4f" gives.
    digits = format_int(round(distance * 10000.0)).rjust(5, b"0")
    reply.bulk(digits[:-4] + b"." + digits[-4:])
