"""Logs a coordinator's commit decisions, and resends each until every participant acknowledges it.

A transaction that is not running and has no decision in the log is aborted (presumed abort).
"""

from functools import partial
from typing import Final

from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.messages import Abort, Commit, CommitAck, Origin
from slotwise.node.txn.peers import PrimaryLink

_TICKS_BETWEEN_RESENDS: Final = 5


class Decisions:
    def __init__(self, context: TxnContext) -> None:
        self._context = context
        self._outbox = context.engine.outbox
        # For each decision, the shards that have not acknowledged it.
        self._unacknowledged: dict[str, set[str]] = {}
        self._acknowledged: list[str] = []
        self._overdue: list[str] = []
        self._ticks = 0

    def commit(self, name: str, shards: list[str]) -> None:
        self.remember(name, shards)
        self._outbox.after_commit(partial(self._announce, [name]))

    def remember(self, name: str, shards: list[str]) -> None:
        """For a commit that a proxy announces. If that takes long, `tick` does so too."""
        self._context.records.decide(name, shards)
        self._unacknowledged[name] = set(shards)

    def settled(self, name: str) -> None:
        if self._unacknowledged.pop(name, None) is not None:
            self._acknowledged.append(name)

    def answer(self, peer: PrimaryLink, name: str) -> None:
        """Answer an Ask about a transaction that is not running here, whose outcome is final."""
        led, origin = self._context.led, Origin.of(name)
        if led is not None and led.id == origin.shard and led.term >= origin.term:
            verdict = Commit(name) if name in self._context.records.decided else Abort(name)
            self._outbox.after_commit(partial(peer.send, verdict))

    def acknowledged(self, message: CommitAck) -> None:
        if (shards := self._unacknowledged.get(message.id)) is not None:
            shards.discard(message.shard)
            if not shards:
                self.settled(message.id)

    def restore(self) -> None:
        self._unacknowledged = {
            name: set(shards) for name, shards in self._context.records.decided.items()
        }
        self.resend(list(self._unacknowledged))

    def step_down(self) -> None:
        self._unacknowledged, self._acknowledged, self._overdue = {}, [], []

    def resend(self, names: list[str]) -> None:
        if names:
            self._outbox.after_commit(partial(self._announce, names))

    def tick(self) -> None:
        if self._acknowledged and self._context.may_write:
            self._context.records.forget(self._acknowledged)
            self._acknowledged = []
        self._ticks += 1
        if self._ticks % _TICKS_BETWEEN_RESENDS == 0:
            self.resend([name for name in self._overdue if name in self._unacknowledged])
            self._overdue = list(self._unacknowledged)

    def _announce(self, names: list[str]) -> None:
        for name in names:
            for shard in sorted(self._unacknowledged.get(name, ())):
                if self._context.has_left(shard):
                    self.acknowledged(CommitAck(name, shard))
                elif peer := self._context.primary_of(shard):
                    peer.send(Commit(name))
