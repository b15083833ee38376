"""Holds each turn's replies until what they show is committed and is known to be current."""

from collections import deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from slotwise.node.replication.role import Role
from slotwise.node.storage.gate import LogGate
from slotwise.node.storage.settings import DURABILITY
from slotwise.node.storage.storage import Storage
from slotwise.node.store.effects import Effect
from slotwise.node.system.scheduler import Scheduler


class _Turn(NamedTuple):
    ticket: int
    # The log's offset that memory showed, and when.
    offset: int
    time: float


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
        self.held: deque[_Turn] = deque()
        # No other primary can have answered anything before this time.
        self._lease_until = inf
        self._ticket = 0
        self._is_spare = False
        self._storage = storage
        self._outbox = storage.writer.engine.outbox
        self._scheduler = scheduler
        self._is_review_due = False
        storage.writer.engine.config.watch(DURABILITY, self._set_durability)
        storage.writer.use_gate(self)

    def submit(self, effects: list[Effect]) -> int:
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
        held, ticket = self.held, 0
        while held and self._may_show(held[0].offset, held[0].time):
            ticket = held.popleft().ticket
        if ticket:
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
        while len(self.held) > 1:
            self.held.popleft()

    def has_batch_in_flight(self) -> bool:
        return not self.is_async and self.commit < self.writer.end

    def appended(self, header: bytes, payload: bytes) -> None:
        self.role.ship(header, payload)

    def progressed(self) -> None:
        if not self._is_review_due:
            self._is_review_due = True
            self._scheduler.soon(self._review)

    def loaded(self) -> None:
        """The log may have become shorter. Replies that depended on the lost part were
        abandoned."""
        end = self.writer.end
        self.commit = min(max(self.commit, self._storage.directory.manifest.offset), end)
        self.held = deque(turn._replace(offset=min(turn.offset, end)) for turn in self.held)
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
