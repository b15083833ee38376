"""HyperLogLog commands: PFADD, PFCOUNT and PFMERGE."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.config.kinds import Memory
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.string_edits import text_length
from slotwise.node.store import events, hyperloglog
from slotwise.node.store.buffer import Buffer, text_part
from slotwise.node.store.database import KEEP_DEADLINE, Database
from slotwise.node.store.hyperloglog import CACHE, EMPTY, HEADER, Registers
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, format_int

family: Final = Family("hyperloglog")

SPARSE_LIMIT: Final = Setting(
    "hll-sparse-max-bytes",
    Memory(),
    "3000",
    "The size beyond which a HyperLogLog takes its dense form of 12 kB.",
)


@family.command(
    "pfadd key [element ...]",
    -2,
    "write denyoom fast",
    [Keys("RW insert")],
    summary="Add elements to a HyperLogLog.",
)
def pfadd(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    header = find_header(db, key)
    if header is not None and hyperloglog.is_dense(header):
        changed = _add_dense(db.open_buffer(key), args, 2)
    else:
        changed = _add_sparse(client, args)
    if changed:
        hyperloglog.mark_stale(db.open_buffer(key))
        db.changed(key, events.STRING, b"pfadd")
    client.reply.flag(changed)


@family.command(
    "pfcount key ...",
    -2,
    "readonly may_replicate",
    [Keys("RW access", 1, -1)],
    summary="Estimate how many distinct elements some HyperLogLogs hold together.",
)
def pfcount(client: Client, args: list[bytes]) -> None:
    if len(args) > 2:
        client.reply.integer(_union(client.db, args[1:])[0].estimate())
        return
    value = client.db.find_text(args[1])
    count = 0 if value is None else hyperloglog.cached_count(_header(value))
    if value is not None and count < 0:
        registers = Registers()
        registers.merge(text_part(value, 0, text_length(value)))
        count = registers.estimate()
        _cache(client, args[1], count)
    client.reply.integer(count)


@family.command(
    "pfmerge key [key ...]",
    -2,
    "write denyoom",
    [Keys("RW access insert"), Keys("RO access", 2, -1)],
    summary="Add the elements of other HyperLogLogs to the first.",
)
def pfmerge(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    registers, any_dense = _union(db, args[1:])
    old = db.find_string(key) or EMPTY
    merged = None if any_dense else _merge_sparse(old, registers, _sparse_limit(client))
    if merged is None and not any_dense:
        _log_promotion(client, args)
    sketch = Buffer(merged or registers.packed(old))
    hyperloglog.mark_stale(sketch)
    db.put(key, sketch, KEEP_DEADLINE)
    db.changed(key, events.STRING, b"pfadd")
    client.reply.ok()


def find_header(db: Database, key: bytes) -> bytes | None:
    value = db.find_text(key)
    return None if value is None else _header(value)


def _header(value: bytes | Buffer) -> bytes:
    header = text_part(value, 0, HEADER)
    if not hyperloglog.is_sketch(header, text_length(value)):
        raise CommandError("WRONGTYPE Key is not a valid HyperLogLog string value.")
    return header


def _add_dense(sketch: Buffer, args: list[bytes], start: int) -> bool:
    changed = False
    for position in range(start, len(args)):
        index, rank = hyperloglog.observe(args[position])
        if hyperloglog.raise_dense(sketch, index, rank):
            changed = True
    return changed


def _add_sparse(client: Client, args: list[bytes]) -> bool:
    """Works on a copy, so that finding the sketch corrupt halfway changes nothing."""
    old = client.db.find_string(args[1])
    data = old or EMPTY
    limit = _sparse_limit(client)
    for position in range(2, len(args)):
        index, rank = hyperloglog.observe(args[position])
        raised = hyperloglog.raise_sparse(data, index, rank, limit)
        if raised is None:
            sketch = Buffer(hyperloglog.as_dense(data))
            _add_dense(sketch, args, position)
            client.db.put(args[1], sketch, KEEP_DEADLINE)
            _log_promotion(client, args)
            return True
        data = raised
    if data is not old:
        client.db.put(args[1], Buffer(data), KEEP_DEADLINE)
    return data is not old


def _merge_sparse(data: bytes, registers: Registers, limit: i64) -> bytes | None:
    for index in registers.used():
        raised = hyperloglog.raise_sparse(data, index, i64(registers.ranks[index]), limit)
        if raised is None:
            return None
        data = raised
    return data


def _union(db: Database, keys: list[bytes]) -> tuple[Registers, bool]:
    """Also says whether any of them is dense."""
    registers, any_dense = Registers(), False
    for key in keys:
        data = db.find_string(key)
        if data is not None:
            if hyperloglog.is_dense(_header(data)):
                any_dense = True
            registers.merge(data)
    return registers, any_dense


def _sparse_limit(client: Client) -> i64:
    # The setting may differ where the log is replayed, so the log says when a sketch turns dense.
    return INT64_MAX if client.db.space.replaying else client.engine.config[SPARSE_LIMIT]


def _log_promotion(client: Client, args: list[bytes]) -> None:
    client.log([b"PFADD", args[1]])
    client.log([b"PFDEBUG", b"TODENSE", args[1]])
    client.log(args)


def _cache(client: Client, key: bytes, count: int) -> None:
    """Store the cached count. It is part of the string, so this is a logged write, and is skipped
    on a replica or a paused primary."""
    db = client.db
    if db.space.removes_expired and count >= 0:
        packed = count.to_bytes(8, "little")
        db.space.writing = True
        db.open_buffer(key).write(CACHE, packed)
        db.changed(key, 0, b"")
        client.log([b"SETRANGE", key, format_int(CACHE), packed])
