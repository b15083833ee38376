"""The expiry of single members of a hash, set or sorted set."""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, Handler
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.expiry import condition_allows
from slotwise.node.store.collection import Collection
from slotwise.node.store.database import WRONG_TYPE, Database
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int

family: Final = Family("generic")

# What a command reports for each member.
ABSENT: Final = -2
NO_DEADLINE: Final = -1
REFUSED: Final = 0
CHANGED: Final = 1
REMOVED: Final = 2

# Redis loads no later deadline for a hash field.
_LATEST: Final = 2**46 - 1


def checked_deadline(deadline: int, command: str) -> int:
    if deadline > _LATEST:
        raise CommandError(f"ERR invalid expire time in '{command}' command")
    return max(deadline, 0)


def expire_member(
    db: Database, collection: Collection, name: bytes, deadline: int, condition: bytes = b""
) -> int:
    if not collection.has(name):
        return ABSENT
    if len(condition) > 0 and not condition_allows(condition, collection.deadline(name), deadline):
        return REFUSED
    if db.space.has_passed(deadline):
        collection.remove(name)
        return REMOVED
    collection.set_deadline(name, deadline)
    return CHANGED


def announce_removal(
    client: Client, key: bytes, collection: Collection, names: list[bytes]
) -> None:
    command = collection.removal_command()
    client.log([command, key] + names)
    client.db.edited(key, collection, command.lower(), names)


def persist_member(collection: Collection | None, name: bytes) -> int:
    if collection is None or not collection.has(name):
        return ABSENT
    if collection.deadline(name) == 0:
        return NO_DEADLINE
    collection.set_deadline(name, 0)
    return CHANGED


def time_of(
    db: Database, collection: Collection | None, name: bytes, unit_ms: int, relative: bool
) -> int:
    """When a member expires, rounded up."""
    if collection is None or not collection.has(name):
        return ABSENT
    deadline, now = int(collection.deadline(name)), int(db.space.now)
    if deadline == 0:
        return NO_DEADLINE
    if deadline <= now:
        return ABSENT
    return ((deadline - now if relative else deadline) + unit_ms - 1) // unit_ms


def _find(db: Database, key: bytes) -> Collection | None:
    value = db.get(key)
    if value is None or isinstance(value, Collection):
        return value
    raise CommandError(WRONG_TYPE)


def _expire_at(client: Client, key: bytes, name: bytes, deadline: int) -> None:
    db = client.db
    collection = _find(db, key)
    if collection is None:
        client.reply.flag(False)
        return
    outcome = expire_member(db, collection, name, deadline)
    if outcome == REMOVED:
        announce_removal(client, key, collection, [name])
    elif outcome == CHANGED:
        client.log([b"PEXPIREMEMBERAT", key, name, format_int(deadline)])
        db.edited(key, collection, collection.event(b"expire"), [name])
    client.reply.flag(outcome != ABSENT)


@family.command(
    "expiremember key member integer [S | MS]",
    -4,
    "write fast",
    [Keys("RW update")],
    summary="Expire one member of a set, sorted set or hash after some seconds or milliseconds.",
)
def expiremember(client: Client, args: list[bytes]) -> None:
    unit = args[4].lower() if len(args) > 4 else b"s"
    if len(args) > 5 or unit not in (b"s", b"ms"):
        raise syntax_error()
    deadline = int(client.db.space.now) + as_int(args[3]) * (1000 if unit == b"s" else 1)
    _expire_at(client, args[1], args[2], checked_deadline(deadline, "expiremember"))


@family.command(
    "persistmember key member",
    3,
    "write fast",
    [Keys("RW update")],
    summary="Remove the expiry of one member of a set, sorted set or hash.",
)
def persistmember(client: Client, args: list[bytes]) -> None:
    collection = _find(client.db, args[1])
    changed = persist_member(collection, args[2]) == CHANGED
    if collection is not None and changed:
        client.db.edited(args[1], collection, collection.event(b"persist"), [args[2]])
    client.reply.flag(changed)


def _setter(name: str, unit_ms: int) -> Handler:
    def expire_at(client: Client, args: list[bytes]) -> None:
        _expire_at(client, args[1], args[2], checked_deadline(as_int(args[3]) * unit_ms, name))

    return expire_at


def _getter(unit_ms: int, relative: bool) -> Handler:
    def ttl(client: Client, args: list[bytes]) -> None:
        db = client.db
        client.reply.integer(time_of(db, _find(db, args[1]), args[2], unit_ms, relative))

    return ttl


def _declare(prefix: str, unit: str, unit_ms: int) -> None:
    family.command(
        f"{prefix}expirememberat key member unix-{unit}",
        4,
        "write fast",
        [Keys("RW update")],
        summary=f"Set when one member expires, in Unix {unit}.",
    )(_setter(f"{prefix}expirememberat", unit_ms))
    family.command(
        f"{prefix}ttlmember key member",
        3,
        "readonly fast nondeterministic_output",
        [Keys("RO access")],
        summary=f"When one member expires, in {unit} from now.",
    )(_getter(unit_ms, True))
    family.command(
        f"{prefix}expiretimemember key member",
        3,
        "readonly fast",
        [Keys("RO access")],
        summary=f"When one member expires, in Unix {unit}.",
    )(_getter(unit_ms, False))


_declare("", "seconds", 1000)
_declare("p", "milliseconds", 1)
