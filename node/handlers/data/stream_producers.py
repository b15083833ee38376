"""Idempotent producers: XADD's IDMP and IDMPAUTO, XIDMPRECORD and XCFGSET.

A stream takes its limits from the settings when it is created. During replay it takes the built-in
defaults instead, and other limits follow in the log as an XCFGSET. Expired ids are logged as
`XCFGSET key EXPIRE unix-milliseconds count`, which is accepted only during replay.
"""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.stream_forms import as_id, family, misuse, required_stream
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import format_id
from slotwise.node.store.stream_producers import (
    DEFAULT_CAPACITY,
    DEFAULT_DURATION,
    MAX_CAPACITY,
    MAX_DURATION,
    content_hash,
)
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import format_int

DURATION: Final = Setting(
    "stream-idmp-duration",
    Integer(1, MAX_DURATION),
    str(DEFAULT_DURATION),
    "For how many seconds a new stream remembers an id of `XADD IDMP`.",
)
CAPACITY: Final = Setting(
    "stream-idmp-maxsize",
    Integer(1, MAX_CAPACITY),
    str(DEFAULT_CAPACITY),
    "How many ids of `XADD IDMP` a new stream remembers for each producer.",
)

_UPDATE: Final = [Keys("RW update")]


class Idempotence:
    """XADD's option, from the words after it. IDMPAUTO has no `name`."""

    def __init__(self, producer: bytes, name: bytes | None) -> None:
        if len(producer) == 0:
            option = "IDMPAUTO" if name is None else "IDMP"
            raise misuse(f"{option} requires a non-empty producer ID")
        if name is not None and len(name) == 0:
            raise misuse("IDMP requires a non-empty idempotent ID")
        self._producer = producer
        self._name = name or b""

    def earlier_entry(
        self, client: Client, key: bytes, stream: Stream, fields: list[bytes]
    ) -> int | None:
        """If the request is a repeat, count that and return the entry that the first one added."""
        self._name = self._name or content_hash(fields)
        producers = stream.producers
        entry_id = producers.entry_of(self._producer, self._name)
        if entry_id is not None:
            producers.set_counters(stream, producers.added, producers.duplicates + 1)
            client.db.space.changes += 1
            client.log([b"XADD", key, b"IDMP", self._producer, self._name, b"*"] + fields)
        return entry_id

    def record(self, client: Client, key: bytes, stream: Stream, entry_id: int) -> None:
        """Call after `earlier_entry` has found none."""
        _record(client, key, stream, self._producer, self._name, entry_id)


def apply_default_limits(client: Client, key: bytes, stream: Stream) -> None:
    """For a new stream, once the command that created it is logged."""
    if not client.db.space.replaying:
        config = client.engine.config
        _set_limits(client, key, stream, config[DURATION], config[CAPACITY])


@family.command(
    "xidmprecord key producer idempotent-id id",
    5,
    "write denyoom fast",
    _UPDATE,
    summary="Remember an entry as if XADD IDMP had added it.",
)
def xidmprecord(client: Client, args: list[bytes]) -> None:
    key, producer, name, entry_id = args[1], args[2], args[3], as_id(args[4])
    if len(producer) == 0:
        raise CommandError("ERR producer ID must be non-empty")
    if len(name) == 0:
        raise CommandError("ERR idempotent ID must be non-empty")
    stream = required_stream(client, key)
    if stream.entry(entry_id) is None:
        raise CommandError("ERR No such message in stream")
    known = stream.producers.entry_of(producer, name)
    if known is None:
        _record(client, key, stream, producer, name, entry_id)
    elif known != entry_id:
        raise CommandError("ERR IID already exists for this producer with a different stream ID")
    client.reply.ok()


@family.command(
    "xcfgset key [IDMP-DURATION duration] [IDMP-MAXSIZE size]",
    -2,
    "write fast",
    _UPDATE,
    summary="Set a stream's limits for XADD IDMP. A change forgets the ids that it remembers.",
)
def xcfgset(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    stream = required_stream(client, key)
    old = stream.producers
    if db.space.replaying and len(args) == 5 and args[2] == b"EXPIRE":
        stream.expire_ids(db, key, as_int(args[3]), as_int(args[4]))
    else:
        duration, capacity = _read_limits(args)
        _set_limits(client, key, stream, duration or old.duration, capacity or old.capacity)
    client.reply.ok()


def _record(
    client: Client, key: bytes, stream: Stream, producer: bytes, name: bytes, entry_id: int
) -> None:
    stream.record_id(producer, name, entry_id)
    _log_change(client, stream, [b"XIDMPRECORD", key, producer, name, format_id(entry_id)])


def _set_limits(client: Client, key: bytes, stream: Stream, duration: int, capacity: int) -> None:
    old = stream.producers
    if duration != old.duration or capacity != old.capacity:
        stream.reset_producers(duration, capacity)
        limits = [b"IDMP-DURATION", format_int(duration), b"IDMP-MAXSIZE", format_int(capacity)]
        _log_change(client, stream, [b"XCFGSET", key] + limits)


def _log_change(client: Client, stream: Stream, effect: list[bytes]) -> None:
    client.db.table.set_member_deadline(effect[1], stream.next_member_expiry())
    client.db.space.changes += 1
    client.log(effect)


def _read_limits(args: list[bytes]) -> tuple[int, int]:
    """The duration and the capacity; 0 for one that is not given."""
    duration, capacity = 0, 0
    if len(args) == 2:
        raise CommandError("ERR At least one parameter must be specified")
    for position in range(2, len(args), 2):
        option = args[position].lower() if position + 1 < len(args) else b""
        if option == b"idmp-duration":
            duration = _as_limit(args[position + 1], duration, "DURATION", MAX_DURATION, "seconds")
        elif option == b"idmp-maxsize":
            capacity = _as_limit(args[position + 1], capacity, "MAXSIZE", MAX_CAPACITY, "entries")
        else:
            raise syntax_error()
    return duration, capacity


def _as_limit(arg: bytes, earlier: int, name: str, highest: int, unit: str) -> int:
    if earlier:
        raise CommandError(f"ERR IDMP-{name} specified multiple times")
    limit = as_int(arg)
    if not 1 <= limit <= highest:
        raise CommandError(f"ERR IDMP-{name} must be between 1 and {highest} {unit}")
    return limit
