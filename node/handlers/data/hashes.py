"""Hash commands, apart from field expiry."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int, checked_sum
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.long_double import as_long_double, sum_as_text
from slotwise.node.handlers.members import draw_members, remove_members, scan_members
from slotwise.node.store.database import Database
from slotwise.node.store.hash import Hash
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int

family: Final = Family("hash")

_UNORDERED: Final = "readonly nondeterministic_output_order"
_EMPTY: Final = Hash({})


def new_hash(db: Database, key: bytes) -> Hash:
    """The caller adds a field before the command ends."""
    hash_ = Hash({})
    db.put(key, hash_)
    return hash_


@family.command(
    "hset key <field value> ...",
    -4,
    "write denyoom fast",
    [Keys("RW update")],
    summary="Store fields, without expiry, and count the new ones.",
)
def hset(client: Client, args: list[bytes]) -> None:
    client.reply.integer(_store_pairs(client.db, args, "hset"))


@family.command(
    "hmset key <field value> ...",
    -4,
    "write denyoom fast",
    [Keys("RW update")],
    summary="The older form of HSET, which answers OK.",
)
def hmset(client: Client, args: list[bytes]) -> None:
    _store_pairs(client.db, args, "hmset")
    client.reply.ok()


@family.command(
    "hsetnx key field value",
    4,
    "write denyoom fast",
    [Keys("RW insert")],
    summary="Store a field if it is absent.",
)
def hsetnx(client: Client, args: list[bytes]) -> None:
    hash_ = client.db.find(args[1], Hash)
    absent = hash_ is None or not hash_.has(args[2])
    if absent:
        _store(client.db, args, hash_, args[3], b"hset")
    client.reply.flag(absent)


@family.command(
    "hincrby key field integer",
    4,
    "write denyoom fast",
    [Keys("RW access update")],
    summary="Add to the integer in a field.",
)
def hincrby(client: Client, args: list[bytes]) -> None:
    step = as_int(args[3])
    hash_ = client.db.find(args[1], Hash)
    old = _number_in(hash_, args[2])
    total = checked_sum(as_int(old, "ERR hash value is not an integer"), step)
    _store(client.db, args, hash_, format_int(total), b"hincrby")
    client.reply.integer(total)


@family.command(
    "hincrbyfloat key field float",
    4,
    "write denyoom fast",
    [Keys("RW access update")],
    summary="Add to the number in a field.",
)
def hincrbyfloat(client: Client, args: list[bytes]) -> None:
    step = as_long_double(args[3])
    if not step.finite:
        raise CommandError("ERR value is NaN or Infinity")
    hash_ = client.db.find(args[1], Hash)
    old = _number_in(hash_, args[2])
    total = sum_as_text(as_long_double(old, "ERR hash value is not a float"), step)
    _store(client.db, args, hash_, total, b"hincrbyfloat")
    client.log([b"HSETEX", args[1], b"KEEPTTL", b"FIELDS", b"1", args[2], total])
    client.reply.bulk(total)


@family.command(
    "hdel key field ...", -3, "write fast", [Keys("RW delete")], summary="Delete fields."
)
def hdel(client: Client, args: list[bytes]) -> None:
    remove_members(client, args, Hash)


@family.command("hget key field", 3, "readonly fast", [Keys("RO access")], summary="Read a field.")
def hget(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(_to_read(client.db, args[1]).get(args[2]))


@family.command(
    "hmget key field ...", -3, "readonly fast", [Keys("RO access")], summary="Read several fields."
)
def hmget(client: Client, args: list[bytes]) -> None:
    fields = _to_read(client.db, args[1])
    client.reply.array(len(args) - 2)
    for position in range(2, len(args)):
        client.reply.bulk_or_null(fields.get(args[position]))


@family.command(
    "hgetall key", 2, _UNORDERED, [Keys("RO access")], summary="Read every field and its value."
)
def hgetall(client: Client, args: list[bytes]) -> None:
    hash_, reply = _to_read(client.db, args[1]), client.reply
    names, values = hash_.names(), hash_.values()
    reply.map(len(names))
    for index in range(len(names)):
        reply.bulk(names[index])
        reply.bulk(values[index])


@family.command("hkeys key", 2, _UNORDERED, [Keys("RO access")], summary="List a hash's fields.")
def hkeys(client: Client, args: list[bytes]) -> None:
    client.reply.bulks(_to_read(client.db, args[1]).names())


@family.command("hvals key", 2, _UNORDERED, [Keys("RO access")], summary="List a hash's values.")
def hvals(client: Client, args: list[bytes]) -> None:
    client.reply.bulks(_to_read(client.db, args[1]).values())


@family.command("hlen key", 2, "readonly fast", [Keys("RO")], summary="Count a hash's fields.")
def hlen(client: Client, args: list[bytes]) -> None:
    client.reply.integer(_to_read(client.db, args[1]).length())


@family.command(
    "hexists key field", 3, "readonly fast", [Keys("RO")], summary="Whether a field exists."
)
def hexists(client: Client, args: list[bytes]) -> None:
    client.reply.flag(_to_read(client.db, args[1]).has(args[2]))


@family.command(
    "hstrlen key field", 3, "readonly fast", [Keys("RO")], summary="The length of a field's value."
)
def hstrlen(client: Client, args: list[bytes]) -> None:
    client.reply.integer(len(_to_read(client.db, args[1]).get(args[2]) or b""))


@family.command(
    "hrandfield key [count [WITHVALUES]]",
    -2,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="Draw random fields. A negative count allows repeats.",
)
def hrandfield(client: Client, args: list[bytes]) -> None:
    draw_members(client, args, Hash, b"withvalues")


@family.command(
    "hscan key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
    -3,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="Go through a hash's fields, a few at a time.",
)
def hscan(client: Client, args: list[bytes]) -> None:
    scan_members(client, args, Hash, True, "novalues")


def _store(db: Database, args: list[bytes], hash_: Hash | None, value: bytes, event: bytes) -> None:
    """Put `value` in the field that `args` names."""
    if hash_ is None:
        hash_ = new_hash(db, args[1])
    hash_.put(args[2], value)
    db.edited(args[1], hash_, event, [args[2]] if db.space.names_fields else None)


def _store_pairs(db: Database, args: list[bytes], command: str) -> i64:
    end: i64 = len(args)
    if end & 1:
        raise wrong_arity(command)
    hash_ = db.find(args[1], Hash)
    added: i64 = 0
    if hash_ is None:
        hash_ = Hash({args[position]: args[position + 1] for position in range(2, end, 2)})
        db.put(args[1], hash_)
        added = hash_.length()
        for position in range(3, end, 2):
            hash_.raise_peaks(
                0, len(args[position])
            )  # A value that a later one replaced counts too.
    else:
        for position in range(2, end, 2):
            if hash_.put(args[position], args[position + 1]):
                added += 1
            elif hash_.deadlines is not None:
                hash_.set_deadline(args[position], 0)
    db.edited(args[1], hash_, b"hset", args[2::2] if db.space.names_fields else None)
    return added


def _number_in(hash_: Hash | None, field: bytes) -> bytes:
    value = None if hash_ is None else hash_.get(field)
    return b"0" if value is None else value


def _to_read(db: Database, key: bytes) -> Hash:
    hash_ = db.find(key, Hash)
    return _EMPTY if hash_ is None else hash_
