"""One attempt at a transaction, as its coordinator sees it.

It runs on its own greenlet, so it can wait for other shards even in the middle of a Lua script.
It proceeds in rounds: one Work message to each shard involved, then a wait for every WorkResult.

    lock_in_order   Optional. Waits for the locks, one shard at a time, in order of shard id.
    flush           Any number of rounds that take locks without waiting and run steps.
    prepare         Runs the last steps and collects the votes.
    commit, abort   Ends it. After AttemptFailed only `abort` is allowed.

Invariants:
- It waits for a lock only in `lock_in_order`, so transactions cannot deadlock.
- No shard releases a lock before every shard has taken all of its own.
- Every step, on every shard, runs at the time of the first.
"""

from collections.abc import Iterable
from typing import Final

from greenlet import getcurrent

from slotwise.cluster.map import NO_SHARD, ClusterMap, Shard
from slotwise.cluster.slots import key_slot
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.locks import KeySet
from slotwise.node.txn.messages import (
    Abort,
    AttemptFailed,
    AttemptStatus,
    Commit,
    Locking,
    Phase,
    Step,
    StepResult,
    Work,
    WorkResult,
)
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.wire.errors import text

# In ticks, a tenth of a second each.
_ROUND_TIMEOUT_TICKS: Final = 50
_LONGEST_RUN_SECONDS: Final = 0.002


class PendingResult:
    """A step's result, available once its round is over. Calling it gives the reply."""

    __slots__ = ("branch", "is_presumed", "result")

    def __init__(self, branch: "BranchHandle") -> None:
        # None once its round is over.
        self.branch: BranchHandle | None = branch
        self.result: bytes | StepResult = b""
        self.is_presumed = False

    def __call__(self) -> bytes:
        return self.result if isinstance(self.result, bytes) else self.result.reply

    @property
    def outcome(self) -> StepResult:
        assert isinstance(self.result, StepResult)
        return self.result


class BranchHandle:
    """The coordinator's view of one shard's branch."""

    def __init__(self, shard: Shard, peer: PrimaryLink) -> None:
        self.shard = shard
        self.peer = peer
        self.has_begun = False
        self.has_written = False
        self.phase = Phase.MORE
        # What the next round will lock and run.
        self.keys: list[bytes] = []
        self.everything = False
        self.steps: list[Step] = []
        self.pending: list[PendingResult] = []

    def add(self, step: Step, keys: Iterable[bytes]) -> PendingResult:
        pending = PendingResult(self)
        self.keys += keys
        self.steps.append(step)
        self.pending.append(pending)
        return pending


class Attempt:
    """Every method that waits may raise AttemptFailed."""

    def __init__(
        self,
        name: str,
        context: TxnContext,
        cluster: ClusterMap,
        locking: Locking,
        may_presume: bool,
    ) -> None:
        self.id = name
        self.cluster = cluster
        # Every key that it has asked to lock.
        self.wanted = KeySet(set())
        # Whether a script may skip waiting for a reply that it ignores, and whether it did.
        self.may_presume = may_presume
        self.has_presumed = False
        self._context = context
        self._slot_table = cluster.slot_table
        self._locking = locking
        self._branches: dict[int, BranchHandle] = {}
        self._awaited: dict[PrimaryLink, BranchHandle] = {}
        self._failure: AttemptFailed | None = None
        self._greenlet = getcurrent()
        self._is_suspended = False
        self._resumed_at = context.scheduler.now()
        self._waited_ticks = 0
        self._now = 0

    @property
    def has_written(self) -> bool:
        return any(branch.has_written for branch in self._branches.values())

    def branch_of(self, key: bytes) -> BranchHandle:
        index = self._slot_table[key_slot(key)]
        return self._branches.get(index) or self._open_branch(index)

    def is_local(self, branch: BranchHandle) -> bool:
        return branch.peer is self._context.peers.local

    def all_branches(self) -> list[BranchHandle]:
        """One for each shard that has slots. The next round locks each of those shards whole."""
        branches = [
            self._branches.get(index) or self._open_branch(index)
            for index, shard in enumerate(self.cluster.shards)
            if shard.slots
        ]
        for branch in branches:
            branch.everything = True
        return branches

    def lock_in_order(self, wanted: KeySet) -> None:
        """Call before any step. All transactions wait for shards in this order, so none
        deadlock."""
        if wanted.everything:
            self.all_branches()
        else:
            for key in sorted(wanted.keys):
                self.branch_of(key).keys.append(key)
        for branch in sorted(self._branches.values(), key=lambda branch: branch.shard.id):
            self._round([branch], Locking.WAIT)

    def flush(self, branches: list[BranchHandle] | None = None) -> None:
        """Run one round with the queued steps, on these shards or on all that have some."""
        branches = branches or [branch for branch in self._branches.values() if branch.steps]
        self._round(branches, self._locking)

    def presume_success(self, pending: PendingResult) -> None:
        """Do not wait for this step: it goes with its shard's next round. If it then returns an
        error, the attempt fails."""
        pending.is_presumed = self.has_presumed = True

    def prepare(self) -> None:
        """Run the remaining steps, and collect every shard's vote."""
        if self._locking is Locking.NONE:
            self.flush()
        branches = [
            branch for branch in self._branches.values() if branch.has_begun or branch.steps
        ]
        # The local branch takes its locks before the round's messages leave this node.
        late = [s for s in branches if not self.is_local(s) and self._takes_locks(s)]
        for branch in branches:
            branch.phase = Phase.CONFIRM if late in ([], [branch]) else Phase.PREPARE
        self._round(branches, self._locking)
        # Readers log nothing, so they must confirm that their locks lasted until all were taken.
        unconfirmed = (s for s in branches if s.phase is Phase.PREPARE and not self.is_local(s))
        if readers := [branch for branch in unconfirmed if not branch.has_written]:
            for branch in readers:
                branch.phase = Phase.CONFIRM
            self._round(readers, self._locking)

    def commit(self) -> list[str]:
        """Call right after `prepare`. Commits the local branch, and returns the other shards that
        wrote, for which a decision must be logged."""
        writers = []
        for branch in self._branches.values():
            if self.is_local(branch):
                branch.peer.send(Commit(self.id))
            elif branch.has_written:
                writers.append(branch.shard.id)
        return writers

    def abort(self) -> None:
        for branch in self._branches.values():
            branch.pending = []
            if branch.has_begun:
                branch.peer.send(Abort(self.id))

    def give_way(self) -> None:
        """Yield to the node's other clients if a script has run for long."""
        scheduler = self._context.scheduler
        if scheduler.now() - self._resumed_at > _LONGEST_RUN_SECONDS:
            scheduler.after(0.0, self._switch)
            self._suspend()
        self._check()

    def take(self, peer: PrimaryLink, result: WorkResult) -> None:
        branch = self._awaited.pop(peer, None)
        if branch is None:
            return
        if result.status is not AttemptStatus.DONE:
            self.fail(AttemptFailed(result.status, text(result.error)))
            return
        branch.has_written = result.has_written
        for pending, outcome in zip(branch.pending, result.results, strict=True):
            pending.result, pending.branch = outcome, None
            if pending.is_presumed and pending().startswith(b"-"):
                self.fail(AttemptFailed(AttemptStatus.REFUSED))
        branch.pending = []
        if not self._awaited:
            self._resume()

    def lost(self, peer: PrimaryLink) -> None:
        if any(branch.peer is peer for branch in self._branches.values()):
            self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def fail(self, failure: AttemptFailed) -> None:
        self._failure = self._failure or failure
        self._resume()

    def tick(self) -> None:
        # A shard's vote also waits for its replicas.
        nodes = (node for branch in self._awaited.values() for node in branch.shard.in_sync)
        if self._awaited and not any(map(self._context.is_busy, nodes)):
            self._waited_ticks += 1
            if self._waited_ticks > _ROUND_TIMEOUT_TICKS:
                self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def _open_branch(self, index: int) -> BranchHandle:
        shard = None if index == NO_SHARD else self.cluster.shards[index]
        peer = None if shard is None else self._context.reach(self.cluster, shard)
        if shard is None or peer is None:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        branch = self._branches[index] = BranchHandle(shard, peer)
        return branch

    def _takes_locks(self, branch: BranchHandle) -> bool:
        wanted = self.wanted
        return not wanted.everything and (branch.everything or not wanted.keys >= set(branch.keys))

    def _round(self, branches: list[BranchHandle], locking: Locking) -> None:
        self._check()
        self._waited_ticks = 0
        self._awaited = {branch.peer: branch for branch in branches}
        for branch in branches:
            self._send(branch, locking)
        if self._awaited and self._failure is None:
            self._is_suspended = True
            self._suspend()
        self._check()

    def _send(self, branch: BranchHandle, locking: Locking) -> None:
        self.wanted.keys.update(branch.keys)
        self.wanted.everything |= branch.everything
        slots = branch.shard.slots if branch.everything else None
        is_first = not branch.has_begun
        if branch.steps and not self._now:
            self._now = int(self._context.engine.clock.wall() * 1000)
        work = Work(
            self.id, is_first, locking, branch.phase, branch.keys, slots, branch.steps, self._now
        )
        branch.keys, branch.steps, branch.everything, branch.has_begun = [], [], False, True
        branch.peer.send(work)

    def _check(self) -> None:
        if self._failure is not None:
            # Raise a copy: the stored exception's traceback would make a cycle through self.
            raise AttemptFailed(self._failure.status, self._failure.message)

    def _suspend(self) -> None:
        assert self._greenlet.parent is not None
        self._greenlet.parent.switch()
        self._resumed_at = self._context.scheduler.now()

    def _resume(self) -> None:
        if self._is_suspended:
            self._is_suspended = False
            self._context.scheduler.soon(self._switch)

    def _switch(self) -> None:
        self._greenlet.switch()
