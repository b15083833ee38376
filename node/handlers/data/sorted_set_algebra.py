"""Unions, intersections and differences of sorted sets. A set counts as one with scores of 1."""

import math
from collections.abc import Callable, Iterable
from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_count, as_double, as_int, syntax_error
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.sorted_set_ranges import store_entries, write_entries
from slotwise.node.store.collection import Collection
from slotwise.node.store.database import WRONG_TYPE
from slotwise.node.store.ranking import ScoredEntries, empty_entries, in_order
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import CommandError, text

family: Final = Family("sorted-set")

_READS: Final = [CountedKeys("RO access", 1)]
_STORES: Final = [Keys("OW update"), CountedKeys("RO access", 2)]
_SCORING: Final = "[WEIGHTS float ...] [AGGREGATE <SUM | MIN | MAX | COUNT>]"
_SCORING_OPTIONS: Final = (b"weights", b"aggregate")

_SUM: Final = 0
_MIN: Final = 1
_MAX: Final = 2
_COUNT: Final = 3
_AGGREGATES: Final = {b"sum": _SUM, b"min": _MIN, b"max": _MAX, b"count": _COUNT}
# An intersection that may stop early reads its smallest operand this many members at a time.
_CHUNK: Final = 256


class _Operand:
    def __init__(self, value: Stored | None) -> None:
        if value is None:
            value = SortedSet()
        if not isinstance(value, (Set, SortedSet)):
            raise CommandError(WRONG_TYPE)
        self.value = value
        self.length = value.length()
        self.weight = 1.0

    def score(self, member: bytes) -> float:
        """NaN if there is no such member."""
        if isinstance(self.value, SortedSet):
            return self.value.score(member)
        return 1.0 if member in self.value.members else math.nan

    def entries(self) -> ScoredEntries:
        if isinstance(self.value, SortedSet):
            return self.value.between(0, self.length)
        entries = empty_entries()
        for member in self.value.members:
            entries.add(1.0, member)
        return entries


class _AlgebraRequest:
    """The arguments from `numkeys`, at `position`, on. Only the `allowed` options are taken."""

    def __init__(
        self, client: Client, args: list[bytes], position: int, allowed: tuple[bytes, ...]
    ) -> None:
        numkeys = as_int(args[position])
        if numkeys < 1:
            name = text(args[0].lower())
            raise CommandError(f"ERR at least 1 input key is needed for '{name}' command")
        end = position + 1 + numkeys
        if end > len(args):
            raise syntax_error()
        self.operands = [_Operand(client.db.get(key)) for key in args[position + 1 : end]]
        self.aggregate: i64 = _SUM
        self.with_scores = False
        self.limit = 0
        while end < len(args):
            end = self._read_option(args, end, allowed)

    def shortest_first(self) -> list[_Operand]:
        """Redis's order, which decides how sums are rounded."""
        return sorted(self.operands, key=_length_of)

    def weighted(self, operand: _Operand, score: float) -> float:
        return operand.weight if self.aggregate == _COUNT else operand.weight * score

    def combined(self, total: float, score: float) -> float:
        if self.aggregate == _MIN:
            return score if score < total else total
        if self.aggregate == _MAX:
            return score if score > total else total
        return _nan_as_zero(total + score)

    def _read_option(self, args: list[bytes], position: int, allowed: tuple[bytes, ...]) -> int:
        option = args[position].lower()
        taken = len(self.operands) if option == b"weights" else int(option != b"withscores")
        if option not in allowed or position + taken >= len(args):
            raise syntax_error()
        if option == b"withscores":
            self.with_scores = True
        elif option == b"limit":
            self.limit = as_count(args[position + 1], "ERR LIMIT can't be negative")
        elif option == b"weights":
            for index, operand in enumerate(self.operands, position + 1):
                operand.weight = as_double(args[index], "ERR weight value is not a float")
        else:
            self.aggregate = _AGGREGATES.get(args[position + 1].lower(), -1)
            if self.aggregate < 0:
                raise syntax_error()
        return position + taken + 1


_Operation = Callable[[_AlgebraRequest], ScoredEntries]


@family.command(
    f"zunion numkeys key ... {_SCORING} [WITHSCORES]",
    -3,
    "readonly",
    _READS,
    summary="Read the union of sorted sets.",
)
def zunion(client: Client, args: list[bytes]) -> None:
    _show(client, args, _union, _SCORING_OPTIONS)


@family.command(
    f"zinter numkeys key ... {_SCORING} [WITHSCORES]",
    -3,
    "readonly",
    _READS,
    summary="Read the intersection of sorted sets.",
)
def zinter(client: Client, args: list[bytes]) -> None:
    _show(client, args, _intersection, _SCORING_OPTIONS)


@family.command(
    "zdiff numkeys key ... [WITHSCORES]",
    -3,
    "readonly",
    _READS,
    summary="Read the members of a sorted set that are in none of the others.",
)
def zdiff(client: Client, args: list[bytes]) -> None:
    _show(client, args, _difference, ())


@family.command(
    f"zunionstore key numkeys key ... {_SCORING}",
    -4,
    "write denyoom",
    _STORES,
    summary="Store the union of sorted sets.",
)
def zunionstore(client: Client, args: list[bytes]) -> None:
    _store(client, args, _union, _SCORING_OPTIONS)


@family.command(
    f"zinterstore key numkeys key ... {_SCORING}",
    -4,
    "write denyoom",
    _STORES,
    summary="Store the intersection of sorted sets.",
)
def zinterstore(client: Client, args: list[bytes]) -> None:
    _store(client, args, _intersection, _SCORING_OPTIONS)


@family.command(
    "zdiffstore key numkeys key ...",
    -4,
    "write denyoom",
    _STORES,
    summary="Store the members of a sorted set that are in none of the others.",
)
def zdiffstore(client: Client, args: list[bytes]) -> None:
    _store(client, args, _difference, ())


@family.command(
    "zintercard numkeys key ... [LIMIT count]",
    -3,
    "readonly",
    _READS,
    summary="Count the intersection of sorted sets.",
)
def zintercard(client: Client, args: list[bytes]) -> None:
    request = _AlgebraRequest(client, args, 1, (b"limit",))
    operands = request.shortest_first()
    shortest = operands.pop(0)
    limit = request.limit or int(shortest.length)
    if isinstance(shortest.value, Set):
        client.reply.integer(_count_common(shortest.value.members, operands, limit))
        return
    count = 0
    for start in range(0, int(shortest.length), _CHUNK):
        chunk = shortest.value.between(start, min(start + _CHUNK, shortest.length))
        count += _count_common(chunk.members, operands, limit - count)
        if count == limit:
            break
    client.reply.integer(count)


def _show(
    client: Client, args: list[bytes], operation: _Operation, allowed: tuple[bytes, ...]
) -> None:
    request, reply = _AlgebraRequest(client, args, 1, allowed + (b"withscores",)), client.reply
    write_entries(reply, in_order(operation(request)), False, request.with_scores, reply.resp3)


def _store(
    client: Client, args: list[bytes], operation: _Operation, allowed: tuple[bytes, ...]
) -> None:
    entries = operation(_AlgebraRequest(client, args, 2, allowed))
    store_entries(client, args[1], entries, args[0].lower())


def _union(request: _AlgebraRequest) -> ScoredEntries:
    totals = empty_entries()
    places: dict[bytes, int] = {}
    for operand in request.shortest_first():
        entries = operand.entries()
        for position, member in enumerate(entries.members):
            score = _nan_as_zero(request.weighted(operand, entries.scores[position]))
            place = places.get(member)
            if place is None:
                places[member] = len(totals.members)
                totals.add(score, member)
            else:
                totals.scores[place] = request.combined(totals.scores[place], score)
    return totals


def _intersection(request: _AlgebraRequest) -> ScoredEntries:
    others = request.shortest_first()
    shortest = others.pop(0)
    totals = empty_entries()
    entries = shortest.entries()
    for position, member in enumerate(entries.members):
        total = _nan_as_zero(request.weighted(shortest, entries.scores[position]))
        for operand in others:
            score = operand.score(member)
            if math.isnan(score):
                break
            total = request.combined(total, request.weighted(operand, score))
        else:
            totals.add(total, member)
    return totals


def _difference(request: _AlgebraRequest) -> ScoredEntries:
    entries = request.operands[0].entries()
    # The members of operands that are too small to be worth a pass over `entries` each.
    excluded = Set(())
    for operand in request.operands[1:]:
        if 2 * operand.length < entries.count():
            for member in operand.value.names():
                excluded.add(member)
        else:
            entries = _without(entries, operand.value)
    return _without(entries, excluded) if excluded.length() > 0 else entries


def _without(entries: ScoredEntries, other: Collection) -> ScoredEntries:
    kept = empty_entries()
    for position, member in enumerate(entries.members):
        if not other.has(member):
            kept.add(entries.scores[position], member)
    return kept


def _count_common(members: Iterable[bytes], operands: list[_Operand], limit: int) -> int:
    count = 0
    for member in members:
        if all(operand.value.has(member) for operand in operands):
            count += 1
            if count == limit:
                break
    return count


def _length_of(operand: _Operand) -> int:
    return operand.length


def _nan_as_zero(score: float) -> float:
    return 0.0 if math.isnan(score) else score
