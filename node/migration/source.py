"""The source of a migration round: the primary that gives slots away.

    connecting    It dials the target, logs the round, and waits for Begin to be acknowledged.
    copying       It sends a snapshot of the slots, while `Tail` collects later writes to them.
    catching up   It sends the tail until little is left, or for one node timeout.
    sealing       It pauses the slots, waits for their locks to end, and sends the rest and Seal.
                  If that takes too long, it sends Unseal, unpauses and catches up again.
    flipping      It proposes Flip. The slots stay paused until the map closes the round.

A failure in any state proposes Abandon, and the move is retried in a new round.

Invariants:
- It proposes Flip only when the target has committed every write to the slots, and its own log is
  committed too.
- From then on it serves none of the slots until the map shows Flip or Abandon, or a new term.
- It deletes the keys only after the map shows their new owner. See `Migrator`.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.cluster.map import ClusterMap, SlotRanges
from slotwise.cluster.moves import Flip, Round
from slotwise.cluster.ranges import bits_of, each_slot, first_few, ranges_of
from slotwise.node.clustering.channel import Channel, PeerLink
from slotwise.node.migration.endpoint import RoundEndpoint
from slotwise.node.migration.messages import (
    Begin,
    Content,
    Message,
    MoveAck,
    MovePiece,
    Seal,
    Unseal,
)
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.migration.shard_metadata import ShardMetadata
from slotwise.node.migration.tail import Tail
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.replication.context import ShardContext
from slotwise.node.store.effects import Effect
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.system.scheduler import Steps, Until
from slotwise.node.txn.service import Transactions

# The target parses what has arrived in one go, so this bounds its clients' wait.
_PIECES_IN_FLIGHT: Final = 4
# The pause ends after this long without a confirmation. Each retry waits longer.
_FIRST_PAUSE_SECONDS: Final = 0.04


def first_slots(space: Keyspace, slots: SlotRanges, budget: int) -> SlotRanges:
    """The first of these slots that together hold about `budget` bytes; at least one."""
    tables = [db.table for db in space.databases if db.table.count]
    count, size = 0, 0
    for number in each_slot(slots):
        for table in tables:
            if (slot := table.slots[number]) is not None:
                size += slot.count * int(table.account.used // table.count)
        if count and size > budget:
            break
        count += 1
    return ranges_of(first_few(bits_of(slots), count))


class Source(RoundEndpoint):
    def __init__(
        self,
        context: ShardContext,
        transactions: Transactions,
        records: RoundLog,
        round: Round,
        cluster: ClusterMap,
        channel: Channel[Message],
        new_metadata: Callable[[bool], ShardMetadata],
    ) -> None:
        super().__init__(context, transactions, records, round)
        target = cluster.shard(round.target)
        assert target is not None
        self._piece_size = context.pace.piece // 4
        self._metadata = new_metadata(not target.slots)
        # The target applies metadata at once, even if the round then fails. So each batch waits
        # until the log is committed up to its offset.
        self._held_metadata: deque[tuple[int, bytes]] = deque()
        self._snapshot: Snapshot | None = None
        self._tail: Tail | None = None
        self._unsent: deque[Message] = deque([Begin(round, cluster.epoch)])
        self._sent = self._acknowledged = 0
        self._task = context.scheduler.spawn(self._run())
        failed = partial(self.abandon, "the target cannot be reached")
        channel.dial(cluster.members[target.primary], self._opened, failed)

    def note(self, effects: list[Effect]) -> None:
        if self._tail is not None:
            self._tail.note(effects)

    def receive(self, message: Message) -> None:
        if isinstance(message, MoveAck):
            self._acknowledged = message.count
            self.review_soon()

    def review(self) -> None:
        if self._link is not None:
            self._send()
            self._task.wake()

    def _opened(self, link: PeerLink[Message]) -> None:
        if self.is_working:
            self._attach(link)
            self._records.begin(self.round, False)
            self.review_soon()
        else:
            link.close()

    def _run(self) -> Steps[None]:
        while self._link is None or not self._is_all_acknowledged():
            yield Until.WOKEN
        self._engine.outbox.flush()
        self._collect_metadata()
        self._tail = tail = Tail(self._engine.space, self.round.slots, self._piece_size)
        yield from self._copy()
        timeout = _FIRST_PAUSE_SECONDS
        while not self._may_flip:
            yield from self._catch_up(tail)
            yield from self._seal(tail, timeout)
            timeout = max(timeout, min(1.5 * timeout, 2 * self._context.timeout))
        self._context.control.propose(Flip(self.round), lambda _: None)

    def _copy(self) -> Steps[None]:
        self._snapshot = snapshot = Snapshot(self._engine, None, each_slot(self.round.slots), [])
        while not snapshot.done:
            self._queue(Content.SNAPSHOT, snapshot.step())
            yield from self._give_way()

    def _catch_up(self, tail: Tail) -> Steps[None]:
        """Send the tail until little is left. If writes outpace it, stop at the deadline."""
        scheduler = self._context.scheduler
        deadline = scheduler.now() + self._context.timeout
        while True:
            while not self._is_all_acknowledged():
                yield Until.WOKEN
            behind = 0
            while (size := self._queue_changes(tail)) and scheduler.now() < deadline:
                behind += size
                if size < self._piece_size // 2:
                    break
                yield from self._give_way()
            if behind < self._piece_size or scheduler.now() >= deadline:
                return

    def _seal(self, tail: Tail, timeout: float) -> Steps[None]:
        scheduler = self._context.scheduler
        deadline = scheduler.now() + timeout
        self._pause.cover(self.round.slots)
        for awaited in self._confirm(tail):
            if scheduler.now() >= deadline:
                break
            scheduler.at(deadline, self._task.wake)
            yield awaited
        scheduler.cancel(self._task.wake)
        if not self._may_flip:
            self._pause.cover(())
            self._unsent.append(Unseal())
            self._send()

    def _confirm(self, tail: Tail) -> Steps[None]:
        while not self._pause.is_drained:
            yield Until.WOKEN
        while self._queue_changes(tail) and not tail.is_empty:
            yield from self._give_way()
        while not self._queue_committed_metadata():
            yield Until.WOKEN
        end, writer = self._logged_end(), self._context.writer
        followed = writer.stream_records.followed
        self._unsent.append(Seal(writer.last_term, end, followed.until if followed else 0))
        self._send()
        # A write that also touched other slots must not outlive a failover in part.
        while not (self._is_all_acknowledged() and self._is_committed(end)):
            yield Until.WOKEN
        self._engine.outbox.flush()
        self._may_flip = tail.is_empty

    def _give_way(self) -> Steps[None]:
        yield Until.NEXT_TURN
        while self._unsent:
            yield Until.WOKEN

    def _queue_changes(self, tail: Tail) -> int:
        self._engine.outbox.flush()
        self._collect_metadata()
        batch = tail.take()
        self._queue(Content.TAIL, batch)
        return len(batch)

    def _collect_metadata(self) -> None:
        if changes := self._metadata.changes():
            self._held_metadata.append((self._logged_end(), changes))
        self._queue_committed_metadata()

    def _queue_committed_metadata(self) -> bool:
        """Returns whether none is left waiting."""
        held = self._held_metadata
        while held and self._is_committed(held[0][0]):
            self._queue(Content.METADATA, held.popleft()[1])
        return not held

    def _queue(self, content: Content, data: bytes) -> None:
        # A step of the snapshot gives a little more than its nominal size.
        size = self._piece_size * 3 // 2
        for start in range(0, len(data), size):
            self._unsent.append(
                MovePiece(content, data[start : start + size], start + size >= len(data))
            )
        self._send()

    def _send(self) -> None:
        assert self._link is not None
        while self._unsent and self._sent - self._acknowledged < _PIECES_IN_FLIGHT:
            self._sent += 1
            self._link.send(self._unsent.popleft())

    def _is_all_acknowledged(self) -> bool:
        return not self._unsent and self._acknowledged == self._sent

    def _stop(self) -> None:
        super()._stop()
        self._context.scheduler.cancel(self._task.wake)
        self._task.cancel()
        if self._snapshot is not None:
            self._snapshot.close()
        self._snapshot = self._tail = None
        self._unsent.clear()
