"""COMMAND DOCS, from which redis-cli makes its hints."""

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.handlers.server.command import UNORDERED, family, top_level_commands, write_words
from slotwise.node.handlers.server.grammar import (
    Keyword,
    Maybe,
    OneOf,
    Placeholder,
    Repeated,
    Sequence,
    Term,
    parse_syntax,
)
from slotwise.node.wire.reply import Reply

_TYPES = {
    "key": "key",
    "pattern": "pattern",
    "integer": "integer count index start end offset cursor seconds milliseconds database numkeys"
    " numfields nummembers numids client-id slot size",
    "double": "score float timeout longitude latitude",
    "unix-time": "unix-seconds unix-milliseconds",
}
_TYPE_OF = {name: kind for kind, names in _TYPES.items() for name in names.split()}


class _Argument:
    def __init__(self, name: str, kind: str, token: str = "") -> None:
        self.name = name
        self.kind = kind
        self.token = token
        self.flags: list[str] = []
        self.parts: list[_Argument] = []


@family.command(
    "command|docs [name ...]", -2, UNORDERED, summary="What commands do, and their arguments."
)
def docs(client: Client, args: list[bytes]) -> None:
    asked = [table.named(name) for name in args[2:]] or top_level_commands()
    _write_commands(client.reply, [command for command in asked if command is not None])


def _write_commands(reply: Reply, commands: list[Command]) -> None:
    reply.map(len(commands))
    for command in commands:
        arguments = [_argument(term) for term in parse_syntax(command.syntax)]
        reply.value(command.name)
        reply.map(2 + bool(arguments) + command.is_container)
        for word in ("summary", command.summary, "group", command.group):
            reply.value(word)
        if arguments:
            _write_arguments(reply, arguments)
        if command.is_container:
            reply.value("subcommands")
            _write_commands(reply, list(command.subcommands.values()))


def _write_arguments(reply: Reply, arguments: list[_Argument]) -> None:
    reply.value("arguments")
    reply.array(len(arguments))
    for argument in arguments:
        words = ["name", argument.name, "type", argument.kind]
        if argument.token:
            words += ["token", argument.token]
        reply.map(len(words) // 2 + bool(argument.flags) + bool(argument.parts))
        for word in words:
            reply.value(word)
        if argument.flags:
            reply.value("flags")
            write_words(reply, argument.flags)
        if argument.parts:
            _write_arguments(reply, argument.parts)


def _argument(term: Term) -> _Argument:
    match term:
        case Keyword(word):
            return _Argument(word.lower(), "pure-token", word)
        case Placeholder(name):
            return _Argument(name, _TYPE_OF.get(name, "string"))
        case Maybe(item):
            argument = _argument(item)
            argument.flags.insert(0, "optional")
            return argument
        case Repeated(item):
            argument = _argument(item)
            argument.flags += ["multiple", "multiple_token"] if argument.token else ["multiple"]
            return argument
        case Sequence((Keyword(word), Placeholder(name))):
            return _Argument(name, _TYPE_OF.get(name, "string"), word)
        case Sequence(items):
            return _compound("block", items)
        case OneOf(choices):
            return _compound("oneof", choices)


def _compound(kind: str, terms: tuple[Term, ...]) -> _Argument:
    parts = [_argument(term) for term in terms]
    argument = _Argument("-".join(part.name for part in parts), kind)
    argument.parts = parts
    return argument
