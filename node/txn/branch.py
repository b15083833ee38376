"""One transaction's state on this shard: its locks and its uncommitted changes.

`participant` lists a branch's states. Its changes are applied in place while its locks keep
everyone else off the keys. They are undone before a snapshot, and redone by its next step or its
commit.
"""

from slotwise.node.commands import table
from slotwise.node.engine.engine import Engine
from slotwise.node.store.effects import Effect
from slotwise.node.txn.locks import KeySet, LockWaiter
from slotwise.node.txn.messages import Action, Step, StepResult
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.step_runner import SavedFunctions, StepRunner
from slotwise.node.txn.uncommitted import UncommittedChanges


class Branch:
    def __init__(
        self, name: str, engine: Engine, peer: PrimaryLink | None, effects: list[Effect]
    ) -> None:
        self.id = name
        # None once the link to its coordinator is lost.
        self.peer = peer
        self.held = KeySet(set())
        self.waiter: LockWaiter | None = None
        self.has_waited = False
        self.changes = UncommittedChanges(engine, effects)
        # Set once its prepare record is logged. This shard alone can then no longer end it.
        self.is_prepared = False
        # Whether `one_shots` ends it, as it has no coordinator.
        self.is_one_shot = False
        # Removing an expired key does not count: that needs no prepare record.
        self.has_written = False
        self.silent_ticks = 0
        self._engine = engine
        self._functions: SavedFunctions | None = None

    def run(
        self, runner: StepRunner, peer: PrimaryLink, steps: list[Step], now: int
    ) -> list[bytes | StepResult]:
        engine, changes = self._engine, self.changes
        space = engine.space
        changes.redo()
        engine.dispatcher.read_clock()
        space.now = now
        if self.held.everything and self._functions is None and any(map(_is_function, steps)):
            self._functions = SavedFunctions(runner.libraries)
        results: list[bytes | StepResult] = []
        # Locked keys do not expire, except for the branch that holds their locks.
        had_locks, space.has_locks = space.has_locks, False
        known_effects = len(changes.effects)
        changes.open(True)
        try:
            for step in steps:
                is_dry_run = step.action is Action.DRY_RUN
                results.append(
                    self._dry_run(runner, step) if is_dry_run else runner.run(peer, step)
                )
        finally:
            changes.close()
            space.has_locks = had_locks
            engine.dispatcher.read_clock()
        if len(changes.effects) > known_effects and not self.has_written:
            self.has_written = any(map(_may_write, steps))
        return results

    def undo(self) -> None:
        """Take its changes out of the keyspace. Its next step or its commit applies them again."""
        self.changes.undo()
        self._restore_functions()

    def discard(self) -> None:
        self.changes.roll_back()
        self._restore_functions()

    def _dry_run(self, runner: StepRunner, step: Step) -> StepResult:
        self.changes.close()
        try:
            return runner.dry_run(step)
        finally:
            self.changes.open(True)

    def _restore_functions(self) -> None:
        if self._functions is not None:
            self._functions.restore()


def _may_write(step: Step) -> bool:
    if step.action is Action.RUN:
        return not table.lookup(step.args).flags & table.READONLY
    return step.action is Action.PUT and not all(each.is_only_read for each in step.key_copies)


def _is_function(step: Step) -> bool:
    return step.action is Action.RUN and step.args[0].lower() == b"function"
