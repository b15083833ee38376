"""SNAPSHOT: streams an RDB file to a client, one piece for each request."""

from __future__ import annotations

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server import cluster_map
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.rdb.writer import Snapshot, loads_function, saved_state
from slotwise.node.txn.exports import HOLD_IS_OVER, IDLE_SECONDS
from slotwise.node.wire.errors import Code, CommandError, Refusal

family = Family("server")
family.container("snapshot", summary="Read the node's data as an RDB file.")
declare_help(family, "snapshot")

_TRAITS = "admin noscript no_multi"
# An open snapshot holds on to old values, and slows every write.
_MOST_OPEN = 4
_NOT_PRIMARY = Refusal(Code.TRYAGAIN, "This node does not lead a shard")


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
        raise _NOT_PRIMARY.again()
    else:
        exports.hold(client, exports.holds)


@family.command(
    "snapshot|begin <FUNCTIONS | NOFUNCTIONS> [<slot slot> ...]",
    -3,
    _TRAITS,
    summary="Fix the instant that SNAPSHOT READ will show, for all keys or for ranges of slots. "
    "Answers with the number of keys on the node.",
)
def begin(client: Client, args: list[bytes]) -> None:
    engine, choice = client.engine, args[2].lower()
    if choice not in (b"functions", b"nofunctions") or len(args) % 2 == 0:
        raise syntax_error()
    slots = _as_slots(args[3:]) if len(args) > 3 else None
    if slots is not None and not engine.config[CLUSTER_ENABLED]:
        if len(set(slots)) < SLOT_COUNT:
            raise CommandError("ERR a standalone node has no slots to choose from")
        slots = None
    exports = node_of(client).exports
    if not exports.end_hold(client):
        raise HOLD_IS_OVER.again()
    exports.client_reset(client)
    if len(exports.snapshots) >= _MOST_OPEN:
        raise CommandError(f"ERR {_MOST_OPEN} snapshots are being read already")
    functions = list(filter(loads_function, saved_state(engine))) if choice == b"functions" else []
    snapshot = exports.snapshots[client] = Snapshot(engine, None, slots, functions)
    client.saw_data = True
    client.reply.integer(snapshot.expected_keys)


@family.command(
    "snapshot|read",
    2,
    f"{_TRAITS} nondeterministic_output",
    summary="The number of keys written so far and the file's next bytes, or null after its end.",
)
def read(client: Client, args: list[bytes]) -> None:
    snapshot = node_of(client).exports.snapshots.get(client)
    if snapshot is None:
        raise CommandError(
            f"ERR no snapshot is open; one is dropped after {IDLE_SECONDS} idle seconds"
        )
    if snapshot.done:
        client.reply.null()
        return
    data = snapshot.step()
    client.saw_data = True
    client.reply.value([snapshot.keys, data])


family.command(
    "snapshot|sources",
    2,
    f"{_TRAITS} nondeterministic_output",
    summary="List the nodes to read a cluster's snapshots from, as CLUSTER SLOTS does.",
)(cluster_map.slots)


def _as_slots(bounds: list[bytes]) -> list[int]:
    error = "ERR Invalid or out of range slot"
    numbers = [as_int_between(bound, 0, SLOT_COUNT - 1, error) for bound in bounds]
    if numbers != sorted(numbers):
        raise CommandError("ERR the ranges of slots must rise")
    ranges = zip(numbers[::2], numbers[1::2], strict=True)
    return [slot for first, last in ranges for slot in range(first, last + 1)]
