"""The `maxmemory` settings, and the memory section of INFO."""

import os
import resource
from pathlib import Path

from slotwise.node.config.kinds import Choice, Integer, Memory
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import buffered_bytes
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.eviction import BASE_MEMORY, Evictor, MemoryGuard, used_memory
from slotwise.node.engine.interfaces import RESOURCES, InfoSections, Service

MAXMEMORY = Setting("maxmemory", Memory(), "0", "The most memory that the data may take, or 0.")
MAXMEMORY_POLICY = Setting(
    "maxmemory-policy",
    Choice(
        *(f"volatile-{order}" for order in ("lru", "lfu", "random", "ttl", "lrm")),
        *(f"allkeys-{order}" for order in ("lru", "lfu", "random", "lrm")),
        "noeviction",
    ),
    "noeviction",
    "Which keys are evicted at `maxmemory`. With none to evict, writes that add data are refused.",
)
MAXMEMORY_SAMPLES = Setting(
    "maxmemory-samples", Integer(1, 64), "10", "How many keys are compared for each eviction."
)
LFU_LOG_FACTOR = Setting(
    "lfu-log-factor", Integer(0, 2**31 - 1), "10", "How slowly a key's use counter rises."
)
LFU_DECAY_TIME = Setting(
    "lfu-decay-time",
    Integer(0, 2**31 - 1),
    "1",
    "The minutes without use that lower a key's counter by one, or 0.",
)


class MemoryLimit(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._evictor = Evictor(engine)
        self._guard = MemoryGuard(self._evictor)
        self._peak = 0
        self._peak_at = 0
        # Milliseconds above `maxmemory`: in all, and since it was last passed.
        self._exceeded = 0
        self._exceeded_now = 0
        self._ticked_at = engine.clock.steady()
        config, usage = engine.config, engine.space.usage
        config.watch(MAXMEMORY_POLICY, self._evictor.set_policy)
        config.watch(MAXMEMORY_SAMPLES, lambda count: setattr(self._evictor, "samples", count))
        config.watch(LFU_LOG_FACTOR, lambda factor: setattr(usage, "log_factor", factor))
        config.watch(LFU_DECAY_TIME, lambda minutes: setattr(usage, "decay_minutes", minutes))
        config.watch(MAXMEMORY, self._set_limit)

    def peak(self) -> int:
        used = int(used_memory(self.engine.space))
        if used > self._peak:
            self._peak, self._peak_at = used, int(self.engine.clock.wall())
        return self._peak

    def evict_to(self, size: int) -> None:
        """Until `maxmemory` next changes, evict as if it were this, which is lower."""
        self._evictor.target = size

    def tick(self) -> None:
        if self.peak() > self._evictor.target > 0:
            self._evictor.make_room()
        now = self.engine.clock.steady()
        passed, self._ticked_at = round((now - self._ticked_at) * 1000), now
        if used_memory(self.engine.space) > self._evictor.limit > 0:
            self._exceeded += passed
            self._exceeded_now += passed
        else:
            self._exceeded_now = 0

    def report(self, sections: InfoSections) -> None:
        space, used, resident = self.engine.space, used_memory(self.engine.space), resident_bytes()
        sizes = {
            "used_memory": used,
            "used_memory_rss": resident,
            "used_memory_peak": self.peak(),
            "total_system_memory": os.sysconf("SC_PHYS_PAGES") * resource.getpagesize(),
            "maxmemory": self._evictor.limit,
        }
        memory = sections["memory"]
        memory.update(sizes)
        memory |= {
            "maxmemory_policy": self.engine.config[MAXMEMORY_POLICY],
            "used_memory_peak_time": self._peak_at,
            "used_memory_overhead": BASE_MEMORY,
            "used_memory_startup": BASE_MEMORY,
            "used_memory_dataset": used - BASE_MEMORY,
            "mem_clients_normal": client_bytes(self.engine),
            "allocator_resident": anonymous_bytes(),
            "mem_not_counted_for_evict": 0,
            "mem_allocator": "pymalloc",
            "lazyfree_pending_objects": space.lazy_free.pending(),
            "lazyfreed_objects": space.lazy_free.freed,
        }
        sections["stats"]["evicted_keys"] = self._evictor.evicted
        sections["stats"]["total_eviction_exceeded_time"] = self._exceeded
        sections["stats"]["current_eviction_exceeded_time"] = self._exceeded_now

    def reset_stats(self) -> None:
        self._evictor.evicted = 0
        self._exceeded = 0

    def _set_limit(self, limit: int) -> None:
        self._evictor.set_limit(limit)
        if limit:
            self.engine.dispatcher.add_guard(self._guard, RESOURCES)
        else:
            self.engine.dispatcher.remove_guard(self._guard)


def client_bytes(engine: Engine) -> int:
    return sum(map(buffered_bytes, engine.clients.values()))


def resident_bytes() -> int:
    return _process_sizes()[1]


def anonymous_bytes() -> int:
    """What is resident, less the pages of files such as the program's code."""
    sizes = _process_sizes()
    return sizes[1] - sizes[2]


def _process_sizes() -> list[int]:
    pages = Path("/proc/self/statm").read_text().split()
    return [int(count) * resource.getpagesize() for count in pages]


def human_size(size: int) -> str:
    for power, unit in ((40, "T"), (30, "G"), (20, "M"), (10, "K")):
        if size >= 1 << power:
            return f"{size / (1 << power):.2f}{unit}"
    return f"{size}B"
