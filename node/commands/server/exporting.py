"""SNAPSHOT: hands an RDB file to a client, as fast as the client asks for it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.commands.server import cluster
from slotwise.node.commands.server.help import declare_help
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import Part, Wait
from slotwise.node.rdb.writer import Snapshot, loads_function, saved_state
from slotwise.node.wire.errors import CommandError

if TYPE_CHECKING:
    from slotwise.node.txn.holds import Hold, Holds

family = Family("server")
family.container("snapshot", summary="Read the node's data as an RDB file.")
declare_help(family, "snapshot")

_TRAITS = "admin noscript no_multi"
# An open snapshot holds on to old values, and slows every write.
_MOST_OPEN = 4
_PATIENCE_SECONDS = 60
# Transactions across shards wait meanwhile, and give up after five seconds.
_LONGEST_HOLD_MS = 2000
_NOT_PRIMARY = "TRYAGAIN This node does not lead a shard"
_HOLD_IS_OVER = "TRYAGAIN Transactions across shards could not be held back for long enough"


class _UntilDrained(Wait):
    def time_out(self, client: Client) -> None:
        client.engine.part(Exports).end_hold(client)
        client.engine.dispatcher.reply_error(client, _HOLD_IS_OVER)


class Exports(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.snapshots: dict[Client, Snapshot] = {}
        # None outside a cluster.
        self.holds: Holds | None = None
        # Each with the time at which it lapses.
        self._held: dict[Client, tuple[Hold, int]] = {}

    def hold(self, client: Client, holds: Holds) -> None:
        self.end_hold(client)
        wait, deadline = _UntilDrained(False), self.engine.space.now + _LONGEST_HOLD_MS
        self.engine.park(client, wait, deadline)
        hold = holds.begin(range(SLOT_COUNT), partial(_confirm_hold, client, wait))
        self._held[client] = hold, deadline

    def end_hold(self, client: Client) -> bool:
        """False if the client had one that has lapsed."""
        if self.holds is None or client not in self._held:
            return True
        hold, _ = self._held.pop(client)
        has_lasted = hold in self.holds.standing
        self.holds.end(hold)
        return has_lasted

    def tick(self) -> None:
        for hold, deadline in self._held.values():
            if self.holds and self.engine.space.now > deadline:
                self.holds.end(hold)
        for client in list(self.snapshots):
            if self.engine.space.now - client.active_at > _PATIENCE_SECONDS * 1000:
                self.client_reset(client)

    def client_reset(self, client: Client) -> None:
        self.end_hold(client)
        if (snapshot := self.snapshots.pop(client, None)) is not None:
            snapshot.close()


@family.command(
    "snapshot|hold",
    2,
    _TRAITS,
    summary="Keep transactions across shards off this node until SNAPSHOT BEGIN, for at most two "
    "seconds. Answers once those under way have ended.",
)
def hold(client: Client, args: list[bytes]) -> None:
    exports = client.engine.part(Exports)
    if exports.holds is None or client.muted:
        client.reply.ok()
    elif not client.engine.space.is_primary:
        # Only a primary knows which transactions are under way.
        raise CommandError(_NOT_PRIMARY)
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
    exports = engine.part(Exports)
    if not exports.end_hold(client):
        raise CommandError(_HOLD_IS_OVER)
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
    snapshot = client.engine.part(Exports).snapshots.get(client)
    if snapshot is None:
        raise CommandError(
            f"ERR no snapshot is open; one is dropped after {_PATIENCE_SECONDS} idle seconds"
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
)(cluster.slots)


def _confirm_hold(client: Client, wait: Wait) -> None:
    if client.wait is wait:
        client.reply.ok()
        client.engine.resume(client)


def _as_slots(bounds: list[bytes]) -> list[int]:
    error = "ERR Invalid or out of range slot"
    numbers = [as_int_between(bound, 0, SLOT_COUNT - 1, error) for bound in bounds]
    if numbers != sorted(numbers):
        raise CommandError("ERR the ranges of slots must rise")
    ranges = zip(numbers[::2], numbers[1::2], strict=True)
    return [slot for first, last in ranges for slot in range(first, last + 1)]
