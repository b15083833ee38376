"""Runs a script on the engine's thread, and answers BUSY to others once it has lasted long."""

import logging
from collections.abc import Callable
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import STATE, Guard
from slotwise.node.scripting.program import ALLOW_OOM, NO_CLUSTER, NO_WRITES, UNDECLARED, Program
from slotwise.node.scripting.runtime import Runtime
from slotwise.node.scripting.session import ScriptSession
from slotwise.node.scripting.settings import BUSY_THRESHOLD
from slotwise.node.wire.errors import CommandError, text

log: Final = logging.getLogger(__name__)

_INTERRUPTED: Final = b"-ERR the script is interrupted\r\n"
_CHECK_SECONDS: Final = 0.001


class Runner(ScriptSession):
    def __init__(self, engine: Engine) -> None:
        # The running program, and the request that started it.
        self.program: Program | None = None
        self.request: list[bytes] = []
        # Called regularly to suspend a script that can be undone. The node then stays free.
        self.yield_hook: Callable[[], None] | None = None
        self._engine = engine
        self._clock = engine.clock
        self._dispatcher = engine.dispatcher
        self._client = engine.internal_client()
        self._guard = _BusyGuard(self)
        self._read_only = False
        self._killed = False
        self._is_interrupted = False
        self._is_busy = False
        self._is_guarding = False
        self._started = 0.0
        self._next_check = 0.0

    def run(
        self,
        runtime: Runtime,
        program: Program,
        caller: Client,
        request: list[bytes],
        key_count: int,
        read_only: bool,
    ) -> None:
        self._admit(program, read_only)
        self._dispatcher.announce_script(caller, request)
        self._begin(program, caller, request, read_only)
        try:
            succeeded = runtime.run(program, key_count, request, self, caller.reply)
            if not (succeeded or self._is_interrupted):
                self._dispatcher.stats.of(table.lookup(request)).failed += 1
        except CommandError:
            if not self._is_interrupted:
                raise
        finally:
            self._end()

    def interrupt(self) -> None:
        """Stop a script that will be undone. Its running command, if any, needs no reply."""
        self._killed = self._is_interrupted = True

    def take_kill(self) -> bool:
        """Whether the latest script was killed."""
        killed, self._killed = self._killed, False
        return killed

    def is_overdue(self) -> bool:
        return (
            self.program is not None
            and self.seconds() * 1000.0 >= self._engine.config[BUSY_THRESHOLD]
        )

    def is_busy(self) -> bool:
        """Whether the script has been logged as running past `busy-reply-threshold`."""
        return self._is_busy

    def seconds(self) -> float:
        return self._clock.wall() - self._started

    def kill(self, function: bool) -> None:
        if self.program is None:
            raise CommandError("NOTBUSY No scripts in execution right now.")
        if self._client.has_written and self.yield_hook is None:
            raise CommandError(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. "
                "You can either wait the script termination or kill the server in a hard way "
                "using the SHUTDOWN NOSAVE command."
            )
        if function != self.program.is_function:
            raise self.busy_error()
        self._killed = True

    def busy_error(self) -> CommandError:
        killer = "FUNCTION" if self.program is not None and self.program.is_function else "SCRIPT"
        return CommandError(
            "BUSY Redis is busy running a script. "
            f"You can only call {killer} KILL or SHUTDOWN NOSAVE."
        )

    def execute(self, args: list[bytes]) -> bytes:
        client = self._client
        command: Command | None = None
        try:
            command = _command(args, "ERR Unknown Redis command called from script")
            self._check(command, args)
        except CommandError as error:
            self._dispatcher.reject(client, command, error)
        else:
            admitted = self._dispatcher.call_nested(client, command, args)
            if admitted and command.flags & table.WRITE:
                client.has_written = client.may_exceed_memory = True
        if client.reply.overflowed:
            client.reply.take()
            client.reply.overflowed = False
            self._dispatcher.reply_error(client, "ERR the reply is too large for a script")
        reply = client.reply.take()
        return _INTERRUPTED if self._is_interrupted else reply

    def use_resp3(self, wanted: bool) -> None:
        self._client.reply.resp3 = wanted

    def permits(self, args: list[bytes]) -> bool:
        command = _command(args, "ERR Invalid command passed to redis.acl_check_cmd()")
        if not command.takes(len(args)):
            raise CommandError("ERR Wrong number of args for redis.acl_check_cmd()")
        return self._dispatcher.permits(self._client, command, args)

    def should_stop(self) -> bool:
        now = self._clock.wall()
        if now >= self._next_check or now < self._started:
            self._check_time(now)
        return self._killed

    def _admit(self, program: Program, read_only: bool) -> None:
        if program.flags & NO_CLUSTER and self._engine.config[CLUSTER_ENABLED]:
            raise CommandError("ERR Can not run script on cluster, 'no-cluster' flag is set.")
        if read_only and not program.flags & (UNDECLARED | NO_WRITES):
            raise CommandError("ERR Can not execute a script with write flag using *_ro command.")

    def _begin(
        self, program: Program, caller: Client, request: list[bytes], read_only: bool
    ) -> None:
        client = self._client
        client.caller, client.user, client.db = caller, caller.user, caller.db
        client.touches_keys, client.reach = caller.touches_keys, caller.reach
        client.reply.resp3 = client.has_written = False
        client.may_exceed_memory = program.flags & (ALLOW_OOM | NO_WRITES) != 0
        caller.saw_data = True
        self.program, self.request = program, request
        self._read_only = read_only or program.flags & NO_WRITES != 0
        self._killed = self._is_interrupted = False
        self._started = self._clock.wall()
        self._next_check = self._started + _CHECK_SECONDS

    def _end(self) -> None:
        self.program = self._client.caller = None
        self._is_busy = False
        if self._is_guarding:
            self._is_guarding = False
            self._dispatcher.remove_guard(self._guard)

    def _check(self, command: Command, args: list[bytes]) -> None:
        if not command.takes(len(args)):
            raise CommandError("ERR Wrong number of args calling Redis command from script")
        if command.flags & table.NOSCRIPT:
            raise CommandError("ERR This Redis command is not allowed from script")
        if self._read_only and command.flags & (table.WRITE | table.MAY_REPLICATE):
            raise CommandError("ERR Write commands are not allowed from read-only scripts.")

    def _check_time(self, now: float) -> None:
        engine = self._engine
        if now < self._started:  # the clock was set back
            self._started = now
        self._next_check = now + _CHECK_SECONDS
        threshold = engine.config[BUSY_THRESHOLD]
        if not self._is_busy and 0 < threshold <= (now - self._started) * 1000.0:
            assert self.program is not None
            log.warning("Script %s has run for %d ms", text(self.program.name), threshold)
            self._is_busy = True
        if self.yield_hook is not None:
            self.yield_hook()
        elif self._is_busy and not self._killed:
            if not self._is_guarding:
                self._is_guarding = True
                self._dispatcher.add_guard(self._guard, STATE)
            engine.answer_while_busy()


class _BusyGuard(Guard):
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not command.flags & table.ALLOW_BUSY:
            raise self._runner.busy_error()


def _command(args: list[bytes], if_unknown: str) -> Command:
    try:
        return table.lookup(args)
    except CommandError:
        raise CommandError(if_unknown) from None
