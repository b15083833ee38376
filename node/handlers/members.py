"""The scans, random draws and removals that hashes, sets and sorted sets have in common."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import ScanOptions, as_cursor, as_int_between, syntax_error
from slotwise.node.engine.client import Client
from slotwise.node.store.collection import Collection
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, format_double, format_int
from slotwise.node.wire.reply import Reply

_SHORTEST_BULK: Final = 6


def remove_members(client: Client, args: list[bytes], kind: type[Collection]) -> None:
    """HDEL, SREM and ZREM."""
    collection = client.db.find(args[1], kind)
    removed: i64 = 0
    if collection is not None:
        names: list[bytes] | None = [] if client.db.space.names_fields else None
        for position in range(2, len(args)):
            if collection.remove(args[position]):
                removed += 1
                if names is not None:
                    names.append(args[position])
        if removed:
            client.db.edited(args[1], collection, collection.removal_command().lower(), names)
    client.reply.integer(removed)


def scan_members(
    client: Client, args: list[bytes], kind: type[Collection], paired: bool, extra: str = ""
) -> None:
    """HSCAN, SSCAN and ZSCAN. `paired` adds each payload; `extra` is as for ScanOptions."""
    cursor = as_cursor(args[2])
    collection = client.db.find(args[1], kind)
    items: list[bytes] = []
    if collection is None:
        cursor = 0
    else:
        options = ScanOptions(args, 3, extra)
        if collection.is_compact(client.engine.config):
            cursor, names = 0, collection.names()
        else:
            cursor, names = collection.scan(cursor, options.count)
        items = [name for name in names if options.matches(name)]
        if paired and options.with_values:
            items = _with_payloads(collection, items)
    client.reply.array(2)
    client.reply.bulk(format_int(cursor))
    client.reply.bulks(items)


def draw_members(client: Client, args: list[bytes], kind: type[Collection], option: bytes) -> None:
    """HRANDFIELD, SRANDMEMBER and ZRANDMEMBER. `option`, in lower case, asks for payloads."""
    reply, random = client.reply, client.db.space.random
    if len(args) == 2:
        collection = client.db.find(args[1], kind)
        reply.bulk_or_null(None if collection is None else collection.scan_index().draw(random))
        return
    count, paired = _read_draw(args, option)
    collection = client.db.find(args[1], kind)
    if collection is None or count == 0:
        reply.array(0)
    elif count > 0:
        names = collection.sample(random, count)
        _begin_draw(reply, len(names), paired)
        for name in names:
            _write_drawn(reply, collection, name, paired)
    elif -count * _SHORTEST_BULK * (2 if paired else 1) > int(reply.limit):
        reply.overflowed = True
    else:
        scan_index = collection.scan_index()
        _begin_draw(reply, -count, paired)
        while count < 0 and not reply.overflowed:
            _write_drawn(reply, collection, scan_index.draw(random), paired)
            count += 1


def _with_payloads(collection: Collection, names: list[bytes]) -> list[bytes]:
    items: list[bytes] = []
    for payload in collection.payloads(names):
        items.append(names[len(items) // 2])
        items.append(payload if isinstance(payload, bytes) else format_double(payload))
    return items


def _read_draw(args: list[bytes], option: bytes) -> tuple[int, bool]:
    paired = len(args) > 3
    if paired and len(option) == 0:
        raise syntax_error()
    count = as_int_between(args[2], -INT64_MAX, INT64_MAX)
    if len(args) > 4 or (paired and args[3].lower() != option):
        raise syntax_error()
    if paired and abs(count) > INT64_MAX // 2:
        raise CommandError("ERR value is out of range")
    return count, paired


def _begin_draw(reply: Reply, count: i64, paired: bool) -> None:
    reply.array(2 * count if paired and not reply.resp3 else count)


def _write_drawn(reply: Reply, collection: Collection, name: bytes, paired: bool) -> None:
    if paired and reply.resp3:
        reply.array(2)
    reply.bulk(name)
    if paired:
        reply.value(collection.payload(name))
