"""Change counters by slot, with which a proxy reads several shards at one instant.

Every frame to a proxy carries a mark, and the proxy sends each part of a read with the last mark
from that shard. If no key has changed since those marks, all the values held when the read was
sent. A transaction's keys count as changed when it unlocks them, as only then is it visible.
"""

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

_IDLE_TICKS: Final = 100


class _SlotChanges(KeyListener):
    def __init__(self) -> None:
        self.mark: i64 = 1
        # Marks below this one are no longer valid.
        self.floor: i64 = 1
        # For each slot, the mark at its latest change.
        self.by_slot = vec[i64]([0] * SLOT_COUNT)

    def before_change(self, db: Database, key: bytes) -> None:
        self.mark += 1
        self.by_slot[key_slot(key)] = self.mark

    def keys_unlocked(self, keys: set[bytes], everything: bool) -> None:
        self.mark += 1
        for key in keys:
            self.by_slot[key_slot(key)] = self.mark
        if everything:
            self.void(None)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self.void(None)

    def void(self, cause: object) -> None:
        self.mark += 1
        self.floor = self.mark


class Marks(Service):
    """It listens to changes only while marks are in use. A mark lasts as long as its connection."""

    def __init__(self, engine: Engine, topology: Topology) -> None:
        super().__init__(engine)
        self._changes = _SlotChanges()
        self._ticks_left: i64 = 0
        topology.listeners.append(self._changes.void)

    def current(self) -> i64:
        return self._changes.mark

    def keep_listening(self) -> None:
        if self._ticks_left == 0:
            self.engine.space.listen(self._changes)
            self._changes.void(None)
        self._ticks_left = _IDLE_TICKS

    def are_unchanged(self, keys: list[bytes], mark: i64) -> bool:
        changes = self._changes
        if mark < changes.floor or self._ticks_left == 0:
            return False
        for key in keys:  # noqa: SIM110 (a generator is slow in compiled code)
            if changes.by_slot[key_slot(key)] > mark:
                return False
        return True

    def tick(self) -> None:
        if self._ticks_left > 0:
            self._ticks_left -= 1
            if self._ticks_left == 0:
                self.engine.space.stop_listening(self._changes)
