"""Enforces `maxmemory` by evicting keys or refusing writes."""

from bisect import bisect_right
from typing import Final

from mypy_extensions import i64

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.table import DENYOOM, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Guard
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.slot import Slot
from slotwise.node.store.stream import Stream
from slotwise.node.system.scheduler import Steps, Until
from slotwise.node.wire.errors import CommandError

OUT_OF_MEMORY: Final = "OOM command not allowed when used memory > 'maxmemory'."
# What an empty node reports as used: the size of one database's slot index.
BASE_MEMORY: Final = SLOT_COUNT * 9

_SPARE_EVICTIONS: Final = 16
_EVICTIONS_PER_STEP: Final = 128
_RANDOM_TRIES: Final = 16
_MISS_COST: Final = 32


def used_memory(space: Keyspace) -> i64:
    return BASE_MEMORY + space.used_memory()


class _Sampler:
    """Picks keys uniformly, however unevenly hash tags spread them over slots. Slots are weighted
    by their key counts, which are refreshed about once per as many picks as there are slots."""

    def __init__(self, space: Keyspace) -> None:
        self.volatile = False
        # The latest pick.
        self.db = space.databases[0]
        self.position: i64 = 0
        self._space = space
        self._databases: list[Database] = []
        self._numbers: list[int] = []
        self._bounds: list[int] = []
        self._picks_left: i64 = 0

    def has_keys(self) -> bool:
        for db in self._space.databases:
            if (db.table.expiring if self.volatile else db.table.count) > 0:
                return True
        return False

    def pick(self) -> Slot:
        """Only while `has_keys`."""
        while True:
            if self._picks_left <= 0:
                self._weigh()
            self._picks_left -= 1
            index = bisect_right(self._bounds, self._space.random.randrange(self._bounds[-1]))
            self.db = self._databases[index]
            slot = self.db.table.slots[self._numbers[index]]
            if slot is not None and self._weight(slot) > 0:
                self.position = self._position_in(slot)
                return slot
            # The weights are out of date.
            self._picks_left -= _MISS_COST

    def _weight(self, slot: Slot) -> i64:
        return slot.expiring if self.volatile else slot.count

    def _weigh(self) -> None:
        self._databases, self._numbers, self._bounds = [], [], []
        self._picks_left = 0
        total: i64 = 0
        for db in self._space.databases:
            for slot in db.table.occupied:
                if self._weight(slot) > 0:
                    total += self._weight(slot)
                    self._databases.append(db)
                    self._numbers.append(slot.number)
                    self._bounds.append(total)
            self._picks_left += len(db.table.occupied)

    def _position_in(self, slot: Slot) -> i64:
        position: i64 = 0
        for _ in range(_RANDOM_TRIES):
            position = self._space.random.randrange(slot.count)
            if not self.volatile or slot.deadline(position):
                return position
        while not slot.deadline(position):
            position = position + 1 if position + 1 < slot.count else 0
        return position


class _ChangeStamper(KeyListener):
    """Under an LRM policy, stamps keys as they change."""

    def before_change(self, db: Database, key: bytes) -> None:
        # Changes to a stream's groups are not announced by `key_changed`.
        if isinstance(db.table.held(key), Stream):
            self.key_changed(db, key)

    def key_changed(self, db: Database, key: bytes) -> None:
        slot = db.table.slots[db.slot_number(key)]
        if slot is not None:
            position = slot.find(key)
            if position >= 0:
                slot.set_stamp(position, db.space.usage.first(db.space.now))


class Evictor:
    def __init__(self, engine: Engine) -> None:
        self.limit: i64 = 0
        # Keys are evicted down to this, but writes are refused only above `limit`.
        self.target: i64 = 0
        self.samples: i64 = 1
        self.evicted: i64 = 0
        # "lru", "lrm", "lfu", "ttl" or "random"; empty evicts nothing.
        self._order = ""
        self._engine = engine
        self._space = engine.space
        self._sampler = _Sampler(engine.space)
        self._stamper = _ChangeStamper()
        # The memory in use after the last round of eviction.
        self._level: i64 = 0
        self._task = engine.scheduler.spawn(self._run())

    def set_policy(self, policy: str) -> None:
        scope, _, self._order = policy.partition("-")
        self._sampler.volatile = scope == "volatile"
        self._space.usage.by_frequency = self._order == "lfu"
        self._space.usage.by_modification = self._order == "lrm"
        if self._order == "lrm":
            self._space.listen(self._stamper)
        else:
            self._space.stop_listening(self._stamper)

    def set_limit(self, limit: int) -> None:
        self.limit = self.target = limit
        self._space.packer.set_memory_limit(limit)
        self._level = used_memory(self._space)

    def make_room(self) -> bool:
        """Before a request; False if memory is short and nothing can be evicted. It frees what
        was added since the last call and a little more, and leaves any rest to a task."""
        used = used_memory(self._space)
        if used <= self.target or not self._space.removes_expired:
            self._level = used
            return True
        spare: i64 = _SPARE_EVICTIONS
        while used > self.target and spare > 0 and self._can_evict():
            if used <= self._level:
                spare -= 1
            if not self._evict_one():
                spare -= 1
            used = used_memory(self._space)
        self._level = used
        if used > self.target and self._can_evict():
            self._task.wake()
            return True
        return used <= self.limit or self._pack_to_fit()

    def _pack_to_fit(self) -> bool:
        """Reads unpack collections, and that must not get a write refused."""
        while True:
            before = self._level
            self._space.packer.pack_early(self._space.now)
            self._level = used_memory(self._space)
            if self._level <= self.limit or self._level >= before:
                return self._level <= self.limit

    def _run(self) -> Steps[None]:
        while True:
            yield Until.NEXT_TURN if self._evict_some() else Until.WOKEN

    def _evict_some(self) -> bool:
        has_evicted = False
        for _ in range(_EVICTIONS_PER_STEP):
            self._level = used_memory(self._space)
            if not (0 < self.target < self._level and self._can_evict()):
                return False
            has_evicted = self._evict_one() or has_evicted
        return has_evicted

    def _can_evict(self) -> bool:
        space = self._space
        may_remove = space.removes_expired and not space.replaying and not self._engine.busy
        return may_remove and len(self._order) > 0 and self._sampler.has_keys()

    def _evict_one(self) -> bool:
        """False if the key that it chose is locked."""
        sampler = self._sampler
        slot = sampler.pick()
        db, position = sampler.db, sampler.position
        best = self._staleness(slot, position)
        for _ in range(0 if self._order == "random" else self.samples - 1):
            other = sampler.pick()
            staleness = self._staleness(other, sampler.position)
            if staleness > best:
                best, db, slot, position = staleness, sampler.db, other, sampler.position
        if self._space.is_pinned(slot.key(position)):
            return False
        self.evicted += 1
        db.remove_and_log(slot, position, events.EVICTED, b"evicted")
        return True

    def _staleness(self, slot: Slot, position: i64) -> i64:
        space = self._space
        if self._order == "ttl":
            return -slot.deadline(position)
        if space.usage.by_frequency:
            return -space.usage.frequency(slot.stamp(position), space.now)
        return space.usage.idle_ms(slot.stamp(position), space.now)


class MemoryGuard(Guard):
    def __init__(self, evictor: Evictor) -> None:
        self._evictor = evictor
        # Whether memory was short as the running request began.
        self._exhausted = False

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client.engine.busy:
            return
        self._exhausted = not self._evictor.make_room()
        if self._exhausted and command.flags & DENYOOM:
            raise CommandError(OUT_OF_MEMORY)

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        is_bound = client.caller is not None and not client.may_exceed_memory
        if self._exhausted and is_bound and command.flags & DENYOOM:
            raise CommandError(OUT_OF_MEMORY)
