"""The snapshots that clients read with SNAPSHOT, and what makes them show one instant everywhere.

    HOLD      No transaction across shards may start here. Answered once the last has ended.
    BEGIN     Fixes the snapshot. Ends the hold, or with PAUSE keeps it and makes all writes wait.
    RELEASE   Ends the hold and the pause, and fails if either has run out.

A reader sends each step to every shard before it sends the next to any. So if every RELEASE
succeeds, there was a moment at which no shard could write, and each snapshot shows that moment.
"""

from functools import partial
from typing import Final

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.changes.messages import Mark
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import PAUSE, Service, Wait
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.storage.barrier import Barrier, may_write
from slotwise.node.system.scheduler import Action
from slotwise.node.txn.slot_holds import SlotHold, SlotHolds
from slotwise.node.wire.errors import Code, CommandError, Refusal

IDLE_SECONDS: Final = 60
# Transactions across shards wait meanwhile, and give up after five seconds.
LONGEST_HOLD_MS: Final = 2000
HOLD_IS_OVER: Final = Refusal(
    Code.TRYAGAIN, "Transactions across shards could not be held back for long enough"
)
# An open snapshot holds on to old values, and slows every write.
_MOST_OPEN: Final = 4


class _UntilDrained(Wait):
    def __init__(self, exports: "Exports") -> None:
        super().__init__(False)
        self._exports = exports

    def time_out(self, client: Client) -> None:
        self._exports.release(client)
        client.engine.dispatcher.reply_error(client, HOLD_IS_OVER.message)


class Exports(Service):
    def __init__(self, engine: Engine, holds: SlotHolds | None) -> None:
        super().__init__(engine)
        self.snapshots: dict[Client, Snapshot] = {}
        self.marks: dict[Client, Mark] = {}
        # None outside a cluster.
        self.holds = holds
        # Each client's hold, and when it expires.
        self._held: dict[Client, tuple[SlotHold, int]] = {}
        # For each client that has paused writes, the timer that ends that.
        self._pauses: dict[Client, Action] = {}
        self._writes = Barrier(engine, may_write, PAUSE)

    def hold(self, client: Client, holds: SlotHolds) -> None:
        self.release(client)
        wait, deadline = _UntilDrained(self), self.engine.space.now + LONGEST_HOLD_MS
        self.engine.park(client, wait, deadline)
        hold = holds.begin(range(SLOT_COUNT), partial(_confirm_hold, client, wait))
        self._held[client] = hold, deadline

    def make_room(self, client: Client) -> None:
        """Close the client's snapshot, if any. Raises CommandError if it may not open another."""
        self.close(client)
        if len(self.snapshots) >= _MOST_OPEN:
            raise CommandError(f"ERR {_MOST_OPEN} snapshots are being read already")

    def pause(self, client: Client, milliseconds: int) -> None:
        """Only under the client's hold, which then ends with the pause."""
        if client not in self._held or client in self._pauses or not self._has_lasted(client):
            raise HOLD_IS_OVER.again()
        timer = self._pauses[client] = partial(self._expire, client)
        self.engine.scheduler.after(milliseconds / 1000, timer)
        self._writes.delay()

    def release(self, client: Client) -> bool:
        """False if the client had a hold or a pause that has already ended."""
        has_lasted = self._has_lasted(client)
        self._expire(client)
        self._held.pop(client, None)
        return has_lasted

    def close(self, client: Client) -> None:
        self.marks.pop(client, None)
        if (snapshot := self.snapshots.pop(client, None)) is not None:
            snapshot.close()

    def tick(self) -> None:
        for client, (_, deadline) in self._held.items():
            if self.engine.space.now > deadline:
                self._expire(client)
        for client in list(self.snapshots):
            if self.engine.space.now - client.active_at > IDLE_SECONDS * 1000:
                self.client_reset(client)

    def client_reset(self, client: Client) -> None:
        self.release(client)
        self.close(client)

    def _has_lasted(self, client: Client) -> bool:
        held = self._held.get(client)
        return self.holds is None or held is None or held[0] in self.holds.active

    def _expire(self, client: Client) -> None:
        if self.holds is not None and client in self._held:
            self.holds.end(self._held[client][0])
        if (timer := self._pauses.pop(client, None)) is not None:
            self.engine.scheduler.cancel(timer)
            if not self._pauses:
                self._writes.lift()


def _confirm_hold(client: Client, wait: Wait) -> None:
    if client.wait is wait:
        client.reply.ok()
        client.engine.resume(client)
