"""DUMP and RESTORE: one value in the form that Redis reads and writes."""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.keys import put_as_new
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.rdb.writer import COMPRESSION
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, format_int

family: Final = Family("generic")

_RESTORE_SYNTAX: Final = (
    "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ integer]"
)
_UNSTATED: Final = -1
# Five years: a longer idle time could wrap around in a key's LRU stamp.
_LONGEST_IDLE_SECONDS: Final = 5 * 365 * 86400


class _RestoreOptions:
    def __init__(self, args: list[bytes]) -> None:
        self.replace = False
        self.is_absolute = False
        self.idle_seconds = _UNSTATED
        self.frequency = _UNSTATED
        position = 4
        while position < len(args):
            option = args[position].lower()
            position += 1
            if option == b"replace":
                self.replace = True
            elif option == b"absttl":
                self.is_absolute = True
            elif position < len(args):
                self._read_usage(option, args[position])
                position += 1
            else:
                raise syntax_error()

    def _read_usage(self, option: bytes, arg: bytes) -> None:
        if option == b"idletime" and self.frequency == _UNSTATED:
            self.idle_seconds = as_int(arg)
            if self.idle_seconds < 0:
                raise CommandError("ERR Invalid IDLETIME value, must be >= 0")
        elif option == b"freq" and self.idle_seconds == _UNSTATED:
            self.frequency = as_int(arg)
            if not 0 <= self.frequency <= 255:
                raise CommandError("ERR Invalid FREQ value, must be >= 0 and <= 255")
        else:
            raise syntax_error()

    def stamp(self, db: Database, key: bytes) -> None:
        usage, now = db.space.usage, db.space.now
        if usage.by_frequency and self.frequency != _UNSTATED:
            db.set_stamp(key, usage.with_frequency(self.frequency, now))
        elif not usage.by_frequency and self.idle_seconds != _UNSTATED:
            idle_ms = min(self.idle_seconds, _LONGEST_IDLE_SECONDS) * 1000
            db.set_stamp(key, usage.with_idle_time(idle_ms, now))


@family.command(
    "dump key",
    2,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="A key's value as a payload for RESTORE, here or in Redis.",
)
def dump(client: Client, args: list[bytes]) -> None:
    value = client.db.get(args[1])
    if value is None:
        client.reply.null()
        return
    client.reply.bulk(dump_value(value, client.engine.config[COMPRESSION]))


@family.command(
    f"restore {_RESTORE_SYNTAX}",
    -4,
    "write denyoom @dangerous",
    [Keys("OW update")],
    summary="Create a key from a payload that DUMP gave, here or in Redis or Valkey.",
)
@Family("server").command(
    f"restore-asking {_RESTORE_SYNTAX}",
    -4,
    "write denyoom asking @keyspace @dangerous",
    [Keys("OW update")],
    summary="RESTORE as MIGRATE sends it.",
)
def restore(client: Client, args: list[bytes]) -> None:
    db, key, payload = client.db, args[1], args[3]
    options = _RestoreOptions(args)
    if not options.replace and db.contains(key):
        raise CommandError("BUSYKEY Target key name already exists.")
    deadline = _as_deadline(args[2], 0 if options.is_absolute else db.space.now)
    # A logged value must replay even if the limit was lowered since.
    value = restore_value(payload, INT64_MAX if db.space.replaying else client.engine.bulk_limit)
    if deadline and db.space.has_passed(deadline):
        if db.delete(key):
            client.log([b"DEL", key])
    else:
        replaced = put_as_new(db, key, value, deadline)
        db.changed(key, events.GENERIC, b"restore")
        db.notify_overwritten(key, replaced, value)
        options.stamp(db, key)
        client.log([b"RESTORE", key, format_int(deadline), payload, b"ABSTTL"] + args[4:])
    client.reply.ok()


def _as_deadline(arg: bytes, origin: int) -> int:
    milliseconds = as_int(arg)
    if milliseconds < 0:
        raise CommandError("ERR Invalid TTL value, must be >= 0")
    if milliseconds + origin > INT64_MAX:
        raise CommandError("ERR invalid expire time in 'restore' command")
    return milliseconds + origin if milliseconds else 0
