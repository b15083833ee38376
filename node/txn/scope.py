"""How one client's commands become steps of an attempt."""

from collections.abc import Callable, Iterable, Sequence

from slotwise.node.engine.client import Client
from slotwise.node.store.database import Database
from slotwise.node.store.table import KeyTable
from slotwise.node.txn import messages, trials
from slotwise.node.txn.attempt import Attempt, Pending, Share
from slotwise.node.txn.messages import Action, KeyCopy, Outcome, Step
from slotwise.node.wire.errors import encoded

# Gives a command's reply, once every step that was added for it has run.
Answer = Callable[[], bytes]


def ready(reply: bytes) -> Answer:
    return lambda: reply


class Rehearsals:
    """Runs commands where no key exists, which checks their arguments as only handlers can."""

    def __init__(self, client: Client) -> None:
        self._client = client
        client.db = Database(client.db.space, 0, KeyTable(client.db.space.undo, 1))

    def run(self, args: list[bytes], resp3: bool, may_block: bool) -> Outcome:
        self._client.reply.resp3, self._client.may_block = resp3, may_block
        self._client.engine.dispatcher.read_clock()
        return trials.try_out(self._client, args, ())


class Scope:
    def __init__(self, attempt: Attempt, client: Client, rehearsals: Callable[[], Rehearsals]):
        self.attempt = attempt
        # Its database, protocol and user are those of the steps.
        self.client = client
        self.rehearsals = rehearsals
        self.traits = 0 if client.touches_keys else messages.NO_TOUCH
        self.may_block = False
        # Whether the command has blocked before. Keys of another type then do not end its wait.
        self.has_waited = False
        # Set by a command that has found nothing and blocks.
        self.blocked: Outcome | None = None
        self._user = encoded(client.user)

    def step(
        self, action: Action, args: list[bytes], traits: int = 0, key_copies: Sequence[KeyCopy] = ()
    ) -> Step:
        client = self.client
        traits |= self.traits | client.reply.resp3
        return Step(action, client.db.index, self._user, traits, args, tuple(key_copies))

    def send(self, share: Share, args: list[bytes], keys: Iterable[bytes]) -> Pending:
        """The client's own command, or the part of it that is about `keys`."""
        return share.add(self.step(Action.RUN, args, messages.GUARDED), keys)

    def ask(self, *args: bytes) -> Pending:
        """A command on one key, as a piece of the client's."""
        return self.attempt.share_of(args[1]).add(self.step(Action.RUN, [*args]), args[1:2])

    def admit(self, args: list[bytes], keys: Iterable[bytes]) -> None:
        """Put the client's command before the guards of each shard that has one of `keys`."""
        for share in dict.fromkeys(map(self.attempt.share_of, keys)):
            share.add(self.step(Action.ADMIT, args, messages.GUARDED), ())

    def rehearse(self, args: list[bytes]) -> Outcome:
        return self.rehearsals().run(args, self.client.reply.resp3, self.may_block)

    def found_nothing(self, rehearsal: Outcome) -> Answer:
        if rehearsal.again:
            self.blocked = rehearsal
        return ready(rehearsal.reply)
