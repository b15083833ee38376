"""COMMAND: the command table, as clients read it."""

from slotwise.node.access.permissions import key_flags
from slotwise.node.commands import table
from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.keyspec import Keys, KeySpec
from slotwise.node.commands.table import ALL_COMMANDS, CATEGORIES, PUBLIC_FLAGS, Command, Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)
from slotwise.node.wire.reply import Reply

family = Family("server")


_TRAITS = "loading stale @connection"
UNORDERED = f"{_TRAITS} nondeterministic_output_order"


def top_level_commands() -> list[Command]:
    return [command for command in ALL_COMMANDS if "|" not in command.name]


@family.command("command|info [name ...]", -2, UNORDERED, summary="Describe commands.")
@family.command("command", -1, UNORDERED, summary="Describe every command.")
def info(client: Client, args: list[bytes]) -> None:
    commands = [table.named(name) for name in args[2:]] or top_level_commands()
    client.reply.array(len(commands))
    for command in commands:
        if command is None:
            client.reply.null()
        else:
            _write_entry(client.reply, command)


declare_help(Family("connection"), "command")


@family.command("command|count", 2, _TRAITS, summary="How many commands there are.")
def count(client: Client, args: list[bytes]) -> None:
    client.reply.integer(len(top_level_commands()))


@family.command(
    "command|list [FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]",
    -2,
    UNORDERED,
    summary="The names of commands.",
)
def list_(client: Client, args: list[bytes]) -> None:
    commands = ALL_COMMANDS
    if len(args) > 2:
        if len(args) != 5 or args[2].lower() != b"filterby":
            raise syntax_error()
        commands = _filtered(args[3].lower(), args[4].lower())
    client.reply.value([command.name for command in commands])


@family.command(
    "command|getkeys name [arg ...]", -3, _TRAITS, summary="The keys that a request names."
)
def getkeys(client: Client, args: list[bytes]) -> None:
    client.reply.bulks([key for key, _ in _keys_of(args[2:])])


@family.command(
    "command|getkeysandflags name [arg ...]",
    -3,
    _TRAITS,
    summary="The keys that a request names, and what it does to each.",
)
def getkeysandflags(client: Client, args: list[bytes]) -> None:
    keys = _keys_of(args[2:])
    client.reply.array(len(keys))
    for key, flags in keys:
        client.reply.array(2)
        client.reply.bulk(key)
        write_words(client.reply, flags)


def write_words(reply: Reply, words: list[str]) -> None:
    reply.set(len(words))
    for word in words:
        reply.status(word.encode())


def _filtered(kind: bytes, wanted: bytes) -> list[Command]:
    if kind == b"aclcat":
        return [command for command in ALL_COMMANDS if text(wanted) in command.categories]
    if kind == b"pattern":
        return [command for command in ALL_COMMANDS if glob_matches(wanted, encoded(command.name))]
    if kind == b"module":
        return []
    raise syntax_error()


def _keys_of(request: list[bytes]) -> list[tuple[bytes, list[str]]]:
    try:
        command = table.lookup(request)
    except CommandError:
        raise CommandError("ERR Invalid command specified") from None
    specs = [spec for spec in command.key_specs if "not_key" not in spec.flags]
    if not specs:
        raise CommandError("ERR The command has no key arguments")
    if not command.takes(len(request)):
        raise CommandError("ERR Invalid number of arguments specified for command")
    keys = [
        (request[at], key_flags(command, spec, request))
        for spec in specs
        for at in spec.positions(request)
    ]
    if not keys and not command.flags & table.NO_MANDATORY_KEYS:
        raise CommandError("ERR Invalid arguments specified for command")
    return keys


def _write_entry(reply: Reply, command: Command) -> None:
    key_range, movable = _key_range(command.key_specs)
    flags = [flag for bit, flag in enumerate(PUBLIC_FLAGS) if command.flags >> bit & 1]
    reply.array(10)
    reply.value(command.name)
    reply.integer(command.arity)
    write_words(reply, flags + ["movablekeys"] * movable)
    for number in key_range:
        reply.integer(number)
    write_words(reply, [f"@{name}" for name in CATEGORIES if name in command.categories])
    reply.set(len(command.tips))
    for tip in command.tips:
        reply.value(tip)
    reply.set(len(command.key_specs))
    for spec in command.key_specs:
        _write_key_spec(reply, spec)
    (reply.array if command.subcommands else reply.set)(len(command.subcommands))
    for subcommand in command.subcommands.values():
        _write_entry(reply, subcommand)


def _write_key_spec(reply: Reply, spec: KeySpec) -> None:
    reply.map(3)
    reply.value("flags")
    write_words(reply, spec.flags)
    for name, step in zip(("begin_search", "find_keys"), spec.describe(), strict=True):
        reply.value(name)
        reply.value(step)


def _key_range(specs: list[KeySpec]) -> tuple[tuple[int, int, int], bool]:
    """The first key, last key and step that older clients route by, and whether there may be
    keys that these leave out."""
    first = last = step = 0
    movable = False
    for spec in specs:
        if not isinstance(spec, Keys):
            movable = True
        elif first == 0:
            first, last, step = spec.first, spec.last, spec.step
        elif spec.first == last + 1 and spec.step == step == 1:
            last = spec.last
        else:
            movable = True
    return (first, last, step), movable
