"""Commands for keys of any type."""

from typing import Final

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.databases import as_database
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.store.value import Stored, copy_of, type_name_of
from slotwise.node.wire.errors import CommandError

family: Final = Family("generic")

_SUMMED: Final = "request_policy:multi_shard response_policy:agg_sum"
_SAME_OBJECT: Final = "ERR source and destination objects are the same"


@family.command(
    "del key ...",
    -2,
    f"write {_SUMMED}",
    [Keys("RM delete", 1, -1)],
    summary="Delete keys.",
    span=Span.COUNT,
)
@family.command(
    "unlink key ...",
    -2,
    f"write fast {_SUMMED}",
    [Keys("RM delete", 1, -1)],
    summary="The same as DEL: both free large values in the background.",
    span=Span.COUNT,
)
def delete(client: Client, args: list[bytes]) -> None:
    deleted = 0
    for position in range(1, len(args)):
        deleted += client.db.delete(args[position])
    client.reply.integer(deleted)


@family.command(
    "exists key ...",
    -2,
    f"readonly fast {_SUMMED}",
    [Keys("RO", 1, -1)],
    summary="Count the keys that exist.",
    span=Span.COUNT,
)
def exists(client: Client, args: list[bytes]) -> None:
    found = 0
    for position in range(1, len(args)):
        found += client.db.exists(args[position])
    client.reply.integer(found)


@family.command(
    "touch key ...",
    -2,
    f"readonly fast {_SUMMED}",
    [Keys("RO", 1, -1)],
    summary="Mark keys as just used, and count those that exist.",
    span=Span.COUNT,
)
def touch(client: Client, args: list[bytes]) -> None:
    client.db.space.touching = True
    client.reply.integer(sum(client.db.get(key) is not None for key in args[1:]))


@family.command("type key", 2, "readonly fast", [Keys("RO")], summary="The type of a key's value.")
def type_(client: Client, args: list[bytes]) -> None:
    value = client.db.inspect(args[1])
    client.reply.status(b"none" if value is None else type_name_of(value))


@family.command(
    "rename key key",
    3,
    "write",
    [Keys("RW access delete"), Keys("OW update", 2)],
    summary="Give a key another name, replacing any key of that name.",
)
def rename(client: Client, args: list[bytes]) -> None:
    _rename(client.db, args[1], args[2], True)
    client.reply.ok()


@family.command(
    "renamenx key key",
    3,
    "write fast",
    [Keys("RW access delete"), Keys("OW insert", 2)],
    summary="Give a key another name, if that name is free.",
)
def renamenx(client: Client, args: list[bytes]) -> None:
    client.reply.flag(_rename(client.db, args[1], args[2], False))


@family.command(
    "move key database",
    3,
    "write fast",
    [Keys("RW access update")],
    summary="Move a key to another database.",
)
def move(client: Client, args: list[bytes]) -> None:
    source, key = client.db, args[1]
    target = as_database(client, args[2])
    if target is source:
        raise CommandError(_SAME_OBJECT)
    movable = source.contains(key) and not target.contains(key)
    if movable:
        _transfer(source, key, target, key, b"move")
    client.reply.flag(movable)


@family.command(
    "copy key key [DB database] [REPLACE]",
    -3,
    "write denyoom",
    [Keys("RO access"), Keys("OW update", 2)],
    summary="Copy a key's value and expiry to another key.",
)
def copy(client: Client, args: list[bytes]) -> None:
    source, target, replace = client.db, client.db, False
    position = 3
    while position < len(args):
        option = args[position].lower()
        if option == b"replace":
            replace = True
        elif option == b"db" and position + 1 < len(args):
            position += 1
            target = as_database(client, args[position])
        else:
            raise syntax_error()
        position += 1
    if target is source and args[1] == args[2]:
        raise CommandError(_SAME_OBJECT)
    value = source.get(args[1])
    if value is None or (target.contains(args[2]) and not replace):
        client.reply.flag(False)
        return
    replaced = put_as_new(target, args[2], copy_of(value), source.deadline(args[1]))
    target.changed(args[2], events.GENERIC, b"copy_to")
    target.notify_overwritten(args[2], replaced, value)
    client.reply.flag(True)


def put_as_new(db: Database, key: bytes, value: Stored, deadline: int) -> Stored | None:
    """Store a value as a new key, even if one has that name: the `new` event says so. Returns
    what it replaces."""
    old = db.take(key)
    if old is not None:
        db.space.lazy_free.discard(old)
    db.put(key, value, deadline)
    return old


def _rename(db: Database, old: bytes, new: bytes, replace: bool) -> bool:
    if not db.contains(old):
        raise CommandError("ERR no such key")
    if old == new or (db.contains(new) and not replace):
        return False
    _transfer(db, old, db, new, b"rename")
    return True


def _transfer(source: Database, old: bytes, target: Database, new: bytes, verb: bytes) -> None:
    deadline, stamp = source.deadline(old), source.stamp(old)
    value = source.take(old)
    assert value is not None
    replaced = put_as_new(target, new, value, deadline)
    if target.space.usage.by_frequency:
        target.set_stamp(new, stamp)
    source.changed(old, events.GENERIC, verb + b"_from")
    target.changed(new, events.GENERIC, verb + b"_to")
    target.notify_overwritten(new, replaced, value)
