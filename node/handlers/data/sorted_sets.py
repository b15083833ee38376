"""Sorted sets, by member."""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.node.commands.arguments import as_double, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.members import draw_members, remove_members, scan_members
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import Reply

family: Final = Family("sorted-set")

_READS: Final = [Keys("RO access")]

_NX: Final = 1
_XX: Final = 2
_GT: Final = 4
_LT: Final = 8
_CH: Final = 16
_INCR: Final = 32
_OPTIONS: Final = {b"nx": _NX, b"xx": _XX, b"gt": _GT, b"lt": _LT, b"ch": _CH, b"incr": _INCR}
_LAST_DIGIT: Final = 0x39


@family.command(
    "zadd key [NX | XX] [GT | LT] [CH] [INCR] <score member> ...",
    -4,
    "write denyoom fast",
    [Keys("RW update")],
    summary="Add members to a sorted set, or change their scores.",
)
def zadd(client: Client, args: list[bytes]) -> None:
    add_members(client, args, 0)


@family.command(
    "zincrby key score member",
    4,
    "write denyoom fast",
    [Keys("RW access update")],
    summary="Add to a member's score.",
)
def zincrby(client: Client, args: list[bytes]) -> None:
    add_members(client, args, _INCR)


@family.command(
    "zrem key member ...",
    -3,
    "write fast",
    [Keys("RW delete")],
    summary="Remove members from a sorted set.",
)
def zrem(client: Client, args: list[bytes]) -> None:
    remove_members(client, args, SortedSet)


@family.command(
    "zcard key", 2, "readonly fast", [Keys("RO")], summary="Count a sorted set's members."
)
def zcard(client: Client, args: list[bytes]) -> None:
    zset = client.db.find(args[1], SortedSet)
    client.reply.integer(0 if zset is None else zset.length())


@family.command("zscore key member", 3, "readonly fast", _READS, summary="Read a member's score.")
def zscore(client: Client, args: list[bytes]) -> None:
    _write_score(client.reply, score_in(client.db.find(args[1], SortedSet), args[2]))


@family.command(
    "zmscore key member ...", -3, "readonly fast", _READS, summary="Read several members' scores."
)
def zmscore(client: Client, args: list[bytes]) -> None:
    zset = client.db.find(args[1], SortedSet)
    client.reply.array(len(args) - 2)
    for position in range(2, len(args)):
        _write_score(client.reply, score_in(zset, args[position]))


@family.command(
    "zrank key member [WITHSCORE]",
    -3,
    "readonly fast",
    _READS,
    summary="Find a member's place, counting from the lowest score.",
)
def zrank(client: Client, args: list[bytes]) -> None:
    _rank(client, args, False)


@family.command(
    "zrevrank key member [WITHSCORE]",
    -3,
    "readonly fast",
    _READS,
    summary="Find a member's place, counting from the highest score.",
)
def zrevrank(client: Client, args: list[bytes]) -> None:
    _rank(client, args, True)


@family.command(
    "zrandmember key [integer [WITHSCORES]]",
    -2,
    "readonly nondeterministic_output",
    _READS,
    summary="Draw members of a sorted set at random.",
)
def zrandmember(client: Client, args: list[bytes]) -> None:
    draw_members(client, args, SortedSet, b"withscores")


@family.command(
    "zscan key cursor [MATCH pattern] [COUNT count]",
    -3,
    "readonly nondeterministic_output",
    _READS,
    summary="Walk through a sorted set, a few members at a time.",
)
def zscan(client: Client, args: list[bytes]) -> None:
    scan_members(client, args, SortedSet, True)


def score_in(zset: SortedSet | None, member: bytes) -> float:
    """NaN if there is no such member."""
    return math.nan if zset is None else zset.score(member)


def add_members(client: Client, args: list[bytes], options: i64) -> None:
    """Run `args` as ZADD."""
    first, options = _read_options(args, options)
    scores = vec[float]()
    for position in range(first, len(args), 2):
        scores = append(scores, as_double(args[position]))
    db, key = client.db, args[1]
    found = db.find(key, SortedSet)
    zset = SortedSet() if found is None else found
    length = zset.length()
    changes: i64 = 0
    score = math.nan
    for pair in range(len(scores)):
        member = args[first + 2 * pair + 1]
        old = zset.score(member)
        score = _new_score(old, scores[pair], options)
        if math.isnan(score) or score == old:
            continue
        if math.isnan(old):
            zset.add(member, score)
        else:
            zset.move(member, old, score)
        changes += 1
    if changes:
        if found is None:
            db.put(key, zset)
        db.edited(key, zset, b"zincr" if options & _INCR else b"zadd")
    if options & _INCR:
        _write_score(client.reply, score)
    else:
        client.reply.integer(changes if options & _CH else zset.length() - length)


def _read_options(args: list[bytes], options: i64) -> tuple[i64, i64]:
    """Where the first score is, and the options before it."""
    position: i64 = 2
    while position < len(args) and len(args[position]) > 1 and args[position][0] > _LAST_DIGIT:
        option = _OPTIONS.get(args[position].lower())
        if option is None:
            break
        options |= option
        position += 1
    left = len(args) - position
    if left == 0 or left & 1:
        raise syntax_error()
    if options & _NX and options & _XX:
        raise CommandError("ERR XX and NX options at the same time are not compatible")
    exclusive = options & (_NX | _GT | _LT)
    if exclusive & (exclusive - 1):
        raise CommandError("ERR GT, LT, and/or NX options at the same time are not compatible")
    if options & _INCR and left > 2:
        raise CommandError("ERR INCR option supports a single increment-element pair")
    return position, options


def _new_score(old: float, given: float, options: i64) -> float:
    """NaN if the options forbid the change."""
    if math.isnan(old):
        return math.nan if options & _XX else given
    if options & _NX:
        return math.nan
    score = old + given if options & _INCR else given
    if math.isnan(score):
        raise CommandError("ERR resulting score is not a number (NaN)")
    if (options & _GT and score <= old) or (options & _LT and score >= old):
        return math.nan
    return score


def _rank(client: Client, args: list[bytes], reverse: bool) -> None:
    if len(args) > 4:
        raise wrong_arity("zrevrank" if reverse else "zrank")
    with_score = len(args) == 4
    if with_score and args[3].lower() != b"withscore":
        raise syntax_error()
    reply = client.reply
    zset = client.db.find(args[1], SortedSet)
    score = score_in(zset, args[2])
    if zset is None or math.isnan(score):
        if with_score:
            reply.null_array()
        else:
            reply.null()
        return
    rank = zset.rank(score, args[2])
    if with_score:
        reply.array(2)
    reply.integer(zset.length() - 1 - rank if reverse else rank)
    if with_score:
        reply.double(score)


def _write_score(reply: Reply, score: float) -> None:
    if math.isnan(score):
        reply.null()
    else:
        reply.double(score)
