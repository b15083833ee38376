"""Finds the servers of the Redis that is imported, also after it has failed over."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec import Struct

from slotwise.primaries import (
    Layout,
    Place,
    Primaries,
    Server,
    TransferError,
    Unavailable,
    ask_for_layout,
)

_REPLY_SECONDS = 3


class CopyAgain(Exception):
    """The changes cannot be followed from here. The message says why."""


class Flushed(CopyAgain):
    """The source may be empty on purpose."""


class Position(Struct):
    """A point in the changes of one of the source's shards."""

    slots: list[tuple[int, int]]
    # Servers that may have the shard, the one last used first.
    places: list[Place]
    is_cluster: bool
    # Redis's replication id, which is empty before the first copy.
    history: str = ""
    offset: int = 0
    # The one that the changes have selected at that offset.
    database: int = 0


class Source:
    """Any thread may use it: each call has its own connections."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._primaries = Primaries(url, _REPLY_SECONDS, is_source=True)
        self.name = "{}:{}".format(*self._primaries.entry)
        self.is_cluster = False
        self._places = [self._primaries.entry]

    def server(self, place: Place) -> Server:
        return self._primaries.separate_server(place)

    @contextmanager
    def connected(self, place: Place) -> Iterator[Server]:
        with closing(self.server(place)) as server:
            yield server

    def require_other_than(self, target: Server) -> None:
        """Both default to one port, so this is an easy mistake."""
        if target.place == self._primaries.entry:
            raise TransferError(f"{self.name} is both the source and the target; give --address")

    def remember(self, places: list[Place]) -> None:
        """Ask these too for a cluster's layout."""
        self._places = list(dict.fromkeys(self._places + places))

    def resume(self, positions: list[Position]) -> None:
        """The address itself may be gone by now."""
        self.is_cluster = positions[0].is_cluster
        self.remember([place for position in positions for place in position.places])

    def layout(self) -> Layout:
        failures = []
        for place in self._places if self.is_cluster else self._places[:1]:
            try:
                with self.connected(place) as server:
                    layout = ask_for_layout(server, [b"CLUSTER", b"SLOTS"])
                    self.is_cluster = self.is_cluster or server.is_in_cluster()
            except Unavailable as error:
                failures.append(error)
            else:
                self._places = list(dict.fromkeys([place, *self._places, *layout]))
                return layout
        raise failures[0]

    def shards(self) -> list[Position]:
        layout = self.layout()
        if self.is_cluster:
            for place in layout:
                with self.connected(place) as server:
                    if is_moving_slots(server):
                        raise Unavailable(f"{server.name} is moving slots")
        return [Position(slots, [place], self.is_cluster) for place, slots in layout.items()]

    def locate(self, position: Position) -> Place:
        """Who has the shard now."""
        if not position.history:
            return position.places[0]
        if self.is_cluster:
            for place, slots in self.layout().items():
                if slots == position.slots:
                    return place
            raise CopyAgain("the source has moved slots")
        is_awaited, answered = False, []
        for place in dict.fromkeys([self._primaries.entry, *position.places]):
            with suppress(Unavailable), self.connected(place) as server:
                info = server.info(b"replication")
                if position.history not in (info["master_replid"], info.get("master_replid2")):
                    answered += [place] * is_current(info)
                elif is_current(info):
                    self._places = [place]
                    return place
                else:
                    is_awaited = True
        # A replica that has the history may be about to be promoted.
        if is_awaited or self._primaries.entry not in answered:
            raise Unavailable(f"no primary with the data of {self.name} can be reached")
        self._places = [self._primaries.entry]
        return self._primaries.entry


def is_current(info: dict[str, str]) -> bool:
    """Whether the server is a primary, or hears from one."""
    return info["role"] == "master" or info.get("master_link_status") == "up"


def peers_in(info: dict[str, str]) -> list[Place]:
    """The server's primary and replicas."""
    peers = [(info["master_host"], int(info["master_port"]))] if "master_host" in info else []
    for line in info.values():
        if (match := re.match(r"ip=([^,]+),port=(\d+)", line)) and int(match[2]):
            peers.append((match[1], int(match[2])))
    return peers


def is_moving_slots(server: Server) -> bool:
    return re.search(rb"\[\d+-[<>]-", server.checked(server.ask(b"CLUSTER", b"NODES"))) is not None
