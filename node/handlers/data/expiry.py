"""The EXPIRE and TTL families, and PERSIST."""

from typing import Final

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, Handler
from slotwise.node.engine.client import Client
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import fits_int64, format_int

family: Final = Family("generic")


def expire_at(client: Client, key: bytes, deadline: int) -> None:
    """Give a key its deadline, or delete it if that has passed, and log which."""
    db = client.db
    if not db.space.has_passed(deadline):
        db.set_deadline(key, deadline)
        db.changed(key, events.GENERIC, b"expire")
        client.log([b"PEXPIREAT", key, format_int(deadline)])
    elif db.delete(key):
        client.log([b"DEL", key])


def persist(db: Database, key: bytes) -> bool:
    if db.deadline(key) == 0:
        return False
    db.set_deadline(key, 0)
    db.changed(key, events.GENERIC, b"persist")
    return True


def condition_allows(condition: bytes, current: int, wanted: int) -> bool:
    """NX, XX, GT or LT in lower case. No deadline, a `current` of 0, is later than any."""
    if condition == b"nx" or condition == b"xx":
        return (current == 0) == (condition == b"nx")
    if condition == b"gt":
        return current != 0 and wanted > current
    return current == 0 or wanted < current


def _read_conditions(args: list[bytes]) -> list[bytes]:
    conditions = [arg.lower() for arg in args[3:]]
    for position, condition in enumerate(conditions):
        if condition not in (b"nx", b"xx", b"gt", b"lt"):
            raise CommandError(f"ERR Unsupported option {text(args[3 + position])}")
    if b"nx" in conditions and len(set(conditions)) > 1:
        raise CommandError("ERR NX and XX, GT or LT options at the same time are not compatible")
    if b"gt" in conditions and b"lt" in conditions:
        raise CommandError("ERR GT and LT options at the same time are not compatible")
    return conditions


def _setter(name: str, unit_ms: int, relative: bool) -> Handler:
    def expire(client: Client, args: list[bytes]) -> None:
        db, key = client.db, args[1]
        conditions = _read_conditions(args)
        amount = as_int(args[2]) * unit_ms
        deadline = amount + int(db.space.now) if relative else amount
        if not (fits_int64(amount) and fits_int64(deadline)):
            raise CommandError(f"ERR invalid expire time in '{name}' command")
        allowed = db.get(key) is not None
        for condition in conditions:
            allowed = allowed and condition_allows(condition, db.deadline(key), deadline)
        if allowed:
            expire_at(client, key, deadline)
        client.reply.flag(allowed)

    return expire


def _getter(unit_ms: int, relative: bool) -> Handler:
    def ttl(client: Client, args: list[bytes]) -> None:
        db, key = client.db, args[1]
        if not db.exists(key):
            client.reply.integer(-2)
            return
        deadline = int(db.deadline(key))
        amount = max(0, deadline - int(db.space.now)) if relative else deadline
        client.reply.integer((amount + unit_ms // 2) // unit_ms if deadline else -1)

    return ttl


def _declare(setter: str, getter: str, unit: str, relative: bool) -> None:
    unit_ms = 1000 if unit == "seconds" else 1
    argument, meaning = (unit, f"{unit} from now") if relative else (f"unix-{unit}", f"Unix {unit}")
    family.command(
        f"{setter} key {argument} [NX | XX | GT | LT]",
        -3,
        "write fast",
        [Keys("RW update")],
        summary=f"Set when a key expires, in {meaning}.",
    )(_setter(setter, unit_ms, relative))
    family.command(
        f"{getter} key",
        2,
        "readonly fast nondeterministic_output" if relative else "readonly fast",
        [Keys("RO access")],
        summary=f"When a key expires, in {meaning}.",
    )(_getter(unit_ms, relative))


_declare("expire", "ttl", "seconds", True)
_declare("pexpire", "pttl", "milliseconds", True)
_declare("expireat", "expiretime", "seconds", False)
_declare("pexpireat", "pexpiretime", "milliseconds", False)


@family.command(
    "persist key", 2, "write fast", [Keys("RW update")], summary="Remove a key's expiry."
)
def persist_command(client: Client, args: list[bytes]) -> None:
    client.reply.flag(persist(client.db, args[1]))
