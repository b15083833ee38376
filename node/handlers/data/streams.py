"""Adding and listing a stream's entries."""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.data.stream_forms import (
    BATCH,
    Items,
    as_id,
    as_range_end,
    as_range_start,
    family,
    misuse,
    required_stream,
)
from slotwise.node.handlers.data.stream_producers import Idempotence, apply_default_limits
from slotwise.node.handlers.data.stream_removal import POLICY_SYNTAX, TRIM_SYNTAX, Trim
from slotwise.node.store import events
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, MAX_PART, format_id
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

_READ: Final = [Keys("RO access")]
_UPDATE: Final = [Keys("RW update")]


class _AddRequest:
    def __init__(self, args: list[bytes]) -> None:
        self.creates = True
        self.trim = Trim()
        self.idempotence: Idempotence | None = None
        position = 2
        while position < len(args) and args[position] != b"*":
            taken = self._read_option(args, position)
            if taken == 0:
                break
            position += taken
        self.id = args[position] if position < len(args) else b"*"
        self.lowest_id = _wanted_id(self.id)
        self.fields = args[position + 1 :]
        self._check()

    def _check(self) -> None:
        if self.idempotence is not None and self.id != b"*":
            raise misuse("IDMP/IDMPAUTO can be used only with auto-generated IDs")
        self.trim.check(False)
        if len(self.fields) == 0 or len(self.fields) % 2:
            raise wrong_arity("xadd")
        if self.lowest_id == 0 and not self.id.endswith(b"*"):
            raise CommandError("ERR The ID specified in XADD must be greater than 0-0")

    def _read_option(self, args: list[bytes], position: int) -> int:
        """Returns how many arguments the option has; 0 if it is none."""
        option = args[position].lower()
        if option == b"nomkstream":
            self.creates = False
            return 1
        width = 3 if option == b"idmp" else 2 if option == b"idmpauto" else 0
        if width == 0 or position + width > len(args):
            return self.trim.read(option, args, position)
        if self.idempotence is not None:
            raise misuse("IDMP/IDMPAUTO specified multiple times")
        name = args[position + 2] if option == b"idmp" else None
        self.idempotence = Idempotence(args[position + 1], name)
        return width


@family.command(
    f"xadd key [NOMKSTREAM] {POLICY_SYNTAX} [IDMPAUTO producer | IDMP producer idempotent-id] "
    f"[{TRIM_SYNTAX}] <* | id> <field value> ...",
    -5,
    "write denyoom fast nondeterministic_output",
    _UPDATE,
    summary="Add an entry to a stream, and optionally trim it.",
)
def xadd(client: Client, args: list[bytes]) -> None:
    db, key, request = client.db, args[1], _AddRequest(args)
    fields, idempotence = request.fields, request.idempotence
    stream = db.find(key, Stream)
    is_new = stream is None
    if stream is None:
        if not request.creates:
            client.reply.null()
            return
        stream = Stream()
        db.put(key, stream)
    if idempotence is not None:
        earlier = idempotence.earlier_entry(client, key, stream, fields)
        if earlier is not None:
            client.reply.bulk(format_id(earlier))
            return
    entry_id = _next_id(stream.last_id, request.lowest_id, request.id, db.space.now)
    limits = node_of(client).block_limits
    stream.append(entry_id, fields, limits.entries, limits.size)
    db.changed(key, events.STREAM, b"xadd")
    spelled = format_id(entry_id)
    client.log([b"XADD", key, spelled] + fields)
    if is_new:
        apply_default_limits(client, key, stream)
    if idempotence is not None:
        idempotence.record(client, key, stream, entry_id)
    if request.trim.is_wanted:
        exact = request.trim.apply(client, stream)
        if len(exact) > 0:
            db.notify(key, events.STREAM, b"xtrim")
            client.log([b"XTRIM", key] + exact)
    client.reply.bulk(spelled)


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
    stream = required_stream(client, args[1])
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


def _too_small(subject: str, bound: str) -> CommandError:
    return CommandError(f"ERR The {subject} specified in XSETID is smaller than {bound}")
