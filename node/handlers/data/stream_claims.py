"""Pending entries: acknowledging, listing and claiming them.

A claim or a group's read depends on the clock. It is logged with the option `AT unix-milliseconds`,
which stands in for the clock and is accepted only during replay. A claim is logged as an XCLAIM of
just the entries that it changed, so that it also replays in a Redis, whose delivery times differ.
"""

from typing import Final

from slotwise.node.commands.arguments import as_int, as_int_between, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.stream_forms import (
    BATCH,
    Items,
    as_id,
    as_range_end,
    as_range_start,
    family,
    parse_id,
    write_entry,
)
from slotwise.node.handlers.data.streams import announce
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import StreamEntry, format_id
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Delivery, Group, PendingList
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import INT64_MAX, format_int
from slotwise.node.wire.reply import Reply

_CLAIM: Final = "write fast reads nondeterministic_output"
_UPDATE: Final = [Keys("RW update")]
_LOOKS_PER_CLAIM: Final = 10


def find_group(client: Client, key: bytes, name: bytes, context: str = "") -> tuple[Stream, Group]:
    stream = client.db.find(key, Stream)
    group = None if stream is None else stream.groups.get(name)
    if stream is None or group is None:
        raise CommandError(
            f"NOGROUP No such key '{text(key)}' or consumer group '{text(name)}'{context}"
        )
    return stream, group


def touch_consumer(
    client: Client, key: bytes, stream: Stream, group: Group, name: bytes, now: int
) -> Consumer:
    """Note that a consumer was seen, creating it if it is new. The caller logs that. Being seen is
    no change for the save rules, or idle consumers would cause snapshots."""
    consumer = group.consumers.get(name)
    if consumer is None:
        consumer = stream.add_consumer(group, name, now, UNKNOWN)
        announce(client, key, b"xgroup-createconsumer")
    else:
        stream.stamp_consumer(consumer, now, consumer.active_at)
    return consumer


@family.command(
    "xack key group id ...",
    -4,
    "write fast reads",
    _UPDATE,
    summary="Mark pending entries as handled.",
)
def xack(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    group = None if stream is None else stream.groups.get(args[2])
    count = 0
    if stream is not None and group is not None:
        for entry_id in [as_id(arg) for arg in args[3:]]:
            count += stream.acknowledge(group, entry_id)
    client.db.space.changes += count
    client.reply.integer(count)


@family.command(
    "xpending key group [[IDLE milliseconds] start-id end-id count [consumer]]",
    -3,
    "readonly nondeterministic_output",
    [Keys("RO access")],
    summary="Sum up or list a group's pending entries.",
)
def xpending(client: Client, args: list[bytes]) -> None:
    if len(args) == 3:
        _write_summary(client.reply, find_group(client, args[1], args[2])[1])
        return
    if not 6 <= len(args) <= 9:
        raise syntax_error()
    min_idle, rest = (as_int(args[4]), args[5:]) if args[3].lower() == b"idle" else (0, args[3:])
    if len(rest) < 3:
        raise syntax_error()
    limit, low, high = as_int(rest[2]), as_range_start(rest[0]), as_range_end(rest[1])
    group = find_group(client, args[1], args[2])[1]
    pending = group.pending
    if len(rest) > 3:
        pending = group.consumers[rest[3]].pending if rest[3] in group.consumers else PendingList()
    now: int = client.db.space.now
    found = _idle_deliveries(pending, low, high, limit, now - min_idle if min_idle else INT64_MAX)
    client.reply.array(len(found))
    for delivery in found:
        client.reply.array(4)
        client.reply.bulk(format_id(delivery.id))
        client.reply.bulk(delivery.owner or b"")
        client.reply.integer(-1 if delivery.owner is None else max(0, now - delivery.time))
        client.reply.integer(delivery.count)


class _ClaimRequest:
    """The terms of one XCLAIM or XAUTOCLAIM, and what it has taken so far."""

    def __init__(self, client: Client, min_idle: int) -> None:
        self.now: int = client.db.space.now
        self.min_idle = min_idle
        self.ids_only = False
        self.force = False
        self.time = -1
        self.idle: int | None = None
        self.count = -1
        self.last_id = 0
        self.taken = Items(client)
        self.changed: list[bytes] = []

    def read_option(self, option: bytes, value: bytes, replaying: bool) -> bool:
        """One of XCLAIM's options that have a value."""
        if option == b"idle":
            self.idle = as_int(value, "ERR Invalid IDLE option argument for XCLAIM")
        elif option == b"time":
            self.time = as_int(value, "ERR Invalid TIME option argument for XCLAIM")
            self.idle = None
        elif option == b"retrycount":
            self.count = as_int(value, "ERR Invalid RETRYCOUNT option argument for XCLAIM")
        elif option == b"lastid":
            self.last_id = as_id(value)
        elif option == b"at" and replaying:
            self.now = as_int(value)
        else:
            return False
        return True

    def allows(self, delivery: Delivery) -> bool:
        return delivery.owner is None or max(0, self.now - delivery.time) >= self.min_idle

    def take(
        self, stream: Stream, group: Group, consumer: Consumer, entry: StreamEntry, count: int
    ) -> None:
        """`count` is how often the entry has been delivered."""
        if self.count >= 0:
            count = self.count
        elif not self.ids_only:
            count = min(count + 1, INT64_MAX)
        time = self.time if self.idle is None else self.now - self.idle
        delivery = Delivery(entry.id(), consumer, time if 0 <= time < self.now else self.now, count)
        stream.deliver(group, delivery)
        stream.stamp_consumer(consumer, self.now, self.now)
        self.taken.count += 1
        self.changed.append(format_id(delivery.id))
        if self.ids_only:
            self.taken.reply.bulk(self.changed[-1])
        else:
            write_entry(self.taken.reply, entry)

    def log(self, client: Client, args: list[bytes], options: list[bytes]) -> None:
        client.db.space.changes += len(self.changed)
        effect = [b"XCLAIM", args[1], args[2], args[3], b"0"] + self.changed + options
        client.log(effect + [b"AT", format_int(self.now)])


@family.command(
    "xclaim key group consumer milliseconds id ... [IDLE milliseconds] [TIME unix-milliseconds] "
    "[RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]",
    -6,
    _CLAIM,
    _UPDATE,
    summary="Hand pending entries that have been idle long enough to another consumer.",
)
def xclaim(client: Client, args: list[bytes]) -> None:
    stream, group = find_group(client, args[1], args[2])
    claim = _ClaimRequest(client, as_int(args[4], "ERR Invalid min-idle-time argument for XCLAIM"))
    ids = _leading_ids(args[5:])
    options = args[5 + len(ids) :]
    _read_claim_options(claim, options, client.db.space.replaying)
    if claim.last_id > group.last_id:
        stream.move_group(group, claim.last_id, group.entries_read)
        client.db.space.changes += 1
    consumer = touch_consumer(client, args[1], stream, group, args[3], claim.now)
    for entry_id in ids:
        entry, delivery = stream.entry(entry_id), group.pending.get(entry_id)
        if entry is None:
            if stream.acknowledge(group, entry_id):
                claim.changed.append(format_id(entry_id))
        elif claim.force if delivery is None else claim.allows(delivery):
            claim.take(stream, group, consumer, entry, 1 if delivery is None else delivery.count)
    claim.log(client, args, options)
    claim.taken.finish()


@family.command(
    "xautoclaim key group consumer milliseconds start-id [COUNT count] [JUSTID]",
    -6,
    _CLAIM,
    [Keys("RW delete")],
    summary="Find pending entries that have been idle long enough, and claim them.",
)
def xautoclaim(client: Client, args: list[bytes]) -> None:
    claim = _ClaimRequest(
        client, as_int(args[4], "ERR Invalid min-idle-time argument for XAUTOCLAIM")
    )
    cursor = as_range_start(args[5])
    limit = _read_autoclaim_options(claim, args[6:], client.db.space.replaying)
    stream, group = find_group(client, args[1], args[2])
    consumer = touch_consumer(client, args[1], stream, group, args[3], claim.now)
    lost: list[bytes] = []
    candidates = group.pending.starting_at(cursor, limit * _LOOKS_PER_CLAIM)
    for delivery in candidates:
        entry = stream.entry(delivery.id)
        if entry is None:
            stream.acknowledge(group, delivery.id)
            lost.append(format_id(delivery.id))
        elif claim.allows(delivery):
            claim.take(stream, group, consumer, entry, delivery.count)
        cursor = delivery.id + 1
        if claim.taken.count + len(lost) == limit:
            break
    following = group.pending.starting_at(cursor, 1)
    claim.changed += lost
    claim.log(client, args, [b"JUSTID"] if claim.ids_only else [])
    client.reply.array(3)
    client.reply.bulk(format_id(following[0].id if following else 0))
    claim.taken.finish()
    client.reply.bulks(lost)


def _leading_ids(args: list[bytes]) -> list[int]:
    ids: list[int] = []
    for arg in args:
        entry_id = parse_id(arg)
        if entry_id is None:
            break
        ids.append(entry_id)
    return ids


def _read_claim_options(claim: _ClaimRequest, words: list[bytes], replaying: bool) -> None:
    position = 0
    while position < len(words):
        option = words[position].lower()
        position += 1
        if option == b"force":
            claim.force = True
        elif option == b"justid":
            claim.ids_only = True
        elif position < len(words) and claim.read_option(option, words[position], replaying):
            position += 1
        else:
            raise CommandError(f"ERR Unrecognized XCLAIM option '{text(words[position - 1])}'")


def _read_autoclaim_options(claim: _ClaimRequest, words: list[bytes], replaying: bool) -> int:
    """Returns COUNT."""
    limit, position = 100, 0
    while position < len(words):
        option = words[position].lower()
        position += 1
        if option == b"justid":
            claim.ids_only = True
            continue
        if position == len(words):
            raise syntax_error()
        if option == b"count":
            limit = as_int_between(words[position], 1, INT64_MAX // 16, "ERR COUNT must be > 0")
        elif option != b"at" or not claim.read_option(option, words[position], replaying):
            raise syntax_error()
        position += 1
    return limit


def _idle_deliveries(
    pending: PendingList, low: int, high: int, limit: int, latest: int
) -> list[Delivery]:
    """The first `limit` with ids from `low` to `high` that are released, or made by `latest`."""
    found: list[Delivery] = []
    wanted = min(limit, BATCH)
    while len(found) < limit:
        batch = pending.starting_at(low, wanted)
        for delivery in batch:
            if delivery.id > high or len(found) == limit:
                return found
            if delivery.owner is None or delivery.time <= latest:
                found.append(delivery)
        if len(batch) < wanted:
            break
        low, wanted = batch[-1].id + 1, BATCH
    return found


def _write_summary(reply: Reply, group: Group) -> None:
    reply.array(4)
    reply.integer(group.pending.count)
    if group.pending.count == 0:
        reply.null()
        reply.null()
        reply.null_array()
        return
    reply.bulk(format_id(group.pending.starting_at(0, 1)[0].id))
    reply.bulk(format_id(group.pending.last().id))
    names = [name for name in sorted(group.consumers) if group.consumers[name].pending.count]
    reply.array(len(names))
    for name in names:
        reply.bulks([name, format_int(group.consumers[name].pending.count)])
