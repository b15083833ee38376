"""Holds each turn's replies until what they show is committed and is known to be current."""

from collections.abc import Callable
from math import inf

from mypy_extensions import i64, mypyc_attr

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.storage.gate import LogGate
from slotwise.node.storage.settings import DURABILITY
from slotwise.node.storage.storage import Storage
from slotwise.node.store.effects import Effect
from slotwise.node.system.scheduler import Action, Scheduler


@mypyc_attr(allow_interpreted_subclasses=True)
class Role:
    """A node's part in its shard for one term. This base class is that of a node outside every
    shard. Unless noted, methods run between commands, and none runs after `end`."""

    def follow(self, cluster: ClusterMap, shard: Shard) -> None:
        """A newer map, of the same term."""

    def review(self) -> None:
        """The storage has synced, failed, recovered or loaded."""

    def beat(self) -> None:
        pass

    def end(self) -> None:
        pass

    def ship(self, header: bytes, payload: bytes) -> None:
        """At the end of a turn: this node has logged a frame of its own."""

    def turn_ended(self, now: float) -> None:
        """At the end of a turn whose replies show data: request the lease or commit that they
        need."""

    def oldest_needed(self) -> int | None:
        return None

    def replicas_holding(self, offset: int, on_disk: bool) -> int:
        return 0


class _Turn:
    def __init__(self, ticket: int, offset: int, time: float) -> None:
        self.ticket = ticket
        # The log's offset that memory showed, and when.
        self.offset = offset
        self.time = time


class ReplicatedGate(LogGate):
    """It outlives roles, since a reply that a replica holds is good under any later primary
    that commits its offset."""

    def __init__(self, storage: Storage, scheduler: Scheduler) -> None:
        super().__init__(storage.writer)
        self.role = Role()
        # Every in-sync copy has the log up to here.
        self.commit = 0
        self.is_async = False
        # Called with each batch before it is logged.
        self.tap: Callable[[list[Effect]], None] | None = None
        # The turns whose replies wait, oldest first.
        self.held: list[_Turn] = []
        # No other primary can have answered anything before this time.
        self._lease_until = inf
        self._ticket = 0
        self._is_spare = False
        self._storage = storage
        self._outbox = storage.writer.engine.outbox
        self._scheduler = scheduler
        self._is_review_due = False
        self._review_action: Action = self._review
        storage.writer.engine.config.watch(DURABILITY, self._set_durability)
        storage.writer.use_gate(self)

    def submit(self, effects: list[Effect]) -> i64:
        writer = self.writer
        if self.tap is not None:
            self.tap(effects)
        writer.write(effects)
        if effects and not writer.waits_for_disk:
            self.progressed()
        # The clock is read after the requests, so a pause before them cannot stretch the lease.
        offset, now = writer.applied, self._scheduler.now()
        if self._is_spare:
            offset = 0
        if self.held or not self._may_show(offset, now):
            self._ticket += 1
            self.held.append(_Turn(self._ticket, offset, now))
        if not self.is_async:
            self.role.turn_ended(now)
        return self._ticket

    def advance(self, commit: int, lease_until: float) -> None:
        if commit > self.commit:
            self.commit = commit
        self._lease_until = lease_until
        held, count = self.held, 0
        while count < len(held) and self._may_show(held[count].offset, held[count].time):
            count += 1
        if count:
            ticket = held[count - 1].ticket
            self.held = held[count:]
            self._outbox.release(ticket)

    def set_spare(self, is_spare: bool) -> None:
        """A node outside every shard serves no key, and no primary will commit its log."""
        self._is_spare = is_spare
        if is_spare and self.held:
            self.held.clear()
            self._outbox.abandon()

    def refuse_held(self, message: str) -> None:
        """Their clients get an error. Actions that wait for the commit go on waiting."""
        self._outbox.refuse_held(message)
        self.held = self.held[-1:]

    def has_batch_in_flight(self) -> bool:
        return not self.is_async and self.commit < self.writer.end

    def appended(self, header: bytes, payload: bytes) -> None:
        self.role.ship(header, payload)

    def progressed(self) -> None:
        if not self._is_review_due:
            self._is_review_due = True
            self._scheduler.soon(self._review_action)

    def loaded(self) -> None:
        """The log may have become shorter. Replies that depended on the lost part were
        abandoned."""
        end = self.writer.end
        self.commit = min(max(self.commit, self._storage.directory.manifest.offset), end)
        for turn in self.held:
            turn.offset = min(turn.offset, end)
        self.progressed()

    def committed(self) -> int:
        return self.commit

    def oldest_needed(self) -> int:
        needed = self.role.oldest_needed()
        return self.writer.end if needed is None else needed

    def replicas_holding(self, offset: int, on_disk: bool) -> int:
        return self.role.replicas_holding(offset, on_disk)

    def _may_show(self, offset: int, time: float) -> bool:
        if self.is_async:
            return offset <= self.writer.settled
        return offset <= self.commit and time < self._lease_until

    def _review(self) -> None:
        self._is_review_due = False
        self.role.review()
        if self.held:
            self.advance(self.commit, self._lease_until)

    def _set_durability(self, mode: str) -> None:
        self.is_async = mode == "async"
        if self.held and not self.is_async:
            self.role.turn_ended(self._scheduler.now())
        self.progressed()
