"""MEMORY."""

import sys

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.eviction import BASE_MEMORY, used_memory
from slotwise.node.engine.memory_limit import (
    client_bytes,
    human_size,
    resident_bytes,
)
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.system import heap
from slotwise.node.wire.errors import encoded

family = Family("server")
family.container("memory", summary="See what memory is used for.")
declare_help(family, "memory")


_PER_SHARD = "nondeterministic_output request_policy:all_shards response_policy:special"
_NOTABLE = 64 * 2**20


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
    client.reply.value(client.db.memory(args[2]) or None)


@family.command("memory|stats", 2, _PER_SHARD, summary="Memory use, by purpose.")
def stats(client: Client, args: list[bytes]) -> None:
    engine, space = client.engine, client.engine.space
    used, peak, resident = used_memory(space), node_of(client).memory.peak(), resident_bytes()
    keys = sum(db.table.count for db in space.databases)
    client.reply.value(
        {
            "peak.allocated": peak,
            "total.allocated": used,
            "startup.allocated": BASE_MEMORY,
            "clients.normal": client_bytes(engine),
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
    used, peak = used_memory(engine.space), node_of(client).memory.peak()
    findings = []
    if peak > max(used * 3 // 2, _NOTABLE):
        findings.append(
            f"The data once took {human_size(peak)} and now takes {human_size(used)}. The process"
            " may keep the difference for reuse; MEMORY PURGE returns what it can."
        )
    if (buffers := client_bytes(engine)) > _NOTABLE:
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
    heap.trim()
    client.reply.ok()
