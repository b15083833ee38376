"""A participant's word to coordinators that its log has the outcome of their transactions."""

from functools import partial
from typing import Final

from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.messages import CommitAck
from slotwise.node.txn.peers import PrimaryLink

_QUIET_SECONDS: Final = 0.01


class Receipts:
    """The promise and the decision are durable already, so no client waits for the outcome to be.
    It shares the next commit of the shard, or gets its own after a quiet moment."""

    def __init__(self, context: TxnContext) -> None:
        self._context = context
        self._owed: list[tuple[PrimaryLink, CommitAck]] = []

    def owe(self, peer: PrimaryLink, receipt: CommitAck) -> None:
        self._owed.append((peer, receipt))
        self._context.scheduler.after(_QUIET_SECONDS, self.send)

    def send(self) -> None:
        if self._owed:
            self._context.engine.outbox.after_commit(partial(_send_each, self._owed))
            self._owed = []

    def step_down(self) -> None:
        self._owed = []


def _send_each(owed: list[tuple[PrimaryLink, CommitAck]]) -> None:
    for peer, receipt in owed:
        peer.send(receipt)
