"""A coordinator's decisions to commit. With none in its log, a transaction counts as aborted."""

from functools import partial
from typing import Final

from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.messages import Abort, Commit, CommitAck, Origin
from slotwise.node.txn.peers import PrimaryLink

_TICKS_BETWEEN_REMINDERS: Final = 5


class Decisions:
    def __init__(self, context: TxnContext) -> None:
        self._context = context
        self._outbox = context.engine.outbox
        # For each decision, the shards that have yet to say that their logs have it.
        self._unaware: dict[str, set[str]] = {}
        self._known_to_all: list[str] = []
        self._overdue: list[str] = []
        self._ticks = 0

    def commit(self, name: str, shards: list[str]) -> None:
        self._context.records.decide(name, shards)
        self._unaware[name] = set(shards)
        self._outbox.after_commit(partial(self._announce, [name]))

    def answer(self, peer: PrimaryLink, name: str) -> None:
        """For a transaction that is not running here, and so never will be decided anew."""
        led, origin = self._context.led, Origin.of(name)
        if led is not None and led.id == origin.shard and led.term >= origin.term:
            verdict = Commit(name) if name in self._context.records.decided else Abort(name)
            self._outbox.after_commit(partial(peer.send, verdict))

    def acknowledged(self, message: CommitAck) -> None:
        if (shards := self._unaware.get(message.id)) is not None:
            shards.discard(message.shard)
            if not shards:
                del self._unaware[message.id]
                self._known_to_all.append(message.id)

    def take_up(self) -> None:
        self._unaware = {
            name: set(shards) for name, shards in self._context.records.decided.items()
        }
        self.remind(list(self._unaware))

    def step_down(self) -> None:
        self._unaware, self._known_to_all, self._overdue = {}, [], []

    def remind(self, names: list[str]) -> None:
        if names:
            self._outbox.after_commit(partial(self._announce, names))

    def tick(self) -> None:
        if self._known_to_all and self._context.may_write:
            self._context.records.forget(self._known_to_all)
            self._known_to_all = []
        self._ticks += 1
        if self._ticks % _TICKS_BETWEEN_REMINDERS == 0:
            self.remind([name for name in self._overdue if name in self._unaware])
            self._overdue = list(self._unaware)

    def _announce(self, names: list[str]) -> None:
        for name in names:
            for shard in sorted(self._unaware.get(name, ())):
                if self._context.has_left(shard):
                    self.acknowledged(CommitAck(name, shard))
                elif peer := self._context.primary_of(shard):
                    peer.send(Commit(name))
