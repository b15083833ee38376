"""A node's databases, and the state that they share."""

from typing import Final

from librt.random import Random
from mypy_extensions import i64

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.store.accounting import UndoLog
from slotwise.node.store.database import Database
from slotwise.node.store.effects import EffectBuffer
from slotwise.node.store.events import KeyListener
from slotwise.node.store.lazy_free import LazyFree
from slotwise.node.store.packer import Packer
from slotwise.node.store.prefetch import Prefetcher
from slotwise.node.store.table import KeyTable
from slotwise.node.store.usage import KeyUsage

# A standalone node never migrates slots, so it uses fewer. Their arrays then stay in the
# processor's cache, and each is still small enough to grow without a pause.
_STANDALONE_WIDTH: Final = 256


class Keyspace:
    def __init__(self, databases: int, random: Random, is_sharded: bool) -> None:
        self.random = random
        self.effect_buffer = EffectBuffer()
        self.undo = UndoLog()
        self.lazy_free = LazyFree(self.undo)
        self.usage = KeyUsage(random)
        self.prefetcher = Prefetcher()
        # Replaced, never changed, so that a listener may leave while it is being called.
        self.listeners: list[KeyListener] = []
        # The same list, except while `override_listeners` is in force.
        self.registered_listeners = self.listeners
        self._is_overridden = False
        # Whether events about hashes say which fields changed.
        self.names_fields = False
        # Keys, in any database, that transactions hold. They neither expire nor get evicted.
        self.has_locks = False
        self.all_locked = False
        self.locked: set[bytes] = set()
        # During the final step of a slot migration: a byte for each slot, 1 if it is moving.
        self.fence: bytes | None = None
        # Unix milliseconds. It stands still during a command, MULTI or script.
        self.now: i64 = 0
        # Whether the running command may change keys, and whether its reads update LRU and LFU.
        self.writing = False
        self.touching = True
        # Whether they count as hits and misses.
        self.counting = True
        # During replay nothing counts as expired: the log says when keys went.
        self.replaying = False
        # Nor does anything while an import follows a Redis, which says when keys go.
        self.holds_expiry = False
        self.is_primary = True
        self.is_paused = False
        # Off on a replica and during CLIENT PAUSE: expired keys are then hidden, not removed.
        self.removes_expired = True
        # Whether expired keys are searched for, or only removed when they are looked up.
        self.active_expire = True
        # Counts changes by commands. A write command that leaves it alone is not logged.
        self.changes: i64 = 0
        self.hits: i64 = 0
        self.misses: i64 = 0
        self.expired_keys: i64 = 0
        self.expired_members: i64 = 0
        self.databases: list[Database] = []
        self.packer = Packer(self.databases)
        width = SLOT_COUNT if is_sharded else _STANDALONE_WIDTH
        for index in range(databases):
            self.databases.append(Database(self, index, KeyTable(self.undo, width)))

    def set_primary(self, is_primary: bool) -> None:
        self.is_primary = is_primary
        self.removes_expired = is_primary and not self.is_paused

    def set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self.set_primary(self.is_primary)

    def listen(self, listener: KeyListener) -> None:
        if listener not in self.registered_listeners:
            self._set_listeners(self.registered_listeners + [listener])

    def stop_listening(self, listener: KeyListener) -> None:
        self._set_listeners([other for other in self.registered_listeners if other is not listener])

    def override_listeners(self, listeners: list[KeyListener] | None) -> None:
        """Notify only these listeners, until this is called with None."""
        self._is_overridden = listeners is not None
        self.listeners = self.registered_listeners if listeners is None else listeners

    def _set_listeners(self, listeners: list[KeyListener]) -> None:
        self.registered_listeners = listeners
        if not self._is_overridden:
            self.listeners = listeners

    def is_locked(self, key: bytes) -> bool:
        return self.has_locks and (self.all_locked or key in self.locked)

    def is_pinned(self, key: bytes) -> bool:
        """Whether the key is locked or migrating, so that expiry and eviction must skip it."""
        fence = self.fence
        return self.is_locked(key) or (fence is not None and fence[key_slot(key)] == 1)

    def any_locked(self, keys: list[bytes]) -> bool:
        if not self.has_locks or len(keys) == 0:
            return False
        return self.all_locked or not self.locked.isdisjoint(keys)

    def set_holds_expiry(self, holds_expiry: bool) -> None:
        self.holds_expiry = holds_expiry

    def expires(self) -> bool:
        """Whether a deadline in the past has any effect."""
        return not (self.replaying or self.holds_expiry)

    def has_passed(self, deadline: int) -> bool:
        """Whether a deadline that a command sets now should delete at once."""
        return deadline <= self.now and self.expires()

    def used_memory(self) -> i64:
        used: i64 = 0
        for db in self.databases:
            used += db.table.account.used
        return used

    def swap(self, first: Database, second: Database) -> None:
        table = first.table
        first.replace_table(second.table)
        second.replace_table(table)
        self.changes += 1

    def flush(self) -> None:
        for db in self.databases:
            db.flush()
