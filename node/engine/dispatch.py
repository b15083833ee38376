"""Dispatches a request: looks up its command, runs the guards and the handler, logs its effects."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Guard, Observer, Postpone, Supervisor
from slotwise.node.engine.stats import Stats
from slotwise.node.wire.errors import CommandError, is_about_routing, may_retry

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine

log: Final = logging.getLogger(__name__)

_NEVER: Final = 1e300
_HTTP_WORDS: Final = (b"post", b"host:")


class Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self.stats = Stats()
        # The client whose request is running, at the top level.
        self.current: Client | None = None
        # The slow observer sees only the commands that took at least this long.
        self.slow_seconds = _NEVER
        self.slow_observer = Observer()
        self.supervisor = Supervisor()
        # Whether a key may have many members to expire. See `member_expiry`.
        self.expects_backlog = False
        # What TIME adds to `Keyspace.now`. It too stands still during a request.
        self.microseconds = 0
        self._engine = engine
        self._space = engine.space
        self._clock = engine.clock
        self._guards: list[Guard] = []
        self._guard_order: dict[Guard, int] = {}
        self._observers: list[Observer] = []
        # When the last command ended, which is when the next begins: one clock read serves both.
        self._clock_read_at = 0.0

    def add_guard(self, guard: Guard, order: int) -> None:
        self._guard_order[guard] = order
        self._guards = sorted(self._guard_order, key=self._guard_order.__getitem__)

    def remove_guard(self, guard: Guard) -> None:
        self._guard_order.pop(guard, None)
        self._guards = [other for other in self._guards if other is not guard]

    def add_observer(self, observer: Observer) -> None:
        if observer not in self._observers:
            self._observers = self._observers + [observer]

    def remove_observer(self, observer: Observer) -> None:
        self._observers = [other for other in self._observers if other is not observer]

    def read_clock(self) -> None:
        self._clock_read_at = self._clock.wall()
        self._space.now = int(self._clock_read_at * 1000.0)

    def handle(self, client: Client, args: list[bytes]) -> None:
        """One request from a connection."""
        command: Command | None = None
        try:
            command = table.lookup(args)
            client.last_command = command
            if not command.takes(len(args)):
                raise table.wrong_arity(command.name)
            self.admit(client, command, args)
        except CommandError as error:
            if command is None and args[0][:6].lower() in _HTTP_WORDS:
                # A web page can make a browser send commands in the body of a request.
                log.warning("Closing client %s: it speaks HTTP", client.outlet.peer)
                client.kill()
            else:
                self.reject(client, command, error)
            return
        except Postpone:
            client.postponed = args
            return
        transaction = client.transaction
        if transaction is None or command.flags & table.UNQUEUED:
            self.run(client, command, args)
            return
        if not transaction.failed:
            transaction.add(command, args)
            transaction.flags |= command.as_requested(client, args).flags
        self.acknowledge_queued(client)

    def acknowledge_queued(self, client: Client) -> None:
        client.reply.raw(b"+QUEUED\r\n")

    def admit(self, client: Client, command: Command, args: list[bytes]) -> None:
        """Raises CommandError or Postpone unless the request may run now."""
        if client.transaction is not None and command.flags & table.NO_MULTI:
            raise CommandError("ERR Command not allowed inside a transaction")
        for guard in self._guards:
            guard.check(client, command.as_requested(client, args), args)
        if (
            client.subscriptions
            and not client.reply.resp3
            and not command.flags & table.WHILE_SUBSCRIBED
        ):
            raise CommandError(
                f"ERR Can't execute '{command.name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / "
                "PING / QUIT / RESET are allowed in this context"
            )

    def run(self, client: Client, command: Command, args: list[bytes]) -> None:
        """Run an admitted request at the top level."""
        outer = self.current
        self.current = client
        client.running = True
        if outer is None:
            self._space.now = client.now or int(self._clock_read_at * 1000.0)
            own = int(self._clock_read_at * 1e6) % 1000
            self.microseconds = client.microseconds if client.now else own
        added = self._space.effect_buffer.added
        if client.reach or self._space.has_locks or self.expects_backlog:
            self.supervisor.run(client, command, args)
        else:
            self.call(client, command, args)
        if self._space.effect_buffer.added != added:
            client.has_logged = True
        client.running = False
        self.current = outer
        if not client.muted:
            client.send_deferred_pushes()

    def call_nested(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """Run a command of a transaction or script, and say whether the guards let it. Its reply
        or error goes to `client.reply`."""
        if not self.admit_nested(client, command, args):
            return False
        if client.reach or self._space.has_locks or self.expects_backlog:
            self.supervisor.run_nested(client, command, args)
        else:
            self.call(client, command, args)
        return True

    def admit_nested(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """If the guards refuse the command, their error goes to `client.reply`."""
        try:
            for guard in self._guards:
                guard.check_nested(client, command.as_requested(client, args), args)
        except CommandError as error:
            self.stats.of(command).rejected += 1
            self.reply_error(client, error.message)
            return False
        return True

    def permits(self, client: Client, command: Command, args: list[bytes]) -> bool:
        return all(guard.permits(client, command, args) for guard in self._guards)

    def announce_script(self, client: Client, args: list[bytes]) -> None:
        for observer in self._observers:
            observer.script_starting(client, args)

    def is_observed(self) -> bool:
        return len(self._observers) > 0

    def note_cross_shard(self, keys: list[bytes]) -> None:
        """Only observers need the keys."""
        self.stats.cross_shard_requests += 1
        for observer in self._observers:
            observer.crossed_shards(keys)

    def call(self, client: Client, command: Command, args: list[bytes]) -> None:
        """Run a command unguarded."""
        space = self._space
        handler = command.handler
        assert handler is not None
        flags = command.flags
        started = self._clock_read_at
        changes = space.changes
        stats = self.stats.of(command)
        space.writing = flags & table.WRITE != 0
        space.counting = command.counts_lookups
        space.touching = client.touches_keys
        client.logged = False
        if flags & (table.WRITE | table.READONLY | table.MAY_REPLICATE):
            client.saw_data = True
        try:
            handler(client, args)
        except CommandError as error:
            stats.failed += 1
            self.reply_error(client, error.message)
        except Exception:
            # Part of a reply may be out already, so the connection cannot go on.
            log.exception("Internal error in %s", command.name)
            self.reply_error(client, f"ERR internal error in '{command.name}'; see the log")
            client.close_after_reply()
        if space.changes != changes and flags & table.WRITE and not client.logged:
            space.effect_buffer.add(client.db.index, args)
        space.writing = False
        self._clock_read_at = self._clock.wall()
        seconds = self._clock_read_at - started
        stats.seconds += seconds
        if client.wait is not None:
            return
        stats.count_call(seconds)
        self.stats.commands += 1
        if seconds >= self.slow_seconds:
            self.slow_observer.ran(client, command, args, seconds)
        for observer in self._observers:
            observer.ran(client, command, args, seconds)

    def reject(self, client: Client, command: Command | None, error: CommandError) -> None:
        """Refuse a request. An open MULTI is marked as failed, or discarded if this is EXEC."""
        message = error.message
        if client.proxied and _stops_pipeline(command, error):
            client.refuse_and_stop(error)
            return
        if client.transaction is not None:
            client.transaction.failed = True
        if command is not None:
            self.stats.of(command).rejected += 1
            if command.name == "exec":
                client.end_transaction()
                if not is_about_routing(error):
                    reason = message.removeprefix("ERR ")
                    message = f"EXECABORT Transaction discarded because of: {reason}"
        self.reply_error(client, message)

    def reply_error(self, client: Client, message: str) -> None:
        self.stats.count_error(message)
        client.reply.error(message)


def _stops_pipeline(command: Command | None, error: CommandError) -> bool:
    # Without its MULTI, a transaction's commands would run one by one.
    return may_retry(error) or (command is not None and command.name == "multi")
