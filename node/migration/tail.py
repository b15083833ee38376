"""Collects the writes to a round's slots since its snapshot, for the target to replay."""

from collections import deque
from itertools import islice
from typing import Final

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import mask_of
from slotwise.cluster.slots import key_slot
from slotwise.node.commands import table
from slotwise.node.rdb.payload import dump_value
from slotwise.node.storage.frames import encode_effects
from slotwise.node.store.effects import Effect
from slotwise.node.store.keyspace import Keyspace

FLUSHES: Final = ("flushall", "flushdb")

_KEYS_PER_REFRESH: Final = 1024
_BATCHES_KEPT: Final = 128


class Tail:
    """An effect that also names keys outside the slots cannot be replayed on the target. Its
    keys become stale: they are sent whole, later. So do those of any effect on a stale key, and
    of every effect while too many batches wait."""

    def __init__(self, space: Keyspace, slots: SlotRanges, batch_size: int) -> None:
        self._space = space
        self._mask = mask_of(slots)
        self._batch_size = batch_size
        self._batches: deque[bytes] = deque()
        self._effects: list[Effect] = []
        self._size = 0
        # Key names, which stand for that key in each of these databases.
        self._stale: dict[bytes, None] = {}
        self._databases: set[int] = set()

    @property
    def is_empty(self) -> bool:
        return not (self._batches or self._effects or self._stale)

    def note(self, effects: list[Effect]) -> None:
        """Called with each batch that is being logged."""
        database = 0
        for effect in effects:
            if isinstance(effect, int):
                database = effect
                continue
            command = table.lookup(effect)
            if 0 < command.sole_key < len(effect):
                if self._mask[key_slot(key := effect[command.sole_key])]:
                    self._add_or_mark_stale(database, effect, [key])
            elif command.name == "swapdb" or command.name in FLUSHES:
                self._add(database, effect)
                if command.name == "swapdb":
                    self._databases.update(map(int, effect[1:]))
            else:
                self._add_or_mark_stale(database, effect, command.keys(effect))

    def take(self) -> bytes:
        """The next batch, if any. Flush the outbox first, so that every effect has been noted."""
        if not self._batches:
            self._refresh()
            self._close_batch()
        return self._batches.popleft() if self._batches else b""

    def _add_or_mark_stale(self, database: int, effect: list[bytes], keys: list[bytes]) -> None:
        inside = [key for key in keys if self._mask[key_slot(key)]]
        if not inside:
            return
        can_replay = len(inside) == len(keys) and self._stale.keys().isdisjoint(keys)
        if can_replay and len(self._batches) < _BATCHES_KEPT:
            self._add(database, effect)
        else:
            self._stale.update(dict.fromkeys(inside))
            self._databases.add(database)

    def _add(self, database: int, effect: list[bytes]) -> None:
        self._effects += database, effect
        self._size += sum(map(len, effect)) + len(effect)
        if self._size >= self._batch_size:
            self._close_batch()

    def _close_batch(self) -> None:
        if self._effects:
            self._batches.append(encode_effects(self._effects))
            self._effects, self._size = [], 0

    def _refresh(self) -> None:
        """Queue the stale keys' current values. Skip locked keys, which may be uncommitted."""
        space = self._space
        if not self._stale or space.all_locked:
            return
        self._databases.update(db.index for db in space.databases if db.table.count)
        free = (key for key in self._stale if key not in space.locked)
        for key in list(islice(free, _KEYS_PER_REFRESH)):
            del self._stale[key]
            for database in sorted(self._databases):
                self._add(database, self._restore_effect(database, key))
            if self._batches:
                return

    def _restore_effect(self, database: int, key: bytes) -> list[bytes]:
        slot = self._space.databases[database].table.slots[key_slot(key)]
        position = -1 if slot is None else slot.find(key)
        if slot is None or position < 0:
            return [b"DEL", key]
        payload = dump_value(slot.value(position), False)
        return [b"RESTORE", key, b"%d" % slot.deadline(position), payload, b"ABSTTL", b"REPLACE"]
