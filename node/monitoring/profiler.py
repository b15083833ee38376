"""Measures a node for some seconds: its load by slot and by key, and then its memory.

It leaves HOTKEYS START and `cluster-slot-stats-enabled` alone, and ends with whoever asked.
"""

from collections.abc import Callable
from heapq import nlargest
from random import Random
from typing import Final

from msgspec import Struct

from slotwise.cluster.map import Count, Slot
from slotwise.cluster.slots import key_slot
from slotwise.cluster.spreading import Usage
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.eviction import used_memory
from slotwise.node.engine.interfaces import Observer
from slotwise.node.engine.memory_limit import MAXMEMORY, MAXMEMORY_POLICY
from slotwise.node.monitoring.key_sizes import KeySizes
from slotwise.node.monitoring.load_meter import LoadMeter, WorkMeter
from slotwise.node.store.census import Census

MOST_SECONDS: Final = 60
# Longer names are cut.
KEY_BYTES: Final = 200

_KEYS_SHOWN: Final = 10
_SAMPLED_REQUESTS: Final = 256
_SAMPLED_KEYS: Final = 16
# Of `maxmemory`: how far a plan may fill a shard, and how much it may have one evict.
_FULLEST: Final = 0.9
_EVICTABLE: Final = 0.05


class HotKey(Struct, frozen=True):
    name: bytes
    slot: Slot
    # As in `Usage.loads`.
    load: float


class LargeKey(Struct, frozen=True):
    name: bytes
    slot: Slot
    database: Count
    type: str
    size: Count


class CrossShard(Struct, frozen=True):
    per_second: float = 0.0
    # The keys of some of those requests, chosen at random.
    sample: list[list[bytes]] = []


class Profile(Struct, frozen=True):
    cross_shard: CrossShard
    usage: Usage = Usage()
    commands_per_second: float = 0.0
    # The hottest, and the hottest of each of the hottest slots.
    hot_keys: list[HotKey] = []
    large_keys: list[LargeKey] = []
    # The work of walking the keys.
    walk_seconds: float = 0.0
    # A proxy has only `cross_shard`.
    is_proxy: bool = False


class CrossShardSampler(Observer):
    """From its creation until `stop`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._random = Random(0)
        self._began = engine.clock.steady()
        self._count = 0
        self._sample: list[list[bytes]] = []
        engine.dispatcher.add_observer(self)

    def crossed_shards(self, keys: list[bytes]) -> None:
        self._count += 1
        if len(self._sample) < _SAMPLED_REQUESTS:
            self._sample.append(_shortened(keys))
        elif (place := self._random.randrange(self._count)) < _SAMPLED_REQUESTS:
            self._sample[place] = _shortened(keys)

    def stop(self) -> CrossShard:
        self._engine.dispatcher.remove_observer(self)
        seconds = self._engine.clock.steady() - self._began
        return CrossShard(self._count / seconds if seconds else 0.0, self._sample)


class Profiler:
    def __init__(self, engine: Engine, meter: LoadMeter, key_sizes: KeySizes) -> None:
        self.engine = engine
        self.meter = meter
        self.key_sizes = key_sizes
        self.running = 0

    def start(self, seconds: float, done: Callable[[Profile], None]) -> "Profiling":
        """Calls `done` later, between commands."""
        return Profiling(self, seconds, done)


class Profiling:
    def __init__(self, profiler: Profiler, seconds: float, done: Callable[[Profile], None]) -> None:
        self._profiler = profiler
        self._engine = engine = profiler.engine
        self._done: Callable[[Profile], None] | None = done
        self._work, self._sampler = WorkMeter(engine.clock), CrossShardSampler(engine)
        self._began = engine.clock.steady()
        profiler.running += 1
        profiler.meter.listen(self._work)
        engine.scheduler.after(seconds, self._count_keys)

    def cancel(self) -> None:
        if self._done is not None:
            self._done = None
            self._profiler.running -= 1
            self._stop_measuring()
            self._engine.scheduler.cancel(self._count_keys)
            self._profiler.key_sizes.withdraw(self._finish)

    def _stop_measuring(self) -> None:
        self._profiler.meter.stop_listening(self._work)
        self._cross_shard = self._sampler.stop()
        self._seconds = max(self._engine.clock.steady() - self._began, 1e-3)

    def _count_keys(self) -> None:
        self._stop_measuring()
        self._profiler.key_sizes.count(self._finish)

    def _finish(self, census: Census) -> None:
        work, done = self._work, self._done
        loads = {slot: each / self._seconds for slot, each in work.by_slot().items()}
        profile = Profile(
            self._cross_shard,
            Usage(int(work.commands), loads, census.slot_memory, *_room(self._engine)),
            int(work.commands) / self._seconds,
            self._hot_keys(loads),
            [
                LargeKey(key[:KEY_BYTES], key_slot(key), database, kind.decode(), size)
                for size, key, database, kind in census.largest
            ],
            self._profiler.key_sizes.walk_seconds,
        )
        self.cancel()
        assert done is not None
        done(profile)

    def _hot_keys(self, loads: dict[int, float]) -> list[HotKey]:
        unnamed = set(nlargest(_KEYS_SHOWN, loads, key=loads.__getitem__))
        found: list[HotKey] = []
        for key, work in self._work.by_key.heaviest():
            if (slot := key_slot(key)) in unnamed or len(found) < _KEYS_SHOWN:
                unnamed.discard(slot)
                found.append(HotKey(key[:KEY_BYTES], slot, work / self._seconds))
        return found


def _room(engine: Engine) -> tuple[int | None, int]:
    """`Usage.room` and `Usage.evictable`."""
    limit, evicts = engine.config[MAXMEMORY], engine.config[MAXMEMORY_POLICY] != "noeviction"
    room = max(0, int(limit * _FULLEST) - int(used_memory(engine.space)))
    return room if limit else None, int(limit * _EVICTABLE) if evicts else 0


def _shortened(keys: list[bytes]) -> list[bytes]:
    return [key[:KEY_BYTES] for key in list(dict.fromkeys(keys))[:_SAMPLED_KEYS]]
