"""Sorted sets, by ranges of ranks, scores or names."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.ranges import BY_LEX, BY_RANK, BY_SCORE, limited, read_range
from slotwise.node.store.database import Database
from slotwise.node.store.ranking import ScoredEntries, empty_entries
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import Reply

family: Final = Family("sorted-set")

_READS: Final = [Keys("RO access")]
_DELETES: Final = [Keys("RW delete")]
_LIMIT: Final = "[LIMIT offset count]"
_ANY_RANGE: Final = f"<start end | min max BYSCORE | lex-min lex-max BYLEX> [REV] {_LIMIT}"
# The kind of range of a command that takes BYSCORE, BYLEX and REV.
_STATED: Final = -1


class _Query:
    """The arguments of ZRANGE and its relatives, from the key at `position` on."""

    def __init__(self, args: list[bytes], position: i64, kind: i64, reverse: bool) -> None:
        self.reverse = reverse
        self.with_scores = False
        self._kind = kind
        self._offset = 0
        self._count = -1
        self._read_options(args, position + 3, position > 1)
        if self._count != -1 and self._kind == BY_RANK:
            raise CommandError(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or "
                "BYLEX"
            )
        if self.with_scores and self._kind == BY_LEX:
            raise CommandError(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX"
            )
        self._key = args[position]
        self._range = read_range(self._kind, args[position + 1], args[position + 2], self.reverse)

    def entries(self, db: Database) -> ScoredEntries:
        """From the lowest to the highest."""
        zset = db.find(self._key, SortedSet)
        if zset is None:
            return empty_entries()
        start, stop = self._range.ranks(zset)
        if self._kind != BY_RANK:
            start, stop = limited(start, stop, self._offset, self._count, self.reverse)
        return zset.between(start, stop)

    def _read_options(self, args: list[bytes], position: i64, stores: bool) -> None:
        takes_direction = self._kind == _STATED
        while position < len(args):
            option = args[position].lower()
            if option == b"withscores" and not stores:
                self.with_scores = True
            elif option == b"limit" and position + 2 < len(args):
                self._offset, self._count = as_int(args[position + 1]), as_int(args[position + 2])
                position += 2
            elif option == b"rev" and takes_direction and not self.reverse:
                self.reverse = True
            elif option == b"byscore" and self._kind == _STATED:
                self._kind = BY_SCORE
            elif option == b"bylex" and self._kind == _STATED:
                self._kind = BY_LEX
            else:
                raise syntax_error()
            position += 1
        if self._kind == _STATED:
            self._kind = BY_RANK


@family.command(
    f"zrange key {_ANY_RANGE} [WITHSCORES]",
    -4,
    "readonly",
    _READS,
    summary="Read a range of a sorted set, by rank, score or name.",
)
def zrange(client: Client, args: list[bytes]) -> None:
    _read(client, args, _STATED, False)


@family.command(
    f"zrangestore key key {_ANY_RANGE}",
    -5,
    "write denyoom",
    [Keys("OW update"), Keys("RO access", 2)],
    summary="Store a range of a sorted set under another key.",
)
def zrangestore(client: Client, args: list[bytes]) -> None:
    entries = _Query(args, 2, _STATED, False).entries(client.db)
    store_entries(client, args[1], entries, b"zrangestore")


@family.command(
    "zrevrange key start end [WITHSCORES]",
    -4,
    "readonly",
    _READS,
    summary="Read a range of ranks, from the highest score down.",
)
def zrevrange(client: Client, args: list[bytes]) -> None:
    _read(client, args, BY_RANK, True)


@family.command(
    f"zrangebyscore key min max [WITHSCORES] {_LIMIT}",
    -4,
    "readonly",
    _READS,
    summary="Read the members in a range of scores.",
)
def zrangebyscore(client: Client, args: list[bytes]) -> None:
    _read(client, args, BY_SCORE, False)


@family.command(
    f"zrevrangebyscore key max min [WITHSCORES] {_LIMIT}",
    -4,
    "readonly",
    _READS,
    summary="Read the members in a range of scores, from the highest down.",
)
def zrevrangebyscore(client: Client, args: list[bytes]) -> None:
    _read(client, args, BY_SCORE, True)


@family.command(
    f"zrangebylex key lex-min lex-max {_LIMIT}",
    -4,
    "readonly",
    _READS,
    summary="Read a range of names among members of one score.",
)
def zrangebylex(client: Client, args: list[bytes]) -> None:
    _read(client, args, BY_LEX, False)


@family.command(
    f"zrevrangebylex key lex-max lex-min {_LIMIT}",
    -4,
    "readonly",
    _READS,
    summary="Read a range of names among members of one score, from the last back.",
)
def zrevrangebylex(client: Client, args: list[bytes]) -> None:
    _read(client, args, BY_LEX, True)


@family.command(
    "zcount key min max",
    4,
    "readonly fast",
    _READS,
    summary="Count the members in a range of scores.",
)
def zcount(client: Client, args: list[bytes]) -> None:
    _count(client, args, BY_SCORE)


@family.command(
    "zlexcount key lex-min lex-max",
    4,
    "readonly fast",
    _READS,
    summary="Count a range of names among members of one score.",
)
def zlexcount(client: Client, args: list[bytes]) -> None:
    _count(client, args, BY_LEX)


@family.command(
    "zremrangebyrank key start end",
    4,
    "write",
    _DELETES,
    summary="Remove the members in a range of ranks.",
)
def zremrangebyrank(client: Client, args: list[bytes]) -> None:
    _remove(client, args, BY_RANK, b"zremrangebyrank")


@family.command(
    "zremrangebyscore key min max",
    4,
    "write",
    _DELETES,
    summary="Remove the members in a range of scores.",
)
def zremrangebyscore(client: Client, args: list[bytes]) -> None:
    _remove(client, args, BY_SCORE, b"zremrangebyscore")


@family.command(
    "zremrangebylex key lex-min lex-max",
    4,
    "write",
    _DELETES,
    summary="Remove a range of names among members of one score.",
)
def zremrangebylex(client: Client, args: list[bytes]) -> None:
    _remove(client, args, BY_LEX, b"zremrangebylex")


def write_entries(
    reply: Reply, entries: ScoredEntries, reverse: bool, scored: bool, nested: bool
) -> None:
    """`nested` makes each member and its score an array of their own."""
    members, scores = entries.members, entries.scores
    count: i64 = len(members)
    reply.array(2 * count if scored and not nested else count)
    for step in range(count):
        position = count - 1 - step if reverse else step
        if scored and nested:
            reply.array(2)
        reply.bulk(members[position])
        if scored:
            reply.double(scores[position])


def store_entries(client: Client, key: bytes, entries: ScoredEntries, event: bytes) -> None:
    client.db.store_result(key, SortedSet(entries), event)
    client.reply.integer(entries.count())


def take_entries(
    client: Client, key: bytes, zset: SortedSet, start: i64, stop: i64, event: bytes
) -> ScoredEntries:
    """Remove a range of ranks, and return what was there."""
    entries = zset.between(start, stop)
    for position in range(stop - start):
        zset.remove_entry(entries.members[position], entries.scores[position])
    if start < stop:
        client.db.edited(key, zset, event)
    return entries


def _read(client: Client, args: list[bytes], kind: i64, reverse: bool) -> None:
    query, reply = _Query(args, 1, kind, reverse), client.reply
    write_entries(reply, query.entries(client.db), query.reverse, query.with_scores, reply.resp3)


def _count(client: Client, args: list[bytes], kind: i64) -> None:
    bounds = read_range(kind, args[2], args[3])
    zset = client.db.find(args[1], SortedSet)
    if zset is None:
        client.reply.integer(0)
        return
    start, stop = bounds.ranks(zset)
    client.reply.integer(stop - start)


def _remove(client: Client, args: list[bytes], kind: i64, event: bytes) -> None:
    bounds = read_range(kind, args[2], args[3])
    zset = client.db.find(args[1], SortedSet)
    if zset is None:
        client.reply.integer(0)
        return
    start, stop = bounds.ranks(zset)
    client.reply.integer(take_entries(client, args[1], zset, start, stop, event).count())
