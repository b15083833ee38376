"""XREAD and XREADGROUP."""

from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import KeySpec
from slotwise.node.commands.routing import Span
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.stream_claims import find_group, touch_consumer
from slotwise.node.handlers.data.stream_forms import BATCH, Items, as_id, family, write_entry
from slotwise.node.handlers.data.stream_idle import (
    add_with_history,
    claim_idle,
    oldest_deliveries,
    wake_when_idle,
)
from slotwise.node.handlers.data.streams import collect
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, StreamEntry, format_id
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Delivery, Group
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import INT64_MAX, format_int

_NO_BLOCK: Final = -1
_NO_CLAIM: Final = -1
# What `>` stands for: entries that the group has not been given yet.
_UNDELIVERED: Final = MAX_ID
# Every new entry wakes all of a group's waiting consumers. Those that get nothing note that they
# were seen, which is a logged write, only this often.
_WAITING_SEEN_MILLISECONDS: Final = 1000
_OPTION_WIDTHS: Final = {b"block": 2, b"claim": 2, b"count": 2, b"group": 3, b"noack": 1, b"at": 2}


class _StreamKeys(KeySpec):
    """The first half of what follows STREAMS, a word that may also name a group or consumer."""

    def __init__(self, search_from: int) -> None:
        super().__init__("RO access")
        self._search_from = search_from

    def positions(self, args: list[bytes]) -> list[int]:
        position = 1
        while position < len(args) and args[position].lower() in _OPTION_WIDTHS:
            position += _OPTION_WIDTHS[args[position].lower()]
        count = len(args) - position - 1
        if count <= 0 or count % 2 or args[position].lower() != b"streams":
            return []
        return list(range(position + 1, position + 1 + count // 2))

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        return (
            {"type": "keyword", "spec": {"keyword": "STREAMS", "startfrom": self._search_from}},
            {"type": "range", "spec": {"lastkey": -1, "keystep": 1, "limit": 2}},
        )


class _ReadRequest:
    """A request's options, and the entries found for it."""

    def __init__(self, client: Client, args: list[bytes], grouped: bool) -> None:
        self.now: int = client.db.space.now
        self.limit = INT64_MAX
        self.deadline = _NO_BLOCK
        self.names: list[bytes] = []
        self.tracks = True
        self.min_idle = _NO_CLAIM
        self.found: list[tuple[bytes, Items]] = []
        position = 1
        while position + 1 >= len(args) or args[position].lower() != b"streams":
            position += self._read_option(client, args, position, grouped)
        rest = args[position + 1 :]
        if len(rest) % 2:
            name, ids = ("xreadgroup", "ID or '>'") if grouped else ("xread", "ID, '+', or '$'")
            raise CommandError(
                f"ERR Unbalanced '{name}' list of streams: "
                f"for each stream key an {ids} must be specified."
            )
        self.keys = rest[: len(rest) // 2]
        self.ids = rest[len(rest) // 2 :]

    def will_wait(self, client: Client) -> bool:
        return len(self.found) == 0 and self.deadline != _NO_BLOCK and client.may_block

    def write(self, client: Client) -> None:
        reply = client.reply
        if len(self.found) == 0:
            reply.null_array()
        elif reply.resp3:
            reply.map(len(self.found))
        else:
            reply.array(len(self.found))
        for key, items in self.found:
            if not reply.resp3:
                reply.array(2)
            reply.bulk(key)
            items.finish()

    def _read_option(self, client: Client, args: list[bytes], position: int, grouped: bool) -> int:
        option = args[position].lower() if position < len(args) else b""
        width = _OPTION_WIDTHS.get(option, 0)
        if width == 0 or position + width > len(args):
            raise syntax_error()
        if option == b"block":
            self.deadline = _as_deadline(args[position + 1], self.now)
        elif option == b"count":
            count = as_int(args[position + 1])
            self.limit = count if count > 0 else INT64_MAX
        elif option == b"at":
            if not client.db.space.replaying:
                raise syntax_error()
            self.now = as_int(args[position + 1])
        elif not grouped:
            raise CommandError(
                f"ERR The {text(option.upper())} option is only supported by XREADGROUP. "
                "You called XREAD instead."
            )
        elif option == b"group":
            self.names = args[position + 1 : position + 3]
        elif option == b"claim":
            error = "ERR min-idle-time is not an integer or out of range"
            self.min_idle = as_int(args[position + 1], error)
            if self.min_idle < 0:
                raise CommandError("ERR min-idle-time must be a positive integer")
        else:
            self.tracks = False
        return width


@family.command(
    "xread [COUNT count] [BLOCK milliseconds] STREAMS key ... <id | $ | +> ...",
    -4,
    "readonly blocking",
    [_StreamKeys(1)],
    summary="Read the entries after an id from each stream, optionally waiting for some.",
    span=Span.READ_STREAMS,
)
def xread(client: Client, args: list[bytes]) -> None:
    read = _ReadRequest(client, args, False)
    resolved: list[bytes] = []
    for key, arg in zip(read.keys, read.ids, strict=True):
        stream = client.db.find(key, Stream)
        after = _last_seen(stream, arg)
        if stream is not None and after < stream.last_id:
            items = collect(client, stream, after + 1, MAX_ID, read.limit)
            if items.count > 0:
                read.found.append((key, items))
        resolved.append(format_id(after) if arg == b"$" else arg)
    if read.will_wait(client):
        again = args[: len(args) - len(resolved)] + resolved
        client.engine.blocking.block(client, read.keys, Stream, read.deadline, again)
    else:
        read.write(client)


@family.command(
    "xreadgroup GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle] "
    "[NOACK] STREAMS key ... group-id ...",
    -7,
    "write blocking reads",
    [_StreamKeys(4)],
    summary="Read new entries (`>`) or its own pending ones (after an id) as a group's consumer.",
    span=Span.READ_STREAMS,
)
def xreadgroup(client: Client, args: list[bytes]) -> None:
    read = _ReadRequest(client, args, True)
    if len(read.names) == 0:
        raise CommandError("ERR Missing GROUP option for XREADGROUP")
    sources: list[tuple[Stream, Group, int]] = []
    for key, arg in zip(read.keys, read.ids, strict=True):
        stream, group = find_group(client, key, read.names[0], " in XREADGROUP with GROUP option")
        sources.append((stream, group, _group_position(arg)))
    for index, (stream, group, after) in enumerate(sources):
        _read_as_consumer(client, read, index, stream, group, after)
    if not read.will_wait(client):
        read.write(client)
        return
    if read.min_idle != _NO_CLAIM:
        for key, (stream, group, _) in zip(read.keys, sources, strict=True):
            wake_when_idle(client, key, stream, group, read.min_idle)
    client.engine.blocking.block(client, read.keys, Stream, read.deadline, args, True)


def _read_as_consumer(
    client: Client, read: _ReadRequest, index: int, stream: Stream, group: Group, after: int
) -> None:
    key, name = read.keys[index], read.names[1]
    idle: list[tuple[Delivery, StreamEntry]] = []
    entries: list[StreamEntry] = []
    if after == _UNDELIVERED:
        if read.min_idle != _NO_CLAIM:
            latest = read.now - read.min_idle if read.min_idle > 0 else INT64_MAX
            idle = oldest_deliveries(stream, group, latest, read.limit)
        entries = _undelivered(stream, group, read.limit - len(idle))
        has_none = len(idle) == 0 and len(entries) == 0
        if has_none and read.will_wait(client) and _seen_lately(group, name, read.now):
            return
    consumer = touch_consumer(client, key, stream, group, name, read.now)
    items = Items(client)
    if after != _UNDELIVERED:
        _deliver_again(read, stream, group, consumer, after, items)
    elif len(idle) > 0:
        # Copies may order the deliveries of one millisecond differently, so the log names them.
        ids = claim_idle(stream, group, consumer, read.now, idle, items)
        client.log([b"XCLAIM", key, group.name, name, b"0"] + ids + [b"AT", format_int(read.now)])
    while len(entries) > 0:
        _deliver(read, stream, group, consumer, entries)
        if read.min_idle == _NO_CLAIM:
            items.add_entries(entries)
        else:
            for entry in entries:
                add_with_history(items, entry, 0, 0)
        entries = _undelivered(stream, group, read.limit - items.count)
    if items.count > 0 and after == _UNDELIVERED:
        client.db.space.changes += 1
    if items.count > 0 or after != _UNDELIVERED:
        read.found.append((key, items))
    if len(idle) == 0 or items.count > len(idle):
        effect = [b"XREADGROUP", b"GROUP", group.name, name]
        effect += [b"COUNT", format_int(read.limit - len(idle))]
        if not read.tracks:
            effect.append(b"NOACK")
        client.log(effect + [b"AT", format_int(read.now), b"STREAMS", key, read.ids[index]])


def _undelivered(stream: Stream, group: Group, limit: int) -> list[StreamEntry]:
    if limit == 0 or group.last_id >= stream.last_id:
        return []
    return stream.between(group.last_id + 1, MAX_ID, min(limit, BATCH))


def _deliver(
    read: _ReadRequest, stream: Stream, group: Group, consumer: Consumer, entries: list[StreamEntry]
) -> None:
    last_id, position = group.last_id, group.entries_read
    first_id = stream.first_id()
    for entry in entries:
        can_count = position != UNKNOWN and last_id >= first_id and not stream.has_gap_from(last_id)
        last_id = entry.id()
        position = position + 1 if can_count else stream.position_of(last_id)
        if read.tracks:
            stream.deliver(group, Delivery(last_id, consumer, read.now, 1))
    stream.move_group(group, last_id, position)
    if read.tracks:
        stream.stamp_consumer(consumer, read.now, read.now)


def _deliver_again(
    read: _ReadRequest, stream: Stream, group: Group, consumer: Consumer, after: int, items: Items
) -> None:
    for delivery in consumer.pending.starting_at(after + 1, read.limit):
        items.count += 1
        entry = stream.entry(delivery.id)
        if entry is None:
            items.reply.array(2)
            items.reply.bulk(format_id(delivery.id))
            items.reply.null_array()
        else:
            write_entry(items.reply, entry)
            count = min(delivery.count + 1, INT64_MAX)
            stream.deliver(group, Delivery(delivery.id, consumer, read.now, count))


def _seen_lately(group: Group, name: bytes, now: int) -> bool:
    consumer = group.consumers.get(name)
    return consumer is not None and now - consumer.seen_at < _WAITING_SEEN_MILLISECONDS


def _last_seen(stream: Stream | None, arg: bytes) -> int:
    """The id after which XREAD starts."""
    if arg == b">":
        raise CommandError(
            "ERR The > ID can be specified only when calling XREADGROUP using the "
            "GROUP <group> <consumer> option."
        )
    if arg != b"$" and arg != b"+":
        return as_id(arg)
    if stream is None:
        return 0
    if arg == b"+" and stream.count > 0:
        return stream.between_reversed(0, MAX_ID, 1)[0].id() - 1
    return stream.last_id


def _group_position(arg: bytes) -> int:
    if arg == b"$" or arg == b"+":
        raise CommandError(
            f"ERR The {text(arg)} ID is meaningless in the context of XREADGROUP: you want to "
            "read the history of this consumer by specifying a proper ID, or use the > ID to get "
            f"new messages. The {text(arg)} ID would just return an empty result set."
        )
    return _UNDELIVERED if arg == b">" else as_id(arg)


def _as_deadline(arg: bytes, now: int) -> int:
    milliseconds = as_int(arg, "ERR timeout is not an integer or out of range")
    if milliseconds < 0:
        raise CommandError("ERR timeout is negative")
    if milliseconds > INT64_MAX - now:
        raise CommandError("ERR timeout is out of range")
    return now + milliseconds if milliseconds > 0 else 0
