"""Strings, read and written whole."""

from typing import Final

from mypy_extensions import i64
from xxhash import xxh3_64_hexdigest

from slotwise.node.commands.arguments import as_int_between
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.expiry import expire_at, persist
from slotwise.node.handlers.data.set_options import (
    COMPARISONS,
    EXPIRY_SYNTAX,
    SetOptions,
    as_deadline,
)
from slotwise.node.store import events
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.database import KEEP_DEADLINE, WRONG_TYPE, Database
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int

family: Final = Family("string")

_COMPARISON: Final = "IFEQ value | IFNE value | IFDEQ digest | IFDNE digest"
_SET_OPTIONS: Final = (b"nx", b"xx", b"ifeq", b"ifne", b"ifdeq", b"ifdne", b"get", b"keepttl")
_DIGEST_LENGTH: Final = 16
_EVERY_SHARD: Final = "request_policy:multi_shard response_policy:all_succeeded"


@family.command("get key", 2, "readonly fast", [Keys("RO access")], summary="Read a string.")
def get(client: Client, args: list[bytes]) -> None:
    if not client.db.reply_with_string(args[1], client.reply):
        raise CommandError(WRONG_TYPE)


@family.command(
    f"set key value [NX | XX | {_COMPARISON}] [GET] [{EXPIRY_SYNTAX} | KEEPTTL]",
    -3,
    "write denyoom reads",
    [Keys("RW access update variable_flags")],
    summary="Store a string, whatever the key held.",
)
def set_(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    if len(args) == 3:
        _store(db, key, args[2])
        client.reply.ok()
        return
    options = SetOptions(args, 3, _SET_OPTIONS)
    deadline = options.deadline(db.space.now, "set")
    old = db.find_string(key) if options.get else None
    allowed = _presence_holds(db, key, options.presence)
    if allowed and options.comparison:
        allowed = _comparison_holds(db.find_string(key), options.comparison, options.compared)
    if allowed:
        _store_until(client, key, args[2], deadline)
    if allowed and not options.get:
        client.reply.ok()
    else:
        client.reply.bulk_or_null(old)


@family.command(
    "setnx key value",
    3,
    "write denyoom fast",
    [Keys("OW insert")],
    summary="Store a string if the key is absent.",
)
def setnx(client: Client, args: list[bytes]) -> None:
    absent = not client.db.contains(args[1])
    if absent:
        _store(client.db, args[1], args[2])
    client.reply.flag(absent)


@family.command(
    "setex key seconds value",
    4,
    "write denyoom",
    [Keys("OW update")],
    summary="Store a string for some seconds.",
)
def setex(client: Client, args: list[bytes]) -> None:
    deadline = as_deadline(b"ex", args[2], client.db.space.now, "setex")
    _store_until(client, args[1], args[3], deadline)
    client.reply.ok()


@family.command(
    "psetex key milliseconds value",
    4,
    "write denyoom",
    [Keys("OW update")],
    summary="Store a string for some milliseconds.",
)
def psetex(client: Client, args: list[bytes]) -> None:
    deadline = as_deadline(b"px", args[2], client.db.space.now, "psetex")
    _store_until(client, args[1], args[3], deadline)
    client.reply.ok()


@family.command(
    "getset key value",
    3,
    "write denyoom fast reads",
    [Keys("RW access update")],
    summary="Store a string and return the one that it replaces.",
)
def getset(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(client.db.find_string(args[1]))
    _store(client.db, args[1], args[2])


@family.command(
    "getdel key",
    2,
    "write fast reads",
    [Keys("RW access delete")],
    summary="Read a string and delete it.",
)
def getdel(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(client.db.find_string(args[1]))
    client.db.delete(args[1])


@family.command(
    f"getex key [{EXPIRY_SYNTAX} | PERSIST]",
    -2,
    "write fast reads",
    [Keys("RW access update")],
    summary="Read a string and change its expiry.",
)
def getex(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    options = SetOptions(args, 2, (b"persist",))
    value = db.find_string(key)
    if value is not None:
        deadline = options.deadline(db.space.now, "getex")
        if deadline:
            expire_at(client, key, deadline)
        elif options.expiry:
            persist(db, key)
    client.reply.bulk_or_null(value)


@family.command(
    "digest key", 2, "readonly fast", [Keys("RO access")], summary="A string's XXH3 hash."
)
def digest(client: Client, args: list[bytes]) -> None:
    value = client.db.find_string(args[1])
    client.reply.bulk_or_null(None if value is None else _digest_of(value))


@family.command(
    f"delex key [{_COMPARISON}]",
    -2,
    "write fast",
    [Keys("RW delete variable_flags")],
    summary="Delete a key if its string does, or does not, match a value or a digest.",
)
def delex(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    if len(args) not in (2, 4):
        raise wrong_arity("delex")
    value = db.get(key)
    if len(args) == 4 and value is not None:
        if not isinstance(value, (bytes, Buffer)):
            raise CommandError("ERR Key should be of string type if conditions are specified")
        condition = args[2].lower()
        if condition not in COMPARISONS:
            raise CommandError("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")
        if not _comparison_holds(db.find_string(key), condition, args[3]):
            client.reply.flag(False)
            return
    client.reply.flag(db.delete(key))


@family.command(
    "mget key ...",
    -2,
    "readonly fast request_policy:multi_shard",
    [Keys("RO access", 1, -1)],
    summary="Read several strings.",
    span=Span.GET_EACH,
)
def mget(client: Client, args: list[bytes]) -> None:
    client.db.space.prefetcher.keys(client.db.table, args, 1)
    client.reply.array(len(args) - 1)
    for position in range(1, len(args)):
        if not client.db.reply_with_string(args[position], client.reply):
            client.reply.null()


@family.command(
    "mset <key value> ...",
    -3,
    f"write denyoom {_EVERY_SHARD}",
    [Keys("OW update", 1, -1, 2)],
    summary="Store several strings at once.",
    span=Span.SET_EACH,
)
def mset(client: Client, args: list[bytes]) -> None:
    if len(args) % 2 == 0:
        raise wrong_arity("mset")
    _store_pairs(client.db, args)
    client.reply.ok()


@family.command(
    "msetnx <key value> ...",
    -3,
    "write denyoom",
    [Keys("OW insert", 1, -1, 2)],
    summary="Store several strings if none of their keys exists.",
    span=Span.SET_EACH_IF,
)
def msetnx(client: Client, args: list[bytes]) -> None:
    if len(args) % 2 == 0:
        raise wrong_arity("msetnx")
    allowed = _all_hold(client.db, args[1::2], b"nx")
    if allowed:
        _store_pairs(client.db, args)
    client.reply.flag(allowed)


@family.command(
    f"msetex numkeys <key value> ... [NX | XX] [{EXPIRY_SYNTAX} | KEEPTTL]",
    -4,
    f"write denyoom {_EVERY_SHARD}",
    [CountedKeys("OW update", 1, 2)],
    summary="Store several strings with one expiry.",
    span=Span.SET_EACH_IF,
)
def msetex(client: Client, args: list[bytes]) -> None:
    end = 2 + 2 * as_int_between(args[1], 1, 2**31 - 1, "ERR invalid numkeys value")
    if end > len(args):
        raise CommandError("ERR wrong number of key-value pairs")
    options = SetOptions(args, end, (b"nx", b"xx", b"keepttl"))
    deadline = options.deadline(client.db.space.now, "msetex")
    allowed = _all_hold(client.db, args[2:end:2], options.presence)
    if allowed:
        for position in range(2, end, 2):
            _store_until(client, args[position], args[position + 1], deadline)
    client.reply.flag(allowed)


def _store(db: Database, key: bytes, value: bytes, deadline: i64 = 0) -> None:
    db.overwrite(key, value, deadline)
    db.changed(key, events.STRING, b"set")


def _store_pairs(db: Database, args: list[bytes]) -> None:
    db.space.prefetcher.keys(db.table, args, 2)
    for position in range(1, len(args), 2):
        _store(db, args[position], args[position + 1])


def _store_until(client: Client, key: bytes, value: bytes, deadline: i64) -> None:
    db = client.db
    if deadline > 0 and db.space.has_passed(deadline):
        expire_at(client, key, deadline)
        return
    _store(db, key, value, deadline)
    if deadline > 0:
        db.notify(key, events.GENERIC, b"expire")
    log_set(client, key, value, deadline)


def log_set(client: Client, key: bytes, value: bytes, deadline: i64) -> None:
    if deadline > 0:
        client.log([b"SET", key, value, b"PXAT", format_int(deadline)])
    elif deadline == KEEP_DEADLINE:
        client.log([b"SET", key, value, b"KEEPTTL"])
    else:
        client.log([b"SET", key, value])


def _presence_holds(db: Database, key: bytes, presence: bytes) -> bool:
    return len(presence) == 0 or db.contains(key) == (presence == b"xx")


def _all_hold(db: Database, keys: list[bytes], presence: bytes) -> bool:
    return all(_presence_holds(db, key, presence) for key in keys)


def _comparison_holds(value: bytes | None, comparison: bytes, compared: bytes) -> bool:
    if value is not None and comparison.startswith(b"ifd"):
        if len(compared) != _DIGEST_LENGTH:
            raise CommandError(f"ERR must be exactly {_DIGEST_LENGTH} hexadecimal characters")
        value, compared = _digest_of(value), compared.lower()
    return (value == compared) == comparison.endswith(b"eq")


def _digest_of(value: bytes) -> bytes:
    return xxh3_64_hexdigest(value).encode()
