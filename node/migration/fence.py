"""Holds back requests to slots whose owner is about to change."""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import each_slot, mask_of
from slotwise.cluster.slots import key_slot
from slotwise.node.commands.table import UNQUEUED, Command
from slotwise.node.engine.client import LOCAL, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import ROUTING, Guard, Postpone, Wait
from slotwise.node.txn.footprint import Footprint
from slotwise.node.txn.service import Transactions
from slotwise.node.wire.errors import Code, Refusal

_IN_DOUBT: Final = Refusal(
    Code.TRYAGAIN, "The slot is changing hands, and its owner is not known yet"
)
_TIMEOUT_MS: Final = 5000
# For CLIENT WHOLE-CLUSTER LOCAL, whose connection may be shared.
_SHARED_TIMEOUT_MS: Final = 50


class _FenceWait(Wait):
    def __init__(self, waiting: dict[Client, None], overdue: set[Client]) -> None:
        super().__init__(False)
        self._waiting = waiting
        self._overdue = overdue

    def time_out(self, client: Client) -> None:
        self._overdue.add(client)

    def forget(self, client: Client) -> None:
        del self._waiting[client]


class Fence(Guard):
    """This guard runs before the router, whose map may be about to change."""

    def __init__(self, engine: Engine) -> None:
        self.mask: bytes | None = None
        self._engine = engine
        self._slots: SlotRanges = ()
        self._waiting: dict[Client, None] = {}
        self._overdue: set[Client] = set()

    def set_slots(self, slots: SlotRanges) -> None:
        if slots == self._slots:
            return
        self._slots, self.mask = slots, mask_of(slots) if slots else None
        self._overdue.clear()
        if slots:
            self._engine.dispatcher.add_guard(self, ROUTING - 1)
        else:
            self._engine.dispatcher.remove_guard(self)
        for client in list(self._waiting):
            self._engine.resume(client)

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        # The steps of transactions are not held here, so that those with locks can finish.
        if client.id <= 0 or not self._is_inside(client, command, args):
            return
        if client in self._overdue:
            self._overdue.remove(client)
            raise _IN_DOUBT.again()
        timeout = _SHARED_TIMEOUT_MS if client.reach == LOCAL else _TIMEOUT_MS
        wait = _FenceWait(self._waiting, self._overdue)
        self._engine.park(client, wait, self._engine.space.now + timeout)
        self._waiting[client] = None
        raise Postpone

    def _is_inside(self, client: Client, command: Command, args: list[bytes]) -> bool:
        mask = self.mask
        assert mask is not None
        if command.is_script():
            return True
        if 0 < command.sole_key < len(args):
            return mask[key_slot(args[command.sole_key])] == 1
        footprint = Footprint()
        if client.transaction is not None and command.flags & UNQUEUED:
            footprint.keys += [key for _, key in self._engine.watches.watched_by(client)]
        for each, its_args in client.requests_of(command, args):
            footprint.add(each, its_args, True)
            if each.group == "pubsub":
                footprint.keys += each.keys(its_args)
        return footprint.is_shard_wide or any(mask[key_slot(key)] for key in footprint.keys)


class SlotPause:
    """On a primary: stops requests, transactions, expiry and eviction in some slots."""

    def __init__(self, engine: Engine, transactions: Transactions, drained: Callable[[], None]):
        self.slots: SlotRanges = ()
        # Whether no transaction has a lock left in them.
        self.is_drained = False
        self._fence = Fence(engine)
        self._space = engine.space
        self._transactions = transactions
        self._drained = drained
        self._end_hold: Callable[[], None] = lambda: None

    def cover(self, slots: SlotRanges) -> None:
        """With no slots it ends."""
        self._end_hold()
        self.slots, self.is_drained = slots, False
        self._fence.set_slots(slots)
        self._space.fence = self._fence.mask
        if slots:
            holds = self._transactions.holds
            self._end_hold = partial(holds.end, holds.begin(each_slot(slots), self._note_drained))

    def close(self) -> None:
        self.cover(())
        # Break the reference cycles, as the garbage collector skips old objects.
        self._drained = self._end_hold = lambda: None

    def _note_drained(self) -> None:
        self.is_drained = True
        self._drained()
