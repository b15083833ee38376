"""One transaction's part on this shard."""

from slotwise.node.commands import table
from slotwise.node.engine.engine import Engine
from slotwise.node.store.effects import Effect
from slotwise.node.txn.draft import Draft
from slotwise.node.txn.locks import Claim, KeySet
from slotwise.node.txn.messages import Action, Outcome, Step
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.steps import SavedFunctions, Steps


class Branch:
    def __init__(
        self, name: str, engine: Engine, peer: PrimaryLink | None, effects: list[Effect]
    ) -> None:
        self.id = name
        # None once the link to its coordinator is lost.
        self.peer = peer
        self.held = KeySet(set())
        self.claim: Claim | None = None
        self.draft = Draft(engine, effects)
        # Once it is in the log, only the coordinator's shard can end it.
        self.is_prepared = False
        # A read has effects too if it removes an expired key, but those need no promise.
        self.has_written = False
        self.silent_ticks = 0
        self._engine = engine
        self._functions: SavedFunctions | None = None
        # Time stands still for it from its first step.
        self._now = 0

    def run(self, runner: Steps, peer: PrimaryLink, steps: list[Step]) -> list[bytes | Outcome]:
        engine, draft = self._engine, self.draft
        space = engine.space
        draft.redo()
        engine.dispatcher.read_clock()
        self._now = space.now = self._now or space.now
        if self.held.everything and self._functions is None and any(map(_is_function, steps)):
            self._functions = SavedFunctions(runner.libraries)
        results: list[bytes | Outcome] = []
        # The locks are its own, so its keys may expire.
        had_locks, space.has_locks = space.has_locks, False
        known_effects = len(draft.effects)
        draft.open(True)
        try:
            for step in steps:
                is_trial = step.action is Action.TRY
                results.append(self._try_out(runner, step) if is_trial else runner.run(peer, step))
        finally:
            draft.close()
            space.has_locks = had_locks
        if len(draft.effects) > known_effects and not self.has_written:
            self.has_written = any(map(_may_write, steps))
        return results

    def withdraw(self) -> None:
        """Take its changes out of the keyspace. They return with its next step or its commit."""
        self.draft.undo()
        self._restore_functions()

    def discard(self) -> None:
        self.draft.discard()
        self._restore_functions()

    def _try_out(self, runner: Steps, step: Step) -> Outcome:
        self.draft.close()
        try:
            return runner.try_out(step)
        finally:
            self.draft.open(True)

    def _restore_functions(self) -> None:
        if self._functions is not None:
            self._functions.restore()


def _may_write(step: Step) -> bool:
    if step.action is Action.RUN:
        return not table.lookup(step.args).flags & table.READONLY
    return step.action is Action.PUT


def _is_function(step: Step) -> bool:
    return step.action is Action.RUN and step.args[0].lower() == b"function"
