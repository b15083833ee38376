"""What all the stream commands share: their family, and the forms of ids and entries."""

import re
from typing import Final

from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, MAX_PART, StreamEntry, spell_id
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import parse_int
from slotwise.node.wire.reply import Reply

family: Final = Family("stream")

# Entries are unpacked this many at a time, however many a reply holds.
BATCH: Final = 512

_LONGEST_ID: Final = 127
_LOOSE_NUMBER: Final = re.compile(rb"\s*([+-]?\d+)")


def misuse(reason: str) -> CommandError:
    return CommandError(f"ERR syntax error, {reason}")


def required_stream(client: Client, key: bytes) -> Stream:
    stream = client.db.find(key, Stream)
    if stream is None:
        raise CommandError("ERR no such key")
    return stream


def parse_id(arg: bytes, default_sequence: int = 0) -> int | None:
    if len(arg) > _LONGEST_ID:
        return None
    dash = arg.find(b"-")
    milliseconds = _parse_part(arg if dash < 0 else arg[:dash])
    sequence = default_sequence if dash < 0 else _parse_part(arg[dash + 1 :])
    return None if milliseconds < 0 or sequence < 0 else milliseconds << 64 | sequence


def as_id(arg: bytes, default_sequence: int = 0) -> int:
    entry_id = parse_id(arg, default_sequence)
    if entry_id is None:
        raise CommandError("ERR Invalid stream ID specified as stream command argument")
    return entry_id


def as_id_or_extreme(arg: bytes, default_sequence: int = 0) -> int:
    if arg == b"-":
        return 0
    return MAX_ID if arg == b"+" else as_id(arg, default_sequence)


def as_range_start(arg: bytes) -> int:
    if not arg.startswith(b"("):
        return as_id_or_extreme(arg)
    start = as_id(arg[1:]) + 1
    if start > MAX_ID:
        raise CommandError("ERR invalid start ID for the interval")
    return start


def as_range_end(arg: bytes) -> int:
    if not arg.startswith(b"("):
        return as_id_or_extreme(arg, MAX_PART)
    end = as_id(arg[1:], MAX_PART) - 1
    if end < 0:
        raise CommandError("ERR invalid end ID for the interval")
    return end


def write_entry(reply: Reply, entry: StreamEntry, extra: int = 0) -> None:
    """The caller adds the `extra` items."""
    reply.array(2 + extra)
    reply.bulk(spell_id(entry.milliseconds, entry.sequence))
    reply.bulks(entry.fields)


class Items:
    """An array reply whose length is known only once it is written."""

    def __init__(self, client: Client) -> None:
        outer = client.reply
        self._client = client
        self.count = 0
        self.reply = Reply()
        self.reply.resp3 = outer.resp3
        self.reply.limit = outer.limit - outer.size()

    def add_entries(self, entries: list[StreamEntry]) -> None:
        for entry in entries:
            write_entry(self.reply, entry)
        self.count += len(entries)

    def finish(self) -> None:
        outer = self._client.reply
        outer.array(self.count)
        outer.raw(self.reply.take())
        if self.reply.overflowed:
            outer.overflowed = True


def _parse_part(digits: bytes) -> int:
    """Negative if it is invalid. Redis falls back on C's strtoull, which is lenient."""
    number = parse_int(digits)
    if number is not None:
        return number
    match = _LOOSE_NUMBER.fullmatch(digits)
    if match is None or abs(int(match[1])) > MAX_PART:
        return -1
    return int(match[1]) & MAX_PART
