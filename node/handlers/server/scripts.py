"""SCRIPT."""

from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.wire.errors import CommandError

family = Family("scripting")

KILL_TRAITS = "noscript allow_busy request_policy:all_shards response_policy:one_succeeded"
_EVERYWHERE = "may_replicate request_policy:all_nodes response_policy:all_succeeded"

family.container("script", summary="Manage the cache of Lua scripts.")
declare_help(family, "script")


@family.command(
    "script|load script",
    3,
    f"logged noscript stale {_EVERYWHERE}",
    summary="Cache a script, and return its SHA-1.",
    span=Span.PROGRAMS,
)
def load(client: Client, args: list[bytes]) -> None:
    cache = node_of(client).scripts
    # Only the log has the longer form; see cache.EVICTABLE.
    if len(args) > 3:
        script = cache.load_evictable(client, args[2], args[4:])
    else:
        script = cache.load(client, args[2])
    client.saw_data = True
    client.reply.bulk(script.name)


@family.command(
    "script|exists sha1 ...",
    -3,
    "noscript request_policy:all_shards response_policy:agg_logical_and",
    summary="Say which of these scripts are cached.",
)
def exists(client: Client, args: list[bytes]) -> None:
    cache = node_of(client).scripts
    client.saw_data = True
    client.reply.value([cache.named(name) is not None for name in args[2:]])


@family.command(
    "script|flush [ASYNC | SYNC]",
    -2,
    f"logged noscript {_EVERYWHERE}",
    summary="Empty the cache.",
    span=Span.PROGRAMS,
)
def flush(client: Client, args: list[bytes]) -> None:
    if not is_flush_mode(args[2:]):
        raise CommandError("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
    node_of(client).scripts.flush(client)
    client.reply.ok()


@family.command("script|kill", 2, KILL_TRAITS, summary="Stop a busy script that has not written.")
def kill(client: Client, args: list[bytes]) -> None:
    node_of(client).scripting.kill(function=False)
    client.reply.ok()


def is_flush_mode(words: list[bytes]) -> bool:
    return [word.lower() for word in words] in ([], [b"sync"], [b"async"])
