"""Sorted sets: taking their lowest or highest members, at once or when one arrives."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_block_deadline, as_count, syntax_error
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.sorted_set_ranges import take_entries, write_entries
from slotwise.node.handlers.pops import MultiPop, first_present, wait_for
from slotwise.node.store.ranking import ScoredEntries
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.numbers import format_int

family: Final = Family("sorted-set")

_TAKES: Final = "RW access delete"


@family.command(
    "zpopmin key [count]",
    -2,
    "write fast",
    [Keys(_TAKES)],
    summary="Take the members with the lowest scores.",
)
def zpopmin(client: Client, args: list[bytes]) -> None:
    _pop(client, args, True)


@family.command(
    "zpopmax key [count]",
    -2,
    "write fast",
    [Keys(_TAKES)],
    summary="Take the members with the highest scores.",
)
def zpopmax(client: Client, args: list[bytes]) -> None:
    _pop(client, args, False)


@family.command(
    "bzpopmin key ... timeout",
    -3,
    "write blocking fast",
    [Keys(_TAKES, 1, -2)],
    summary="Take the lowest member of the first sorted set that has one, or wait for one.",
    span=Span.POP_FIRST,
)
def bzpopmin(client: Client, args: list[bytes]) -> None:
    _pop_or_wait(client, args, True)


@family.command(
    "bzpopmax key ... timeout",
    -3,
    "write blocking fast",
    [Keys(_TAKES, 1, -2)],
    summary="Take the highest member of the first sorted set that has one, or wait for one.",
    span=Span.POP_FIRST,
)
def bzpopmax(client: Client, args: list[bytes]) -> None:
    _pop_or_wait(client, args, False)


@family.command(
    "zmpop numkeys key ... <MIN | MAX> [COUNT count]",
    -4,
    "write",
    [CountedKeys(_TAKES, 1)],
    summary="Take members from the first sorted set that has any.",
    span=Span.POP_FIRST,
)
def zmpop(client: Client, args: list[bytes]) -> None:
    if not _pop_first(client, MultiPop(args, 1, b"min", b"max")):
        client.reply.null_array()


@family.command(
    "bzmpop timeout numkeys key ... <MIN | MAX> [COUNT count]",
    -5,
    "write blocking",
    [CountedKeys(_TAKES, 2)],
    summary="Take members from the first sorted set that has any, or wait for some.",
    span=Span.POP_FIRST,
)
def bzmpop(client: Client, args: list[bytes]) -> None:
    request = MultiPop(args, 2, b"min", b"max")
    deadline = as_block_deadline(args[1], client.db.space.now)
    if not _pop_first(client, request):
        wait_for(client, request.keys, SortedSet, deadline, args)


def _pop(client: Client, args: list[bytes], lowest: bool) -> None:
    if len(args) > 3:
        raise syntax_error()
    counted, reply = len(args) == 3, client.reply
    count = as_count(args[2]) if counted else 1
    zset = client.db.find(args[1], SortedSet)
    if zset is None:
        reply.array(0)
        return
    entries = _take(client, args[1], zset, lowest, count)
    write_entries(reply, entries, not lowest, True, counted and reply.resp3)


def _pop_or_wait(client: Client, args: list[bytes], lowest: bool) -> None:
    deadline = as_block_deadline(args[-1], client.db.space.now)
    keys = args[1:-1]
    key, zset = first_present(client.db, keys, SortedSet)
    if zset is None:
        wait_for(client, keys, SortedSet, deadline, args)
        return
    member, score = _take(client, key, zset, lowest, 1).entry(0)
    client.reply.array(3)
    client.reply.bulk(key)
    client.reply.bulk(member)
    client.reply.double(score)
    client.log([b"ZPOPMIN" if lowest else b"ZPOPMAX", key])


def _pop_first(client: Client, request: MultiPop) -> bool:
    key, zset = first_present(client.db, request.keys, SortedSet)
    if zset is None:
        return False
    lowest = request.from_front
    entries = _take(client, key, zset, lowest, request.count)
    client.reply.array(2)
    client.reply.bulk(key)
    write_entries(client.reply, entries, not lowest, True, True)
    client.log([b"ZPOPMIN" if lowest else b"ZPOPMAX", key, format_int(entries.count())])
    return True


def _take(client: Client, key: bytes, zset: SortedSet, lowest: bool, count: i64) -> ScoredEntries:
    length = zset.length()
    if lowest:
        return take_entries(client, key, zset, 0, min(count, length), b"zpopmin")
    return take_entries(client, key, zset, max(length - count, 0), length, b"zpopmax")
