"""MEMORY, and the settings that limit it."""

import resource
import sys
from pathlib import Path

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.server.client_facts import buffered_bytes
from slotwise.node.commands.server.help import declare_help
from slotwise.node.commands.table import Family
from slotwise.node.config.kinds import Choice, Integer, Memory
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.eviction import BASE_MEMORY, Evictor, MemoryGuard, used_memory
from slotwise.node.engine.seams import RESOURCES, STANDING_PARTS, InfoSections, Part
from slotwise.node.store.ledger import bytes_size
from slotwise.node.store.table import KEY_OVERHEAD
from slotwise.node.store.value import size_of
from slotwise.node.wire.errors import encoded

family = Family("server")
family.container("memory", summary="See what memory is used for.")
declare_help(family, "memory")

MAXMEMORY = Setting("maxmemory", Memory(), "0", "The most memory that the data may take, or 0.")
MAXMEMORY_POLICY = Setting(
    "maxmemory-policy",
    Choice(
        *(f"volatile-{order}" for order in ("lru", "lfu", "random", "ttl")),
        *(f"allkeys-{order}" for order in ("lru", "lfu", "random")),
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

_PER_SHARD = "nondeterministic_output request_policy:all_shards response_policy:special"
_NOTABLE = 64 * 2**20


class MemoryLimit(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._evictor = Evictor(engine)
        self._guard = MemoryGuard(self._evictor)
        self._peak = 0
        config, usage = engine.config, engine.space.usage
        config.watch(MAXMEMORY_POLICY, self._evictor.set_policy)
        config.watch(MAXMEMORY_SAMPLES, lambda count: setattr(self._evictor, "samples", count))
        config.watch(LFU_LOG_FACTOR, lambda factor: setattr(usage, "log_factor", factor))
        config.watch(LFU_DECAY_TIME, lambda minutes: setattr(usage, "decay_minutes", minutes))
        config.watch(MAXMEMORY, self._set_limit)

    def peak(self) -> int:
        self._peak = max(self._peak, used_memory(self.engine.space))
        return self._peak

    def tick(self) -> None:
        if self.peak() > self._evictor.limit > 0:
            self._evictor.make_room()

    def report(self, sections: InfoSections) -> None:
        space, used, resident = self.engine.space, used_memory(self.engine.space), _resident()
        sizes = {
            "used_memory": used,
            "used_memory_rss": resident,
            "used_memory_peak": self.peak(),
            "maxmemory": self._evictor.limit,
        }
        memory = sections["memory"]
        for name, size in sizes.items():
            memory |= {name: size, f"{name}_human": human_size(size)}
        memory |= {
            "maxmemory_policy": self.engine.config[MAXMEMORY_POLICY],
            "used_memory_startup": BASE_MEMORY,
            "used_memory_dataset": used - BASE_MEMORY,
            "mem_fragmentation_ratio": f"{resident / used:.2f}",
            "mem_clients_normal": _client_bytes(self.engine),
            "mem_not_counted_for_evict": 0,
            "mem_allocator": "pymalloc",
            "lazyfree_pending_objects": space.reaper.pending(),
            "lazyfreed_objects": space.reaper.freed,
        }
        sections["stats"]["evicted_keys"] = self._evictor.evicted

    def reset_stats(self) -> None:
        self._evictor.evicted = 0

    def _set_limit(self, limit: int) -> None:
        self._evictor.set_limit(limit)
        if limit:
            self.engine.dispatcher.add_guard(self._guard, RESOURCES)
        else:
            self.engine.dispatcher.remove_guard(self._guard)


STANDING_PARTS.append(MemoryLimit)


@family.command(
    "memory|usage key [SAMPLES count]",
    -3,
    "readonly",
    [Keys("RO", 2)],
    summary="The bytes that a key and its value take. They are counted, not sampled.",
)
def usage(client: Client, args: list[bytes]) -> None:
    for at in range(3, len(args), 2):
        if args[at].lower() != b"samples" or at + 1 == len(args) or as_int(args[at + 1]) < 0:
            raise syntax_error()
    value = client.db.table.peek(args[2]) if client.db.contains(args[2]) else None
    if value is None:
        client.reply.null()
    else:
        client.reply.integer(KEY_OVERHEAD + bytes_size(args[2]) + size_of(value))


@family.command("memory|stats", 2, _PER_SHARD, summary="Memory use, by purpose.")
def stats(client: Client, args: list[bytes]) -> None:
    engine, space = client.engine, client.engine.space
    used, peak, resident = used_memory(space), engine.part(MemoryLimit).peak(), _resident()
    keys = sum(db.table.count for db in space.databases)
    client.reply.value(
        {
            "peak.allocated": peak,
            "total.allocated": used,
            "startup.allocated": BASE_MEMORY,
            "clients.normal": _client_bytes(engine),
            "overhead.total": BASE_MEMORY,
            "keys.count": keys,
            "keys.bytes-per-key": (used - BASE_MEMORY) // (keys or 1),
            "dataset.bytes": used - BASE_MEMORY,
            "peak.percentage": 100 * used / peak,
            "fragmentation": resident / used,
            "fragmentation.bytes": resident - used,
        }
    )


@family.command("memory|doctor", 2, _PER_SHARD, summary="What stands out about memory use.")
def doctor(client: Client, args: list[bytes]) -> None:
    engine = client.engine
    used, peak = used_memory(engine.space), engine.part(MemoryLimit).peak()
    findings = []
    if peak > max(used * 3 // 2, _NOTABLE):
        findings.append(
            f"The data once took {human_size(peak)} and now takes {human_size(used)}. The process"
            " may keep the difference for reuse; MEMORY PURGE returns what it can."
        )
    if (buffers := _client_bytes(engine)) > _NOTABLE:
        findings.append(f"Clients' buffers hold {human_size(buffers)}; see tot-mem in CLIENT LIST.")
    client.reply.verbatim(encoded("\n".join(findings or ["Nothing stands out."]) + "\n"))


@family.command("memory|malloc-stats", 2, _PER_SHARD, summary="What the allocator reports.")
def malloc_stats(client: Client, args: list[bytes]) -> None:
    client.reply.verbatim(b"Blocks allocated by Python: %d\n" % sys.getallocatedblocks())


@family.command(
    "memory|purge",
    2,
    "request_policy:all_shards response_policy:all_succeeded",
    summary="Return free memory to the operating system.",
)
def purge(client: Client, args: list[bytes]) -> None:
    import ctypes

    # Only the GNU C library has it.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    client.reply.ok()


def _client_bytes(engine: Engine) -> int:
    return sum(map(buffered_bytes, engine.clients.values()))


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def human_size(size: int) -> str:
    for power, unit in ((40, "T"), (30, "G"), (20, "M"), (10, "K")):
        if size >= 1 << power:
            return f"{size / (1 << power):.2f}{unit}"
    return f"{size}B"
