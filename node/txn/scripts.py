"""Runs scripts that span shards. Each borrows its own Lua state, as it may be suspended in a
call."""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.pubsub.broker import CHANNEL, SHARD_CHANNEL, Broker
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.txn import messages, plans
from slotwise.node.txn.attempt import BranchHandle, PendingResult
from slotwise.node.txn.footprint import is_publication
from slotwise.node.txn.messages import AttemptFailed
from slotwise.node.txn.step_builder import Answer, StepBuilder
from slotwise.node.wire.errors import CommandError, text

_SPARE_STATES: Final = 4
# A pooled state is not told when a script or library is removed, so it is reset at this size.
_MOST_SOURCES: Final = 1000
# Bounds on the calls whose replies the script ignores, which are queued for the next round.
_MOST_PRESUMED: Final = 128
_LARGEST_PRESUMED: Final = 64 * 1024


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

    def run_catching(self, action: Callable[[], None]) -> None:
        """No exception may pass through Lua, so store it and interrupt the script."""
        try:
            action()
        except AttemptFailed as failure:
            self.failure = AttemptFailed(failure.status, failure.message)
        except Exception as error:
            self.failure = error
        if self.failure is not None:
            self.state.runner.interrupt()

    def call(self, client: Client, command: Command, args: list[bytes]) -> None:
        if is_publication(command):
            self.publications.append(announce_publication(self._broker, client, command, args))
        elif plans.needs_no_shard(command):
            client.engine.dispatcher.call(client, command, args)
        else:
            builder = self._builder_for(client)
            answer = plans.plan(builder, command, args)
            client.reply.raw(self._await(answer, command, args))

    def _await(self, answer: Answer, command: Command, args: list[bytes]) -> bytes:
        attempt = self.builder.attempt
        if not isinstance(answer, PendingResult):
            attempt.flush()
        elif (branch := answer.branch) is not None:
            if not command.sole_key:
                attempt.flush()
            elif self._may_go_on(branch, args):
                attempt.presume_success(answer)
                return b"+OK\r\n"
            else:
                attempt.flush([branch])
        return answer()

    def _may_go_on(self, branch: BranchHandle, args: list[bytes]) -> bool:
        attempt = self.builder.attempt
        if attempt.is_local(branch) or not attempt.may_presume:
            return False
        is_small = len(branch.steps) < _MOST_PRESUMED and sum(map(len, args)) < _LARGEST_PRESUMED
        return is_small and self.state.is_reply_ignored()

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

    def run(self, builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
        """Raises CommandError if the script is killed. The caller must then abort the attempt."""
        caller = clone_client(builder.client)
        state = self._idle.pop() if self._idle else Scripting(self._engine)
        self._fewest_idle = min(self._fewest_idle, len(self._idle))
        run = self._runs[caller] = _Run(builder, state, self._broker)
        self._states_by_caller[caller] = state
        state.runner.yield_hook = partial(run.run_catching, builder.attempt.give_way)
        self._engine.dispatcher.call(caller, command, args)
        state.runner.yield_hook = None
        del self._runs[caller], self._states_by_caller[caller]
        self._idle.append(state)
        reply, publications = caller.reply.take(), run.publications
        was_stopped = state.runner.take_kill()
        if isinstance(run.failure, AttemptFailed):
            raise AttemptFailed(run.failure.status, run.failure.message)
        if run.failure is not None:
            raise run.failure
        if was_stopped:
            raise CommandError(text(reply[1:-2]))

        def answer() -> bytes:
            for publish in publications:
                publish()
            return reply

        return answer

    def call(self, client: Client, command: Command, args: list[bytes]) -> None:
        assert client.caller is not None
        run = self._runs[client.caller]
        run.run_catching(partial(run.call, client, command, args))

    def tidy(self) -> None:
        """Free the Lua states that nobody has needed since the last call."""
        for rank, state in enumerate(self._idle):
            for lazy in (state.scripts, state.functions):
                is_spare = rank < self._fewest_idle - _SPARE_STATES
                if lazy.existing and (is_spare or len(lazy.existing.sources()) > _MOST_SOURCES):
                    lazy.discard()
                lazy.collect_if_grown()
        self._fewest_idle = len(self._idle)
