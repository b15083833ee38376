"""Exclusive locks on keys, or on the whole shard, granted in the order of asking."""

from collections.abc import Callable

from slotwise.node.engine.engine import Engine
from slotwise.node.system.scheduler import Scheduler


class KeySet:
    """Key names, which stand for that key in every database; or all keys."""

    __slots__ = ("everything", "keys")

    def __init__(self, keys: set[bytes], everything: bool = False) -> None:
        self.keys = keys
        self.everything = everything

    def __bool__(self) -> bool:
        return self.everything or bool(self.keys)

    def add(self, other: "KeySet") -> None:
        self.keys |= other.keys
        self.everything |= other.everything

    def meets(self, other: "KeySet") -> bool:
        if self.everything or other.everything:
            return bool(self) and bool(other)
        return not self.keys.isdisjoint(other.keys)


class Claim:
    """Someone who waits, and holds no lock on this shard meanwhile."""

    __slots__ = ("granted", "refused", "wanted")

    def __init__(
        self, wanted: KeySet, granted: Callable[[], None], refused: Callable[[], None]
    ) -> None:
        self.wanted = wanted
        # Called between commands, while the keys are free.
        self.granted = granted
        self.refused = refused


class Locks:
    def __init__(self, engine: Engine, scheduler: Scheduler) -> None:
        self._engine = engine
        self._space = engine.space
        self._scheduler = scheduler
        self._holders = 0
        self._claims: dict[Claim, None] = {}
        # What the claims that come first want. Nobody who comes later may take it.
        self._reserved = KeySet(set())
        self._is_review_due = False

    @property
    def waiting(self) -> int:
        return len(self._claims)

    def is_free(self, wanted: KeySet) -> bool:
        space = self._space
        return not space.has_locks or not wanted.meets(KeySet(space.locked, space.all_locked))

    def take(self, held: KeySet, wanted: KeySet) -> bool:
        """Add `wanted` to `held`, or else change nothing."""
        if held.everything or not wanted:
            return True
        if not self._may_take(held, wanted):
            return False
        self.hold(held, wanted)
        return True

    def hold(self, held: KeySet, wanted: KeySet) -> None:
        """For keys that nobody holds, whoever waits for them."""
        space = self._space
        self._holders += bool(wanted) and not held
        held.add(wanted)
        space.locked |= wanted.keys
        space.all_locked |= wanted.everything
        space.has_locks = self._holders > 0

    def release(self, held: KeySet) -> None:
        if not held:
            return
        space = self._space
        self._holders -= 1
        space.locked -= held.keys
        space.all_locked &= not held.everything
        space.has_locks = self._holders > 0
        self._engine.blocking.locks_released()
        self._review_soon()

    def wait(self, claim: Claim) -> None:
        self._claims[claim] = None
        self._reserved.add(claim.wanted)

    def withdraw(self, claim: Claim) -> None:
        if claim in self._claims:
            del self._claims[claim]
            self._review_soon(True)

    def refuse_claims_on(self, held: KeySet) -> None:
        for claim in list(self._claims):
            if claim in self._claims and claim.wanted.meets(held):
                self.withdraw(claim)
                claim.refused()

    def _may_take(self, held: KeySet, wanted: KeySet) -> bool:
        if not held:
            return self.is_free(wanted) and not wanted.meets(self._reserved)
        # A claim on the whole shard waits for this holder anyway, so it is no reason to give up.
        if wanted.everything:
            return self._holders == 1
        new = wanted.keys - held.keys
        return new.isdisjoint(self._space.locked) and new.isdisjoint(self._reserved.keys)

    def _review_soon(self, even_if_none_waits: bool = False) -> None:
        if (self._claims or even_if_none_waits) and not self._is_review_due:
            self._is_review_due = True
            self._scheduler.soon(self._review)

    def _review(self) -> None:
        self._is_review_due = False
        # Blocked clients have waited longest.
        self._engine.blocking.serve_ready()
        self._reserved = KeySet(set())
        for claim in list(self._claims):
            if claim not in self._claims:
                continue
            if self.is_free(claim.wanted) and not claim.wanted.meets(self._reserved):
                del self._claims[claim]
                claim.granted()
            else:
                self._reserved.add(claim.wanted)
