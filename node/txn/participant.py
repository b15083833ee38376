"""The participant of two-phase commit: it takes locks, runs steps, votes, and applies the outcome.

A transaction has one branch on each shard that it locks:

    state      event                          next
    (none)     first Work                     running
    running    Locking.WAIT finds a lock      waiting
    waiting    the keys are free              running
    running    last round, has written        prepared: logs a prepare record, votes once committed
    running    CONFIRM, has only read         ended: releases its locks, votes
    running    Abort, a failure, a lost link  ended: rolled back
    prepared   Commit                         ended: logs its changes, acknowledges once committed
    prepared   Abort                          ended: rolled back
    prepared   a lost link, or a failover     in doubt: keeps its locks, sends Ask until answered

The coordinator's own branch is never prepared: it runs until Commit or Abort.

Invariants:
- A branch holds its locks until it ends. Until it is prepared they exist only in memory.
- Only the coordinator's shard can end a prepared branch, unless that shard has left the map.
- A new primary restores the prepared branches and their locks before it serves a request.
- A read-only branch is never prepared, so a dead coordinator cannot leave it in doubt.
"""

import logging
from functools import partial
from typing import Final

from slotwise.node.clustering.router import NO_SLOT
from slotwise.node.engine.member_expiry import has_backlog
from slotwise.node.txn.branch import Branch
from slotwise.node.txn.commit_acks import CommitAcks
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.locks import KeySet, Locks, LockWaiter
from slotwise.node.txn.messages import (
    Ask,
    AttemptFailed,
    AttemptStatus,
    CommitAck,
    Locking,
    Origin,
    Overdue,
    Phase,
    Prepared,
    StepResult,
    Work,
    WorkResult,
)
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.slot_holds import SlotHolds
from slotwise.node.txn.step_runner import StepRunner
from slotwise.node.wire.errors import CommandError, Refusal, encoded

log: Final = logging.getLogger(__name__)

# Silence is counted in ticks, a tenth of a second each, so this node's own stalls do not count.
_TICKS_BETWEEN_QUESTIONS: Final = 5
IN_DOUBT_TICKS: Final = 30


class Participant:
    def __init__(self, context: TxnContext) -> None:
        self.branches: dict[str, Branch] = {}
        self.locks = Locks(context.engine, context.scheduler)
        self.holds = SlotHolds(context.scheduler, self.branches)
        self.steps = StepRunner(context.engine, context.peers.local, context.libraries)
        self._acks = CommitAcks(context)
        self._context = context
        self._engine = context.engine

    def work(self, peer: PrimaryLink, work: Work) -> None:
        try:
            self._check_ownership(work)
            self._advance(peer, work)
        except AttemptFailed as failure:
            self._refuse(peer, work.id, failure.status, failure.message)
        except Exception:
            log.exception("Internal error in a step of a transaction")
            self._refuse(peer, work.id, AttemptStatus.REFUSED, "ERR internal error; see the log")

    def commit(self, peer: PrimaryLink, name: str) -> None:
        """The locks are released at once, as their next holder commits later in the same log."""
        led = self._context.led
        is_local = peer is self._context.peers.local
        if led is None or not (is_local or self._context.writer.error is None):
            return
        effect_buffer = self._engine.space.effect_buffer
        before = len(effect_buffer.effects)
        if (branch := self.branches.get(name)) is not None:
            if branch.is_prepared:
                self._context.writer.stream_records.applying(name, branch.changes.effects, [])
            branch.changes.commit()
            self.end(branch)
        if not is_local:
            self._engine.outbox.defer_effects(len(effect_buffer.effects) - before)
            self._acks.add(peer, CommitAck(name, led.id))
            # The next message may lock their keys again.
            self._engine.blocking.serve_ready()

    def abort(self, name: str) -> None:
        if (branch := self.branches.get(name)) is not None:
            branch.discard()
            self.end(branch)

    def end(self, branch: Branch) -> None:
        if branch.is_prepared:
            self._context.records.forget([branch.id])
        self._release(branch)
        self.holds.review_soon()

    def still_running(self, name: str) -> None:
        if (branch := self.branches.get(name)) is not None:
            branch.silent_ticks = 0

    def overdue(self, message: Overdue) -> None:
        if (branch := self.branches.get(message.id)) is not None:
            self.locks.refuse_waiters_for(branch.held, CommandError(message.error))

    def restore_prepared(self) -> None:
        for name, record in self._context.records.prepared_records().items():
            branch = self.branches[name] = Branch(name, self._engine, None, record.effects)
            branch.is_prepared, branch.is_one_shot = True, bool(record.others)
            self.locks.hold(branch.held, KeySet(set(record.keys), record.everything))
        self.ask_about_orphans()

    def step_down(self) -> None:
        """Prepare records stay in the log, for the next primary."""
        self.holds.active = []
        self._acks.step_down()
        for branch in list(self.branches.values()):
            branch.undo()
            self._release(branch)

    def lost(self, peer: PrimaryLink) -> None:
        self.steps.lost(peer)
        for branch in list(self.branches.values()):
            if branch.peer is peer and branch.is_prepared:
                branch.peer = None
                self._ask(branch)
            elif branch.peer is peer:
                self.abort(branch.id)

    def ask_about_orphans(self) -> None:
        for branch in list(self.branches.values()):
            if branch.peer is None and not branch.is_one_shot:
                self._ask(branch)

    def tick(self) -> None:
        self._acks.send()
        for branch in list(self.branches.values()):
            is_remote = branch.peer is not self._context.peers.local and not branch.is_one_shot
            if is_remote and branch.id in self.branches:
                self._check_silence(branch)

    def _check_ownership(self, work: Work) -> None:
        topology = self._context.topology
        shard = topology.my_shard if self._context.led else None
        if shard is None or topology.router.first_foreign(work.keys) != NO_SLOT:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        if work.slots is not None and work.slots != shard.slots:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        if self.holds.active and self.holds.refuses(work.id, _wanted_by(work)):
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)

    def _advance(self, peer: PrimaryLink, work: Work) -> None:
        branch = self._branch_for(peer, work)
        wanted, refused = _wanted_by(work), []
        if not self.locks.take(branch.held, wanted):
            if work.locking is Locking.WAIT:
                self._wait(branch, peer, work)
                return
            refused = self.locks.refused(branch.held, work.keys)
            if work.locking is Locking.TRY:
                self.abort(work.id)
                peer.send(WorkResult(work.id, AttemptStatus.CONFLICT, [], refused=refused))
                return
            unavailable = set(refused)
            self.locks.hold(branch.held, KeySet(wanted.keys - unavailable))
            for step in work.steps:
                step.args = [key for key in step.args if key not in unavailable]
        if self._engine.dispatcher.expects_backlog and self._meets_backlog(work):
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        results = self._run(branch, peer, work) if work.steps else []
        result = WorkResult(work.id, AttemptStatus.DONE, results, branch.has_written, b"", refused)
        result.has_waited = branch.has_waited
        if len(awaited := self._engine.blocking.awaited) > 0:
            locked = work.keys if work.slots is None else list(awaited)
            result.awaited = [key for key in locked if key in awaited]
        has_more = work.phase is Phase.MORE or (
            work.phase is Phase.PREPARE and not branch.has_written
        )
        if has_more or peer is self._context.peers.local:
            peer.send(result)
            return
        if branch.has_written:
            self._context.require_log()
            record = Prepared(
                list(branch.held.keys), branch.held.everything, branch.changes.effects
            )
            self._context.records.prepare(branch.id, record)
            branch.is_prepared = True
        elif branch.changes.effects:
            # Its only effects remove expired keys, which is right whatever the outcome.
            branch.changes.commit()
            self.end(branch)
        else:
            self.abort(branch.id)
        self._vote(peer, result)

    def _meets_backlog(self, work: Work) -> bool:
        """Its removal needs the key unlocked."""
        databases = self._engine.space.databases
        used = {step.db for step in work.steps if step.db < len(databases)}
        return any(has_backlog(databases[db], key, work.now) for db in used for key in work.keys)

    def _wait(self, branch: Branch, peer: PrimaryLink, work: Work) -> None:
        branch.has_waited = True
        refused = partial(self._refuse_waiting, peer, work.id)
        branch.waiter = LockWaiter(_wanted_by(work), partial(self.work, peer, work), refused)
        if branch.held:
            self.locks.wait_first(branch.waiter)
        else:
            self.locks.wait(branch.waiter)

    def _refuse_waiting(self, peer: PrimaryLink, name: str) -> None:
        waiter = self.branches[name].waiter
        assert waiter is not None and waiter.refusal is not None
        if isinstance(waiter.refusal, Refusal):
            self._refuse(peer, name, AttemptStatus.TRY_AGAIN, waiter.refusal.reason)
        else:
            self._refuse(peer, name, AttemptStatus.REFUSED, waiter.refusal.message)

    def _branch_for(self, peer: PrimaryLink, work: Work) -> Branch:
        branch = self.branches.get(work.id)
        if branch is None and work.is_first and self._context.may_write:
            branch = self.branches[work.id] = Branch(work.id, self._engine, peer, [])
        if branch is None:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        branch.silent_ticks, branch.waiter = 0, None
        return branch

    def _run(self, branch: Branch, peer: PrimaryLink, work: Work) -> list[bytes | StepResult]:
        if not self._context.may_write:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        self.steps.admit(peer, work.steps, branch.has_written)
        return branch.run(self.steps, peer, work.steps, work.now)

    def _vote(self, peer: PrimaryLink, result: WorkResult) -> None:
        """The coordinator's own shard votes at once, as the client's reply waits for its commit."""
        if peer is self._context.peers.local:
            peer.send(result)
        else:
            self._engine.outbox.after_commit(partial(self._send_vote, peer, result))

    def _send_vote(self, peer: PrimaryLink, result: WorkResult) -> None:
        if not result.has_written:
            result.read_at = self._context.writer.last_term, self._context.writer.end
        peer.send(result)

    def _refuse(self, peer: PrimaryLink, name: str, status: AttemptStatus, error: str) -> None:
        self.abort(name)
        peer.send(WorkResult(name, status, [], error=encoded(error)))

    def _release(self, branch: Branch) -> None:
        del self.branches[branch.id]
        if branch.waiter is not None:
            self.locks.cancel_wait(branch.waiter)
        self.locks.release(branch.held)

    def _check_silence(self, branch: Branch) -> None:
        peer = branch.peer
        if peer is not None and self._context.is_busy(peer.node):
            return
        branch.silent_ticks += 1
        if branch.silent_ticks > IN_DOUBT_TICKS and peer is not None:
            self._context.peers.close(peer)
        elif peer is None or branch.silent_ticks % _TICKS_BETWEEN_QUESTIONS == 0:
            if branch.silent_ticks > IN_DOUBT_TICKS:
                self.locks.refuse_waiters_for(branch.held)
            self._ask(branch)

    def _ask(self, branch: Branch) -> None:
        origin, cluster = Origin.of(branch.id), self._context.topology.map
        if cluster is not None and origin.is_gone_from(cluster):
            self.abort(branch.id)
        elif peer := branch.peer or self._context.primary_of(origin.shard):
            peer.send(Ask(branch.id))


def _wanted_by(work: Work) -> KeySet:
    return KeySet(set(work.keys), work.slots is not None)
