"""The HEXPIRE family, and the commands that read or write fields along with their expiry."""

from typing import Final

from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, Handler
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.field_options import FieldOptions, as_field_deadline, plain_fields
from slotwise.node.handlers.data.hashes import new_hash
from slotwise.node.handlers.data.member_expiry import (
    ABSENT,
    CHANGED,
    REMOVED,
    announce_removal,
    expire_member,
    persist_member,
    time_of,
)
from slotwise.node.store.hash import Hash
from slotwise.node.wire.numbers import format_int

family: Final = Family("hash")

_FIELDS: Final = "FIELDS numfields field ..."
_EXPIRY: Final = "EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds"


@family.command(
    f"hpersist key {_FIELDS}",
    -5,
    "write fast",
    [Keys("RW update")],
    summary="Remove the expiry of fields.",
)
def hpersist(client: Client, args: list[bytes]) -> None:
    hash_ = client.db.find(args[1], Hash)
    _reply_with(client, _persist(client, args[1], hash_, plain_fields(args)))


@family.command(
    f"hgetdel key {_FIELDS}",
    -5,
    "write fast",
    [Keys("RW access delete")],
    summary="Read fields and delete them.",
)
def hgetdel(client: Client, args: list[bytes]) -> None:
    hash_ = client.db.find(args[1], Hash)
    removed = _reply_with_values(client, hash_, plain_fields(args), True)
    if hash_ is not None and len(removed) > 0:
        announce_removal(client, args[1], hash_, removed)


@family.command(
    f"hgetex key [{_EXPIRY} | PERSIST] {_FIELDS}",
    -5,
    "write fast",
    [Keys("RW access update")],
    summary="Read fields, and set or remove their expiry.",
)
def hgetex(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    hash_ = db.find(key, Hash)
    options = FieldOptions(args, "hgetex", db.space.now)
    options.read_for_access(False)
    deadline = options.deadline
    passed = deadline is not None and db.space.has_passed(deadline)
    removed = _reply_with_values(client, hash_, options.items, passed)
    if hash_ is None or len(options.expiry) == 0:
        return
    hash_.expect_deadlines()
    if deadline is None:
        _persist(client, key, hash_, options.items)
    elif len(removed) > 0:
        announce_removal(client, key, hash_, removed)
    else:
        _expire(client, key, hash_, options.items, deadline, b"")


@family.command(
    f"hsetex key [FNX | FXX] [{_EXPIRY} | KEEPTTL] FIELDS numfields <field value> ...",
    -6,
    "write denyoom fast",
    [Keys("RW update")],
    summary="Store fields with an expiry, optionally only if none or all of them exist.",
)
def hsetex(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    options = FieldOptions(args, "hsetex", db.space.now)
    options.read_for_access(True)
    items, deadline = options.items, options.deadline
    fields = items[::2]
    hash_ = db.find(key, Hash)
    if not _condition_holds(options.condition, hash_, fields):
        client.reply.flag(False)
        return
    if hash_ is None:
        hash_ = new_hash(db, key)
    for position in range(0, len(items), 2):
        hash_.put(items[position], items[position + 1])
        if len(options.expiry) == 0:
            hash_.set_deadline(items[position], 0)
    db.edited(key, hash_, b"hset", fields)
    if deadline is not None:
        client.log([b"HSET", key] + items)
        _expire(client, key, hash_, fields, deadline, b"")
    client.reply.flag(True)


def _condition_holds(condition: bytes, hash_: Hash | None, fields: list[bytes]) -> bool:
    if len(condition) == 0 or hash_ is None:
        return condition != b"fxx"
    present = [hash_.has(field) for field in fields]
    return all(present) if condition == b"fxx" else not any(present)


def _expire(
    client: Client, key: bytes, hash_: Hash, fields: list[bytes], deadline: int, condition: bytes
) -> list[int]:
    db = client.db
    hash_.expect_deadlines()
    outcomes = [expire_member(db, hash_, field, deadline, condition) for field in fields]
    affected = [field for position, field in enumerate(fields) if outcomes[position] >= CHANGED]
    if REMOVED in outcomes:
        announce_removal(client, key, hash_, affected)
    elif len(affected) > 0:
        count = format_int(len(affected))
        client.log([b"HPEXPIREAT", key, format_int(deadline), b"FIELDS", count] + affected)
        db.edited(key, hash_, b"hexpire", affected)
    return outcomes


def _persist(client: Client, key: bytes, hash_: Hash | None, fields: list[bytes]) -> list[int]:
    outcomes = [persist_member(hash_, field) for field in fields]
    if hash_ is not None and CHANGED in outcomes:
        affected = [field for position, field in enumerate(fields) if outcomes[position] == CHANGED]
        client.db.edited(key, hash_, b"hpersist", affected)
    return outcomes


def _reply_with(client: Client, numbers: list[int]) -> None:
    client.reply.array(len(numbers))
    for number in numbers:
        client.reply.integer(number)


def _reply_with_values(
    client: Client, hash_: Hash | None, fields: list[bytes], removing: bool
) -> list[bytes]:
    """Returns the fields that it removed."""
    removed: list[bytes] = []
    client.reply.array(len(fields))
    for field in fields:
        client.reply.bulk_or_null(None if hash_ is None else hash_.get(field))
        if removing and hash_ is not None and hash_.remove(field):
            removed.append(field)
    return removed


def _setter(name: str, unit: bytes) -> Handler:
    def hexpire(client: Client, args: list[bytes]) -> None:
        db, key = client.db, args[1]
        hash_ = db.find(key, Hash)
        deadline = as_field_deadline(unit, args[2], db.space.now, name)
        options = FieldOptions(args, name, db.space.now)
        options.read_for_expire()
        if hash_ is None:
            outcomes = [ABSENT] * len(options.items)
        else:
            outcomes = _expire(client, key, hash_, options.items, deadline, options.condition)
        _reply_with(client, outcomes)

    return hexpire


def _getter(unit_ms: int, relative: bool) -> Handler:
    def httl(client: Client, args: list[bytes]) -> None:
        db = client.db
        hash_ = db.find(args[1], Hash)
        fields = plain_fields(args)
        _reply_with(client, [time_of(db, hash_, field, unit_ms, relative) for field in fields])

    return httl


def _declare(setter: str, getter: str, option: bytes) -> None:
    unit = "seconds" if option.startswith(b"e") else "milliseconds"
    relative = not option.endswith(b"at")
    argument, meaning = (unit, f"{unit} from now") if relative else (f"unix-{unit}", f"Unix {unit}")
    family.command(
        f"{setter} key {argument} [NX | XX | GT | LT] {_FIELDS}",
        -6,
        "write fast",
        [Keys("RW update")],
        summary=f"Set when fields expire, in {meaning}.",
    )(_setter(setter, option))
    family.command(
        f"{getter} key {_FIELDS}",
        -5,
        "readonly fast nondeterministic_output" if relative else "readonly fast",
        [Keys("RO access")],
        summary=f"When fields expire, in {meaning}.",
    )(_getter(1000 if unit == "seconds" else 1, relative))


_declare("hexpire", "httl", b"ex")
_declare("hpexpire", "hpttl", b"px")
_declare("hexpireat", "hexpiretime", b"exat")
_declare("hpexpireat", "hpexpiretime", b"pxat")
