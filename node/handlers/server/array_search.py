"""ARGREP: finds the values of an array that fit some conditions."""

from collections.abc import Callable
from itertools import islice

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
from slotwise.node.store.sparse_array import MAX_INDEX
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

_MOST_CONDITIONS = 250
_LONGEST_EXPRESSION = 2048

Test = Callable[[bytes], object]


class _Search:
    def __init__(self, options: list[bytes]) -> None:
        self.limit = INT64_MAX
        self.with_values = False
        self._combine = any
        self._ignores_case = False
        self._conditions: list[tuple[bytes, bytes]] = []
        words = iter(options)
        for word in words:
            option = word.lower()
            if option == b"withvalues":
                self.with_values = True
            elif option == b"nocase":
                self._ignores_case = True
            elif option in (b"and", b"or"):
                self._combine = all if option == b"and" else any
            elif (operand := next(words, None)) is None:
                raise syntax_error()
            elif option == b"limit":
                self.limit = as_limit(operand)
            else:
                self._add(option, operand)
        if not self._conditions:
            raise syntax_error()
        self._tests = [self._test(*condition) for condition in self._conditions]

    def matcher(self) -> Test:
        tests, combine = self._tests, self._combine
        return tests[0] if len(tests) == 1 else lambda value: combine(test(value) for test in tests)

    def _add(self, kind: bytes, operand: bytes) -> None:
        if kind not in (b"exact", b"match", b"glob", b"re"):
            raise syntax_error()
        if len(self._conditions) == _MOST_CONDITIONS:
            raise CommandError(f"ERR too many predicates, maximum is {_MOST_CONDITIONS}")
        if kind == b"re" and len(operand) > _LONGEST_EXPRESSION:
            raise CommandError(
                f"ERR regular expression is too long, maximum is {_LONGEST_EXPRESSION} bytes"
            )
        self._conditions.append((kind, operand))

    def _test(self, kind: bytes, operand: bytes) -> Test:
        if kind == b"re":
            return compile_search(operand, self._ignores_case)
        test = _plain_test(kind, operand.lower() if self._ignores_case else operand)
        return (lambda value: test(value.lower())) if self._ignores_case else test


def _plain_test(kind: bytes, operand: bytes) -> Test:
    if kind == b"exact":
        return operand.__eq__
    if kind == b"match":
        return lambda value: operand in value
    # In Redis, not even a star matches an empty value.
    return lambda value: glob_matches(operand, value) if value else not operand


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
    array, matches = array_at(client, args[1]), search.matcher()
    last = array.span() - 1
    blocks = array.scan(last if start > MAX_INDEX else start, last if end > MAX_INDEX else end)
    entries = (entry for block in blocks for entry in zip(*block, strict=True) if matches(entry[1]))
    found = dict(islice(entries, search.limit))
    if search.with_values:
        write_entries(client.reply, list(found), list(found.values()))
    else:
        client.reply.array(len(found))
        for index in found:
            write_index(client.reply, index)


def _as_bound(arg: bytes) -> int:
    """Past MAX_INDEX for the array's last index."""
    return 0 if arg == b"-" else MAX_INDEX + 1 if arg == b"+" else as_index(arg)
