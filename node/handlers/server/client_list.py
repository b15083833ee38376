"""The subcommands of CLIENT that list, end and unblock connections."""

from collections.abc import Callable

from slotwise.node.clients.drain import disconnect
from slotwise.node.clients.inspection import describe, is_blocked
from slotwise.node.commands.arguments import as_int, as_int_between, syntax_error
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.client import OTHERS, OWN, family
from slotwise.node.handlers.server.help import subcommand_error
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)
from slotwise.node.wire.numbers import INT64_MAX

Filter = Callable[[Client], bool]

_TYPES = (b"normal", b"pubsub", b"master", b"replica", b"slave")


@family.command(
    "client|info", 2, f"{OWN} nondeterministic_output", summary="Describe this connection."
)
def info(client: Client, args: list[bytes]) -> None:
    client.reply.verbatim(encoded(describe(client) + "\n"))


@family.command(
    "client|list [<TYPE <NORMAL | MASTER | REPLICA | PUBSUB> | ID client-id ...>]",
    -2,
    f"{OTHERS} nondeterministic_output",
    summary="Describe the connections.",
)
def list_(client: Client, args: list[bytes]) -> None:
    clients = client.engine.clients
    if len(args) == 2:
        chosen = list(clients.values())
    elif len(args) == 4 and args[2].lower() == b"type":
        chosen = list(filter(_of_type(args[3]), clients.values()))
    elif len(args) > 3 and args[2].lower() == b"id":
        numbers = [as_int(arg, "ERR Invalid client ID") for arg in args[3:]]
        chosen = [clients[number] for number in numbers if number in clients]
    else:
        raise syntax_error()
    client.reply.verbatim(encoded("".join(describe(other) + "\n" for other in chosen)))


@family.command(
    "client|kill <address | <ID client-id | TYPE <NORMAL | MASTER | REPLICA | PUBSUB>"
    " | USER username | ADDR address | LADDR address | SKIPME <YES | NO> | MAXAGE seconds> ...>",
    -3,
    OTHERS,
    summary="Close the connections that match every filter.",
)
def kill(client: Client, args: list[bytes]) -> None:
    by_address = len(args) == 3
    filters = _kill_filters(
        client, [b"addr", args[2], b"skipme", b"no"] if by_address else args[2:]
    )
    clients = client.engine.clients.values()
    victims = [other for other in clients if all(test(other) for test in filters)]
    for victim in victims:
        disconnect(victim)
    if not by_address:
        client.reply.integer(len(victims))
    elif victims:
        client.reply.ok()
    else:
        raise CommandError("ERR No such client")


@family.command(
    "client|unblock client-id [<TIMEOUT | ERROR>]",
    -3,
    OTHERS,
    summary="End another connection's blocking command.",
)
def unblock(client: Client, args: list[bytes]) -> None:
    if len(args) > 4:
        raise subcommand_error(args)
    reason = args[3].lower() if len(args) == 4 else b"timeout"
    if reason not in (b"timeout", b"error"):
        raise CommandError("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
    engine = client.engine
    other = engine.clients.get(as_int(args[2]))
    if other is None or not is_blocked(other) or other.postponed is not None:
        client.reply.flag(False)
        return
    if reason == b"timeout":
        engine.time_out(other)
    else:
        _fail_blocked_command(other)
    client.reply.flag(True)


def _fail_blocked_command(client: Client) -> None:
    dispatcher = client.engine.dispatcher
    if client.last_command is not None:
        stats = dispatcher.stats.of(client.last_command)
        stats.calls += 1
        stats.failed += 1
    dispatcher.reply_error(client, "UNBLOCKED client unblocked via CLIENT UNBLOCK")
    client.engine.resume(client)


def _of_type(arg: bytes) -> Filter:
    """Replication has connections of its own, so no client is a master or a replica."""
    wanted = arg.lower()
    if wanted not in _TYPES:
        raise CommandError(f"ERR Unknown client type '{text(arg)}'")
    return lambda other: wanted == (b"pubsub" if other.subscriptions else b"normal")


def _kill_filters(client: Client, words: list[bytes]) -> list[Filter]:
    if len(words) % 2:
        raise syntax_error()
    options = {name.lower(): value for name, value in zip(words[::2], words[1::2], strict=True)}
    options.setdefault(b"skipme", b"yes")
    return [_kill_filter(client, name, value) for name, value in options.items()]


def _kill_filter(client: Client, name: bytes, value: bytes) -> Filter:
    match name:
        case b"id":
            number = as_int_between(value, 1, INT64_MAX, "ERR client-id should be greater than 0")
            return lambda other: other.id == number
        case b"maxage":
            seconds = as_int(value, "ERR maxage is not an integer or out of range")
            if seconds <= 0:
                raise CommandError("ERR maxage should be greater than 0")
            return lambda other: client.engine.space.now - other.created_at >= seconds * 1000
        case b"type":
            return _of_type(value)
        case b"addr":
            return lambda other: other.outlet.peer == text(value)
        case b"laddr":
            return lambda other: other.outlet.local == text(value)
        case b"user":
            is_connected = any(each.user == text(value) for each in client.engine.clients.values())
            if not is_connected and text(value) not in node_of(client).access.users:
                raise CommandError(f"ERR No such user '{text(value)}'")
            return lambda other: other.user == text(value)
        case b"skipme" if value.lower() in (b"yes", b"no"):
            return lambda other: other is not client or value.lower() == b"no"
    raise syntax_error()
