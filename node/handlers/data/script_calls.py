"""EVAL, EVALSHA and FCALL."""

from typing import Final

from slotwise.node.commands.arguments import NOT_AN_INTEGER, as_int
from slotwise.node.commands.keyspec import CountedKeys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command, Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import is_at_node, node_of
from slotwise.node.scripting.program import Program
from slotwise.node.scripting.shebang import script_flags
from slotwise.node.wire.errors import CommandError

family: Final = Family("scripting")

_REST: Final = "numkeys [key ...] [value ...]"
_ANY: Final = "noscript stale skip_monitor no_mandatory_keys"
_WRITES: Final = f"{_ANY} may_replicate"
_READS: Final = f"readonly {_ANY}"
_WRITTEN_KEYS: Final = [CountedKeys("RW access update", 2)]
_READ_KEYS: Final = [CountedKeys("RO access", 2)]
_NO_SCRIPT: Final = "NOSCRIPT No matching script. Please use EVAL."


def _as_source_declares(client: Client, command: Command, args: list[bytes]) -> Command:
    source = args[1]
    if not source.startswith(b"#!"):
        return command
    try:
        return Program(b"", source, script_flags(source), False).as_command(command)
    except CommandError:
        return command


def _as_cached_declares(client: Client, command: Command, args: list[bytes]) -> Command:
    script = node_of(client).scripts.named(args[1]) if is_at_node(client) else None
    return command if script is None else script.as_command(command)


def _as_function_declares(client: Client, command: Command, args: list[bytes]) -> Command:
    function = _function(client, args[1]) if is_at_node(client) else None
    return command if function is None else function.as_command(command)


@family.command(
    f"eval script {_REST}",
    -3,
    _WRITES,
    _WRITTEN_KEYS,
    summary="Run a Lua script.",
    span=Span.SCRIPT,
    refine=_as_source_declares,
)
def eval_(client: Client, args: list[bytes]) -> None:
    _run_source(client, args, False)


@family.command(
    f"eval_ro script {_REST}",
    -3,
    _READS,
    _READ_KEYS,
    summary="Run a Lua script that only reads.",
    span=Span.SCRIPT,
    refine=_as_source_declares,
)
def eval_ro(client: Client, args: list[bytes]) -> None:
    _run_source(client, args, True)


@family.command(
    f"evalsha sha1 {_REST}",
    -3,
    _WRITES,
    _WRITTEN_KEYS,
    summary="Run a cached Lua script.",
    span=Span.SCRIPT,
    refine=_as_cached_declares,
)
def evalsha(client: Client, args: list[bytes]) -> None:
    _run_cached(client, args, False)


@family.command(
    f"evalsha_ro sha1 {_REST}",
    -3,
    _READS,
    _READ_KEYS,
    summary="Run a cached Lua script that only reads.",
    span=Span.SCRIPT,
    refine=_as_cached_declares,
)
def evalsha_ro(client: Client, args: list[bytes]) -> None:
    _run_cached(client, args, True)


@family.command(
    f"fcall function {_REST}",
    -3,
    _WRITES,
    _WRITTEN_KEYS,
    summary="Call a library's function.",
    span=Span.SCRIPT,
    refine=_as_function_declares,
)
def fcall(client: Client, args: list[bytes]) -> None:
    _run_function(client, args, False)


@family.command(
    f"fcall_ro function {_REST}",
    -3,
    _READS,
    _READ_KEYS,
    summary="Call a library's function that only reads.",
    span=Span.SCRIPT,
    refine=_as_function_declares,
)
def fcall_ro(client: Client, args: list[bytes]) -> None:
    _run_function(client, args, True)


def _run_source(client: Client, args: list[bytes], read_only: bool) -> None:
    key_count = _key_count(args, NOT_AN_INTEGER)
    cache = node_of(client).scripts
    script = cache.by_source.get(args[1])
    if script is None or not script.is_logged:
        script = cache.load_evictable(client, args[1], [])
    cache.run(script, client, args, key_count, read_only)


def _run_cached(client: Client, args: list[bytes], read_only: bool) -> None:
    if len(args[1]) != 40:
        raise CommandError(_NO_SCRIPT)
    key_count = _key_count(args, NOT_AN_INTEGER)
    cache = node_of(client).scripts
    script = cache.named(args[1])
    if script is None:
        raise CommandError(_NO_SCRIPT)
    cache.run(script, client, args, key_count, read_only)


def _run_function(client: Client, args: list[bytes], read_only: bool) -> None:
    function = _function(client, args[1])
    if function is None:
        raise CommandError("ERR Function not found")
    key_count = _key_count(args, "ERR Bad number of keys provided")
    scripting = node_of(client).scripting.for_caller(client)
    scripting.runner.run(scripting.functions.get(), function, client, args, key_count, read_only)


def _function(client: Client, name: bytes) -> Program | None:
    return node_of(client).libraries.functions.get(name.lower())


def _key_count(args: list[bytes], if_malformed: str) -> int:
    count = as_int(args[2], if_malformed)
    if count > len(args) - 3:
        raise CommandError("ERR Number of keys can't be greater than number of args")
    if count < 0:
        raise CommandError("ERR Number of keys can't be negative")
    return count
