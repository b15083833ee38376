"""Change counters by slot, with which a proxy checks that reads on several shards were
consistent."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.clustering.topology import Topology
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable

_IDLE_TICKS: Final = 20


class _SlotChanges(KeyListener):
    def __init__(self, first: i64) -> None:
        self.mark = first
        # Marks below this one are no longer valid.
        self.floor = first
        # For each slot, the mark at its latest change.
        self.by_slot = vec[i64]([0] * SLOT_COUNT)

    def before_change(self, db: Database, key: bytes) -> None:
        self.mark += 1
        self.by_slot[key_slot(key)] = self.mark

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self.void(None)

    def void(self, cause: object) -> None:
        self.mark += 1
        self.floor = self.mark


class Marks(Service):
    """It listens to changes only while marks are being asked for."""

    def __init__(self, engine: Engine, topology: Topology) -> None:
        super().__init__(engine)
        # A random start keeps one node's marks from being valid on another.
        self.changes = _SlotChanges(engine.space.random.randrange(2**30) << 30)
        self._ticks_left: i64 = 0
        topology.listeners.append(self.changes.void)

    def take(self) -> i64:
        if self._ticks_left == 0:
            self.engine.space.listen(self.changes)
        self._ticks_left = _IDLE_TICKS
        return self.changes.mark

    def tick(self) -> None:
        if self._ticks_left > 0:
            self._ticks_left -= 1
            if self._ticks_left == 0:
                self.engine.space.stop_listening(self.changes)
                self.changes.void(None)
