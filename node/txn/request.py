"""A client's request that spans shards, from its arrival to its reply."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.store.database import Database
from slotwise.node.txn import pipelined, plans
from slotwise.node.txn.attempt import Attempt
from slotwise.node.txn.derived_keys import DerivedKeys
from slotwise.node.txn.messages import StepResult
from slotwise.node.txn.scripts import SpanningScripts, clone_client
from slotwise.node.txn.step_builder import Answer, EmptyDatabase, StepBuilder, ready
from slotwise.node.txn.watching import Watching
from slotwise.node.wire.errors import CommandError


class RequestServices:
    """What every request needs from its coordinator."""

    def __init__(
        self,
        scripts: SpanningScripts,
        watching: Watching,
        empty_database: Callable[[], EmptyDatabase],
        ended: Callable[[SpanningRequest], None],
    ) -> None:
        self.scripts = scripts
        self.derived_keys = DerivedKeys()
        self.watching = watching
        self.empty_database = empty_database
        # Called when a request's client stops waiting, for any reason.
        self.ended = ended


class SpanningRequest(Wait):
    """It is also the `Wait` on which its client is parked.

    It takes along the *followers* behind it in its client's pipeline. They commit with it, and are
    answered in the same turn. Whatever goes wrong may be due to these *extras*, or to a key that
    was only predicted, so it then tries without them.
    """

    def __init__(
        self,
        services: RequestServices,
        number: int,
        client: Client,
        command: Command,
        args: list[bytes],
        keys: list[bytes],
    ) -> None:
        super().__init__(False)
        # Its place in the order of arrival.
        self.number = number
        self.client = client
        self.command = command
        self.args = args
        self.is_over = False
        self.is_running = False
        # When to stop retrying an unreachable shard; 0 until an attempt has failed.
        self.gives_up_at = 0.0
        self.may_block = command.flags & table.BLOCKING != 0
        # The latest attempt's result, if the command found nothing and must block.
        self.blocked: StepResult | None = None
        self._services = services
        self._is_muted = client.muted != 0
        self._queued = client.transaction.requests if client.transaction else None
        watched = [] if self._queued is None else services.watching.keys_of(client)
        self._own_keys = keys + watched
        # Those, the keys of its extras, and those that it has been found to use.
        self.keys = self._own_keys + self._predicted_keys(command, args)
        self._followers = pipelined.admit_coming(client) if pipelined.is_plain(command) else []
        commands = [command] if self._queued is None else [each for each, _ in self._queued]
        for follower, its_args in self._followers:
            commands.append(follower)
            self.keys += follower.keys(its_args) + self._predicted_keys(follower, its_args)
        self.has_extras = len(self._followers) > 0 or len(self.keys) > len(self._own_keys)
        self.has_script = any(each.is_script() for each in commands)
        # Whether it can share a transaction with other clients' requests.
        self.may_group = len(watched) == 0 and command.name != "watch"
        # Whether it locks whole shards.
        self.wants_everything = any(plans.needs_every_shard(each) for each in commands)
        # Whether it runs alone and at once, outside the order of the queue.
        self.runs_apart = self.wants_everything
        # Whether it has passed a blocked client, and so must not come after another in its group.
        self.goes_first = False
        # Whether it has had to wait for a key, and how often one was locked as it ran.
        self.is_contended = False
        self.conflicts = 0
        self.may_presume = True
        self._has_watches = len(watched) > 0
        self._is_simple = all(plans.takes_one_round(each) for each in commands)
        self._answers: list[Answer] = []
        self._db = client.db

    @property
    def is_for_proxy_to_hold(self) -> bool:
        """Only the proxy can see whether its own client has given up meanwhile."""
        client = self.client
        return client.proxied and not self.may_block and client.engine.is_late(client)

    @property
    def follower_count(self) -> int:
        return len(self._followers)

    def wants_copies(self) -> bool:
        command = self.command
        if plans.stops_at_first_key(command):
            return not self.client.db.table.has(self.keys[0])
        return not (self._is_simple or command.span is Span.READ_STREAMS or command.name == "watch")

    def has_ended(self) -> bool:
        """It ends here if its client has hung up and must not get its effects."""
        client = self.client
        # An item popped for a client that has disconnected would be lost. And one that gave up on
        # a delayed write sends it again.
        needs_client = self.may_block or (self.gives_up_at > 0 and client.engine.is_late(client))
        has_hung_up = needs_client and (client.input_closed or client.outlet.peer_has_left())
        if has_hung_up and not self.is_over:
            client.kill()
        return self.is_over

    def plan(self, attempt: Attempt) -> None:
        client = self.client
        actor = client if self._queued is None else clone_client(client)
        builder = StepBuilder(attempt, actor, self._services.empty_database)
        builder.may_block, builder.has_waited = self.may_block, self.counts_as_blocked
        if self._queued is None:
            self._answers = [self._plan_alone(builder, self.command, self.args)]
        else:
            if self._has_watches:
                self._services.watching.check(builder, client)
            self._answers = [self._plan_queued(builder, *queued) for queued in self._queued]
        self.blocked, self._db = builder.blocked, actor.db

    def plan_follower(self, attempt: Attempt, index: int) -> None:
        command, args = self._followers[index]
        builder = StepBuilder(attempt, self.client, self._services.empty_database)
        self._answers.append(self._plan_alone(builder, command, args))

    def keep_followers(self, count: int) -> None:
        """The rest stay in the pipeline."""
        self._followers = self._followers[:count]

    def drop_extras(self) -> bool:
        """Returns whether it had any."""
        if not self.has_extras:
            return False
        self._followers, self.keys, self.has_extras = [], self._own_keys.copy(), False
        return True

    def answer(self, has_written: bool) -> None:
        """Once the attempt has committed. That also publishes its messages."""
        client, answers = self.client, self._answers
        dispatcher = client.engine.dispatcher
        outer, dispatcher.current = dispatcher.current, client
        client.has_logged |= has_written
        self.reply(answers[0]() if self._queued is None else self._answer_queued())
        for index, (command, _) in enumerate(self._followers):
            client.skip_request(command)
            client.has_logged = has_written
            client.reply.raw(answers[index + 1]())
        dispatcher.current = outer

    def _answer_queued(self) -> bytes:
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

    def block(self, outcome: StepResult) -> None:
        if self.counts_as_blocked:
            return
        engine = self.client.engine
        self.args, self.counts_as_blocked, self.client.wait = list(outcome.retry_args), True, None
        engine.park(self.client, self, outcome.timeout_ms and engine.space.now + outcome.timeout_ms)

    def time_out(self, client: Client) -> None:
        if not self._is_muted:
            client.reply.null_array()

    def forget(self, client: Client) -> None:
        self.is_over, self._answers = True, []
        self._services.ended(self)

    def _predicted_keys(self, command: Command, args: list[bytes]) -> list[bytes]:
        if not command.is_script():
            return []
        return self._services.derived_keys.predict(args[1], command.keys(args))

    def _plan_alone(self, builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
        """For a command outside MULTI."""
        asked = builder.attempt.asked
        known = len(asked)
        answer = self._plan_command(builder, command, args)
        if command.is_script() and len(asked) > known:
            found = list(dict.fromkeys(asked[known:]))
            self._services.derived_keys.learn(args[1], command.keys(args), found)
        return answer

    def _plan_command(self, builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
        if command.is_script():
            return self._services.scripts.run(builder, command, args)
        if command.name == "watch":
            return self._services.watching.watch(builder, self.client, args[1:])
        return plans.plan(builder, command, args)

    def _plan_queued(self, builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
        actor = builder.client
        dispatcher = actor.engine.dispatcher
        if not dispatcher.admit_nested(actor, command, args):
            return ready(actor.reply.take())
        if command.name in ("select", "time"):
            builder.attempt.set_clock()
            dispatcher.call(actor, command, args)
            return ready(actor.reply.take())
        if plans.needs_no_shard(command):
            return partial(_run_afterwards, self.client, actor.db, command, args)
        return self._plan_command(builder, command, args)

    def _end_transaction(self) -> None:
        client = self.client
        client.end_transaction()
        client.engine.dispatcher.stats.of(self.command).calls += 1


def _run_afterwards(client: Client, db: Database, command: Command, args: list[bytes]) -> bytes:
    """Run a queued command without keys after the commit: it may not be undoable, and no other
    command depends on its reply."""
    output, client.reply, client.db = client.reply, client.new_message(), db
    client.engine.dispatcher.call(client, command, args)
    reply, client.reply = client.reply, output
    output.resp3 = reply.resp3
    return reply.take()
