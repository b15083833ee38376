"""A guard that refuses or delays a class of commands while the node cannot serve them."""

from collections.abc import Callable

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import STATE, Guard, Postpone, Wait
from slotwise.node.wire.errors import Code, CommandError, Refusal

LOADING = Refusal(Code.LOADING, "Redis is loading the dataset in memory")

# Users are part of the data set, and these would change or save them half loaded.
_USER_SETTINGS = {"config|set", "config|rewrite", "acl|save"}
_FLUSHES = {"flushall", "flushdb"}
_DELETIONS = {"del", "unlink", *_FLUSHES}
# Enough to connect and to watch the start-up. EXEC is judged by what it has queued.
_ALLOWED_BEFORE_USERS = {
    *("info", "select", "readonly", "readwrite", "multi", "exec", "discard"),
    *("client|setinfo", "client|setname", "command", "command|docs"),
    *(f"cluster|{view}" for view in ("info", "myid", "nodes", "shards", "slots", "watchmap")),
}


def writes(command: Command) -> bool:
    return bool(command.flags & (table.WRITE | table.LOGS_USERS))


def needs_log(command: Command) -> bool:
    return writes(command) or bool(command.flags & table.LOGGED)


def may_write(command: Command) -> bool:
    return bool(command.flags & table.MAY_REPLICATE) or needs_log(command)


def outgrows_reserve(command: Command) -> bool:
    return needs_log(command) and command.name not in _DELETIONS


def outgrows_spent_reserve(command: Command) -> bool:
    return may_write(command) and command.name not in _FLUSHES


def uses_data(command: Command) -> bool:
    return bool(command.flags & table.READONLY) or may_write(command)


def needs_loaded_data(command: Command) -> bool:
    return not command.flags & table.LOADING or writes(command) or command.name in _USER_SETTINGS


def needs_known_users(command: Command) -> bool:
    """At a start, the part of the log that is still unread may set a password."""
    return not (command.flags & table.NO_AUTH or command.name in _ALLOWED_BEFORE_USERS)


def _commands_to_check(client: Client, command: Command, args: list[bytes]) -> list[Command]:
    requests = client.requests_of(command, args)
    return [command, *(each.as_requested(client, its_args) for each, its_args in requests)]


def _awaits_a_change(client: Client) -> bool:
    args = client.postponed
    commands = _commands_to_check(client, table.lookup(args), args) if args else []
    return any(each.flags & table.LOGGED for each in commands)


class _Delay(Wait):
    def __init__(self, waiting: dict[Client, None]) -> None:
        super().__init__(False)
        self._waiting = waiting

    def forget(self, client: Client) -> None:
        del self._waiting[client]


class Barrier(Guard):
    """It is among the dispatcher's guards only while it is closed."""

    def __init__(
        self, engine: Engine, stops: Callable[[Command], bool], order: int = STATE
    ) -> None:
        self.is_closed = False
        self._engine = engine
        self._stops = stops
        self._order = order
        self._refusal: CommandError | None = None
        self._waiting: dict[Client, None] = {}

    def refuse(self, error: CommandError) -> None:
        self._set(True, error)

    def delay(self) -> None:
        self._set(True, None)

    def lift(self) -> None:
        self._set(False, None)

    def refuse_waiting_changes(self, error: CommandError) -> None:
        """Call between commands, on losing the primary role: a replica would run them unlogged."""
        usual, self._refusal = self._refusal, error
        for client in list(self._waiting):
            if client in self._waiting and _awaits_a_change(client):
                self._engine.serve_now(client)
        self._refusal = usual

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not any(map(self._stops, _commands_to_check(client, command, args))):
            return
        if self._refusal is not None:
            raise self._refusal.again()
        self._engine.park(client, _Delay(self._waiting))
        self._waiting[client] = None
        raise Postpone

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        # A script that has begun to write must finish.
        may_stop = client.caller is not None and not client.has_written
        if may_stop and self._refusal is not None and self._stops(command):
            raise self._refusal.again()

    def _set(self, is_closed: bool, refusal: CommandError | None) -> None:
        if (is_closed, str(refusal)) == (self.is_closed, str(self._refusal)):
            return
        self.is_closed, self._refusal = is_closed, refusal
        if is_closed:
            self._engine.dispatcher.add_guard(self, self._order)
        else:
            self._engine.dispatcher.remove_guard(self)
        for client in list(self._waiting):
            self._engine.resume(client)
