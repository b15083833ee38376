"""Runs scripts that span shards. Each borrows its own Lua state, as it may be suspended in a
call."""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.pubsub.broker import CHANNEL, SHARD_CHANNEL, Broker
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.txn import messages, plans
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.branch_handle import BranchHandle, PendingResult
from slotwise.node.txn.footprint import is_publication
from slotwise.node.txn.listing import Listing
from slotwise.node.txn.messages import AttemptFailed, AttemptStatus
from slotwise.node.txn.step_builder import Answer, StepBuilder, ready
from slotwise.node.wire.errors import CommandError, text

MOST_STATES: Final = 16
_SPARE_STATES: Final = 4
# A pooled state is not told when a script or library is removed, so it is reset at this size.
_MOST_SOURCES: Final = 1000
# Bounds on the calls whose replies the script ignores, which are queued for the next round.
_MOST_PRESUMED: Final = 128
_LARGEST_PRESUMED: Final = 64 * 1024
_MOST_DELETIONS: Final = 4096


def clone_client(client: Client) -> Client:
    """A client with the same user and settings, but its own selected database and output."""
    actor = Client(client.engine, client.id, client.outlet)
    actor.db, actor.user, actor.name = client.db, client.user, client.name
    actor.reply.resp3, actor.touches_keys = client.reply.resp3, client.touches_keys
    actor.reach, actor.may_block = WHOLE, False
    return actor


def announce_publication(
    broker: Broker, client: Client, command: Command, args: list[bytes]
) -> Callable[[], int]:
    """Reply as if the message had been published, and return the call that publishes it."""
    kind = CHANNEL if command.name == "publish" else SHARD_CHANNEL
    client.reply.integer(broker.receivers(kind, args[1]))
    return partial(broker.publish, kind, args[1], args[2])


class _Run:
    def __init__(self, builder: StepBuilder, state: Scripting, broker: Broker) -> None:
        self._broker = broker
        self.builder = builder
        self.state = state
        self.publications: list[Callable[[], int]] = []
        self.failure: Exception | None = None
        self._listing = Listing()
        # A DEL or UNLINK of listed keys, which the script has been told were all there.
        self._deletion: list[bytes] = []
        self._deleter = builder

    def give_way(self) -> None:
        try:
            self.builder.attempt.give_way()
        except Exception as error:
            self._fail(error)

    def call(self, client: Client, command: Command, args: list[bytes]) -> None:
        try:
            self._call(client, command, args)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """No exception may pass through Lua, so store it and interrupt the script."""
        if isinstance(error, AttemptFailed):
            error = AttemptFailed(error.status, error.message)
        self.failure = error
        self.state.runner.interrupt()

    def _call(self, client: Client, command: Command, args: list[bytes]) -> None:
        if command.span is Span.COUNT and self._presume_deletion(client, command, args):
            client.reply.integer(len(args) - 1)
            return
        self.send_deletion()
        if is_publication(command):
            self.publications.append(announce_publication(self._broker, client, command, args))
        elif plans.needs_no_shard(command):
            self.builder.attempt.set_clock()
            client.engine.dispatcher.call(client, command, args)
        else:
            answer = plans.plan(self._builder_for(client), command, args)
            reply = self._await(answer, command, args)
            if command.span is Span.SCAN_SHARDS or command.span is Span.JOIN_OF_SHARDS:
                self._listing.replace(reply)
            client.reply.raw(reply)

    def _presume_deletion(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """A script that deletes by pattern then waits once for each page, not for each key."""
        attempt, keys = self.builder.attempt, args[1:]
        if not (command.flags & table.WRITE and attempt.may_presume and self._listing.take(keys)):
            return False
        if attempt.copies.has(client.db.index, keys):
            return False
        if len(self._deletion) > _MOST_DELETIONS or self._deletion[:1] != args[:1]:
            self.send_deletion()
            # The script's own client is reset when the script ends.
            self._deleter = StepBuilder(attempt, clone_client(client), self.builder.empty_database)
            self._deleter.flags = self._builder_for(client).flags
            self._deletion = args[:1]
        self._deletion += keys
        # A shard may refuse the keys together, by ACL selectors, and yet allow each one.
        attempt.has_presumed = True
        return True

    def send_deletion(self) -> None:
        if len(self._deletion) == 0:
            return
        args, self._deletion = self._deletion, []
        attempt = self.builder.attempt
        answer = plans.plan(self._deleter, table.lookup(args), args)
        if len(args) == 2 and isinstance(answer, PendingResult) and answer.branch is not None:
            # It does other things between its deletions.
            self._ask_for_copies(answer.branch, args[1:])
        attempt.flush()
        if answer() != b":%d\r\n" % (len(args) - 1):
            raise AttemptFailed(AttemptStatus.REFUSED)

    def _await(self, answer: Answer, command: Command, args: list[bytes]) -> bytes:
        attempt = self.builder.attempt
        if not isinstance(answer, PendingResult):
            attempt.flush()
            return answer()
        branch = answer.branch
        if branch is None:
            return answer()
        if self._may_go_on(branch, args):
            attempt.presume_success(answer)
            return b"+OK\r\n"
        self._ask_for_copies(branch, command.keys(args))
        if command.sole_key > 0 or command.span is Span.COUNT:
            attempt.wait_for([answer])
        else:
            attempt.flush()
        return answer()

    def _may_go_on(self, branch: BranchHandle, args: list[bytes]) -> bool:
        if branch.is_local or not self.builder.attempt.may_presume:
            return False
        is_small = len(branch.steps) < _MOST_PRESUMED and sum(map(len, args)) < _LARGEST_PRESUMED
        return is_small and self.state.is_reply_ignored()

    def _ask_for_copies(self, branch: BranchHandle, keys: list[bytes]) -> None:
        """They come with the reply that it waits for, and spare its next calls their rounds."""
        if branch.is_local or len(keys) == 0:
            return
        attempt = self.builder.attempt
        likely = keys + self._listing.following(keys[0])
        its_keys = [key for key in likely if attempt.branch_of(key) is branch]
        attempt.ask_for_copies(self.builder.client.db.index, its_keys)

    def _builder_for(self, client: Client) -> StepBuilder:
        builder = self.builder
        if builder.client is not client:
            self.builder = builder = StepBuilder(builder.attempt, client, builder.empty_database)
            builder.flags |= messages.SCRIPTED
        # A script that has begun to write, on whichever shard, must be able to finish.
        builder.flags |= messages.MAY_EXCEED_MEMORY if client.may_exceed_memory else 0
        return builder


class SpanningScripts:
    def __init__(self, engine: Engine, scripting: Scripting, broker: Broker) -> None:
        self._broker = broker
        self._engine = engine
        self._states_by_caller = scripting.by_caller
        self._runs: dict[Client, _Run] = {}
        self._idle: list[Scripting] = []
        self._fewest_idle = 0
        # Those that wait for a Lua state, oldest first.
        self._waiting: list[Attempt] = []

    def run(self, builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
        """Raises CommandError if the script is killed. The caller must then abort the attempt."""
        caller = clone_client(builder.client)
        state = self._borrow(builder.attempt)
        run = self._runs[caller] = _Run(builder, state, self._broker)
        self._states_by_caller[caller] = state
        state.runner.yield_hook = run.give_way
        self._engine.dispatcher.call(caller, command, args)
        state.runner.yield_hook = None
        del self._runs[caller], self._states_by_caller[caller]
        self._idle.append(state)
        self._wake_next()
        reply, publications = caller.reply.take(), run.publications
        was_stopped = state.runner.take_kill()
        if isinstance(run.failure, AttemptFailed):
            raise AttemptFailed(run.failure.status, run.failure.message)
        if run.failure is not None:
            raise run.failure
        if was_stopped:
            raise CommandError(text(reply[1:-2]))
        run.send_deletion()
        builder.attempt.reply_bytes += len(reply)
        if len(publications) == 0:
            return ready(reply)

        def answer() -> bytes:
            for publish in publications:
                publish()
            return reply

        return answer

    def call(self, client: Client, command: Command, args: list[bytes]) -> None:
        assert client.caller is not None
        self._runs[client.caller].call(client, command, args)

    def busy_error(self, attempt: Attempt) -> CommandError | None:
        """The error for those who wait for its keys, if its script is overdue."""
        for run in self._runs.values():
            if run.builder.attempt is attempt and run.state.runner.is_busy():
                return run.state.runner.busy_error()
        return None

    def tidy(self) -> None:
        """Free the Lua states that nobody has needed since the last call."""
        for rank, state in enumerate(self._idle):
            for lazy in (state.scripts, state.functions):
                is_spare = rank < self._fewest_idle - _SPARE_STATES
                if lazy.existing and (is_spare or len(lazy.existing.sources()) > _MOST_SOURCES):
                    lazy.discard()
                lazy.collect_if_grown()
        self._fewest_idle = len(self._idle)

    def _borrow(self, attempt: Attempt) -> Scripting:
        """The holder of a state never waits long for a lock, so this wait cannot deadlock."""
        if len(self._runs) == MOST_STATES or len(self._waiting) > 0:
            self._waiting.append(attempt)
            try:
                while len(self._runs) == MOST_STATES or self._waiting[0] is not attempt:
                    attempt.pause()
            finally:
                self._waiting.remove(attempt)
                self._wake_next()
        state = self._idle.pop() if len(self._idle) > 0 else Scripting(self._engine)
        self._fewest_idle = min(self._fewest_idle, len(self._idle))
        return state

    def _wake_next(self) -> None:
        if len(self._waiting) > 0:
            self._waiting[0].resume()
