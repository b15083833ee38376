"""Sends Wake to coordinators when a key changes that their blocked clients wait for."""

from slotwise.node.engine.engine import Engine
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.txn.messages import Listen, Wake
from slotwise.node.txn.peers import PrimaryLink

DbKey = tuple[int, bytes]


class WakeupSender(KeyListener):
    def __init__(self, engine: Engine, scheduler: Scheduler) -> None:
        self._space = engine.space
        self._scheduler = scheduler
        self._listeners: dict[DbKey, dict[PrimaryLink, None]] = {}
        self._changed: dict[DbKey, None] = {}

    def listen(self, peer: PrimaryLink, message: Listen) -> None:
        db_key = message.db, message.key
        if message.is_on:
            self._listeners.setdefault(db_key, {})[peer] = None
            self._space.listen(self)
        else:
            self._remove(db_key, peer)

    def lost(self, peer: PrimaryLink) -> None:
        for db_key in list(self._listeners):
            self._remove(db_key, peer)

    def key_changed(self, db: Database, key: bytes) -> None:
        if (db.index, key) in self._listeners:
            if not self._changed:
                self._scheduler.soon(self._send_wakeups)
            self._changed[db.index, key] = None

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        for index, key in self._listeners:
            if index == db.index:
                self.key_changed(db, key)

    def _remove(self, db_key: DbKey, peer: PrimaryLink) -> None:
        peers = self._listeners.get(db_key, {})
        peers.pop(peer, None)
        if not peers:
            self._listeners.pop(db_key, None)
        if not self._listeners:
            self._space.stop_listening(self)

    def _send_wakeups(self) -> None:
        space = self._space
        changed, self._changed = self._changed, {}
        for index, key in changed:
            may_exist = space.is_locked(key) or space.databases[index].table.has(key)
            for peer in list(self._listeners.get((index, key), ())):
                peer.send(Wake(index, key, may_exist))
