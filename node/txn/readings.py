"""Reads that take no locks: each is checked afterwards, and fails if it was overtaken."""

from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.txn.peers import PrimaryLink

_MOST_TICKS: Final = 100


class _Reading:
    __slots__ = ("keys", "peer", "ticks")

    def __init__(self, peer: PrimaryLink, keys: set[bytes]) -> None:
        self.peer = peer
        self.keys = keys
        self.ticks = 0


class Readings(KeyListener):
    """It holds only the readings that still stand. A transaction changes a key before it votes,
    so none can commit anywhere without having broken the readings of that key."""

    def __init__(self, engine: Engine) -> None:
        self._space = engine.space
        self._intact: dict[str, _Reading] = {}

    def start(self, name: str, peer: PrimaryLink, keys: set[bytes]) -> None:
        if not self._intact:
            self._space.listen(self)
        self._intact[name] = _Reading(peer, keys)

    def end(self, name: str) -> bool:
        """Whether it still stood."""
        if self._intact.pop(name, None) is None:
            return False
        if not self._intact:
            self._space.stop_listening(self)
        return True

    def break_all(self, peer: PrimaryLink | None = None) -> None:
        for name, reading in list(self._intact.items()):
            if peer is None or reading.peer is peer:
                self.end(name)

    def tick(self) -> None:
        for name, reading in list(self._intact.items()):
            reading.ticks += 1
            if reading.ticks > _MOST_TICKS:
                self.end(name)

    def before_change(self, db: Database, key: bytes) -> None:
        for name in [name for name, reading in self._intact.items() if key in reading.keys]:
            self.end(name)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self.break_all()
