"""One attempt at a transaction, as its coordinator sees it.

It runs on its own greenlet, so it can wait for other shards even in the middle of a Lua script.
It proceeds in rounds: one Work message to each shard involved, then a wait for every WorkResult.

    lock_in_order   Optional. Waits for the locks, one shard at a time, in order of shard id.
    lock_free_keys  Optional. Takes those locks that are free. Both bring `copies` along.
    flush           Any number of rounds that take further locks and run steps.
    prepare         Gives the copies back, runs the last steps and collects the votes.
    commit, abort   Ends it. After AttemptFailed only `abort` is allowed.

Invariants:
- Outside `lock_in_order` it waits for a lock only for `patience` seconds, so no deadlock lasts.
- No shard releases a lock before every shard has taken all of its own.
- A request's commands all run at one time, read after it arrived and its group had its first locks.
"""

from typing import Final

from greenlet import getcurrent

from slotwise.cluster.map import NO_SHARD, ClusterMap
from slotwise.cluster.slots import key_slot
from slotwise.node.txn.awaited_keys import AwaitedKeys
from slotwise.node.txn.branch import Branch
from slotwise.node.txn.branch_handle import BranchHandle, PendingResult
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.copies import Copies
from slotwise.node.txn.messages import (
    Abort,
    Action,
    AttemptFailed,
    AttemptStatus,
    Commit,
    Locking,
    Overdue,
    Phase,
    Step,
    Work,
    WorkResult,
)
from slotwise.node.txn.participant import Participant
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.wire.errors import text

# In ticks, a tenth of a second each.
_ROUND_TIMEOUT_TICKS: Final = 50
_LONGEST_RUN_SECONDS: Final = 0.002


class Attempt:
    """Every method that waits may raise AttemptFailed."""

    def __init__(
        self, name: str, context: TxnContext, participant: Participant, cluster: ClusterMap
    ) -> None:
        self.id = name
        self.copies = Copies(context.engine.space, participant.steps)
        # Every key that it has asked to lock, in order, and those that it was refused.
        self.asked: list[bytes] = []
        self.refused: set[bytes] = set()
        # Whether it was refused a key, or has waited for one.
        self.has_met_a_lock = False
        self.wants_everything = False
        self.patience = 0.0
        # Whether a script may skip waiting for a reply that it ignores, and whether it did.
        self.may_presume = True
        self.has_presumed = False
        # How many rounds have waited for another node.
        self.round_trips = 0
        # About how much its commands have replied so far.
        self.reply_bytes = 0
        # Counts its requests, from 1.
        self.position = 0
        self.awaited = AwaitedKeys()
        # Its Unix time, and the microseconds within that millisecond.
        self.now = 0
        self.microseconds = 0
        self._cluster = cluster
        self._context = context
        self._engine = context.engine
        self._scheduler = context.scheduler
        self._local_branches: dict[str, Branch] = participant.branches
        self._runner = participant.steps
        self._slot_table = cluster.slot_table
        self._branches: dict[int, BranchHandle] = {}
        self._awaited: dict[PrimaryLink, BranchHandle] = {}
        self._coming_copies: list[tuple[BranchHandle, PendingResult]] = []
        self._failure: AttemptFailed | None = None
        self._greenlet = getcurrent()
        self._is_suspended = False
        self._resumed_at = self._scheduler.now()
        self._waited_ticks = 0
        self._read_clock()

    @property
    def has_written(self) -> bool:
        return any(branch.has_written for branch in self._branches.values())

    def branch_of(self, key: bytes) -> BranchHandle:
        index = self._slot_table[key_slot(key)]
        branch = self._branches.get(index)
        return self._open_branch(index) if branch is None else branch

    def all_branches(self) -> list[BranchHandle]:
        """One for each shard that has slots. The next round locks each of those shards whole."""
        self.copies.give_all_back()
        self.wants_everything = True
        branches = [
            self._branches.get(index) or self._open_branch(index)
            for index, shard in enumerate(self._cluster.shards)
            if shard.slots
        ]
        for branch in branches:
            branch.everything = not branch.holds_everything
        return branches

    def ask_for_copies(self, db: int, keys: list[bytes]) -> None:
        """The next round on each key's shard locks it, and brings its value if that is small."""
        by_branch: dict[BranchHandle, list[bytes]] = {}
        for key in dict.fromkeys(keys):
            if not (self.copies.is_large(key) or self.copies.has(db, [key])):
                by_branch.setdefault(self.branch_of(key), []).append(key)
        for branch, its_keys in by_branch.items():
            pending = branch.add(Step(Action.COPY, db, b"", 0, its_keys), its_keys)
            self._coming_copies.append((branch, pending))

    def fetch_copies(self, db: int, keys: list[bytes]) -> None:
        self.ask_for_copies(db, keys)
        self._round([branch for branch, _ in self._coming_copies], Locking.TRY)

    def lock_in_order(self) -> None:
        """Call before any command. All transactions wait for shards in this order, so none
        deadlock."""
        for branch in sorted(self._branches.values(), key=_shard_id):
            self._round([branch], Locking.WAIT)
            self._read_clock()

    def lock_free_keys(self) -> None:
        """Call before any command. The keys that are not free join `refused`."""
        self._round(self._with_work(), Locking.SOME)
        self._read_clock()

    def flush(self) -> None:
        """Run one round with all the queued steps."""
        self._round(self._with_work(), Locking.TRY)

    def flush_here(self) -> None:
        """Run the local branch's queued steps."""
        for branch in self._branches.values():
            if branch.is_local and len(branch.steps) > 0:
                self._round([branch], Locking.TRY)
                return

    def move_clock_on(self) -> None:
        """Between two requests, for one that has arrived since the clock was read."""
        self.flush()
        self._read_clock()

    def wait_for(self, results: list[PendingResult]) -> None:
        """Run one round on the shards that owe these results, if any do."""
        branches: list[BranchHandle] = []
        for result in results:
            if result.branch is not None and result.branch not in branches:
                branches.append(result.branch)
        self._round(branches, Locking.TRY)

    def run_here(self, branch: BranchHandle, step: Step, keys: list[bytes]) -> PendingResult:
        """For the local branch. The step runs at once if it needs no lock and follows no other."""
        for key in keys:
            self.copies.give_back(key)
        if branch.has_steps() or len(keys) == 0 or not all(branch.holds(key) for key in keys):
            return branch.add(step, keys)
        self._check()
        if not self._engine.space.removes_expired:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        local = self._local_branches[self.id]
        result = local.run(self._runner, branch.peer, [step], self.now)[0]
        branch.has_written = local.has_written
        pending = PendingResult(None, result)
        self.reply_bytes += len(pending())
        return pending

    def presume_success(self, pending: PendingResult) -> None:
        """Do not wait for this step: it goes with its shard's next round. If it then returns an
        error, the attempt fails."""
        pending.is_presumed = self.has_presumed = True

    def prepare(self) -> None:
        """Run the remaining steps, and collect every shard's vote."""
        self.copies.give_all_back()
        if self.patience > 0 and any(each.takes_locks() for each in self._branches.values()):
            # A vote may take longer than that.
            self.flush()
        branches = [each for each in self._branches.values() if each.has_begun or each.has_steps()]
        # The local branch takes its locks before the round's messages leave this node.
        late = [each for each in branches if not each.is_local and each.takes_locks()]
        for branch in branches:
            branch.phase = Phase.CONFIRM if late in ([], [branch]) else Phase.PREPARE
        self._round(branches, Locking.TRY)
        # Readers log nothing, so they must confirm that their locks lasted until all were taken.
        unconfirmed = [s for s in branches if s.phase is Phase.PREPARE and not s.is_local]
        readers = [branch for branch in unconfirmed if not branch.has_written]
        for branch in readers:
            branch.phase = Phase.CONFIRM
        self._round(readers, Locking.TRY)

    def commit(self) -> list[str]:
        """Call right after `prepare`. Commits the local branch, and returns the other shards that
        wrote, for which a decision must be logged."""
        branches = self._branches.values()
        writers = [each.shard.id for each in branches if each.has_written and not each.is_local]
        if self._context.writer.stream_records.followed is not None and self.has_written:
            self._record_order(writers)
        for branch in branches:
            if branch.is_local:
                branch.peer.send(Commit(self.id))
        return writers

    def abort(self) -> None:
        for branch in self._branches.values():
            branch.pending = []
            if branch.has_begun:
                branch.peer.send(Abort(self.id))

    def refuse_waiters(self, error: str) -> None:
        """Whoever waits for one of its locks gets this error."""
        for branch in list(self._branches.values()):
            if branch.has_begun:
                branch.peer.send(Overdue(self.id, error))

    def set_clock(self) -> None:
        """Before a command that runs at the coordinator by itself, such as TIME."""
        self._engine.space.now = self.now
        self._engine.dispatcher.microseconds = self.microseconds

    def next_request(self) -> None:
        """Between two requests. Programs use TIME to tell them apart."""
        self.position += 1
        self.microseconds = min(self.microseconds + 1, 999)
        self.give_way()

    def give_way(self) -> None:
        """Yield to the node's other clients if it has run for long."""
        if self._scheduler.now() - self._resumed_at > _LONGEST_RUN_SECONDS:
            self._scheduler.after(0.0, self._switch)
            self._suspend()
        self._check()

    def pause(self) -> None:
        """Until `resume`, or a failure."""
        if self._failure is None:
            self._is_suspended = True
            self._suspend()
        self._check()

    def resume(self) -> None:
        if self._is_suspended:
            self._is_suspended = False
            self._scheduler.soon(self._switch)

    def take(self, peer: PrimaryLink, result: WorkResult) -> None:
        branch = self._awaited.pop(peer, None)
        if branch is None:
            return
        self.has_met_a_lock = self.has_met_a_lock or result.has_waited or len(result.refused) > 0
        self.refused.update(result.refused)
        branch.held.difference_update(result.refused)
        if result.status is not AttemptStatus.DONE:
            self.fail(AttemptFailed(result.status, text(result.error)))
            return
        branch.has_written, branch.read_at = result.has_written, result.read_at
        self.awaited.keys.update(result.awaited)
        outcomes = result.results
        for index, pending in enumerate(branch.pending):
            pending.result, pending.branch = outcomes[index], None
            self.reply_bytes += len(pending())
            if pending.is_presumed and pending().startswith(b"-"):
                self.fail(AttemptFailed(AttemptStatus.REFUSED))
        branch.pending = []
        if len(self._awaited) == 0:
            self.resume()

    def lost(self, peer: PrimaryLink) -> None:
        if any(branch.peer is peer for branch in self._branches.values()):
            self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def fail(self, failure: AttemptFailed) -> None:
        if self._failure is None:
            self._failure = failure
        self.resume()

    def tick(self) -> None:
        # A shard's vote also waits for its replicas.
        nodes = [node for branch in self._awaited.values() for node in branch.shard.in_sync]
        if len(self._awaited) > 0 and not any(map(self._context.is_busy, nodes)):
            self._waited_ticks += 1
            if self._waited_ticks > _ROUND_TIMEOUT_TICKS:
                self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def _record_order(self, writers: list[str]) -> None:
        records, local = self._context.writer.stream_records, self._local_branches.get(self.id)
        for branch in self._branches.values():
            if branch.read_at is not None:
                records.after(branch.shard.id, branch.read_at[0], branch.read_at[1])
        if len(writers) > 0:
            records.applying(self.id, [] if local is None else local.changes.effects, writers)

    def _open_branch(self, index: int) -> BranchHandle:
        shard = None if index == NO_SHARD else self._cluster.shards[index]
        peer = None if shard is None else self._context.reach(self._cluster, shard)
        if shard is None or peer is None:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        is_local = peer is self._context.peers.local
        branch = BranchHandle(shard, peer, is_local, self.copies, self.asked)
        self._branches[index] = branch
        return branch

    def _with_work(self) -> list[BranchHandle]:
        return [each for each in self._branches.values() if each.has_steps() or each.takes_locks()]

    def _read_clock(self) -> None:
        self.now, self.microseconds = divmod(int(self._engine.clock.wall() * 1e6), 1000)

    def _round(self, branches: list[BranchHandle], locking: Locking) -> None:
        self._check()
        if len(branches) == 0:
            return
        self._waited_ticks = 0
        self._awaited = {branch.peer: branch for branch in branches}
        is_patient = locking is Locking.TRY and self.patience > 0 and not self.wants_everything
        is_patient = is_patient and any(branch.takes_locks() for branch in branches)
        for branch in branches:
            self._send(branch, Locking.WAIT if is_patient else locking)
        if len(self._awaited) > 0:
            self.round_trips += 1
            self._wait_for_results(is_patient)
        self._check()
        if len(self._coming_copies) > 0:
            self._take_copies()

    def _wait_for_results(self, is_patient: bool) -> None:
        give_up = self._lose_patience
        if is_patient:
            self._scheduler.after(self.patience, give_up)
        try:
            self.pause()
        finally:
            if is_patient:
                self._scheduler.cancel(give_up)

    def _lose_patience(self) -> None:
        if len(self._awaited) > 0:
            self.fail(AttemptFailed(AttemptStatus.CONFLICT))

    def _take_copies(self) -> None:
        coming, self._coming_copies = self._coming_copies, []
        for branch, pending in coming:
            if pending.branch is not None:
                self._coming_copies.append((branch, pending))
                continue
            for sent in pending.outcome.key_copies:
                self.copies.add(sent, branch.returned, self.now)

    def _send(self, branch: BranchHandle, locking: Locking) -> None:
        branch.add_returned()
        slots = branch.shard.slots if branch.everything else None
        is_first = not branch.has_begun
        work = Work(
            self.id, is_first, locking, branch.phase, branch.keys, slots, branch.steps, self.now
        )
        branch.held.update(branch.keys)
        branch.holds_everything = branch.holds_everything or branch.everything
        branch.keys, branch.steps, branch.everything, branch.has_begun = [], [], False, True
        branch.peer.send(work)

    def _check(self) -> None:
        if self._failure is not None:
            # Raise a copy: the stored exception's traceback would make a cycle through self.
            raise AttemptFailed(self._failure.status, self._failure.message)

    def _suspend(self) -> None:
        assert self._greenlet.parent is not None
        self._greenlet.parent.switch()
        self._resumed_at = self._scheduler.now()

    def _switch(self) -> None:
        self._greenlet.switch()


def _shard_id(branch: BranchHandle) -> str:
    return branch.shard.id
