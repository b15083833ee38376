"""Set commands, apart from unions, intersections and differences."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_count, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.members import draw_members, remove_members, scan_members
from slotwise.node.store.database import Database
from slotwise.node.store.set import Set

family: Final = Family("set")

_EMPTY: Final = Set(())


def set_or_empty(db: Database, key: bytes) -> Set:
    """For reading only."""
    members = db.find(key, Set)
    return _EMPTY if members is None else members


def reply_with_set(client: Client, names: list[bytes]) -> None:
    reply = client.reply
    reply.set(len(names))
    for name in names:
        reply.bulk(name)


@family.command(
    "sadd key member ...",
    -3,
    "write denyoom fast",
    [Keys("RW insert")],
    summary="Add members, and count the new ones. The others keep their expiry.",
)
def sadd(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    members = db.find(key, Set)
    if members is None:
        members = _new_set(db, key)
    added: i64 = 0
    for position in range(2, len(args)):
        if members.add(args[position]):
            added += 1
    if added:
        db.edited(key, members, b"sadd")
    client.reply.integer(added)


@family.command(
    "srem key member ...", -3, "write fast", [Keys("RW delete")], summary="Remove members."
)
def srem(client: Client, args: list[bytes]) -> None:
    remove_members(client, args, Set)


@family.command(
    "spop key [count]",
    -2,
    "write fast nondeterministic_output",
    [Keys("RW access delete")],
    summary="Remove random members and return them.",
)
def spop(client: Client, args: list[bytes]) -> None:
    if len(args) > 3:
        raise syntax_error()
    db, key = client.db, args[1]
    count = as_count(args[2]) if len(args) == 3 else 1
    members = set_or_empty(db, key)
    random = db.space.random
    single = count == 1 and members is not _EMPTY
    names = [members.scan_index().draw(random)] if single else members.sample(random, count)
    if len(names) > 0:
        for name in names:
            members.remove(name)
        client.log([b"SREM", key] + names)
        db.edited(key, members, b"spop")
    if len(args) == 3:
        reply_with_set(client, names)
    else:
        client.reply.bulk_or_null(names[0] if single else None)


@family.command(
    "smove key key member",
    4,
    "write fast",
    [Keys("RW access delete"), Keys("RW insert", 2)],
    summary="Move a member to another set. Its expiry goes with it, unless it is there already.",
    span=Span.MOVE_MEMBER,
)
def smove(client: Client, args: list[bytes]) -> None:
    db, name = client.db, args[3]
    source = db.find(args[1], Set)
    if source is None:
        client.reply.flag(False)
        return
    target = db.find(args[2], Set)
    present = source.has(name)
    if present and args[1] != args[2]:
        deadline = source.deadline(name)
        source.remove(name)
        db.edited(args[1], source, b"srem")
        if target is None:
            target = _new_set(db, args[2])
        if target.add(name):
            target.set_deadline(name, deadline)
            db.edited(args[2], target, b"sadd")
    client.reply.flag(present)


@family.command("scard key", 2, "readonly fast", [Keys("RO")], summary="Count a set's members.")
def scard(client: Client, args: list[bytes]) -> None:
    client.reply.integer(set_or_empty(client.db, args[1]).length())


@family.command(
    "sismember key member", 3, "readonly fast", [Keys("RO")], summary="Whether a set has a member."
)
def sismember(client: Client, args: list[bytes]) -> None:
    client.reply.flag(args[2] in set_or_empty(client.db, args[1]).members)


@family.command(
    "smismember key member ...",
    -3,
    "readonly fast",
    [Keys("RO access")],
    summary="Whether a set has each of several members.",
)
def smismember(client: Client, args: list[bytes]) -> None:
    members = set_or_empty(client.db, args[1]).members
    client.reply.array(len(args) - 2)
    for position in range(2, len(args)):
        client.reply.flag(args[position] in members)


@family.command(
    "smembers key",
    2,
    "readonly nondeterministic_output_order",
    [Keys("RO access")],
    summary="List a set's members.",
)
def smembers(client: Client, args: list[bytes]) -> None:
    reply_with_set(client, set_or_empty(client.db, args[1]).names())


@family.command(
    "srandmember key [count]",
    -2,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="Draw random members. A negative count allows repeats.",
)
def srandmember(client: Client, args: list[bytes]) -> None:
    draw_members(client, args, Set, b"")


@family.command(
    "sscan key cursor [MATCH pattern] [COUNT count]",
    -3,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="Go through a set's members, a few at a time.",
)
def sscan(client: Client, args: list[bytes]) -> None:
    scan_members(client, args, Set, False)


def _new_set(db: Database, key: bytes) -> Set:
    members = Set(())
    db.put(key, members)
    return members
