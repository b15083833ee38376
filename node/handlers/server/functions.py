"""FUNCTION."""

from slotwise.node.commands.routing import Span, ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.handlers.server.scripts import KILL_TRAITS, is_flush_mode
from slotwise.node.rdb.payload import dump_functions, restore_functions
from slotwise.node.scripting.libraries import Library
from slotwise.node.scripting.program import FLAG_NAMES
from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.reply import Reply

family = Family("scripting")

_CHANGES = "write noscript request_policy:all_shards response_policy:all_succeeded"

family.container("function", summary="Manage libraries of Lua functions.")
declare_help(family, "function")


@family.command(
    "function|load [REPLACE] library-code",
    -3,
    f"denyoom {_CHANGES}",
    summary="Add a library.",
    span=Span.PROGRAMS,
)
def load(client: Client, args: list[bytes]) -> None:
    for option in args[2:-1]:
        if option.lower() != b"replace":
            raise CommandError(f"ERR Unknown option given: {text(option)}")
    name = node_of(client).libraries.load(args[-1], replace=len(args) > 3)
    client.log(args)
    client.reply.bulk(name)


@family.command(
    "function|delete library", 3, _CHANGES, summary="Remove a library.", span=Span.PROGRAMS
)
def delete(client: Client, args: list[bytes]) -> None:
    node_of(client).libraries.delete(args[2])
    client.log(args)
    client.reply.ok()


@family.command(
    "function|flush [ASYNC | SYNC]",
    -2,
    _CHANGES,
    summary="Remove every library.",
    span=Span.PROGRAMS,
)
def flush(client: Client, args: list[bytes]) -> None:
    _refuse_beyond(args, 3)
    if not is_flush_mode(args[2:]):
        raise CommandError("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")
    node_of(client).libraries.clear_state()
    client.log(args)
    client.reply.ok()


@family.command(
    "function|dump", 2, "noscript", summary="Serialize every library.", via_proxy=ViaProxy.ANY_SHARD
)
def dump(client: Client, args: list[bytes]) -> None:
    client.reply.bulk(dump_functions([library.source for library in _read_libraries(client)]))


@family.command(
    "function|restore payload [FLUSH | APPEND | REPLACE]",
    -3,
    f"denyoom {_CHANGES}",
    summary="Add the libraries that FUNCTION DUMP serialized.",
    span=Span.PROGRAMS,
)
def restore(client: Client, args: list[bytes]) -> None:
    _refuse_beyond(args, 4)
    policy = args[3].lower() if len(args) > 3 else b"append"
    if policy not in (b"flush", b"append", b"replace"):
        raise CommandError(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE."
        )
    libraries = node_of(client).libraries
    kept = {} if policy == b"flush" else libraries.by_name
    libraries.restore(restore_functions(args[2]), kept, replace=policy == b"replace")
    client.log(args)
    client.reply.ok()


@family.command(
    "function|list [LIBRARYNAME pattern] [WITHCODE]",
    -2,
    "noscript nondeterministic_output_order",
    summary="Describe the libraries and their functions.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def list_(client: Client, args: list[bytes]) -> None:
    pattern, with_code = _list_options(args[2:])
    chosen = [one for one in _read_libraries(client) if glob_matches(pattern, one.name.lower())]
    client.reply.array(len(chosen))
    for library in chosen:
        _describe(client.reply, library, with_code)


@family.command(
    "function|stats",
    2,
    "noscript allow_busy nondeterministic_output request_policy:all_shards response_policy:special",
    summary="Describe the running function, and count the libraries.",
)
def stats(client: Client, args: list[bytes]) -> None:
    runner, libraries = node_of(client).scripting.runner, node_of(client).libraries
    running = None
    if runner.program is not None:
        if not runner.program.is_function:
            raise runner.busy_error()
        running = {
            "name": runner.program.name,
            "command": runner.request,
            "duration_ms": int(runner.seconds() * 1000),
        }
    counts = {
        "libraries_count": len(libraries.by_name),
        "functions_count": len(libraries.functions),
    }
    client.reply.value({"running_script": running, "engines": {"LUA": counts}})


@family.command(
    "function|kill", 2, KILL_TRAITS, summary="Stop a busy function that has not written."
)
def kill(client: Client, args: list[bytes]) -> None:
    node_of(client).scripting.kill(function=True)
    client.reply.ok()


def _read_libraries(client: Client) -> list[Library]:
    client.saw_data = True
    return list(node_of(client).libraries.by_name.values())


def _refuse_beyond(args: list[bytes], count: int) -> None:
    if len(args) > count:
        raise subcommand_error(args)


def _list_options(options: list[bytes]) -> tuple[bytes, bool]:
    pattern, with_code = None, False
    words = iter(options)
    for word in words:
        if word.lower() == b"withcode" and not with_code:
            with_code = True
        elif word.lower() == b"libraryname" and pattern is None:
            if (pattern := next(words, None)) is None:
                raise CommandError("ERR library name argument was not given")
        else:
            raise CommandError(f"ERR Unknown argument {text(word)}")
    return b"*" if pattern is None else pattern.lower(), with_code


def _describe(reply: Reply, library: Library, with_code: bool) -> None:
    reply.map(4 if with_code else 3)
    for item in (b"library_name", library.name, b"engine", b"LUA", b"functions"):
        reply.bulk(item)
    reply.array(len(library.functions))
    for function in library.functions:
        reply.map(3)
        for field in (b"name", function.name, b"description", function.description, b"flags"):
            reply.bulk_or_null(field)
        flags = [name for name, flag in FLAG_NAMES.items() if function.flags & flag]
        reply.set(len(flags))
        for flag_name in flags:
            reply.status(flag_name)
    if with_code:
        reply.bulk(b"library_code")
        reply.bulk(library.source)
