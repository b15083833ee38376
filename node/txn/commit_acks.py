"""Acknowledges Commit messages to their coordinators, once this shard's log has the outcome."""

from functools import partial
from typing import Final

from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.messages import CommitAck
from slotwise.node.txn.peers import PrimaryLink

_DELAY_SECONDS: Final = 0.01


class CommitAcks:
    """The prepare record and the decision are already durable, so no client waits for the outcome's
    record. It shares the shard's next commit, or gets its own after a short delay."""

    def __init__(self, context: TxnContext) -> None:
        self._context = context
        self._pending: list[tuple[PrimaryLink, CommitAck]] = []

    def add(self, peer: PrimaryLink, ack: CommitAck) -> None:
        self._pending.append((peer, ack))
        self._context.scheduler.after(_DELAY_SECONDS, self.send)

    def send(self) -> None:
        if self._pending:
            self._context.engine.outbox.after_commit(partial(_send_each, self._pending))
            self._pending = []

    def step_down(self) -> None:
        self._pending = []


def _send_each(pending: list[tuple[PrimaryLink, CommitAck]]) -> None:
    for peer, ack in pending:
        peer.send(ack)
