"""ARGREP: finds the values of an array that fit some conditions."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.arrays import (
    READS,
    array_at,
    as_index,
    as_limit,
    family,
    write_entries,
    write_index,
)
from slotwise.node.handlers.regular_expressions import compile_search
from slotwise.node.store.glob import glob_matches
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

_MOST_CONDITIONS: Final = 250
_LONGEST_EXPRESSION: Final = 2048

_EXACT: Final = 0
_MATCH: Final = 1
_GLOB: Final = 2
_KINDS: Final = [b"exact", b"match", b"glob", b"re"]


class _Condition:
    def __init__(self, kind: i64, operand: bytes, ignores_case: bool) -> None:
        self._kind = kind
        self._operand = operand.lower() if ignores_case else operand
        self._ignores_case = ignores_case
        self._search = compile_search(operand, ignores_case) if kind > _GLOB else None

    def holds(self, value: bytes) -> bool:
        if self._search is not None:
            return bool(self._search(value))
        if self._ignores_case:
            value = value.lower()
        if self._kind == _EXACT:
            return value == self._operand
        if self._kind == _MATCH:
            return self._operand in value
        # In Redis, not even a star matches an empty value.
        return glob_matches(self._operand, value) if len(value) > 0 else len(self._operand) == 0


class _Search:
    def __init__(self, options: list[bytes]) -> None:
        self.limit = INT64_MAX
        self.with_values = False
        self._needs_all = False
        ignores_case = False
        given: list[tuple[int, bytes]] = []
        words = iter(options)
        for word in words:
            option = word.lower()
            if option == b"withvalues":
                self.with_values = True
            elif option == b"nocase":
                ignores_case = True
            elif option in (b"and", b"or"):
                self._needs_all = option == b"and"
            elif (operand := next(words, None)) is None:
                raise syntax_error()
            elif option == b"limit":
                self.limit = as_limit(operand)
            else:
                given.append((_as_kind(option, operand, len(given)), operand))
        if not given:
            raise syntax_error()
        self._conditions = [_Condition(kind, text, ignores_case) for kind, text in given]

    def matches(self, value: bytes) -> bool:
        for condition in self._conditions:
            if condition.holds(value) != self._needs_all:
                return not self._needs_all
        return self._needs_all


def _as_kind(name: bytes, operand: bytes, earlier: int) -> int:
    if name not in _KINDS:
        raise syntax_error()
    if earlier == _MOST_CONDITIONS:
        raise CommandError(f"ERR too many predicates, maximum is {_MOST_CONDITIONS}")
    if name == b"re" and len(operand) > _LONGEST_EXPRESSION:
        raise CommandError(
            f"ERR regular expression is too long, maximum is {_LONGEST_EXPRESSION} bytes"
        )
    return _KINDS.index(name)


@family.command(
    "argrep key <start | -> <end | +> <EXACT value | MATCH value | GLOB pattern | RE expression>"
    " ... [AND | OR] [LIMIT count] [WITHVALUES] [NOCASE]",
    -6,
    "readonly",
    READS,
    summary="The indexes in a range whose values equal, contain or match something.",
)
def argrep(client: Client, args: list[bytes]) -> None:
    start, end = _as_bound(args[2]), _as_bound(args[3])
    search = _Search(args[4:])
    array = array_at(client, args[1])
    last = array.span() - 1
    start, end = last if start > MAX_INDEX else start, last if end > MAX_INDEX else end
    indexes, values = _find(array, start, end, search)
    if search.with_values:
        write_entries(client.reply, indexes, values)
    else:
        client.reply.array(len(indexes))
        for index in indexes:
            write_index(client.reply, index)


def _find(
    array: SparseArray, start: int, end: int, search: _Search
) -> tuple[list[int], list[bytes]]:
    indexes: list[int] = []
    found: list[bytes] = []
    for block in array.blocks(start, end):
        low, high = block.rank(min(start, end)), block.rank(max(start, end) + 1)
        values = block.values.collect(low, high, [])
        for step in range(high - low):
            position = step if start <= end else high - low - 1 - step
            if search.matches(values[position]):
                indexes.append(block.index_at(low + position))
                found.append(values[position])
                if len(found) == search.limit:
                    return indexes, found
    return indexes, found


def _as_bound(arg: bytes) -> int:
    """Past MAX_INDEX for the array's last index."""
    return 0 if arg == b"-" else MAX_INDEX + 1 if arg == b"+" else as_index(arg)
