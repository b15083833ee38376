"""WATCH: notices when a key changes before its client's EXEC."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine


class _Watch:
    """One client's keys, each with whether it existed when it was watched."""

    def __init__(self) -> None:
        self.existed: dict[tuple[int, bytes], bool] = {}
        self.broken = False


class _Index(KeyListener):
    def __init__(self) -> None:
        self.watches: dict[tuple[int, bytes], set[_Watch]] = {}

    def key_changed(self, db: Database, key: bytes) -> None:
        place = (int(db.index), key)
        if place in self.watches:
            self._break(place, db.table.peek(key) is not None)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        for place in self.watches:
            if place[0] == db.index:
                self._break(place, db.table.peek(place[1]) is not None)

    def _break(self, place: tuple[int, bytes], exists: bool) -> None:
        # Clearing away a key that had expired before WATCH changes nothing that a client can see.
        for watch in self.watches[place]:
            watch.broken = watch.broken or exists or watch.existed[place]


class Watches(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # For each client that also watches keys of other shards, the call that ends that.
        self.elsewhere: dict[Client, Callable[[], None]] = {}
        self._index = _Index()
        self._by_client: dict[Client, _Watch] = {}

    def watch(self, client: Client, key: bytes) -> None:
        watch = self._by_client.setdefault(client, _Watch())
        place = (int(client.db.index), key)
        if place not in watch.existed:
            watch.existed[place] = client.db.contains(key)
            self._index.watches.setdefault(place, set()).add(watch)
            self.engine.space.listen(self._index)

    def watched_by(self, client: Client) -> list[tuple[int, bytes]]:
        """Database numbers and keys."""
        watch = self._by_client.get(client)
        return [] if watch is None else list(watch.existed)

    def is_intact(self, client: Client) -> bool:
        watch = self._by_client.get(client)
        if watch is None:
            return True
        for (index, key), existed in watch.existed.items():
            if existed and not self.engine.space.databases[index].contains(key):
                return False
        return not watch.broken

    def break_all(self) -> None:
        """For when keys may have changed unseen, as while another node was their primary."""
        for watch in self._by_client.values():
            watch.broken = True

    def break_unless(self, is_kept: Callable[[bytes], bool]) -> None:
        for place, watches in self._index.watches.items():
            if not is_kept(place[1]):
                for watch in watches:
                    watch.broken = True

    def client_reset(self, client: Client) -> None:
        if client in self.elsewhere:
            self.elsewhere.pop(client)()
        watch = self._by_client.pop(client, None)
        if watch is None:
            return
        watches = self._index.watches
        for place in watch.existed:
            watches[place].remove(watch)
            if not watches[place]:
                del watches[place]
        if not watches:
            self.engine.space.stop_listening(self._index)

    def report(self, sections: InfoSections) -> None:
        sections["clients"]["watching_clients"] = len(self._by_client)
        sections["clients"]["total_watched_keys"] = len(self._index.watches)
