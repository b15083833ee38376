"""MIGRATE: keys to another server, such as a Redis. Slots move within a cluster without it."""

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys, KeySpec
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.rdb.payload import dump_value
from slotwise.node.rdb.writer import COMPRESSION
from slotwise.node.wire.errors import CommandError, text

_FIRST_OPTION = 6
_OPTION_WIDTHS = {b"copy": 1, b"replace": 1, b"auth": 2, b"auth2": 3}
_DEFAULT_TIMEOUT_MS = 1000
_LONGEST_TIMEOUT_MS = 2**31


def _options(args: list[bytes]) -> tuple[list[list[bytes]], int]:
    """The options with their arguments, and where they end."""
    options, position = [], _FIRST_OPTION
    while position < len(args) and (width := _OPTION_WIDTHS.get(args[position].lower())):
        options.append([args[position].lower(), *args[position + 1 : position + width]])
        position += width
    return options, position


class _Key(Keys):
    def positions(self, args: list[bytes]) -> list[int]:
        return [] if _options(args)[1] < len(args) else super().positions(args)


class _ListedKeys(KeySpec):
    def positions(self, args: list[bytes]) -> list[int]:
        return list(range(_options(args)[1] + 1, len(args)))

    def describe(self) -> tuple[dict[str, object], dict[str, object]]:
        return (
            {"type": "keyword", "spec": {"keyword": "KEYS", "startfrom": -2}},
            {"type": "range", "spec": {"lastkey": -1, "keystep": 1, "limit": 0}},
        )


class _MigrateRequest:
    def __init__(self, args: list[bytes]) -> None:
        options, end = _options(args)
        if end > len(args) or (end < len(args) and args[end].lower() != b"keys"):
            raise syntax_error()
        if end < len(args) and args[3]:
            raise CommandError(
                "ERR When using MIGRATE KEYS option, the key argument must be set to the "
                "empty string"
            )
        self.keys = args[end + 1 :] if end < len(args) else [args[3]]
        timeout, database = as_int(args[5]), as_int(args[4])
        timeout = min(timeout, _LONGEST_TIMEOUT_MS) if timeout > 0 else _DEFAULT_TIMEOUT_MS
        self.seconds = timeout / 1000
        self.is_copy = [b"copy"] in options
        self.replace = [b"REPLACE"] if [b"replace"] in options else []
        logins = [[b"AUTH", *option[1:]] for option in options if len(option) > 1]
        self.preamble = [*logins[-1:], [b"SELECT", b"%d" % database]]


@Family("generic").command(
    "migrate host port key database milliseconds [COPY] [REPLACE] "
    "[AUTH password | AUTH2 username password] [KEYS key ...]",
    -6,
    "write @dangerous nondeterministic_output",
    [_Key("RW access delete", 3), _ListedKeys("RW access delete incomplete")],
    summary="Send keys to a server outside this cluster. The node waits for it meanwhile.",
    span=Span.EXTERNAL,
)
def migrate(client: Client, args: list[bytes]) -> None:
    request = _MigrateRequest(args)
    restores = _restores(client, request)
    if not restores:
        client.reply.status(b"NOKEY")
        return
    outbound = node_of(client).migrate_client
    with outbound.connection(args[1], args[2], request.seconds) as connection:
        # Keys must not be sent unless they will land in the right database.
        _raise_first_error(connection.ask(request.preamble))
        replies = connection.ask(restores)
    arrived = [each[1] for each, reply in zip(restores, replies, strict=True) if reply[:1] == b"+"]
    if not request.is_copy and arrived:
        for key in arrived:
            client.db.delete(key)
        client.log([b"DEL", *arrived])
    _raise_first_error(replies)
    client.reply.ok()


def _restores(client: Client, request: _MigrateRequest) -> list[list[bytes]]:
    db, restores = client.db, []
    for key in dict.fromkeys(request.keys):
        if (value := db.get(key)) is not None:
            deadline = db.deadline(key)
            life = max(1, deadline - db.space.now) if deadline else 0
            payload = dump_value(value, client.engine.config[COMPRESSION])
            restores.append([b"RESTORE-ASKING", key, b"%d" % life, payload, *request.replace])
    return restores


def _raise_first_error(replies: list[bytes]) -> None:
    for reply in replies:
        if not reply.startswith(b"+"):
            raise CommandError(f"ERR Target instance replied with error: {text(reply[1:-2])}")
