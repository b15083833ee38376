"""Optimistic reads: they take no locks, and a second round checks that no key read has changed."""

from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.txn.peers import PrimaryLink

_MOST_TICKS: Final = 100


class _OptimisticRead:
    __slots__ = ("keys", "peer", "ticks")

    def __init__(self, peer: PrimaryLink, keys: set[bytes]) -> None:
        self.peer = peer
        self.keys = keys
        self.ticks = 0


class OptimisticReads(KeyListener):
    """Holds only the reads that are still valid. A transaction changes a key before it votes, so it
    cannot commit anywhere without having invalidated the reads of that key."""

    def __init__(self, engine: Engine) -> None:
        self._space = engine.space
        self._valid: dict[str, _OptimisticRead] = {}

    def start(self, name: str, peer: PrimaryLink, keys: set[bytes]) -> None:
        if not self._valid:
            self._space.listen(self)
        self._valid[name] = _OptimisticRead(peer, keys)

    def end(self, name: str) -> bool:
        """Returns whether the read was still valid."""
        if self._valid.pop(name, None) is None:
            return False
        if not self._valid:
            self._space.stop_listening(self)
        return True

    def invalidate_all(self, peer: PrimaryLink | None = None) -> None:
        for name, read in list(self._valid.items()):
            if peer is None or read.peer is peer:
                self.end(name)

    def tick(self) -> None:
        for name, read in list(self._valid.items()):
            read.ticks += 1
            if read.ticks > _MOST_TICKS:
                self.end(name)

    def before_change(self, db: Database, key: bytes) -> None:
        for name in [name for name, read in self._valid.items() if key in read.keys]:
            self.end(name)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self.invalidate_all()
