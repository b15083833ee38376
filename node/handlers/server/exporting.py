"""SNAPSHOT, which serves the change stream's reader. `node/changes/` has the protocol."""

from __future__ import annotations

from msgspec import DecodeError, msgpack

from slotwise.cluster.ranges import each_slot
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.changes.exports import HOLD_IS_OVER, IDLE_SECONDS, LONGEST_HOLD_MS
from slotwise.node.changes.feed import NOT_PRIMARY
from slotwise.node.changes.functions import digest_of
from slotwise.node.changes.messages import Fetch, Mark
from slotwise.node.commands import table
from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of, replaying_node_of
from slotwise.node.handlers.server import cluster_map
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.wire.errors import CommandError

family = Family("server")
family.container("snapshot", summary="Read the node's data as an RDB file, and then its changes.")
declare_help(family, "snapshot")

_TRAITS = "admin noscript no_multi"
_VARYING = f"{_TRAITS} nondeterministic_output"
_NOT_OPEN = f"ERR no snapshot is open; one is dropped after {IDLE_SECONDS} idle seconds"


@family.command(
    "snapshot|hold",
    2,
    _TRAITS,
    summary="Keep transactions across shards off this node until SNAPSHOT BEGIN, for at most two "
    "seconds. Answers once those under way have ended.",
)
def hold(client: Client, args: list[bytes]) -> None:
    exports = node_of(client).exports
    if exports.holds is None or client.muted:
        client.reply.ok()
    elif not client.engine.space.is_primary:
        # Only a primary knows which transactions are under way.
        raise NOT_PRIMARY.again()
    else:
        exports.hold(client, exports.holds)


@family.command(
    "snapshot|begin <FUNCTIONS | NOFUNCTIONS> [PAUSE milliseconds] [FOLLOW] [<slot slot> ...]",
    -3,
    _TRAITS,
    summary="Fix the instant that SNAPSHOT READ will show, for the shard's keys or for ranges of "
    "slots. Answers with the number of keys on the node.",
)
def begin(client: Client, args: list[bytes]) -> None:
    node, engine, choice, rest = node_of(client), client.engine, args[2].lower(), args[3:]
    pause = 0
    if len(rest) > 1 and rest[0].lower() == b"pause":
        pause, rest = as_int_between(rest[1], 1, LONGEST_HOLD_MS), rest[2:]
    follows = bool(rest) and rest[0].lower() == b"follow" and not client.proxied
    if choice not in (b"functions", b"nofunctions") or len(rest[follows:]) % 2:
        raise syntax_error()
    led = node.changes.led_shard()
    slots = _as_slots(rest[follows:]) or (list(each_slot(led[1])) if led else None)
    if slots is not None and not engine.config[CLUSTER_ENABLED]:
        if len(set(slots)) < SLOT_COUNT:
            raise CommandError("ERR a standalone node has no slots to choose from")
        slots = None
    exports = node.exports
    if pause:
        exports.pause(client, pause)
    elif not exports.release(client):
        raise HOLD_IS_OVER.again()
    exports.make_room(client)
    cursor = node.changes.mark() if follows else None
    functions = node.libraries.saved_state() if choice == b"functions" else []
    snapshot = exports.snapshots[client] = Snapshot(engine, None, slots, functions)
    if led is not None:
        digests = {name: digest_of(each.source) for name, each in node.libraries.by_name.items()}
        layout = node.changes.layout(_listener(client))
        exports.marks[client] = Mark(*led, cursor, digests, layout, snapshot.header)
    client.saw_data = True
    client.reply.integer(snapshot.expected_keys)


@family.command(
    "snapshot|release",
    2,
    _VARYING,
    summary="End the pause, and describe the snapshot's instant. Fails if the pause has run out.",
)
def release(client: Client, args: list[bytes]) -> None:
    exports = node_of(client).exports
    if not exports.release(client) or client not in exports.marks:
        exports.close(client)
        raise HOLD_IS_OVER.again()
    client.saw_data = True
    client.reply.bulk(msgpack.encode(exports.marks[client]))


@family.command(
    "snapshot|read [BOUNDARY]",
    -2,
    _VARYING,
    summary="The number of keys written so far and the file's next bytes, or null after its end. "
    "BOUNDARY adds 0 within a record, 1 between records, and 2 at the end.",
)
def read(client: Client, args: list[bytes]) -> None:
    if [arg.lower() for arg in args[2:]] not in ([], [b"boundary"]):
        raise syntax_error()
    snapshot = node_of(client).exports.snapshots.get(client)
    if snapshot is None:
        raise CommandError(_NOT_OPEN)
    if snapshot.done:
        client.reply.null()
        return
    data = snapshot.step()
    boundary = [snapshot.done + (not snapshot.is_within_record)] if len(args) > 2 else []
    client.saw_data = True
    client.reply.value([snapshot.keys, data, *boundary])


@family.command("snapshot|close", 2, _TRAITS, summary="Drop the snapshot, the hold and the pause.")
def close(client: Client, args: list[bytes]) -> None:
    node_of(client).exports.client_reset(client)
    client.reply.ok()


@family.command(
    "snapshot|changes value",
    3,
    f"{_VARYING} skip_monitor skip_slowlog",
    summary="The committed part of the log after a frame.",
)
def changes(client: Client, args: list[bytes]) -> None:
    try:
        request = msgpack.decode(args[2], type=Fetch)
    except DecodeError:
        raise syntax_error() from None
    fetched = node_of(client).changes.fetch(request, _listener(client))
    client.saw_data = True
    client.reply.bulk(msgpack.encode(fetched))


@family.command(
    "snapshot|config integer",
    3,
    f"{_VARYING} skip_monitor skip_slowlog",
    summary="The users and the cluster-wide settings, or null unless they are newer than that "
    "version. The user must be allowed ACL LIST and CONFIG GET.",
)
def config(client: Client, args: list[bytes]) -> None:
    known = as_int_between(args[2], -1, 2**62)
    for needed in [b"ACL", b"LIST"], [b"CONFIG", b"GET", b"*"]:
        if not client.engine.dispatcher.permits(client, table.lookup(needed), needed):
            raise CommandError("NOPERM Reading users and settings needs ACL LIST and CONFIG GET")
    found = node_of(client).changes.configuration(known)
    client.saw_data = True
    client.reply.bulk_or_null(None if found is None else msgpack.encode(found))


@family.command(
    "snapshot|shards", 2, _VARYING, summary="The shards' ids and primaries, and all members."
)
def shards(client: Client, args: list[bytes]) -> None:
    client.reply.bulk(msgpack.encode(node_of(client).changes.layout(_listener(client))))


family.command(
    "snapshot|sources",
    2,
    _VARYING,
    summary="List the nodes to read a cluster's snapshots from, as CLUSTER SLOTS does.",
)(cluster_map.slots)


@family.command(
    "streamlog kind value ...",
    -3,
    "admin noscript loading stale skip_slowlog",
    summary="A record of the change stream in the log. Clients cannot run it.",
)
def streamlog(client: Client, args: list[bytes]) -> None:
    if (storage := replaying_node_of(client, "STREAMLOG").storage) is not None:
        storage.writer.stream_records.replay(args)
    client.reply.ok()


def _listener(client: Client) -> str:
    return node_of(client).topology.router.listener_of(client)


def _as_slots(bounds: list[bytes]) -> list[int]:
    error = "ERR Invalid or out of range slot"
    numbers = [as_int_between(bound, 0, SLOT_COUNT - 1, error) for bound in bounds]
    if numbers != sorted(numbers):
        raise CommandError("ERR the ranges of slots must rise")
    ranges = zip(numbers[::2], numbers[1::2], strict=True)
    return [slot for first, last in ranges for slot in range(first, last + 1)]
