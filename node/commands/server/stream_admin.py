"""XGROUP and XINFO."""

from node.commands.arguments import as_int
from node.commands.data.stream_claims import meet_consumer
from node.commands.data.stream_forms import as_id, as_id_or_extreme
from node.commands.data.streams import announce, family
from node.commands.effort import expect_work
from node.commands.keyspec import Keys
from node.commands.server.help import declare_help, subcommand_error
from node.engine.client import Client
from node.store import events
from node.store.stream import Stream
from node.store.stream_block import MAX_ID, Entry, format_id
from node.store.stream_group import UNKNOWN, Consumer, Group
from node.wire.errors import CommandError, text
from node.wire.numbers import INT64_MAX, format_int

_INSERT = [Keys("RW insert", 2)]
_DELETE = [Keys("RW delete", 2)]
_READ = [Keys("RO access", 2)]
# Redis's fields for idempotent producers, which Slotwise lacks, as an unused stream has them.
_IDEMPOTENCE_FIELDS = {
    "idmp-duration": 100,
    "idmp-maxsize": 100,
    "pids-tracked": 0,
    "iids-tracked": 0,
    "iids-added": 0,
    "iids-duplicates": 0,
}

family.container("xgroup", summary="Manage a stream's consumer groups.")
family.container("xinfo", summary="Inspect a stream.")
declare_help(family, "xgroup")
declare_help(family, "xinfo")


@family.command(
    "xgroup|create key group <id | $> [MKSTREAM] [ENTRIESREAD count]",
    -5,
    "write denyoom",
    _INSERT,
    summary="Create a group that reads from after an id.",
)
def create(client: Client, args: list[bytes]) -> None:
    db, key = client.db, args[2]
    entries_read, makes_stream = _group_options(args, may_make_stream=True)
    found = db.find(key, Stream) if makes_stream else _required_stream(client, key)
    if len(args) > 8:
        raise subcommand_error(args)
    stream = found or Stream()
    last_id = stream.last_id if args[4] == b"$" else as_id(args[4])
    if args[3] in stream.groups:
        raise CommandError("BUSYGROUP Consumer Group name already exists")
    stream.add_group(args[3], last_id, min(entries_read, stream.entries_added))
    if found is None:
        db.put(key, stream)
        db.changed(key, events.STREAM, b"xgroup-create")
    else:
        announce(client, key, b"xgroup-create")
    client.reply.ok()


@family.command(
    "xgroup|setid key group <id | $> [ENTRIESREAD count]",
    -5,
    "write",
    [Keys("RW update", 2)],
    summary="Set the id after which a group reads.",
)
def setid(client: Client, args: list[bytes]) -> None:
    entries_read, _ = _group_options(args, may_make_stream=False)
    stream = _required_stream(client, args[2])
    group = _required_group(stream, args)
    if len(args) > 7:
        raise subcommand_error(args)
    last_id = stream.last_id if args[4] == b"$" else as_id_or_extreme(args[4])
    stream.move_group(group, last_id, min(entries_read, stream.entries_added))
    announce(client, args[2], b"xgroup-setid")
    client.reply.ok()


@family.command("xgroup|destroy key group", 4, "write", _DELETE, summary="Remove a group.")
def destroy(client: Client, args: list[bytes]) -> None:
    stream = _required_stream(client, args[2])
    group = stream.groups.get(args[3])
    if group is not None:
        stream.remove_group(group)
        announce(client, args[2], b"xgroup-destroy")
        client.engine.blocking.key_changed(client.db, args[2])
    client.reply.flag(group is not None)


@family.command(
    "xgroup|createconsumer key group consumer",
    5,
    "write denyoom",
    _INSERT,
    summary="Add a consumer to a group.",
)
def createconsumer(client: Client, args: list[bytes]) -> None:
    stream = _required_stream(client, args[2])
    group = _required_group(stream, args)
    is_new = args[4] not in group.consumers
    if is_new:
        now = client.db.space.now
        meet_consumer(client, args[2], stream, group, args[4], now)
        # A claim of nothing creates the consumer too, and can say when.
        client.log([b"XCLAIM", *args[2:], b"0", b"AT", format_int(now)])
    client.reply.flag(is_new)


@family.command(
    "xgroup|delconsumer key group consumer",
    5,
    "write",
    _DELETE,
    summary="Remove a consumer and its pending entries.",
)
def delconsumer(client: Client, args: list[bytes]) -> None:
    stream = _required_stream(client, args[2])
    group = _required_group(stream, args)
    consumer = group.consumers.get(args[4])
    client.reply.integer(0 if consumer is None else consumer.pending.count)
    if consumer is not None:
        expect_work(client, consumer.pending.count)
        stream.remove_consumer(group, consumer)
        announce(client, args[2], b"xgroup-delconsumer")


@family.command(
    "xinfo|stream key [FULL [COUNT count]]", -3, "readonly", _READ, summary="Describe a stream."
)
def stream_info(client: Client, args: list[bytes]) -> None:
    stream = _inspected(client, args[2])
    options = [arg.lower() for arg in args[3:]]
    if not options:
        details = _ends(stream)
    elif options == [b"full"]:
        details = _contents(stream, 10)
    elif len(options) == 3 and options[:2] == [b"full", b"count"]:
        count = as_int(args[5])
        limit = 10 if count < 0 else count or INT64_MAX
        expect_work(client, min(limit, stream.length()))
        details = _contents(stream, limit)
    else:
        raise subcommand_error(args)
    client.reply.value(_counters(stream) | _IDEMPOTENCE_FIELDS | details)


@family.command("xinfo|groups key", 3, "readonly", _READ, summary="List a stream's groups.")
def groups_info(client: Client, args: list[bytes]) -> None:
    stream = _inspected(client, args[2])
    client.reply.value(
        [
            {"name": name, "consumers": len(group.consumers), "pending": group.pending.count}
            | _progress(stream, group)
            for name, group in sorted(stream.groups.items())
        ]
    )


@family.command(
    "xinfo|consumers key group",
    4,
    "readonly nondeterministic_output",
    _READ,
    summary="List a group's consumers.",
)
def consumers_info(client: Client, args: list[bytes]) -> None:
    group = _required_group(_inspected(client, args[2]), args)
    now = client.db.space.now
    client.reply.value(
        [
            {
                "name": name,
                "pending": consumer.pending.count,
                "idle": max(0, now - consumer.seen_at),
                "inactive": -1 if consumer.active_at < 0 else max(0, now - consumer.active_at),
            }
            for name, consumer in sorted(group.consumers.items())
        ]
    )


def _group_options(args: list[bytes], may_make_stream: bool) -> tuple[int, bool]:
    """ENTRIESREAD, and whether MKSTREAM is given."""
    entries_read, makes_stream = UNKNOWN, False
    words = iter(args[5:])
    for word in words:
        if may_make_stream and word.lower() == b"mkstream":
            makes_stream = True
        elif word.lower() == b"entriesread" and (value := next(words, None)) is not None:
            entries_read = as_int(value)
            if entries_read < UNKNOWN:
                raise CommandError("ERR value for ENTRIESREAD must be positive or -1")
        else:
            raise subcommand_error(args)
    return entries_read, makes_stream


def _required_stream(client: Client, key: bytes) -> Stream:
    stream = client.db.find(key, Stream)
    if stream is None:
        raise CommandError(
            "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may "
            "want to use the MKSTREAM option to create an empty stream automatically."
        )
    return stream


def _inspected(client: Client, key: bytes) -> Stream:
    stream = client.db.find(key, Stream)
    if stream is None:
        raise CommandError("ERR no such key")
    return stream


def _required_group(stream: Stream, args: list[bytes]) -> Group:
    if args[3] not in stream.groups:
        raise CommandError(
            f"NOGROUP No such consumer group '{text(args[3])}' for key name '{text(args[2])}'"
        )
    return stream.groups[args[3]]


def _counters(stream: Stream) -> dict[str, object]:
    return {
        "length": stream.count,
        # The index of blocks is flat: one root, and a leaf for each block.
        "radix-tree-keys": len(stream.blocks),
        "radix-tree-nodes": len(stream.blocks) + 1,
        "last-generated-id": format_id(stream.last_id),
        "max-deleted-entry-id": format_id(stream.max_deleted_id),
        "entries-added": stream.entries_added,
        "recorded-first-entry-id": format_id(stream.first_id()),
    }


def _ends(stream: Stream) -> dict[str, object]:
    first = _listed(stream.between(0, MAX_ID, 1))
    last = _listed(stream.between_reversed(0, MAX_ID, 1))
    return {
        "groups": len(stream.groups),
        "first-entry": first[0] if first else None,
        "last-entry": last[0] if last else None,
    }


def _contents(stream: Stream, limit: int) -> dict[str, object]:
    return {
        "entries": _listed(stream.between(0, MAX_ID, limit)),
        "groups": [
            _whole_group(stream, group, limit) for _, group in sorted(stream.groups.items())
        ],
    }


def _whole_group(stream: Stream, group: Group, limit: int) -> dict[str, object]:
    return {
        "name": group.name,
        **_progress(stream, group),
        "pel-count": group.pending.count,
        "nacked-count": 0,
        "pending": [
            (format_id(delivery.id), delivery.owner, delivery.time, delivery.count)
            for delivery in group.pending.starting_at(0, limit)
        ],
        "consumers": [_whole_consumer(one, limit) for _, one in sorted(group.consumers.items())],
    }


def _whole_consumer(consumer: Consumer, limit: int) -> dict[str, object]:
    return {
        "name": consumer.name,
        "seen-time": consumer.seen_at,
        "active-time": consumer.active_at,
        "pel-count": consumer.pending.count,
        "pending": [
            (format_id(delivery.id), delivery.time, delivery.count)
            for delivery in consumer.pending.starting_at(0, limit)
        ],
    }


def _listed(entries: list[Entry]) -> list[tuple[bytes, list[bytes]]]:
    return [(format_id(entry.id()), entry.fields) for entry in entries]


def _progress(stream: Stream, group: Group) -> dict[str, object]:
    return {
        "last-delivered-id": format_id(group.last_id),
        "entries-read": None if group.entries_read == UNKNOWN else group.entries_read,
        "lag": _lag(stream, group),
    }


def _lag(stream: Stream, group: Group) -> int | None:
    """How many entries the group has yet to read; None if deletions hide that."""
    if stream.count == 0 or max(group.last_id, stream.max_deleted_id) < stream.first_id():
        return stream.count
    position = group.entries_read
    if position == UNKNOWN or stream.has_gap_from(group.last_id):
        position = stream.position_of(group.last_id)
    return None if position == UNKNOWN else stream.entries_added - position
