"""Turns one client's commands into the steps of an attempt."""

from collections.abc import Callable, Iterable, Sequence

from slotwise.node.engine.client import Client
from slotwise.node.store.database import Database
from slotwise.node.store.table import KeyTable
from slotwise.node.txn import dry_runs, messages
from slotwise.node.txn.attempt import Attempt, BranchHandle, PendingResult
from slotwise.node.txn.messages import Action, KeyCopy, Step, StepResult
from slotwise.node.wire.errors import encoded

# Gives a command's reply, once every step that was added for it has run.
Answer = Callable[[], bytes]


def ready(reply: bytes) -> Answer:
    return lambda: reply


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
    ):
        self.attempt = attempt
        # The steps run with this client's database, protocol and user.
        self.client = client
        self.empty_database = empty_database
        self.flags = 0 if client.touches_keys else messages.NO_TOUCH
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
        flags |= self.flags | client.reply.resp3
        return Step(action, client.db.index, self._user, flags, args, tuple(key_copies))

    def send(self, branch: BranchHandle, args: list[bytes], keys: Iterable[bytes]) -> PendingResult:
        """The client's own command, or the part of it that is about `keys`."""
        return branch.add(self.step(Action.RUN, args, messages.GUARDED), keys)

    def send_internal(self, *args: bytes) -> PendingResult:
        """A single-key command that implements part of the client's. Guards do not check it."""
        return self.attempt.branch_of(args[1]).add(self.step(Action.RUN, [*args]), args[1:2])

    def admit(self, args: list[bytes], keys: Iterable[bytes]) -> None:
        """Have the client's command checked by the guards of each shard that owns one of `keys`."""
        for branch in dict.fromkeys(map(self.attempt.branch_of, keys)):
            branch.add(self.step(Action.ADMIT, args, messages.GUARDED), ())

    def run_on_empty(self, args: list[bytes]) -> StepResult:
        return self.empty_database().run(args, self.client.reply.resp3, self.may_block)

    def found_nothing(self, on_empty: StepResult) -> Answer:
        if on_empty.retry_args:
            self.blocked = on_empty
        return ready(on_empty.reply)
