"""Refuses or delays a class of commands while storage cannot serve them."""

from collections.abc import Callable

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import STATE, Guard, Postpone, Wait
from slotwise.node.wire.errors import CommandError

LOADING = "LOADING Redis is loading the dataset in memory"

# These are logged, though Redis's flags do not call them writes.
_USER_CHANGES = {"acl|setuser", "acl|deluser", "acl|load"}
# A replica runs these too, but only a primary logs them.
SHARD_WIDE_CHANGES = {"acl|setuser", "acl|deluser", "script|load", "script|flush"}
# Users are part of the data set, and these would change or save them half loaded.
_USER_SETTINGS = {"config|set", "config|rewrite", "acl|save"}
# What it takes to connect and to follow a start. EXEC is judged by what it has queued.
_LOOKING_ON = {
    *("info", "select", "readonly", "readwrite", "multi", "exec", "discard"),
    *("client|setinfo", "client|setname", "command", "command|docs"),
    *(f"cluster|{view}" for view in ("info", "myid", "nodes", "shards", "slots", "watchmap")),
}


def writes(command: Command) -> bool:
    return bool(command.flags & table.WRITE) or command.name in _USER_CHANGES


def needs_log(command: Command) -> bool:
    return writes(command) or command.name in SHARD_WIDE_CHANGES


def may_write(command: Command) -> bool:
    return bool(command.flags & table.MAY_REPLICATE) or needs_log(command)


def uses_data(command: Command) -> bool:
    return bool(command.flags & table.READONLY) or may_write(command)


def needs_loaded_data(command: Command) -> bool:
    return not command.flags & table.LOADING or writes(command) or command.name in _USER_SETTINGS


def needs_known_users(command: Command) -> bool:
    """At a start, the part of the log that is still unread may set a password."""
    return not (command.flags & table.NO_AUTH or command.name in _LOOKING_ON)


def changes_users(command: Command, args: list[bytes]) -> bool:
    return _judged_as(command, args).name in _USER_CHANGES


def _judged_as(command: Command, args: list[bytes]) -> Command:
    if command.name == "config|set" and b"requirepass" in map(bytes.lower, args[2::2]):
        return table.lookup([b"acl", b"setuser"])
    return command


def _judged(client: Client, command: Command, args: list[bytes]) -> list[Command]:
    commands = [_judged_as(command, args)]
    if command.name == "exec" and client.transaction is not None:
        commands += [_judged_as(*queued) for queued in client.transaction.requests]
    return commands


def _awaits_a_change(client: Client) -> bool:
    args = client.postponed
    commands = _judged(client, table.lookup(args), args) if args else []
    return any(each.name in SHARD_WIDE_CHANGES | _USER_CHANGES for each in commands)


class _Delay(Wait):
    def __init__(self, waiting: dict[Client, None]) -> None:
        super().__init__(False)
        self._waiting = waiting

    def forget(self, client: Client) -> None:
        del self._waiting[client]


class Barrier(Guard):
    """It is among the dispatcher's guards only while it is down."""

    def __init__(
        self, engine: Engine, stops: Callable[[Command], bool], order: int = STATE
    ) -> None:
        self.is_down = False
        self._engine = engine
        self._stops = stops
        self._order = order
        self._refusal: str | None = None
        self._waiting: dict[Client, None] = {}

    def refuse(self, message: str) -> None:
        self._set(True, message)

    def delay(self) -> None:
        self._set(True, None)

    def lift(self) -> None:
        self._set(False, None)

    def refuse_waiting_changes(self, message: str) -> None:
        """Between commands. A replica would take them for its own, and log nothing."""
        usual, self._refusal = self._refusal, message
        for client in list(self._waiting):
            if client in self._waiting and _awaits_a_change(client):
                self._engine.serve_now(client)
        self._refusal = usual

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not any(map(self._stops, _judged(client, command, args))):
            return
        if self._refusal is not None:
            raise CommandError(self._refusal)
        self._engine.park(client, _Delay(self._waiting))
        self._waiting[client] = None
        raise Postpone

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        # A script that has begun to write must finish.
        may_stop = client.caller is not None and not client.has_written
        if may_stop and self._refusal is not None and self._stops(command):
            raise CommandError(self._refusal)

    def _set(self, is_down: bool, refusal: str | None) -> None:
        if (is_down, refusal) == (self.is_down, self._refusal):
            return
        self.is_down, self._refusal = is_down, refusal
        if is_down:
            self._engine.dispatcher.add_guard(self, self._order)
        else:
            self._engine.dispatcher.remove_guard(self)
        for client in list(self._waiting):
            self._engine.resume(client)
