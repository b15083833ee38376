"""Merges the shards' logs into one series of changes, of which every prefix is consistent.

The reader asks all shards for their logs in rounds, and each says where its log ends. A frame that
was fetched in one round can depend only on frames that were logged before the next began. So a
shard that has nothing to offer holds the others back for one round, whatever the clocks say. Among
the frames that remain, the earliest by its shard's clock goes first, once what it needs has gone.

    a frame that has             needs
    AFTER                        that shard's log, up to there
    APPLYING, with other shards  their prepare records. The whole transaction is delivered here.
    APPLYING, without            the coordinator's APPLYING
    a one-shot's last prepare    to see its outcome further on. If it commits, it is delivered here,
                                 as clients hear of it before any shard logs the outcome.

Invariants:
- Each shard's frames are taken in order, and a frame is in one change.
- A part is delivered between its prepare record and its APPLYING. It holds its locks all that
  while, so nothing that it overtakes touches its keys.
- A frame needs only what was logged before it, so needs form no cycle. One that cannot be met means
  that the cluster has lost writes, and is a gap.
"""

from collections import deque
from typing import Final, NamedTuple

from slotwise.node.changes import entries
from slotwise.node.changes.entries import After, Apply, Commands, Entry, Forget, Prepare
from slotwise.node.changes.functions import Functions
from slotwise.node.changes.joining import Part, join
from slotwise.node.changes.types import Change, Gap, Position, ShardPosition
from slotwise.node.storage.frames import Frame
from slotwise.node.storage.stream_records import Followed
from slotwise.node.store.effects import Effect
from slotwise.node.txn.messages import Origin

# A shard is not asked for more while this much of its log waits.
_MOST_QUEUED: Final = 8 * 2**20
_MOST_ENDS: Final = 64


class Round(NamedTuple):
    number: int
    # When it began, by the reader's clock.
    time: int


NO_ROUND: Final = Round(0, 0)


class _Queued(NamedTuple):
    entry: Entry
    # It was logged after the one began, and before the other ended.
    logged_after: Round
    fetched_in: Round


def name_of(shard: str) -> str:
    return f"shard {shard[:8]}" if shard else "the node"


class ShardLog:
    """One shard's log: what has been taken from it, and what has been fetched beyond that."""

    def __init__(self, shard: str, position: ShardPosition) -> None:
        self.id = shard
        self.taken = self.fetched = position.cursor
        self.slots = position.slots
        self.prepared = dict(position.prepared)
        self.delivered = set(position.delivered)
        self.has_left = False
        self.queue: deque[_Queued] = deque()
        # All that was logged before this round began has been fetched.
        self.complete = NO_ROUND
        # By transaction, whether the first outcome in the queue is a commit.
        self.outcomes: dict[str, bool] = {}
        self._ends: deque[tuple[int, Round]] = deque()

    @property
    def is_full(self) -> bool:
        if not self.queue or self.fetched is None:
            return False
        return self.fetched.end - self.queue[0].entry.cursor.offset > _MOST_QUEUED

    @property
    def horizon(self) -> Round:
        """All that was logged before this round began has been taken."""
        return self.queue[0].logged_after if self.queue else self.complete

    def add(self, round: Round, start: int, frames: list[Frame], end: int) -> None:
        """A round's answer: the frames from the offset `start`, and where the log ended."""
        if len(self._ends) < _MOST_ENDS:
            self._ends.append((end, round))
        self._reach(start)
        for frame in frames:
            entry = entries.parse(frame)
            for item in entry.items:
                if isinstance(item, Apply):
                    self.outcomes[item.name] = True
                elif isinstance(item, Forget):
                    for name in item.names:
                        self.outcomes.setdefault(name, False)
            self.queue.append(_Queued(entry, self.complete, round))
            self.fetched = entry.cursor
            self._reach(entry.cursor.end)

    def forget_ends(self) -> None:
        """Another primary's log may never get as far."""
        self._ends.clear()

    def has_passed(self, term: int, offset: int) -> bool:
        if self.queue and self.queue[0].entry.cursor.term > term:
            return True
        return self.taken is not None and (self.taken.term, self.taken.end) >= (term, offset)

    def position(self) -> ShardPosition:
        return ShardPosition(self.taken, self.slots, dict(self.prepared), frozenset(self.delivered))

    def _reach(self, offset: int) -> None:
        while self._ends and self._ends[0][0] <= offset:
            self.complete = self._ends.popleft()[1]


class Merge:
    def __init__(self, position: Position) -> None:
        self.logs = {name: ShardLog(name, each) for name, each in position.shards.items()}
        self.functions = Functions(position.libraries)
        self.time = position.time

    def horizon(self) -> Round:
        logs = [log for log in self.logs.values() if log.queue or not log.has_left]
        return min((log.horizon for log in logs), default=NO_ROUND)

    def next(self) -> Change | None:
        """None until more has been fetched. After a Gap nothing has changed."""
        while (log := self._choose()) is not None:
            if (change := self._take(log)).effects:
                return change
        return None

    def _choose(self) -> ShardLog | None:
        waiting = [log for log in self.logs.values() if log.queue]
        for log in self.logs.values():
            if log.has_left and not log.queue and (log.slots or log.prepared):
                raise Gap(f"{name_of(log.id)} left the cluster before its last writes were read")
        if not waiting:
            return None
        oldest = min(log.queue[0].fetched_in for log in waiting)
        candidates = [log for log in waiting if log.horizon <= oldest]
        chosen = min(candidates, key=lambda log: log.queue[0].entry.time)
        fetched_in = chosen.queue[0].fetched_in
        for log in self.logs.values():
            if not (log.queue or log.has_left) and log.complete <= fetched_in:
                return None
        for _ in self.logs:
            needed = self._needed_by(chosen)
            if needed is None:
                return None if self._awaits_outcome(chosen) else chosen
            if not needed.queue:
                if needed.has_left or needed.complete > chosen.queue[0].fetched_in:
                    break
                return None
            chosen = needed
        raise Gap(f"{name_of(chosen.id)} has writes that rest on some that can no longer be read")

    def _needed_by(self, log: ShardLog) -> ShardLog | None:
        """A shard from which more must be taken before this one's next frame."""
        for item in log.queue[0].entry.items:
            if isinstance(item, After):
                if not (other := self._log_of(item.shard)).has_passed(item.term, item.offset):
                    return other
            elif isinstance(item, Apply) and item.name not in log.delivered:
                if not item.others:
                    return self._log_of(Origin.of(item.name).shard)
                for shard in item.others:
                    if item.name not in (other := self._log_of(shard)).prepared:
                        return other
            elif isinstance(item, Forget) and self._is_lost(log, item):
                raise Gap(f"{name_of(log.id)} has lost a transaction that had committed")
            elif item is None and (log.slots or log.prepared):
                raise Gap(f"{name_of(log.id)} had stopped recording for readers")
            elif isinstance(item, Followed) and item.has_dropped_slots:
                raise Gap(f"slots were taken from {name_of(log.id)} without their keys")
        return None

    def _is_lost(self, log: ShardLog, item: Forget) -> bool:
        return any(name in log.delivered and not log.outcomes.get(name) for name in item.names)

    def _awaits_outcome(self, log: ShardLog) -> bool:
        """With a full queue it cannot look further, and delivers at the first APPLYING instead."""
        return not (log.is_full or log.has_left) and any(
            isinstance(item, Prepare) and self._is_last(item) and item.name not in log.outcomes
            for item in log.queue[0].entry.items
        )

    def _is_last(self, item: Prepare) -> bool:
        others = [self.logs.get(shard) for shard in item.part.others]
        return bool(others) and all(log and item.name in log.prepared for log in others)

    def _log_of(self, shard: str) -> ShardLog:
        if shard not in self.logs:
            raise Gap(f"{name_of(shard)} left the cluster before its writes were read")
        return self.logs[shard]

    def _take(self, log: ShardLog) -> Change:
        entry, _, fetched_in = log.queue.popleft()
        effects: list[Effect] = []
        for item in entry.items:
            if isinstance(item, Commands):
                # A shard without slots only gets copies of what the others have logged.
                if log.slots:
                    join([(log.slots, item)], self.functions, effects)
            elif isinstance(item, Prepare):
                log.prepared[item.name] = item.part
                if self._is_last(item) and log.outcomes.get(item.name):
                    parts = self._deliver(item.name, [log.id, *item.part.others])
                    join(parts, self.functions, effects)
            elif isinstance(item, Apply):
                if item.name not in log.delivered:
                    parts = [(log.slots, item.commands), *self._deliver(item.name, item.others)]
                    join(parts, self.functions, effects)
                log.delivered.discard(item.name)
            elif isinstance(item, Forget):
                for name in item.names:
                    log.prepared.pop(name, None)
                    log.outcomes.pop(name, None)
            elif isinstance(item, Followed):
                log.slots = item.slots
        log.taken = entry.cursor
        # A clock that runs ahead must not drag the times of all later changes along.
        self.time = max(self.time, min(entry.time, fetched_in.time))
        return Change(self.time, effects)

    def _deliver(self, name: str, shards: list[str]) -> list[Part]:
        parts = []
        for log in map(self._log_of, shards):
            log.delivered.add(name)
            parts.append((log.slots, entries.commands_in(log.prepared.pop(name).effects)))
        return parts
