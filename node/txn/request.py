"""A client's request that spans shards, from its arrival to its reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.store.database import Database
from slotwise.node.txn import plans
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.locks import KeySet
from slotwise.node.txn.messages import Outcome
from slotwise.node.txn.scope import Answer, Rehearsals, Scope, ready
from slotwise.node.txn.scripts import SpanningScripts, stand_in
from slotwise.node.txn.watching import Watching
from slotwise.node.wire.errors import CommandError


@dataclass
class Tools:
    scripts: SpanningScripts
    watching: Watching
    rehearsals: Callable[[], Rehearsals]
    # Told of a request whose client waits no longer, for whatever reason.
    ended: Callable[["SpanningRequest"], None]


class SpanningRequest(Wait):
    """It is also what its client is parked for."""

    def __init__(
        self, tools: Tools, client: Client, command: Command, args: list[bytes], keys: list[bytes]
    ) -> None:
        super().__init__(False)
        self.client = client
        self.command = command
        self.args = args
        self.is_over = False
        self.is_running = False
        # The time after which a shard that cannot be reached is given up on; 0 if none is.
        self.gives_up_at = 0.0
        self.may_block = command.flags & table.BLOCKING != 0
        # What the latest attempt said, if the command found nothing and blocks.
        self.blocked: Outcome | None = None
        self._tools = tools
        self._is_muted = client.muted != 0
        self._queued = client.transaction.requests if client.transaction else None
        watched = [] if self._queued is None else tools.watching.keys_of(client)
        self.keys = KeySet({*keys, *watched})
        commands = [command] if self._queued is None else [each for each, _ in self._queued]
        is_simple = all(map(plans.takes_one_round, commands))
        self.has_script = not is_simple and any(each.is_script() for each in commands)
        # Whether it can share a transaction with other clients' requests.
        self.may_share = not watched and (is_simple or self.has_script)
        self.only_reads = (
            is_simple and not watched and not any(c.flags & table.WRITE for c in commands)
        )
        self._answers: list[Answer] = []
        self._db = client.db

    def plan(self, attempt: Attempt) -> None:
        client = self.client
        actor = client if self._queued is None else stand_in(client)
        scope = Scope(attempt, actor, self._tools.rehearsals)
        scope.may_block, scope.has_waited = self.may_block, self.counts_as_blocked
        if self._queued is None:
            self._answers = [self._plan_command(scope, self.command, self.args)]
        else:
            if not self.may_share:
                self._tools.watching.check(scope, client)
            self._answers = [self._plan_queued(scope, *queued) for queued in self._queued]
        self.blocked, self._db = scope.blocked, actor.db

    def answer(self) -> bytes:
        """Once the attempt has committed."""
        if self._queued is None:
            return self._answers[0]()
        client = self.client
        self._end_transaction()
        client.running, client.may_block = True, False
        replies = [answer() for answer in self._answers]
        client.running, client.may_block, client.db = False, True, self._db
        return b"*%d\r\n%b" % (len(replies), b"".join(replies))

    def reply(self, reply: bytes) -> None:
        client = self.client
        if not self._is_muted:
            client.reply.raw(reply)
        client.send_deferred_pushes()
        client.saw_data = True
        client.engine.resume(client)

    def refuse(self, error: CommandError) -> None:
        client, size = self.client, self.client.reply.size()
        client.engine.dispatcher.reject(client, self.command, error)
        if self._is_muted:
            client.reply.truncate(size)
        client.engine.resume(client)

    def watch_broke(self) -> None:
        self._end_transaction()
        self.reply(b"_\r\n" if self.client.reply.resp3 else b"*-1\r\n")

    def block(self, outcome: Outcome) -> None:
        if self.counts_as_blocked:
            return
        engine = self.client.engine
        self.args, self.counts_as_blocked, self.client.wait = list(outcome.again), True, None
        engine.park(self.client, self, outcome.patience and engine.space.now + outcome.patience)

    def time_out(self, client: Client) -> None:
        if not self._is_muted:
            client.reply.null_array()

    def forget(self, client: Client) -> None:
        self.is_over, self._answers, client.token = True, [], b""
        self._tools.ended(self)

    def _plan_command(self, scope: Scope, command: Command, args: list[bytes]) -> Answer:
        if command.is_script():
            return self._tools.scripts.run(scope, command, args)
        if command.name == "watch":
            return self._tools.watching.watch(scope, self.client, args[1:])
        return plans.plan(scope, command, args)

    def _plan_queued(self, scope: Scope, command: Command, args: list[bytes]) -> Answer:
        actor = scope.client
        dispatcher = actor.engine.dispatcher
        if not dispatcher.admit_nested(actor, command, args):
            return ready(actor.reply.take())
        if command.name == "select":
            dispatcher.call(actor, command, args)
            return ready(actor.reply.take())
        if plans.needs_no_shard(command):
            return partial(_run_afterwards, self.client, actor.db, command, args)
        return self._plan_command(scope, command, args)

    def _end_transaction(self) -> None:
        client = self.client
        client.transaction = None
        client.engine.watches.client_reset(client)
        client.engine.dispatcher.stats.of(self.command).calls += 1


def _run_afterwards(client: Client, db: Database, command: Command, args: list[bytes]) -> bytes:
    """A command without keys may not be undoable, and no other depends on its reply."""
    output, client.reply, client.db = client.reply, client.new_message(), db
    client.engine.dispatcher.call(client, command, args)
    reply, client.reply = client.reply, output
    output.resp3 = reply.resp3
    return reply.take()
