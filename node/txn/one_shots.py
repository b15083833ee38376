"""A shard's part in the commit of a one-shot transaction, which a proxy drives.

Every shard logs its slice as a prepare record. The transaction is committed once all have, unless
the proxy's abort reaches one of them before that one is fenced. So clients wait for one commit.

    state      event                                     next
    (none)     a slice has run                           prepared
    (none)     Inquire                                   refused: logs that, and answers Abort
    prepared   the proxy's outcome                       ended
    prepared   Inquire                                   fenced: logs that, answers StillPrepared
    prepared   the proxy is gone or silent               it sends Inquire to the other shards
    fenced     the proxy's abort                         fenced
    either     Commit, or StillPrepared from all others  committed, and the proxy is told
    either     Abort, or another shard has left the map  aborted, and the proxy is told

Invariants:
- A fenced shard never accepts the proxy's abort, and a refused slice never runs. So the shards find
  all prepared only if no abort has been accepted or ever will be.
- Every answer, to a shard or to the proxy, waits until what it rests on is committed.
- A commit is logged as a decision, and stays there until every other shard has logged it too.
  Without one, a shard that has no prepare record can answer Abort.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.node.txn.branch import Branch
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.decisions import Decisions
from slotwise.node.txn.messages import Abort, Commit, Inquire, Prepared, StillPrepared
from slotwise.node.txn.participant import IN_DOUBT_TICKS, Participant
from slotwise.node.txn.peers import PrimaryLink

# In ticks, a tenth of a second each: how long the proxy has for its outcome, beyond its own
# patience while it is connected, and in all once it is not.
_SILENT_TICKS: Final = 10
_ABSENT_TICKS: Final = 2

Resolved = Callable[[bytes, int, bool, list[list[bytes]]], None]


def one_shot_id(proxy: bytes, number: int) -> str:
    return f"{proxy.decode()}:{number}"


def _proxy_and_number(name: str) -> tuple[bytes, int]:
    proxy, _, number = name.partition(":")
    return proxy.encode(), int(number)


class _PreparedSlice:
    def __init__(
        self, branch: Branch, others: list[str], replies: list[list[bytes]], patience_ms: int
    ) -> None:
        self.branch = branch
        self.others = others
        self.replies = replies
        # The other shards that have said StillPrepared.
        self.fenced: list[str] = []
        # Until it asks the other shards. It goes on counting, below zero.
        self.ticks_left = _SILENT_TICKS + patience_ms // 100


class OneShots:
    def __init__(self, context: TxnContext, participant: Participant, decisions: Decisions) -> None:
        self.prepared: dict[str, _PreparedSlice] = {}
        # Whether that proxy has a stream to this node; and how to tell it of an outcome that the
        # shards have reached without it.
        self.is_connected: Callable[[bytes], bool] = lambda proxy: False
        self.resolved: Resolved = lambda proxy, number, is_commit, replies: None
        self._context = context
        self._records = context.records
        self._engine = context.engine
        self._participant = participant
        self._decisions = decisions

    def may_prepare(self, proxy: bytes, number: int, shards: list[str]) -> bool:
        """All its shards must be in this node's map, so that one that is missing later has left."""
        context = self._context
        if not (self._can_log() and context.may_write) or self._records.is_refused(proxy, number):
            return False
        return not any(context.has_left(shard) for shard in shards)

    def prepare(
        self, branch: Branch, shards: list[str], replies: list[list[bytes]], patience_ms: int
    ) -> None:
        led = self._context.led
        assert led is not None
        others = [shard for shard in shards if shard != led.id]
        record = Prepared(list(branch.held.keys), False, branch.changes.effects, others, replies)
        self._records.prepare(branch.id, record)
        branch.is_prepared = branch.is_one_shot = True
        self._participant.branches[branch.id] = branch
        self.prepared[branch.id] = _PreparedSlice(branch, others, replies, patience_ms)

    def commit(self, name: str) -> bool:
        """On the proxy's word. Returns whether the outcome is in the log, or on its way there."""
        if not self._can_log():
            return False
        if name in self.prepared:
            effect_buffer = self._engine.space.effect_buffer
            before = len(effect_buffer.effects)
            self._end(name, True)
            # The prepare records already make it durable.
            self._engine.outbox.defer_effects(len(effect_buffer.effects) - before)
            self._participant.locks.review()
        return True

    def abort(self, name: str) -> bool:
        """On the proxy's word. Returns whether the abort is accepted."""
        if not self._can_log() or name in self._records.fenced or name in self._records.decided:
            return False
        if name in self.prepared:
            self._end(name, False)
            self._participant.locks.review()
        return True

    def settled(self, name: str) -> None:
        self._decisions.settled(name)

    def resolve(self, name: str, is_commit: bool) -> None:
        """On the word of the other shards."""
        if self._can_log():
            replies = self.prepared[name].replies
            self._end(name, is_commit)
            proxy, number = _proxy_and_number(name)
            self.resolved(proxy, number, is_commit, replies)

    def answer(self, peer: PrimaryLink, inquire: Inquire) -> None:
        led, records, name = self._context.led, self._records, inquire.id
        if led is None or led.id != inquire.shard or not self._can_log():
            return
        answer: Commit | Abort | StillPrepared
        if name in self.prepared:
            records.fence(name)
            answer = StillPrepared(name, led.id)
        elif name in records.decided:
            answer = Commit(name)
        else:
            proxy, number = _proxy_and_number(name)
            records.refuse(proxy, number)
            answer = Abort(name)
        self._engine.outbox.after_commit(partial(peer.send, answer))

    def still_prepared(self, message: StillPrepared) -> None:
        found = self.prepared.get(message.id)
        if found is not None:
            if message.shard not in found.fenced:
                found.fenced.append(message.shard)
            if len(found.fenced) == len(found.others):
                self.resolve(message.id, True)

    def restore(self) -> None:
        """After the participant has restored the branches."""
        for name, record in self._records.prepared_records().items():
            if record.others:
                branch = self._participant.branches[name]
                self.prepared[name] = _PreparedSlice(branch, record.others, record.replies, 0)

    def step_down(self) -> None:
        self.prepared = {}

    def tick(self) -> None:
        for name, each in list(self.prepared.items()):
            if not self.is_connected(_proxy_and_number(name)[0]):
                each.ticks_left = min(each.ticks_left, _ABSENT_TICKS)
            each.ticks_left -= 1
            if each.ticks_left < -IN_DOUBT_TICKS:
                self._participant.locks.refuse_waiters_for(each.branch.held)
            if each.ticks_left < 0:
                self._inquire(name, each.others)

    def _inquire(self, name: str, others: list[str]) -> None:
        # A shard that had committed it could not have left before this one had.
        if any(self._context.has_left(shard) for shard in others):
            self.resolve(name, False)
            return
        for shard in others:
            if peer := self._context.primary_of(shard):
                peer.send(Inquire(name, shard))

    def _can_log(self) -> bool:
        return self._context.led is not None and self._context.writer.error is None

    def _end(self, name: str, is_commit: bool) -> None:
        ended = self.prepared.pop(name)
        if is_commit:
            changes = ended.branch.changes
            self._context.writer.stream_records.applying(name, changes.effects, ended.others)
            changes.commit()
        else:
            ended.branch.discard()
        self._participant.end(ended.branch)
        if is_commit:
            self._decisions.remember(name, ended.others)
