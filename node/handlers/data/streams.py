"""Adding, removing and listing a stream's entries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.stream_forms import (
    BATCH,
    Items,
    as_id,
    as_range_end,
    as_range_start,
)
from slotwise.node.store import events
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, MAX_PART, format_id
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, format_int

if TYPE_CHECKING:
    pass

from slotwise.node.engine.block_limits import BlockLimits
from slotwise.node.handlers.context import node_of

family: Final = Family("stream")


_TRIM: Final = "<MAXLEN [= | ~] count | MINID [= | ~] id> [LIMIT count]"
_PAST_ALL: Final = 2**128
_READ: Final = [Keys("RO access")]
_UPDATE: Final = [Keys("RW update")]
_DELETE: Final = [Keys("RW delete")]


class _TrimOptions:
    """Those of XADD and XTRIM."""

    def __init__(self, args: list[bytes], adding: bool) -> None:
        self.creates = True
        self.trims = False
        self._keep = 0
        self._below = _PAST_ALL
        self._roughly = False
        self._limit = -1
        position = 2
        while position < len(args) and args[position] != b"*":
            taken = self._read(args, position, adding)
            if taken == 0:
                break
            position += taken
        # Where the options end.
        self.end = position

    def check(self, adding: bool) -> None:
        if self._limit > 0 and not self.trims:
            raise _misuse("LIMIT cannot be used without specifying a trimming strategy")
        if not adding and not self.trims:
            raise _misuse("XTRIM must be called with a trimming strategy")
        if self._limit >= 0 and not self._roughly:
            raise _misuse("LIMIT cannot be used without the special ~ option")

    def trim(self, stream: Stream, limits: BlockLimits) -> int:
        limit = self._limit
        if limit < 0 and self._roughly:
            limit = min(100 * int(limits.entries) or 10_000, 1_000_000)
        return stream.trim(self._keep, self._below, self._roughly, limit if limit > 0 else MAX_ID)

    def _read(self, args: list[bytes], position: int, adding: bool) -> int:
        """Returns how many arguments the option has; 0 if it is none."""
        option = args[position].lower()
        if adding and option == b"nomkstream":
            self.creates = False
            return 1
        if position + 1 == len(args):
            return 0
        if option == b"limit":
            self._limit = _as_size(args[position + 1], "LIMIT")
            return 2
        if option != b"maxlen" and option != b"minid":
            return 0
        if self.trims:
            raise _misuse("MAXLEN and MINID options at the same time are not compatible")
        self.trims = True
        sign = args[position + 1]
        signed = position + 2 < len(args) and (sign == b"~" or sign == b"=")
        self._roughly = signed and sign == b"~"
        threshold = args[position + 2] if signed else sign
        if option == b"maxlen":
            self._keep = _as_size(threshold, "MAXLEN")
        else:
            self._below = as_id(threshold)
        return 3 if signed else 2


@family.command(
    f"xadd key [NOMKSTREAM] [{_TRIM}] <* | id> <field value> ...",
    -5,
    "write denyoom fast nondeterministic_output",
    _UPDATE,
    summary="Add an entry to a stream, and optionally trim it.",
)
def xadd(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    options = _TrimOptions(args, True)
    wanted = _wanted_id(args[options.end] if options.end < len(args) else b"*")
    options.check(True)
    fields = args[options.end + 1 :]
    if len(fields) == 0 or len(fields) % 2:
        raise wrong_arity("xadd")
    if wanted == 0 and not args[options.end].endswith(b"*"):
        raise CommandError("ERR The ID specified in XADD must be greater than 0-0")
    stream = db.find(key, Stream)
    if stream is None:
        if not options.creates:
            client.reply.null()
            return
        stream = Stream()
        db.put(key, stream)
    entry_id = _next_id(stream.last_id, wanted, args[options.end], db.space.now)
    limits = node_of(client).block_limits
    stream.append(entry_id, fields, limits.entries, limits.size)
    db.changed(key, events.STREAM, b"xadd")
    spelled = format_id(entry_id)
    if options.trims and options.trim(stream, limits) > 0:
        db.notify(key, events.STREAM, b"xtrim")
        client.log([b"XADD", key, b"MAXLEN", format_int(stream.count), spelled] + fields)
    else:
        client.log([b"XADD", key, spelled] + fields)
    client.reply.bulk(spelled)


@family.command(
    f"xtrim key {_TRIM}",
    -4,
    "write nondeterministic_output",
    _DELETE,
    summary="Remove a stream's oldest entries.",
)
def xtrim(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[1]
    options = _TrimOptions(args, False)
    if options.end < len(args):
        raise syntax_error()
    options.check(False)
    stream = db.find(key, Stream)
    removed = 0 if stream is None else options.trim(stream, node_of(client).block_limits)
    if stream is not None and removed > 0:
        db.changed(key, events.STREAM, b"xtrim")
        # A replica's blocks may end elsewhere, so an approximate trim is logged as exact.
        client.log([b"XTRIM", key, b"MAXLEN", format_int(stream.count)])
    client.reply.integer(removed)


@family.command("xdel key id ...", -3, "write fast", _DELETE, summary="Remove stream entries.")
def xdel(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    removed = 0
    if stream is not None:
        for entry_id in [as_id(arg) for arg in args[2:]]:
            removed += stream.delete(entry_id)
    if removed > 0:
        client.db.changed(args[1], events.STREAM, b"xdel")
    client.reply.integer(removed)


@family.command("xlen key", 2, "readonly fast", [Keys("RO")], summary="Count a stream's entries.")
def xlen(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    client.reply.integer(0 if stream is None else stream.count)


@family.command(
    "xrange key start-id end-id [COUNT count]",
    -4,
    "readonly",
    _READ,
    summary="List the entries between two ids.",
)
def xrange(client: Client, args: list[bytes]) -> None:
    _range(client, args, as_range_start(args[2]), as_range_end(args[3]), False)


@family.command(
    "xrevrange key end-id start-id [COUNT count]",
    -4,
    "readonly",
    _READ,
    summary="List the entries between two ids, newest first.",
)
def xrevrange(client: Client, args: list[bytes]) -> None:
    _range(client, args, as_range_start(args[3]), as_range_end(args[2]), True)


@family.command(
    "xsetid key id [ENTRIESADDED count] [MAXDELETEDID id]",
    -3,
    "write denyoom fast",
    _UPDATE,
    summary="Set a stream's last id and counters.",
)
def xsetid(client: Client, args: list[bytes]) -> None:
    last_id = as_id(args[2])
    added, deleted_id = _counters(args, last_id)
    stream = client.db.find(args[1], Stream)
    if stream is None:
        raise CommandError("ERR no such key")
    if last_id < stream.max_deleted_id:
        raise _too_small("ID", "current max_deleted_entry_id")
    if stream.between(last_id + 1, MAX_ID, 1):
        raise _too_small("ID", "the target stream top item")
    if 0 <= added < stream.count:
        raise _too_small("entries_added", "the target stream length")
    added = stream.entries_added if added < 0 else added
    stream.set_counters(last_id, added, deleted_id or stream.max_deleted_id)
    announce(client, args[1], b"xsetid")
    client.reply.ok()


def announce(client: Client, key: bytes, event: bytes) -> None:
    """`db.changed` for bookkeeping, which in Redis trips neither WATCH nor client tracking."""
    client.db.space.changes += 1
    client.db.notify(key, events.STREAM, event)


def collect(
    client: Client, stream: Stream, low: int, high: int, limit: int, reverse: bool = False
) -> Items:
    items = Items(client)
    while items.count < limit:
        wanted = min(limit - items.count, BATCH)
        if reverse:
            entries = stream.between_reversed(low, high, wanted)
        else:
            entries = stream.between(low, high, wanted)
        items.add_entries(entries)
        if len(entries) < BATCH:
            break
        if reverse:
            high = entries[-1].id() - 1
        else:
            low = entries[-1].id() + 1
    return items


def _range(client: Client, args: list[bytes], low: int, high: int, reverse: bool) -> None:
    limit = INT64_MAX
    for position in range(4, len(args), 2):
        if args[position].lower() != b"count" or position + 1 == len(args):
            raise syntax_error()
        limit = as_int(args[position + 1])
    stream = client.db.find(args[1], Stream)
    if stream is None:
        client.reply.array(0)
    elif limit <= 0:
        client.reply.null_array()
    else:
        collect(client, stream, low, high, limit, reverse).finish()


def _wanted_id(arg: bytes) -> int:
    """The lowest id that the argument allows."""
    if arg == b"*":
        return 0
    return as_id(arg[:-1] + b"0" if arg.endswith(b"-*") else arg)


def _next_id(last_id: int, wanted: int, arg: bytes, now: int) -> int:
    if last_id == MAX_ID:
        raise CommandError(
            "ERR The stream has exhausted the last possible ID, unable to add more items"
        )
    if arg == b"*":
        return max(now << 64, last_id + 1)
    if wanted > last_id:
        return wanted
    if arg.endswith(b"*") and last_id < wanted + MAX_PART:
        return last_id + 1
    raise CommandError(
        "ERR The ID specified in XADD is equal or smaller than the target stream top item"
    )


def _counters(args: list[bytes], last_id: int) -> tuple[int, int]:
    """XSETID's count of added entries, or -1, and its greatest deleted id, or 0."""
    added, deleted_id = -1, 0
    for position in range(3, len(args), 2):
        option = args[position].lower() if position + 1 < len(args) else b""
        if option == b"entriesadded":
            added = as_int(args[position + 1])
            if added < 0:
                raise CommandError("ERR entries_added must be positive")
        elif option == b"maxdeletedid":
            deleted_id = as_id(args[position + 1])
            if last_id < deleted_id:
                raise _too_small("ID", "the provided max_deleted_entry_id")
        else:
            raise syntax_error()
    return added, deleted_id


def _as_size(arg: bytes, option: str) -> int:
    size = as_int(arg)
    if size < 0:
        raise CommandError(f"ERR The {option} argument must be >= 0.")
    return size


def _misuse(reason: str) -> CommandError:
    return CommandError(f"ERR syntax error, {reason}")


def _too_small(subject: str, bound: str) -> CommandError:
    return CommandError(f"ERR The {subject} specified in XSETID is smaller than {bound}")
