"""Commands about the server whose answers the table's policies cannot put together."""

from functools import reduce
from operator import xor
from typing import Any, cast

from slotwise.cluster.slots import key_slot
from slotwise.node.clients.inspection import is_local
from slotwise.node.commands import table
from slotwise.node.handlers.server.debug import ENABLE_DEBUG
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import parse_int
from slotwise.node.wire.responses import ResponseSplitter, decode
from slotwise.proxy.commands.fan_out import ask_nodes, ask_shards, by_policy, combined
from slotwise.proxy.multistep import (
    OK,
    Steps,
    as_map,
    ask,
    checked,
    cluster_request,
    multistep,
    rendered,
)
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session

_USUAL_COUNT = 10


@multistep("dbsize", "keys", "randomkey", "flushdb", "flushall", "swapdb")
def on_whole_keyspace(session: Session, args: list[bytes]) -> Steps[bytes]:
    """The node runs these on all shards as one transaction."""
    writes = bool(table.lookup(args).flags & table.WRITE)
    return (yield from ask(cluster_request(session, args, writes)))


@multistep("save", "bgsave", "bgrewriteaof")
def on_every_shard(session: Session, args: list[bytes]) -> Steps[bytes]:
    return combined(session, "all_succeeded", (yield from ask_shards(session, args)))


@multistep("lastsave")
def lastsave(session: Session, args: list[bytes]) -> Steps[bytes]:
    return combined(session, "agg_min", (yield from ask_shards(session, args)))


@multistep("config|resetstat")
def resetstat(session: Session, args: list[bytes]) -> Steps[bytes]:
    reply = yield from by_policy(session, args)
    for service in session.engine.services:
        service.reset_stats()
    proxy_of(session).counters.reset()
    return reply


@multistep("script|flush")
def script_flush(session: Session, args: list[bytes]) -> Steps[bytes]:
    reply = yield from by_policy(session, args)
    session.pool.scripts.clear(list(session.pool.streams.values()))
    return reply


@multistep("script|exists")
def script_exists(session: Session, args: list[bytes]) -> Steps[bytes]:
    """A script is there if every shard has it, or one has and the proxy can tell the others."""
    replies = yield from ask_shards(session, args)
    columns = zip(*(cast(list[int], decode(checked(reply))) for reply in replies), strict=True)
    known = session.pool.scripts.sources
    return rendered(
        session,
        [
            max(column) if digest.lower() in known else min(column)
            for digest, column in zip(args[2:], columns, strict=True)
        ],
    )


@multistep("function|stats")
def function_stats(session: Session, args: list[bytes]) -> Steps[bytes]:
    # The longest answer is that of a shard where a function is running.
    return max((yield from ask_shards(session, args)), key=len)


@multistep("slowlog|get")
def slowlog_get(session: Session, args: list[bytes]) -> Steps[bytes]:
    entries = _entries((yield from ask_nodes(session, args)))
    entries.sort(key=lambda entry: cast(list[int], decode(entry))[1], reverse=True)
    return _first(entries, args)


@multistep("acl|log")
def acl_log(session: Session, args: list[bytes]) -> Steps[bytes]:
    replies = yield from ask_shards(session, args)
    if replies[0] == OK:
        return combined(session, "all_succeeded", replies)
    entries = _entries(replies)
    entries.sort(key=lambda entry: as_map(entry)[b"timestamp-last-updated"], reverse=True)
    return _first(entries, args)


@multistep("latency|latest", "latency|history")
def latency_events(session: Session, args: list[bytes]) -> Steps[bytes]:
    rows = sorted(cast(Any, decode(row)) for row in _entries((yield from ask_nodes(session, args))))
    if args[1].lower() == b"latest":
        worst = {row[0]: row[3] for row in sorted(rows, key=lambda row: row[3])}
        rows = list({row[0]: [*row[:3], worst[row[0]]] for row in rows}.values())
    return rendered(session, rows)


@multistep("memory|stats")
def memory_stats(session: Session, args: list[bytes]) -> Steps[bytes]:
    reports = [as_map(checked(reply)) for reply in (yield from ask_shards(session, args))]
    totals: dict[bytes, float] = {}
    for name, first in reports[0].items():
        values = [report[name] for report in reports]
        if not isinstance(first, int):
            totals[name] = sum(map(float, values)) / len(values)
        else:
            totals[name] = sum(values) // (len(values) if name.endswith(b"per-key") else 1)
    return rendered(session, totals)


@multistep("debug")
def debug(session: Session, args: list[bytes]) -> Steps[bytes]:
    # To a node on the same machine, all of the proxy's clients look local.
    if not is_local(session) and session.engine.config[ENABLE_DEBUG] != "yes":
        raise CommandError("ERR DEBUG command not allowed")
    tool = args[1].lower()
    if tool == b"populate":
        raise CommandError("ERR DEBUG POPULATE is not available through the proxy")
    if tool == b"object" and len(args) > 2:
        return (yield from ask(session.request(args, key_slot(args[2]))))
    replies = list(map(checked, (yield from ask_shards(session, args))))
    if tool == b"digest":
        return b"+%040x\r\n" % reduce(xor, (int(reply[1:], 16) for reply in replies))
    return replies[0]


def _entries(arrays: list[bytes]) -> list[bytes]:
    splitter = ResponseSplitter()
    for array in arrays:
        splitter.feed(checked(array).partition(b"\r\n")[2])
    return list(iter(splitter.next, None))


def _first(entries: list[bytes], args: list[bytes]) -> bytes:
    count = parse_int(args[2]) or 0 if len(args) > 2 else _USUAL_COUNT
    kept = entries if count < 0 else entries[:count]
    return b"*%d\r\n%b" % (len(kept), b"".join(kept))
