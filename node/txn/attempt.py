"""One attempt at a transaction, as its coordinator sees it. It runs on a greenlet of its own,
which stands still while it waits for other shards, even in the middle of a Lua script."""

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
    Outcome,
    Phase,
    Step,
    Work,
    WorkResult,
)
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.wire.errors import text

# In ticks, a tenth of a second each.
_ROUND_PATIENCE: Final = 50
_LONGEST_RUN_SECONDS: Final = 0.002


class Pending:
    """What a step gave, once its round is over. Calling it gives the reply."""

    __slots__ = ("is_presumed", "result", "share")

    def __init__(self, share: "Share") -> None:
        # Until its round is over.
        self.share: Share | None = share
        self.result: bytes | Outcome = b""
        self.is_presumed = False

    def __call__(self) -> bytes:
        return self.result if isinstance(self.result, bytes) else self.result.reply

    @property
    def outcome(self) -> Outcome:
        assert isinstance(self.result, Outcome)
        return self.result


class Share:
    """One shard's part in the attempt."""

    def __init__(self, shard: Shard, peer: PrimaryLink) -> None:
        self.shard = shard
        self.peer = peer
        self.has_begun = False
        self.has_written = False
        self.stage = Phase.MORE
        # For the coming round.
        self.keys: list[bytes] = []
        self.everything = False
        self.steps: list[Step] = []
        self.pending: list[Pending] = []

    def add(self, step: Step, keys: Iterable[bytes]) -> Pending:
        pending = Pending(self)
        self.keys += keys
        self.steps.append(step)
        self.pending.append(pending)
        return pending


class Attempt:
    """Every method that waits may raise Setback, after which only `abort` is left."""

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
        # All that it has asked to lock.
        self.wanted = KeySet(set())
        # Whether a script may go on without waiting for a reply that it ignores, and has.
        self.may_presume = may_presume
        self.has_presumed = False
        self._context = context
        self._slot_table = cluster.slot_table
        self._locking = locking
        self._shares: dict[int, Share] = {}
        self._awaited: dict[PrimaryLink, Share] = {}
        self._setback: AttemptFailed | None = None
        self._greenlet = getcurrent()
        self._is_suspended = False
        self._resumed_at = context.scheduler.now()
        self._waited_ticks = 0

    @property
    def has_written(self) -> bool:
        return any(share.has_written for share in self._shares.values())

    def share_of(self, key: bytes) -> Share:
        index = self._slot_table[key_slot(key)]
        return self._shares.get(index) or self._open_share(index)

    def is_local(self, share: Share) -> bool:
        return share.peer is self._context.peers.local

    def every_share(self) -> list[Share]:
        """They will be locked whole."""
        shares = [
            self._shares.get(index) or self._open_share(index)
            for index, shard in enumerate(self.cluster.shards)
            if shard.slots
        ]
        for share in shares:
            share.everything = True
        return shares

    def lock_in_order(self, wanted: KeySet) -> None:
        """First of all. Everyone who waits for locks does it in this order, so none deadlock."""
        if wanted.everything:
            self.every_share()
        else:
            for key in sorted(wanted.keys):
                self.share_of(key).keys.append(key)
        for share in sorted(self._shares.values(), key=lambda share: share.shard.id):
            self._round([share], Locking.WAIT)

    def flush(self, shares: list[Share] | None = None) -> None:
        """Run the steps that were added, on these shards or on all, at once."""
        shares = shares or [share for share in self._shares.values() if share.steps]
        self._round(shares, self._locking)

    def presume_success(self, pending: Pending) -> None:
        """It runs with its shard's next round. If it gives an error, the attempt fails."""
        pending.is_presumed = self.has_presumed = True

    def prepare(self) -> None:
        """Run the remaining steps, and have every shard's vote."""
        if self._locking is Locking.NONE:
            self.flush()
        shares = [share for share in self._shares.values() if share.has_begun or share.steps]
        # This node takes its locks before any other hears of the round.
        late = [s for s in shares if not self.is_local(s) and self._takes_locks(s)]
        for share in shares:
            share.stage = Phase.CONFIRM if late in ([], [share]) else Phase.PREPARE
        self._round(shares, self._locking)
        # Readers log nothing, so they must confirm that their locks lasted until all were taken.
        unconfirmed = (s for s in shares if s.stage is Phase.PREPARE and not self.is_local(s))
        if readers := [share for share in unconfirmed if not share.has_written]:
            for share in readers:
                share.stage = Phase.CONFIRM
            self._round(readers, self._locking)

    def commit(self) -> list[str]:
        """Right after `prepare`. Returns the other shards that must be told, through the log."""
        writers = []
        for share in self._shares.values():
            if self.is_local(share):
                share.peer.send(Commit(self.id))
            elif share.has_written:
                writers.append(share.shard.id)
        return writers

    def abort(self) -> None:
        for share in self._shares.values():
            share.pending = []
            if share.has_begun:
                share.peer.send(Abort(self.id))

    def give_way(self) -> None:
        """In the middle of a long computation, let the node serve others."""
        scheduler = self._context.scheduler
        if scheduler.now() - self._resumed_at > _LONGEST_RUN_SECONDS:
            scheduler.after(0.0, self._switch)
            self._suspend()
        self._check()

    def take(self, peer: PrimaryLink, result: WorkResult) -> None:
        share = self._awaited.pop(peer, None)
        if share is None:
            return
        if result.status is not AttemptStatus.DONE:
            self.fail(AttemptFailed(result.status, text(result.error)))
            return
        share.has_written = result.has_written
        for pending, outcome in zip(share.pending, result.results, strict=True):
            pending.result, pending.share = outcome, None
            if pending.is_presumed and pending().startswith(b"-"):
                self.fail(AttemptFailed(AttemptStatus.REFUSED))
        share.pending = []
        if not self._awaited:
            self._resume()

    def lost(self, peer: PrimaryLink) -> None:
        if any(share.peer is peer for share in self._shares.values()):
            self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def fail(self, failure: AttemptFailed) -> None:
        self._setback = self._setback or failure
        self._resume()

    def tick(self) -> None:
        # A shard's vote also waits for its replicas.
        nodes = (node for share in self._awaited.values() for node in share.shard.in_sync)
        if self._awaited and not any(map(self._context.is_busy, nodes)):
            self._waited_ticks += 1
            if self._waited_ticks > _ROUND_PATIENCE:
                self.fail(AttemptFailed(AttemptStatus.UNAVAILABLE))

    def _open_share(self, index: int) -> Share:
        shard = None if index == NO_SHARD else self.cluster.shards[index]
        peer = None if shard is None else self._context.reach(self.cluster, shard)
        if shard is None or peer is None:
            raise AttemptFailed(AttemptStatus.UNAVAILABLE)
        share = self._shares[index] = Share(shard, peer)
        return share

    def _takes_locks(self, share: Share) -> bool:
        wanted = self.wanted
        return not wanted.everything and (share.everything or not wanted.keys >= set(share.keys))

    def _round(self, shares: list[Share], locking: Locking) -> None:
        self._check()
        self._waited_ticks = 0
        self._awaited = {share.peer: share for share in shares}
        for share in shares:
            self._send(share, locking)
        if self._awaited and self._setback is None:
            self._is_suspended = True
            self._suspend()
        self._check()

    def _send(self, share: Share, locking: Locking) -> None:
        self.wanted.keys.update(share.keys)
        self.wanted.everything |= share.everything
        slots = share.shard.slots if share.everything else None
        is_first = not share.has_begun
        work = Work(self.id, is_first, locking, share.stage, share.keys, slots, share.steps)
        share.keys, share.steps, share.everything, share.has_begun = [], [], False, True
        share.peer.send(work)

    def _check(self) -> None:
        if self._setback is not None:
            # A fresh one: its traceback would otherwise make a cycle through this object.
            raise AttemptFailed(self._setback.status, self._setback.message)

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
