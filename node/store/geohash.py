"""Geohashes: coordinates as sorted set scores, with 26 bits of each interleaved.

The arithmetic rounds as Redis's does, so that scores, coordinates and distances are the same.
"""

import math
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

EAST_LIMIT: Final = 180.0
NORTH_LIMIT: Final = 85.05112878

_DEPTH: Final = 26
_CELL_SHARE: Final = 1 / (1 << _DEPTH)
_EARTH_RADIUS: Final = 6372797.560856
_HALF_EQUATOR: Final = 20037726.37
_RADIANS_PER_DEGREE: Final = 0.017453292519943295
_BASE32: Final = b"0123456789bcdefghjkmnpqrstuvwxyz"
# A cell and its neighbours as steps east and north, in the order that Redis searches them.
_AROUND: Final = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]


@mypyc_attr(acyclic=True)
class GeoPoint:
    def __init__(self, longitude: float, latitude: float) -> None:
        self.longitude = longitude
        self.latitude = latitude

    def cell(self, depth: int, north_limit: float = NORTH_LIMIT) -> tuple[int, int]:
        """Its column and row on a map that is halved `depth` times each way."""
        return _cell(self.longitude, EAST_LIMIT, depth), _cell(self.latitude, north_limit, depth)

    def score(self, north_limit: float = NORTH_LIMIT) -> i64:
        column, row = self.cell(_DEPTH, north_limit)
        return _interleave(column, row)

    def standard_hash(self) -> bytes:
        """The public geohash, whose latitudes reach the poles. 52 bits fill only 10 letters."""
        bits = int(self.score(90.0))
        letters = BytesWriter()
        for shift in range(47, 0, -5):
            letters.append(_BASE32[(bits >> shift) & 31])
        return letters.getvalue() + b"0"

    def metres_to(self, other: "GeoPoint") -> float:
        across = math.sin((_radians(other.longitude) - _radians(self.longitude)) / 2.0)
        here, there = _radians(self.latitude), _radians(other.latitude)
        if across == 0.0:
            return _EARTH_RADIUS * abs(there - here)
        along = math.sin((there - here) / 2.0)
        haversine = along * along + math.cos(here) * math.cos(there) * across * across
        return 2.0 * _EARTH_RADIUS * math.asin(min(math.sqrt(haversine), 1.0))


def point_of(score: float) -> GeoPoint:
    """The middle of the cell that a score stands for. Any score gives some point."""
    bits: i64 = int(score) if abs(score) < 9e18 else 0
    return GeoPoint(_middle(_squeeze(bits >> 1), EAST_LIMIT), _middle(_squeeze(bits), NORTH_LIMIT))


@mypyc_attr(acyclic=True)
class Area:
    """A circle or a box that reaches so many metres to each side of its centre."""

    def __init__(self, centre: GeoPoint, across: float, along: float, is_box: bool) -> None:
        self._centre = centre
        self._across = across
        self._along = along
        self._is_box = is_box

    def distance_of(self, point: GeoPoint) -> float:
        """Metres from the centre, or -1 for a point outside."""
        centre = self._centre
        if not self._is_box:
            distance = centre.metres_to(point)
            return distance if distance <= self._across else -1.0
        corner = GeoPoint(centre.longitude, point.latitude)
        if corner.metres_to(centre) > self._along or point.metres_to(corner) > self._across:
            return -1.0
        return centre.metres_to(point)

    def score_ranges(self) -> list[tuple[int, int]]:
        """At most nine cells that cover the area, each from its first score up to the next's."""
        depth = self._first_depth()
        column, row = self._centre.cell(depth)
        # Redis takes larger cells at the map's rim, which shows in the order of unsorted results.
        if depth > 1 and (min(column, row) == 0 or max(column, row) >= (1 << depth) - 1):
            depth -= 1
        while depth > 1 and max([abs(step) for step in self._steps_to_edges(depth)]) > 1:
            depth -= 1
        west, east, south, north = self._steps_to_edges(depth) if depth > 1 else [-1, 1, -1, 1]
        column, row = self._centre.cell(depth)
        shift = 2 * (_DEPTH - depth)
        ranges: dict[tuple[int, int], None] = {}
        for right, up in _AROUND:
            if (right == 0 or (east if right > 0 else west)) and (
                up == 0 or (north if up > 0 else south)
            ):
                cell = int(_interleave(_moved(column, right, depth), _moved(row, up, depth)))
                ranges[cell << shift, (cell + 1) << shift] = None
        return list(ranges)

    def _first_depth(self) -> int:
        """How often to halve the map for cells a little wider than the area's radius."""
        radius = math.hypot(self._across, self._along) if self._is_box else self._across
        if radius == 0.0:
            return _DEPTH
        depth = -1
        while radius < _HALF_EQUATOR:
            radius *= 2.0
            depth += 1
        # Cells narrow towards the poles.
        latitude = abs(self._centre.latitude)
        return max(1, min(depth - int(latitude > 66.0) - int(latitude > 80.0), _DEPTH))

    def _steps_to_edges(self, depth: int) -> list[int]:
        """How many cells west, east, south and north of the centre's the area ends."""
        longitude, latitude = self._centre.longitude, self._centre.latitude
        height = self._along / _EARTH_RADIUS / _RADIANS_PER_DEGREE
        narrowest = math.cos(_radians(min(abs(latitude) + height, NORTH_LIMIT)))
        half_chord = min(math.sin(self._across / _EARTH_RADIUS / 2.0) / narrowest, 1.0)
        width = 2.0 * math.asin(half_chord) / _RADIANS_PER_DEGREE
        column, row = self._centre.cell(depth)
        return [
            _cell(longitude - width, EAST_LIMIT, depth) - column,
            _cell(longitude + width, EAST_LIMIT, depth) - column,
            _cell(latitude - height, NORTH_LIMIT, depth) - row,
            _cell(latitude + height, NORTH_LIMIT, depth) - row,
        ]


def _radians(degrees: float) -> float:
    return degrees * _RADIANS_PER_DEGREE


def _cell(degrees: float, limit: float, depth: int) -> int:
    return math.floor((degrees + limit) / (2.0 * limit) * float(1 << depth))


def _moved(cell: int, step: int, depth: int) -> int:
    return (cell + step) % (1 << depth) if step else cell


def _middle(cell: i64, limit: float) -> float:
    low = float(cell) * _CELL_SHARE * (2.0 * limit) - limit
    high = float(cell + 1) * _CELL_SHARE * (2.0 * limit) - limit
    return min((low + high) / 2.0, limit)


def _interleave(column: i64, row: i64) -> i64:
    return _spread(column) << 1 | _spread(row)


def _spread(bits: i64) -> i64:
    """Put a zero before each bit."""
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


def _squeeze(bits: i64) -> i64:
    """Keep every other bit, which undoes `_spread`."""
    bits &= 0x5555555555555555
    bits = (bits | bits >> 1) & 0x3333333333333333
    bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF
    bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF
    return (bits | bits >> 16) & 0xFFFFFFFF
