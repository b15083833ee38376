"""The coordinator's view of one shard's branch: what it holds, and what its next round brings."""

from __future__ import annotations

from slotwise.cluster.map import Shard
from slotwise.node.txn.copies import Copies
from slotwise.node.txn.messages import Action, KeyCopy, Phase, Step, StepResult
from slotwise.node.txn.peers import PrimaryLink


class PendingResult:
    """A step's result, available once its round is over. Calling it gives the reply."""

    def __init__(self, branch: BranchHandle | None, result: bytes | StepResult = b"") -> None:
        # None once it has its result.
        self.branch = branch
        self.result = result
        self.is_presumed = False

    def __call__(self) -> bytes:
        result = self.result
        return result if isinstance(result, bytes) else result.reply

    @property
    def outcome(self) -> StepResult:
        assert isinstance(self.result, StepResult)
        return self.result


class BranchHandle:
    def __init__(
        self, shard: Shard, peer: PrimaryLink, is_local: bool, copies: Copies, asked: list[bytes]
    ) -> None:
        self.shard = shard
        self.peer = peer
        self.is_local = is_local
        self.has_begun = False
        self.has_written = False
        self.read_at: tuple[int, int] | None = None
        self.phase = Phase.MORE
        self.held: set[bytes] = set()
        self.holds_everything = False
        # What the next round will lock and run. The copies that were given back come last.
        self.keys: list[bytes] = []
        self.everything = False
        self.steps: list[Step] = []
        self.pending: list[PendingResult] = []
        self.returned: list[KeyCopy] = []
        # The kind of command, the user and the flags of each ADMIT so far.
        self.admitted: set[tuple[int, bytes, int]] = set()
        self._copies = copies
        self._asked = asked

    def holds(self, key: bytes) -> bool:
        return self.holds_everything or key in self.held

    def takes_locks(self) -> bool:
        return self.everything or len(self.keys) > 0

    def has_steps(self) -> bool:
        return len(self.steps) > 0 or len(self.returned) > 0

    def lock(self, key: bytes) -> None:
        if not self.holds(key):
            self.keys.append(key)
            self._asked.append(key)

    def add(self, step: Step, keys: list[bytes]) -> PendingResult:
        for key in keys:
            self._copies.give_back(key)
            self.lock(key)
        self.add_returned()
        return self._append(step)

    def add_returned(self) -> None:
        if len(self.returned) > 0:
            self._append(Step(Action.PUT, 0, b"", 0, [], tuple(self.returned)))
            self.returned.clear()

    def _append(self, step: Step) -> PendingResult:
        pending = PendingResult(self)
        self.steps.append(step)
        self.pending.append(pending)
        return pending
