"""A shard's lock table: exclusive locks on key names, or on the whole shard.

    take      Grants all of the keys at once, or none. It never waits.
    refused   Says which of the keys `take` would not grant.
    wait      Queues a waiter. Its `granted` is called once its keys are free.
    release   Frees a holder's keys. Blocked clients are served next, then waiters, oldest first.

Invariants:
- A key has at most one holder, and a holder of the whole shard is the only holder.
- Waiters are served in order. Only one that holds other keys here goes first, as the rest may be
  waiting for those.
- A newcomer cannot take a key that a waiter wants. A current holder may still take more keys ahead
  of a waiter for the whole shard, or the whole shard if it is the only holder.
- The locked keys are kept in the keyspace (`locked`, `all_locked`), where commands check them.
"""

from collections.abc import Callable
from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.errors import Code, CommandError, Refusal

IN_DOUBT: Final = Refusal(
    Code.TRYAGAIN, "A key is locked by a transaction that waits for a shard which cannot be reached"
)


class KeySet:
    """Key names, which stand for that key in every database; or all keys."""

    def __init__(self, keys: set[bytes], everything: bool = False) -> None:
        self.keys = keys
        self.everything = everything

    def __bool__(self) -> bool:
        return self.everything or bool(self.keys)

    def add(self, other: "KeySet") -> None:
        self.keys.update(other.keys)
        self.everything |= other.everything

    def overlaps(self, other: "KeySet") -> bool:
        if self.everything or other.everything:
            return bool(self) and bool(other)
        return not self.keys.isdisjoint(other.keys)


class LockWaiter:
    """A transaction or a client in the queue for locks."""

    def __init__(
        self, wanted: KeySet, granted: Callable[[], None], refused: Callable[[], None]
    ) -> None:
        self.wanted = wanted
        # Called between commands, while the keys are free.
        self.granted = granted
        self.refused = refused
        # Why, once it is refused.
        self.refusal: CommandError | None = None


class Locks:
    def __init__(self, engine: Engine, scheduler: Scheduler) -> None:
        self._engine = engine
        self._space = engine.space
        self._scheduler = scheduler
        self._holders = 0
        self._waiters: dict[LockWaiter, None] = {}
        # The keys that waiters want, which later requests may not take.
        self._reserved = KeySet(set())
        self._is_review_due = False

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def is_free(self, wanted: KeySet) -> bool:
        space = self._space
        return not space.has_locks or not wanted.overlaps(KeySet(space.locked, space.all_locked))

    def take(self, held: KeySet, wanted: KeySet) -> bool:
        """Add `wanted` to `held`, or else change nothing."""
        if held.everything or not wanted:
            return True
        if not self._may_take(held, wanted):
            return False
        self.hold(held, wanted)
        return True

    def refused(self, held: KeySet, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if not self._may_take(held, KeySet({key}))]

    def hold(self, held: KeySet, wanted: KeySet) -> None:
        """Take keys that nobody holds, ahead of any waiter."""
        space = self._space
        if wanted and not held:
            self._holders += 1
        held.add(wanted)
        space.locked.update(wanted.keys)
        space.all_locked |= wanted.everything
        space.has_locks = self._holders > 0

    def release(self, held: KeySet) -> None:
        if not held:
            return
        space = self._space
        self._holders -= 1
        space.locked.difference_update(held.keys)
        space.all_locked &= not held.everything
        space.has_locks = self._holders > 0
        for listener in space.registered_listeners:
            listener.keys_unlocked(held.keys, held.everything)
        self._engine.blocking.locks_released()
        self._review_soon()

    def wait(self, waiter: LockWaiter) -> None:
        self._waiters[waiter] = None
        self._reserved.add(waiter.wanted)

    def wait_first(self, waiter: LockWaiter) -> None:
        self._waiters = {waiter: None, **self._waiters}
        self._reserved.add(waiter.wanted)
        self._review_soon()

    def cancel_wait(self, waiter: LockWaiter) -> None:
        if waiter in self._waiters:
            del self._waiters[waiter]
            self._review_soon(True)

    def refuse_waiters_for(self, held: KeySet, refusal: CommandError = IN_DOUBT) -> None:
        for waiter in list(self._waiters):
            if waiter in self._waiters and waiter.wanted.overlaps(held):
                self.cancel_wait(waiter)
                waiter.refusal = refusal
                waiter.refused()

    def _may_take(self, held: KeySet, wanted: KeySet) -> bool:
        if held.everything:
            return True
        if not held:
            return self.is_free(wanted) and not wanted.overlaps(self._reserved)
        # A waiter for the whole shard waits for this holder anyway, so it is not a conflict.
        if wanted.everything:
            return self._holders == 1
        new = wanted.keys - held.keys
        return new.isdisjoint(self._space.locked) and new.isdisjoint(self._reserved.keys)

    def _review_soon(self, even_if_none_waits: bool = False) -> None:
        if (self._waiters or even_if_none_waits) and not self._is_review_due:
            self._is_review_due = True
            self._scheduler.soon(self.review)

    def review(self) -> None:
        """Serve those whose keys have become free. Only between commands."""
        # Blocked clients have waited longest.
        self._engine.blocking.serve_ready()
        if not self._is_review_due:
            return
        self._is_review_due = False
        self._reserved = KeySet(set())
        for waiter in list(self._waiters):
            if waiter not in self._waiters:
                continue
            if self.is_free(waiter.wanted) and not waiter.wanted.overlaps(self._reserved):
                del self._waiters[waiter]
                waiter.granted()
            else:
                self._reserved.add(waiter.wanted)
