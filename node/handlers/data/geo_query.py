"""The arguments of GEOSEARCH and the GEORADIUS forms."""

from typing import Final

from slotwise.node.commands.arguments import as_double, as_int, syntax_error
from slotwise.node.handlers.data.geo import as_point, as_unit, point_in
from slotwise.node.store.geohash import Area, GeoPoint
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError, text

# Each form's options, with how many arguments follow them.
_SWITCHES: Final = [b"withdist", b"withhash", b"withcoord", b"any", b"asc", b"desc"]
RADIUS_OPTIONS: Final = {**dict.fromkeys(_SWITCHES, 0), b"count": 1}
RADIUS_STORE_OPTIONS: Final = {**RADIUS_OPTIONS, b"store": 1, b"storedist": 1}
SEARCH_OPTIONS: Final = {
    **RADIUS_OPTIONS,
    b"frommember": 1,
    b"fromlonlat": 2,
    b"byradius": 2,
    b"bybox": 3,
}
SEARCH_STORE_OPTIONS: Final = {**SEARCH_OPTIONS, b"storedist": 0}

_EXTRAS: Final = {b"withdist", b"withhash", b"withcoord"}
_RIVALS: Final = {
    b"frommember": b"fromlonlat",
    b"fromlonlat": b"frommember",
    b"byradius": b"bybox",
    b"bybox": b"byradius",
}


class GeoQuery:
    def __init__(self, zset: SortedSet | None, destination: bytes | None = None) -> None:
        self.zset = zset
        self.destination = destination
        self.stores_distances = False
        self.given: set[bytes] = set()
        # 1 for the nearest first, -1 for the farthest, 0 for any order.
        self.order = 0
        # 0 for all.
        self.count = 0
        self.unit = 1.0
        self._centre = GeoPoint(0.0, 0.0)
        self._across = 0.0
        self._along = 0.0

    def area(self) -> Area:
        across, along = self._across * self.unit, self._along * self.unit
        return Area(self._centre, across, along, b"bybox" in self.given)

    def extras(self) -> int:
        """How many things besides its name the reply gives for each point."""
        return len(self.given & _EXTRAS)

    def read_options(self, args: list[bytes], position: int, allowed: dict[bytes, int]) -> None:
        while position < len(args):
            option = args[position].lower()
            end = position + 1 + allowed.get(option, len(args))
            if end > len(args) or _RIVALS.get(option) in self.given:
                raise syntax_error()
            self.take(option, args[position + 1 : end])
            position = end
        self._check(args[0], allowed)
        if self.count and self.order == 0 and b"any" not in self.given:
            self.order = 1

    def take(self, option: bytes, values: list[bytes]) -> None:
        self.given.add(option)
        if option == b"asc" or option == b"desc":
            self.order = 1 if option == b"asc" else -1
        elif option == b"count":
            self.count = as_int(values[0])
            if self.count <= 0:
                raise CommandError("ERR COUNT must be > 0")
        elif option == b"store" or option == b"storedist":
            self.stores_distances = option == b"storedist"
            self.destination = values[0] if values else self.destination
        elif option == b"fromlonlat":
            self._centre = as_point(values[0], values[1])
        elif option == b"frommember" and self.zset is not None:
            centre = point_in(self.zset, values[0])
            if centre is None:
                raise CommandError("ERR could not decode requested zset member")
            self._centre = centre
        elif option == b"byradius":
            self._across = self._along = as_double(values[0], "ERR need numeric radius")
            self._finish_shape(values[1], "radius")
        elif option == b"bybox":
            self._across = as_double(values[0], "ERR need numeric width") / 2.0
            self._along = as_double(values[1], "ERR need numeric height") / 2.0
            self._finish_shape(values[2], "height or width")

    def _finish_shape(self, unit: bytes, lengths: str) -> None:
        if self._across < 0.0 or self._along < 0.0:
            raise CommandError(f"ERR {lengths} cannot be negative")
        self.unit = as_unit(unit)

    def _check(self, name: bytes, allowed: dict[bytes, int]) -> None:
        is_search = b"bybox" in allowed
        if self.destination is not None and self.extras():
            culprit = "GEOSEARCHSTORE" if is_search else "STORE option in GEORADIUS"
            raise CommandError(
                f"ERR {culprit} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
        if is_search and not (b"frommember" in self.given or b"fromlonlat" in self.given):
            raise _one_needed("FROMMEMBER or FROMLONLAT", name)
        if is_search and not (b"byradius" in self.given or b"bybox" in self.given):
            raise _one_needed("BYRADIUS and BYBOX", name)
        if b"any" in self.given and not self.count:
            raise CommandError("ERR the ANY argument requires COUNT argument")


def _one_needed(options: str, name: bytes) -> CommandError:
    return CommandError(f"ERR exactly one of {options} can be specified for {text(name)}")
