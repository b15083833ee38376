"""Commands for whole databases."""

from typing import Final

from slotwise.node.commands.arguments import ScanOptions, as_cursor, as_int_between, syntax_error
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.store.database import Database
from slotwise.node.store.glob import glob_matches
from slotwise.node.store.value import type_name_of
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int

keyspace: Final = Family("generic")
server: Final = Family("server")

_EVERYWHERE: Final = "request_policy:all_shards"
_FLUSH: Final = f"write @keyspace @dangerous {_EVERYWHERE} response_policy:all_succeeded"
# A replica hides expired keys but keeps them, so picking again may never find a live one.
_RANDOM_TRIES: Final = 100


def as_database(client: Client, arg: bytes) -> Database:
    return _database(client, as_int_between(arg, -(2**31), 2**31 - 1))


@Family("connection").command(
    "select database", 2, "loading stale fast", summary="Choose the connection's database."
)
def select(client: Client, args: list[bytes]) -> None:
    client.db = as_database(client, args[1])
    client.reply.ok()


@server.command(
    "swapdb database database",
    3,
    "write fast @keyspace @dangerous",
    summary="Exchange the keys of two databases.",
    span=Span.ALL_SHARDS,
)
def swapdb(client: Client, args: list[bytes]) -> None:
    first = as_int_between(args[1], -(2**31), 2**31 - 1, "ERR invalid first DB index")
    second = as_int_between(args[2], -(2**31), 2**31 - 1, "ERR invalid second DB index")
    one, other = _database(client, first), _database(client, second)
    if one is not other:
        client.db.space.swap(one, other)
    client.reply.ok()


@server.command(
    "dbsize",
    1,
    f"readonly fast @keyspace {_EVERYWHERE} response_policy:agg_sum",
    summary="Count the database's keys.",
    span=Span.SUM_OF_SHARDS,
)
def dbsize(client: Client, args: list[bytes]) -> None:
    client.reply.integer(client.db.table.count)


@server.command(
    "flushdb [ASYNC | SYNC]",
    -1,
    _FLUSH,
    summary="Delete the database's keys.",
    span=Span.ALL_SHARDS,
)
def flushdb(client: Client, args: list[bytes]) -> None:
    _check_flush_mode(args)
    client.db.flush()
    client.reply.ok()


@server.command(
    "flushall [ASYNC | SYNC]",
    -1,
    _FLUSH,
    summary="Delete every database's keys.",
    span=Span.ALL_SHARDS,
)
def flushall(client: Client, args: list[bytes]) -> None:
    _check_flush_mode(args)
    client.db.space.flush()
    client.reply.ok()


@keyspace.command(
    "keys pattern",
    2,
    f"readonly @dangerous {_EVERYWHERE} nondeterministic_output_order",
    summary="List the keys that match a pattern.",
    span=Span.JOIN_OF_SHARDS,
)
def keys(client: Client, args: list[bytes]) -> None:
    db = client.db
    found: list[bytes] = []
    for slot in db.table.occupied:
        found += [key for key in slot.all_keys() if glob_matches(args[1], key)]
    client.reply.bulks(_live(db, found))


@keyspace.command(
    "scan cursor [MATCH pattern] [COUNT count] [TYPE type]",
    -2,
    "readonly nondeterministic_output request_policy:special response_policy:special",
    summary="List keys a few at a time.",
    span=Span.SCAN_SHARDS,
)
def scan(client: Client, args: list[bytes]) -> None:
    db, cursor = client.db, as_cursor(args[1])
    options = ScanOptions(args, 2, "type")
    cursor, found = db.table.scan(cursor, options.count)
    found = _live(db, [key for key in found if options.matches(key)])
    if options.type_name is not None:
        found = [
            key for key in found if type_name_of(db.table.peek(key) or b"") == options.type_name
        ]
    client.reply.array(2)
    client.reply.bulk(format_int(cursor))
    client.reply.bulks(found)


@keyspace.command(
    "randomkey",
    1,
    f"readonly {_EVERYWHERE} response_policy:special nondeterministic_output",
    summary="Name a key at random.",
    span=Span.RANDOM_SHARD,
)
def randomkey(client: Client, args: list[bytes]) -> None:
    db, random = client.db, client.db.space.random
    tries = 0
    while db.table.count > 0:
        slot = db.table.random_slot(random)
        key = slot.key(random.randrange(slot.count))
        tries += 1
        if db.contains(key) or (tries == _RANDOM_TRIES and not db.space.removes_expired):
            client.reply.bulk(key)
            return
    client.reply.null()


def _live(db: Database, names: list[bytes]) -> list[bytes]:
    if db.table.expiring == 0 and db.table.member_deadlines.soonest == 0:
        return names
    return [key for key in names if db.contains(key)]


def _database(client: Client, index: int) -> Database:
    databases = client.db.space.databases
    if not 0 <= index < len(databases):
        raise CommandError("ERR DB index is out of range")
    return databases[index]


def _check_flush_mode(args: list[bytes]) -> None:
    # Both modes empty the database at once and free its memory in the background.
    if len(args) > 2 or (len(args) == 2 and args[1].lower() not in (b"async", b"sync")):
        raise syntax_error()
