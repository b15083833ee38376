"""Turns one client's commands into the steps of an attempt."""

from collections.abc import Callable, Sequence
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.store.database import Database
from slotwise.node.store.table import KeyTable
from slotwise.node.txn import dry_runs, messages
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.branch_handle import BranchHandle, PendingResult
from slotwise.node.txn.copies import may_run_on_copies
from slotwise.node.txn.messages import Action, KeyCopy, Step, StepResult
from slotwise.node.wire.errors import encoded

# Gives a command's reply, once every step that was added for it has run.
Answer = Callable[[], bytes]

# What a shard's guards go by, apart from permissions.
_GUARDED_FLAGS: Final = table.WRITE | table.READONLY | table.DENYOOM | table.MAY_REPLICATE


def ready(reply: bytes) -> Answer:
    return PendingResult(None, reply)


class EmptyDatabase:
    """Runs a command on an empty database. That validates its arguments, which only its handler can
    do, and gives its reply for missing keys."""

    def __init__(self, client: Client) -> None:
        self._client = client
        client.db = Database(client.db.space, 0, KeyTable(client.db.space.undo, 1))

    def run(self, args: list[bytes], resp3: bool, may_block: bool) -> StepResult:
        self._client.reply.resp3, self._client.may_block = resp3, may_block
        self._client.engine.dispatcher.read_clock()
        return dry_runs.dry_run(self._client, args, ())


class StepBuilder:
    def __init__(
        self, attempt: Attempt, client: Client, empty_database: Callable[[], EmptyDatabase]
    ) -> None:
        self.attempt = attempt
        # The steps run with this client's database, protocol and user.
        self.client = client
        self.empty_database = empty_database
        self.flags = 0 if client.touches_keys else messages.NO_TOUCH
        self.flags |= messages.NOT_FIRST if attempt.position > 1 else 0
        self.may_block = False
        # Whether the command has blocked before. Keys of another type then do not end its wait.
        self.has_waited = False
        # Set by a command that has found nothing and blocks.
        self.blocked: StepResult | None = None
        self._user = encoded(client.user)

    def step(
        self, action: Action, args: list[bytes], flags: int = 0, key_copies: Sequence[KeyCopy] = ()
    ) -> Step:
        client = self.client
        flags |= self.flags | (messages.RESP3 if client.reply.resp3 else 0)
        source = client.caller or client
        peer, name = source.outlet.peer, source.name
        return Step(action, client.db.index, self._user, flags, args, tuple(key_copies), peer, name)

    def send(self, branch: BranchHandle, args: list[bytes], keys: list[bytes]) -> PendingResult:
        """The client's own command, or the part of it that is about `keys`."""
        if self.attempt.copies.has(self.client.db.index, keys):
            command = table.lookup(args)
            if may_run_on_copies(command, args):
                return PendingResult(None, self.run_on_copies(command, args, keys))
        return self._to_owner(branch, self.step(Action.RUN, args, messages.GUARDED), keys)

    def send_internal(self, *words: bytes) -> PendingResult:
        """A single-key command that implements part of the client's. Guards do not check it."""
        attempt, args, keys = self.attempt, list(words), [words[1]]
        step = self.step(Action.RUN, args)
        if attempt.copies.has(self.client.db.index, keys):
            return PendingResult(None, attempt.copies.run(step, table.lookup(args), attempt.now))
        return self._to_owner(attempt.branch_of(keys[0]), step, keys)

    def run_on_copies(self, command: Command, args: list[bytes], keys: list[bytes]) -> bytes:
        self.admit(args, keys)
        reply = self.attempt.copies.run(self.step(Action.RUN, args), command, self.attempt.now)
        self.attempt.reply_bytes += len(reply)
        return reply

    def admit(self, args: list[bytes], keys: list[bytes]) -> None:
        """Have the client's command checked by the guards of each shard that owns one of `keys`.
        Once is enough for each kind of command, as permissions are the same on all shards."""
        kind = (int(table.lookup(args).flags & _GUARDED_FLAGS), self._user, self.flags)
        for key in keys:
            branch = self.attempt.branch_of(key)
            if not (branch.is_local or kind in branch.admitted):
                branch.admitted.add(kind)
                branch.add(self.step(Action.ADMIT, args, messages.GUARDED), [])

    def _to_owner(self, branch: BranchHandle, step: Step, keys: list[bytes]) -> PendingResult:
        if branch.is_local:
            return self.attempt.run_here(branch, step, keys)
        return branch.add(step, keys)

    def run_on_empty(self, args: list[bytes]) -> StepResult:
        return self.empty_database().run(args, self.client.reply.resp3, self.may_block)

    def found_nothing(self, on_empty: StepResult) -> Answer:
        if on_empty.retry_args:
            self.blocked = on_empty
        return ready(on_empty.reply)
