"""Strings as counters, and parts of strings."""

from typing import Final

from slotwise.node.commands.arguments import as_int, checked_sum
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.long_double import as_long_double, sum_as_text
from slotwise.node.store import events
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.database import KEEP_DEADLINE
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MIN, format_int

family: Final = Family("string")

_COUNTER: Final = [Keys("RW access update")]
_QUICK_WRITE: Final = "write denyoom fast"


@family.command("incr key", 2, _QUICK_WRITE, _COUNTER, summary="Add one to an integer.")
def incr(client: Client, args: list[bytes]) -> None:
    _add(client, args[1], 1)


@family.command("decr key", 2, _QUICK_WRITE, _COUNTER, summary="Take one from an integer.")
def decr(client: Client, args: list[bytes]) -> None:
    _add(client, args[1], -1)


@family.command("incrby key integer", 3, _QUICK_WRITE, _COUNTER, summary="Add to an integer.")
def incrby(client: Client, args: list[bytes]) -> None:
    _add(client, args[1], as_int(args[2]))


@family.command("decrby key integer", 3, _QUICK_WRITE, _COUNTER, summary="Take from an integer.")
def decrby(client: Client, args: list[bytes]) -> None:
    amount = as_int(args[2])
    if amount == INT64_MIN:
        raise CommandError("ERR decrement would overflow")
    _add(client, args[1], -amount)


@family.command("incrbyfloat key float", 3, _QUICK_WRITE, _COUNTER, summary="Add to a number.")
def incrbyfloat(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    old = db.find_string(key)
    total = sum_as_text(as_long_double(b"0" if old is None else old), as_long_double(args[2]))
    db.put(key, total, KEEP_DEADLINE)
    db.changed(key, events.STRING, b"incrbyfloat")
    client.reply.bulk(total)


@family.command(
    "append key value", 3, _QUICK_WRITE, [Keys("RW insert")], summary="Add to a string's end."
)
def append(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    old = db.find_text(key)
    length = text_length(old)
    if old is None:
        db.put(key, args[2])
    else:
        check_string_size(client, length + len(args[2]))
        db.open_buffer(key).write(length, args[2])
    db.changed(key, events.STRING, b"append")
    client.reply.integer(length + len(args[2]))


@family.command(
    "setrange key offset value",
    4,
    "write denyoom",
    [Keys("RW update")],
    summary="Overwrite part of a string, padding it with zero bytes as needed.",
)
def setrange(client: Client, args: list[bytes]) -> None:
    db, key, offset, data = client.db, args[1], as_int(args[2]), args[3]
    if offset < 0:
        raise CommandError("ERR offset is out of range")
    length = text_length(db.find_text(key))
    if len(data) > 0:
        check_string_size(client, offset + len(data))
        db.open_buffer(key).write(offset, data)
        db.changed(key, events.STRING, b"setrange")
        length = max(length, offset + len(data))
    client.reply.integer(length)


@family.command("strlen key", 2, "readonly fast", [Keys("RO")], summary="A string's length.")
def strlen(client: Client, args: list[bytes]) -> None:
    client.reply.integer(text_length(client.db.find_text(args[1])))


@family.command(
    "getrange key start end", 4, "readonly", [Keys("RO access")], summary="Read part of a string."
)
@family.command(
    "substr key start end", 4, "readonly", [Keys("RO access")], summary="GETRANGE's older name."
)
def getrange(client: Client, args: list[bytes]) -> None:
    start, end = as_int(args[2]), as_int(args[3])
    value = client.db.find_text(args[1])
    if value is None or end < start < 0:
        client.reply.bulk(b"")
        return
    length = text_length(value)
    start = min(length, max(0, start + length if start < 0 else start))
    stop = min(length, max(0, end + length if end < 0 else end) + 1)
    client.reply.bulk(value[start:stop] if isinstance(value, bytes) else value.read(start, stop))


def text_length(value: bytes | Buffer | None) -> int:
    if value is None:
        return 0
    return len(value) if isinstance(value, bytes) else len(value.content)


def check_string_size(client: Client, size: int) -> None:
    if size > int(client.engine.bulk_limit) and not client.db.space.replaying:
        raise CommandError("ERR string exceeds maximum allowed size (proto-max-bulk-len)")


def _add(client: Client, key: bytes, amount: int) -> None:
    db = client.db
    old = db.find_string(key)
    total = checked_sum(0 if old is None else as_int(old), amount)
    db.put(key, format_int(total), KEEP_DEADLINE)
    db.changed(key, events.STRING, b"incrby")
    client.reply.integer(total)
