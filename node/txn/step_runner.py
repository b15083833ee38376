"""Runs the steps that a coordinator sends to this shard."""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Postpone
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.store.database import Database
from slotwise.node.txn import dry_runs, key_copies, messages
from slotwise.node.txn.messages import Action, AttemptFailed, AttemptStatus, Step, StepResult
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.wire.errors import CommandError, may_retry, text
from slotwise.node.wire.interfaces import Outlet

# Unlike the node's internal clients, this one is subject to its user's permissions.
STEP_CLIENT_ID: Final = -1
_TOO_LARGE: Final = "ERR the reply is too large for a request that spans shards"


class StepRunner:
    def __init__(self, engine: Engine, local: PrimaryLink, libraries: Libraries) -> None:
        self.libraries = libraries
        self._engine = engine
        self._dispatcher = engine.dispatcher
        self._local = local
        self._watches = engine.watches
        self._client = Client(engine, STEP_CLIENT_ID, Outlet())
        self._client.reach = WHOLE
        self._script_caller = engine.internal_client()
        self._user = self._client.user.encode()
        # Internal clients that hold the watches of other nodes' clients.
        self._watchers: dict[PrimaryLink, dict[bytes, Client]] = {}

    def admit(self, peer: PrimaryLink, steps: list[Step], has_written: bool) -> None:
        """Raises AttemptFailed unless this shard's guards let every step run now."""
        if peer is self._local:
            return
        client = self._client
        for step in steps:
            if not step.flags & messages.GUARDED:
                continue
            self._act_as(step)
            try:
                command = table.lookup(step.args)
                # A request that has begun to write goes on. An earlier one's write does not count.
                has_begun = has_written and not step.flags & messages.NOT_FIRST
                if has_begun or step.flags & messages.MAY_EXCEED_MEMORY:
                    command = command.with_flags(command.flags & ~table.DENYOOM)
                self._dispatcher.admit(client, command, step.args)
            except CommandError as error:
                status = AttemptStatus.UNAVAILABLE if may_retry(error) else AttemptStatus.REFUSED
                raise AttemptFailed(status, error.message) from None
            except Postpone:
                self._engine.drop(client)
                raise AttemptFailed(AttemptStatus.UNAVAILABLE) from None

    def run(self, peer: PrimaryLink, step: Step) -> bytes | StepResult:
        """For any step but a DRY_RUN. The branch's `UncommittedChanges` must be open, if any."""
        client, action = self._act_as(step), step.action
        if action is Action.RUN:
            return self._run_command(client, table.lookup(step.args), step.args)
        if action is Action.COPY:
            return StepResult(key_copies=tuple(key_copies.pack_small(client.db, step.args)))
        if action is Action.FETCH:
            exists_only = bool(step.flags & messages.EXISTS_ONLY)
            packed = [key_copies.pack(client.db, key, exists_only) for key in step.args]
            return StepResult(key_copies=tuple(packed))
        if action is Action.PUT:
            self._put(step)
        elif action is Action.WATCH:
            self._watch(peer, step)
        elif action is Action.CHECK_WATCH:
            watcher = self._watcher(peer, step.args[0])
            if watcher is None or not self._watches.is_intact(watcher):
                raise AttemptFailed(AttemptStatus.WATCH_BROKEN)
        return b""

    def run_in(self, db: Database, step: Step, command: Command) -> bytes:
        """Run a step's command on another database than the one that it names."""
        client = self._act_as(step)
        usual, client.db = client.db, db
        try:
            return self._run_command(client, command, step.args)
        finally:
            client.db = usual

    def dry_run(self, step: Step) -> StepResult:
        return dry_runs.dry_run(self._act_as(step), step.args, step.key_copies)

    def unwatch(self, peer: PrimaryLink, name: bytes) -> None:
        if watcher := self._watchers.get(peer, {}).pop(name, None):
            self._watches.client_reset(watcher)

    def lost(self, peer: PrimaryLink) -> None:
        for watcher in self._watchers.pop(peer, {}).values():
            self._watches.client_reset(watcher)

    def _act_as(self, step: Step) -> Client:
        client, flags = self._client, step.flags
        client.db = self._engine.space.databases[step.db]
        if step.user != self._user:
            self._user, client.user = step.user, text(step.user)
        client.outlet.peer, client.name = step.peer, step.name
        client.reply.resp3 = flags & messages.RESP3 != 0
        client.caller = self._script_caller if flags & messages.SCRIPTED else None
        client.touches_keys = not flags & messages.NO_TOUCH
        client.may_block = flags & messages.MAY_BLOCK != 0
        return client

    def _run_command(self, client: Client, command: Command, args: list[bytes]) -> bytes:
        self._dispatcher.call(client, command, args)
        reply = client.reply.take()
        if client.reply.overflowed or client.closing:
            problem = _TOO_LARGE if client.reply.overflowed else f"ERR {command.name} failed"
            client.reply.overflowed = client.closing = False
            raise AttemptFailed(AttemptStatus.REFUSED, problem)
        return reply

    def _put(self, step: Step) -> None:
        space = self._engine.space
        try:
            for key_copy in step.key_copies:
                space.writing = not key_copy.is_only_read
                key_copies.put(space, key_copy)
        finally:
            space.writing = False

    def _watch(self, peer: PrimaryLink, step: Step) -> None:
        watcher = self._watcher(peer, step.args[0])
        if watcher is None:
            watcher = self._engine.internal_client()
            self._watchers.setdefault(peer, {})[step.args[0]] = watcher
        watcher.db = self._client.db
        for key in step.args[1:]:
            self._watches.watch(watcher, key)

    def _watcher(self, peer: PrimaryLink, name: bytes) -> Client | None:
        if peer is self._local:
            return self._engine.clients.get(int(name))
        return self._watchers.get(peer, {}).get(name)


class SavedFunctions:
    """Libraries record no undo, so a transaction that changes them keeps a copy."""

    def __init__(self, libraries: Libraries) -> None:
        self._libraries = libraries
        self._state = libraries.saved_state()

    def restore(self) -> None:
        self._libraries.clear_state()
        self._libraries.engine.apply([*self._state])
