"""The snapshots that clients read with SNAPSHOT, and the holds that make them consistent across
shards."""

from functools import partial

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service, Wait
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.txn.slot_holds import SlotHold, SlotHolds
from slotwise.node.wire.errors import Code, Refusal

IDLE_SECONDS = 60
# Transactions across shards wait meanwhile, and give up after five seconds.
_LONGEST_HOLD_MS = 2000
HOLD_IS_OVER = Refusal(
    Code.TRYAGAIN, "Transactions across shards could not be held back for long enough"
)


class _UntilDrained(Wait):
    def __init__(self, exports: "Exports") -> None:
        super().__init__(False)
        self._exports = exports

    def time_out(self, client: Client) -> None:
        self._exports.end_hold(client)
        client.engine.dispatcher.reply_error(client, HOLD_IS_OVER.message)


class Exports(Service):
    def __init__(self, engine: Engine, holds: SlotHolds | None) -> None:
        super().__init__(engine)
        self.snapshots: dict[Client, Snapshot] = {}
        # None outside a cluster.
        self.holds = holds
        # Each client's hold, and when it expires.
        self._held: dict[Client, tuple[SlotHold, int]] = {}

    def hold(self, client: Client, holds: SlotHolds) -> None:
        self.end_hold(client)
        wait, deadline = _UntilDrained(self), self.engine.space.now + _LONGEST_HOLD_MS
        self.engine.park(client, wait, deadline)
        hold = holds.begin(range(SLOT_COUNT), partial(_confirm_hold, client, wait))
        self._held[client] = hold, deadline

    def end_hold(self, client: Client) -> bool:
        """False if the client had a hold that has already expired."""
        if self.holds is None or client not in self._held:
            return True
        hold, _ = self._held.pop(client)
        has_lasted = hold in self.holds.active
        self.holds.end(hold)
        return has_lasted

    def tick(self) -> None:
        for hold, deadline in self._held.values():
            if self.holds and self.engine.space.now > deadline:
                self.holds.end(hold)
        for client in list(self.snapshots):
            if self.engine.space.now - client.active_at > IDLE_SECONDS * 1000:
                self.client_reset(client)

    def client_reset(self, client: Client) -> None:
        self.end_hold(client)
        if (snapshot := self.snapshots.pop(client, None)) is not None:
            snapshot.close()


def _confirm_hold(client: Client, wait: Wait) -> None:
    if client.wait is wait:
        client.reply.ok()
        client.engine.resume(client)
