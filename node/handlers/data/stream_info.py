"""XINFO."""

from typing import Final

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.stream_forms import family, required_stream
from slotwise.node.handlers.data.stream_groups import required_group
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, StreamEntry, format_id
from slotwise.node.store.stream_group import UNKNOWN, Consumer, Group
from slotwise.node.wire.numbers import INT64_MAX

_READ: Final = [Keys("RO access", 2)]

family.container("xinfo", summary="Inspect a stream.")
declare_help(family, "xinfo")


@family.command(
    "xinfo|stream key [FULL [COUNT count]]", -3, "readonly", _READ, summary="Describe a stream."
)
def stream_info(client: Client, args: list[bytes]) -> None:
    stream = required_stream(client, args[2])
    options = [arg.lower() for arg in args[3:]]
    if not options:
        details = _ends(stream)
    elif options == [b"full"]:
        details = _contents(stream, 10)
    elif len(options) == 3 and options[:2] == [b"full", b"count"]:
        count = as_int(args[5])
        limit = 10 if count < 0 else count or INT64_MAX
        details = _contents(stream, limit)
    else:
        raise subcommand_error(args)
    client.reply.value(_counters(stream) | details)


@family.command("xinfo|groups key", 3, "readonly", _READ, summary="List a stream's groups.")
def groups_info(client: Client, args: list[bytes]) -> None:
    stream = required_stream(client, args[2])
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
    group = required_group(required_stream(client, args[2]), args)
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
        "idmp-duration": stream.producers.duration,
        "idmp-maxsize": stream.producers.capacity,
        "pids-tracked": len(stream.producers.ids),
        "iids-tracked": stream.producers.count,
        "iids-added": stream.producers.added,
        "iids-duplicates": stream.producers.duplicates,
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
        "nacked-count": group.released,
        "pending": [
            (format_id(delivery.id), delivery.owner or b"", delivery.time, delivery.count)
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


def _listed(entries: list[StreamEntry]) -> list[tuple[bytes, list[bytes]]]:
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
