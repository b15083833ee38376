"""XGROUP."""

from typing import Final

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.data.stream_claims import touch_consumer
from slotwise.node.handlers.data.stream_forms import as_id, as_id_or_extreme, family
from slotwise.node.handlers.data.stream_producers import apply_default_limits
from slotwise.node.handlers.data.streams import announce
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.store import events
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_group import UNKNOWN, Group
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import format_int

_INSERT: Final = [Keys("RW insert", 2)]
_DELETE: Final = [Keys("RW delete", 2)]

family.container("xgroup", summary="Manage a stream's consumer groups.")
declare_help(family, "xgroup")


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
        client.log(args)
        apply_default_limits(client, key, stream)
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
    group = required_group(stream, args)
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
        node_of(client).stream_wakeups.wake(client.db, args[2])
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
    group = required_group(stream, args)
    is_new = args[4] not in group.consumers
    if is_new:
        now = client.db.space.now
        touch_consumer(client, args[2], stream, group, args[4], now)
        # An XCLAIM of no entries creates the consumer too, and can carry the time for replay.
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
    group = required_group(stream, args)
    consumer = group.consumers.get(args[4])
    client.reply.integer(0 if consumer is None else consumer.pending.count)
    if consumer is not None:
        stream.remove_consumer(group, consumer)
        announce(client, args[2], b"xgroup-delconsumer")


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


def required_group(stream: Stream, args: list[bytes]) -> Group:
    if args[3] not in stream.groups:
        raise CommandError(
            f"NOGROUP No such consumer group '{text(args[3])}' for key name '{text(args[2])}'"
        )
    return stream.groups[args[3]]
