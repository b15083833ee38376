"""Turns the ranges that list and sorted set commands take into ranks, from `start` up to `stop`."""

import math
import re
from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int
from slotwise.node.store.sorted_set import SortedSet
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import parse_double

BY_RANK: Final = 0
BY_SCORE: Final = 1
BY_LEX: Final = 2

_OPEN: Final = 0x28
_CLOSED: Final = 0x5B
# Unlike a score, a bound may be empty, start with spaces, overflow or underflow.
_LOOSE_NUMBER: Final = re.compile(rb"(?i)|\s*+[+-]?(inf|(\d++\.?\d*+|\.\d+)(e[+-]?\d+)?)")


def index_range(first: int, last: int, length: int) -> tuple[i64, i64]:
    """Both indexes are included, and count from the end if negative."""
    start = max(first + length, 0) if first < 0 else first
    stop = last + length + 1 if last < 0 else min(last + 1, length)
    if start >= stop:
        return 0, 0
    return start, stop


def limited(start: i64, stop: i64, offset: int, count: int, reverse: bool) -> tuple[i64, i64]:
    """Apply LIMIT, which counts from `stop` if `reverse`. A negative count takes all."""
    available = int(stop - start) - offset
    if offset < 0 or available <= 0:
        return 0, 0
    taken: i64 = available if count < 0 else min(count, available)
    if reverse:
        return stop - offset - taken, stop - offset
    return start + offset, start + offset + taken


class Range:
    """Reading one checks its bounds, which Redis does before it looks at the key."""

    def ranks(self, zset: SortedSet) -> tuple[i64, i64]:
        raise NotImplementedError


class RankRange(Range):
    def __init__(self, first: bytes, last: bytes, reverse: bool) -> None:
        self._first = as_int(first)
        self._last = as_int(last)
        self._reverse = reverse

    def ranks(self, zset: SortedSet) -> tuple[i64, i64]:
        length = zset.length()
        start, stop = index_range(self._first, self._last, length)
        return (length - stop, length - start) if self._reverse else (start, stop)


class ScoreRange(Range):
    def __init__(self, low: bytes, high: bytes) -> None:
        self._low, self._low_open = _score_bound(low)
        self._high, self._high_open = _score_bound(high)

    def ranks(self, zset: SortedSet) -> tuple[i64, i64]:
        start = _score_rank(zset, self._low, self._low_open)
        return start, max(start, _score_rank(zset, self._high, not self._high_open))


class LexRange(Range):
    def __init__(self, low: bytes, high: bytes) -> None:
        self._low = _lex_bound(low)
        self._high = _lex_bound(high)

    def ranks(self, zset: SortedSet) -> tuple[i64, i64]:
        start = _lex_rank(zset, self._low, _OPEN)
        return start, max(start, _lex_rank(zset, self._high, _CLOSED))


def read_range(kind: i64, first: bytes, last: bytes, reverse: bool = False) -> Range:
    if kind == BY_RANK:
        return RankRange(first, last, reverse)
    low, high = (last, first) if reverse else (first, last)
    return ScoreRange(low, high) if kind == BY_SCORE else LexRange(low, high)


def _score_bound(arg: bytes) -> tuple[float, bool]:
    is_open = len(arg) > 0 and arg[0] == _OPEN
    number = arg[1:] if is_open else arg
    score = parse_double(number)
    if score is not None:
        return score, is_open
    if _LOOSE_NUMBER.fullmatch(number) is None:
        raise CommandError("ERR min or max is not a float")
    return float(number or b"0"), is_open


def _score_rank(zset: SortedSet, score: float, past_equal: bool) -> i64:
    if not past_equal:
        return zset.rank(score, b"")
    return zset.length() if score == math.inf else zset.rank(math.nextafter(score, math.inf), b"")


def _lex_bound(arg: bytes) -> bytes:
    if arg == b"-" or arg == b"+" or (len(arg) > 0 and (arg[0] == _OPEN or arg[0] == _CLOSED)):
        return arg
    raise CommandError("ERR min or max not valid string range item")


def _lex_rank(zset: SortedSet, bound: bytes, past_equal: int) -> i64:
    """`past_equal` is the bracket that puts the rank after a member that equals the bound."""
    if bound == b"-":
        return 0
    if bound == b"+":
        return zset.length()
    return zset.rank_by_name(bound[1:] + b"\0" if bound[0] == past_equal else bound[1:])
