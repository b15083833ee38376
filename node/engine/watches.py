"""WATCH: detects changes to watched keys before their client's EXEC."""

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
        # Those that had expired and were not removed yet. No client can see them go.
        self.expired: set[tuple[int, bytes]] = set()
        self.broken = False


class _Index(KeyListener):
    def __init__(self) -> None:
        self.watches: dict[tuple[int, bytes], set[_Watch]] = {}

    def key_changed(self, db: Database, key: bytes) -> None:
        db_key = (int(db.index), key)
        if db_key not in self.watches:
            return
        # A transaction tells of its changes at its end, when the key may be absent again.
        for watch in self.watches[db_key]:
            if db_key in watch.expired and not db.table.has(key):
                watch.expired.remove(db_key)
            else:
                watch.broken = True

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        for db_key, watches in self.watches.items():
            if db_key[0] == db.index:
                exists = db.table.has(db_key[1])
                for watch in watches:
                    watch.broken = watch.broken or exists or watch.existed[db_key]
                    watch.expired.discard(db_key)


class Watches(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # For each client that watches keys on other shards too, the callback that unwatches them.
        self.elsewhere: dict[Client, Callable[[], None]] = {}
        self._index = _Index()
        self._by_client: dict[Client, _Watch] = {}

    def watch(self, client: Client, key: bytes) -> None:
        watch = self._by_client.setdefault(client, _Watch())
        db_key = (int(client.db.index), key)
        if db_key not in watch.existed:
            watch.existed[db_key] = client.db.contains(key)
            if not watch.existed[db_key] and client.db.table.has(key):
                watch.expired.add(db_key)
            self._index.watches.setdefault(db_key, set()).add(watch)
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
        for db_key, watches in self._index.watches.items():
            if not is_kept(db_key[1]):
                for watch in watches:
                    watch.broken = True

    def client_reset(self, client: Client) -> None:
        if client in self.elsewhere:
            self.elsewhere.pop(client)()
        watch = self._by_client.pop(client, None)
        if watch is None:
            return
        watches = self._index.watches
        for db_key in watch.existed:
            watches[db_key].remove(watch)
            if not watches[db_key]:
                del watches[db_key]
        if not watches:
            self.engine.space.stop_listening(self._index)

    def report(self, sections: InfoSections) -> None:
        sections["clients"]["watching_clients"] = len(self._by_client)
        sections["clients"]["total_watched_keys"] = len(self._index.watches)
