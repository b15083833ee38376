"""AROP and ARINFO: figures about the values of an array, and about where they stand."""

import operator
from collections.abc import Iterable, Iterator
from decimal import Context
from fractions import Fraction
from functools import reduce
from itertools import chain
from typing import Final

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import wrong_arity
from slotwise.node.config.kinds import Integer, PowerOfTwo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.arrays import READS, array_at, as_index, family, write_index
from slotwise.node.handlers.long_double import LongDouble, as_long_double
from slotwise.node.rdb.array_floats import is_kept_as_double
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import (
    INT64_MAX,
    INT64_MIN,
    fits_int64,
    format_int,
    parse_double,
    parse_int,
)

SLICE_SIZE: Final = Setting(
    "array-slice-size",
    PowerOfTwo("array-slice-size", 256, 65536),
    "4096",
    "ARINFO counts slices of this many indexes.",
)
SPARSE_MOST: Final = Setting(
    "array-sparse-kmax",
    Integer(0, 256),
    "10",
    "ARINFO calls a slice sparse if it has up to this many values.",
)

_BITWISE: Final = {b"and": operator.and_, b"or": operator.or_, b"xor": operator.xor}
_OPERATIONS: Final = {b"match", b"used", b"sum", b"min", b"max", *_BITWISE}
_DIGITS: Final = 17
_LONGEST_PLAIN: Final = 10**_DIGITS - 1
# Redis's directory has an entry for each slice up to this many, and beyond that for each group.
_GROUP_SLICES: Final = 2048


@family.command(
    "arop key start end <SUM | MIN | MAX | AND | OR | XOR | MATCH value | USED>",
    -5,
    "readonly",
    READS,
    summary="Combine the numbers in a range of indexes, or count its values.",
)
def arop(client: Client, args: list[bytes]) -> None:
    start, end, operation = as_index(args[2]), as_index(args[3]), args[4].lower()
    if operation not in _OPERATIONS:
        raise CommandError("ERR unknown operation")
    if operation == b"match" and len(args) != 6:
        raise CommandError("ERR MATCH requires a value argument")
    if operation != b"match" and len(args) != 5:
        raise wrong_arity("arop")
    array = array_at(client, args[1])
    if operation == b"used":
        client.reply.integer(array.count_between(min(start, end), max(start, end)))
        return
    values = array.values(start, end)
    if operation == b"match":
        client.reply.integer(operator.countOf(values, args[5]))
    elif operation in _BITWISE:
        integers = _integers(values)
        first = next(integers, None)
        client.reply.value(None if first is None else reduce(_BITWISE[operation], integers, first))
    else:
        client.reply.bulk_or_null(_combine(operation, values))


def _integers(values: Iterable[bytes]) -> Iterator[int]:
    """The whole part of each number that a 64-bit integer can hold."""
    for value in values:
        if (whole := parse_int(value)) is not None:
            yield whole
            continue
        number = _number(value)
        if number and number.finite and INT64_MIN <= (exact := _exactly(number)) <= INT64_MAX:
            yield int(exact)


def _with_integers_combined(operation: bytes, values: Iterator[bytes]) -> Iterable[bytes]:
    """The leading integers become one. A long double holds each 64-bit total exactly."""
    total: int | None = None
    adds, wants_most = operation == b"sum", operation == b"max"
    rest: list[bytes] = []
    for value in values:
        whole = parse_int(value)
        if whole is not None and total is not None:
            whole = (
                total + whole if adds else max(total, whole) if wants_most else min(total, whole)
            )
        if whole is None or not fits_int64(whole):
            rest.append(value)
            break
        total = whole
    return chain(rest if total is None else [format_int(total), *rest], values)


def _combine(operation: bytes, values: Iterator[bytes]) -> bytes | None:
    total: LongDouble | None = None
    # A LongDouble's zero has no sign, so that is kept apart.
    is_negative = False
    for value in _with_integers_combined(operation, values):
        if (number := _number(value)) is None:
            continue
        if total is not None and operation == b"sum":
            if not (total.finite or number.finite) and total.significand * number.significand < 0:
                return b"-nan"
            total = total.plus(number)
            is_negative &= number.significand == 0 and value.startswith(b"-")
        elif total is None or (
            number.exceeds(total) if operation == b"max" else total.exceeds(number)
        ):
            total, is_negative = number, value.startswith(b"-")
    if total is None:
        return None
    return b"-0" if total.significand == 0 and is_negative else _general_text(total)


def _number(value: bytes) -> LongDouble | None:
    if (whole := parse_int(value)) is not None:
        return LongDouble(whole, 0)
    double = parse_double(value)
    if double and b"." in value and is_kept_as_double(value, double):
        numerator, denominator = double.as_integer_ratio()
        return LongDouble(numerator, 1 - denominator.bit_length())
    try:
        return as_long_double(value)
    except CommandError:
        return None


def _exactly(number: LongDouble) -> int | Fraction:
    if number.exponent >= 0:
        return number.significand << number.exponent
    return Fraction(number.significand, 1 << -number.exponent)


def _general_text(number: LongDouble) -> bytes:
    """As C prints it with %.17Lg."""
    if not number.finite:
        return b"inf" if number.significand > 0 else b"-inf"
    if (
        number.exponent >= 0
        and abs(whole := number.significand << number.exponent) <= _LONGEST_PLAIN
    ):
        return format_int(whole)
    context = Context(prec=_DIGITS)
    rounded = context.divide(*_exactly(number).as_integer_ratio()).normalize(context)
    if -4 <= (power := rounded.adjusted()) < _DIGITS:
        return f"{rounded:f}".encode()
    return f"{rounded.scaleb(-power, context):f}e{power:+03}".encode()


@family.command(
    "arinfo key [FULL]", -2, "readonly", READS, summary="An array's counts, cursor and density."
)
def arinfo(client: Client, args: list[bytes]) -> None:
    if [arg.lower() for arg in args[2:]] not in ([], [b"full"]):
        raise syntax_error()
    array, config = client.db.find(args[1], SparseArray), client.engine.config
    if array is None:
        raise CommandError("ERR no such key")
    size = config[SLICE_SIZE]
    counts = _counts_by_slice(array, size)
    highest = (array.span() - 1) // size
    groups = len({number // _GROUP_SLICES for number in counts}) if highest >= _GROUP_SLICES else 0
    facts: dict[str, object] = {
        "count": int(array.length()),
        "len": array.span(),
        "next-insert-index": 0 if array.cursor > MAX_INDEX else array.cursor,
        "slices": len(counts),
        "directory-size": _capacity(groups, 4) if groups else _capacity(highest + 1, 1),
        "super-dir-entries": groups,
        "slice-size": size,
    }
    if len(args) == 3:
        facts |= _densities(array, counts, size, config[SPARSE_MOST])
    client.reply.map(len(facts))
    for name, fact in facts.items():
        client.reply.value(name)
        if isinstance(fact, int):
            write_index(client.reply, fact)
        else:
            client.reply.value(fact)


def _counts_by_slice(array: SparseArray, size: int) -> dict[int, int]:
    counts: dict[int, int] = {}
    for block in array.blocks(0, MAX_INDEX):
        if block.first // size == block.last // size:
            number = block.first // size
            counts[number] = counts.get(number, 0) + int(block.values.count)
        else:
            for index in block.indexes():
                counts[index // size] = counts.get(index // size, 0) + 1
    return counts


def _densities(
    array: SparseArray, counts: dict[int, int], size: int, most: int
) -> dict[str, object]:
    sparse = [_capacity(count, 4) for count in counts.values() if count <= most]
    dense = {number: count for number, count in counts.items() if count > most}
    windows = sum(_capacity(_width(array, number * size, size), 8) for number in dense)
    return {
        "dense-slices": len(dense),
        "sparse-slices": len(sparse),
        "avg-dense-size": windows / (len(dense) or 1),
        "avg-dense-fill": sum(dense.values()) / (windows or 1),
        "avg-sparse-size": sum(sparse) / (len(sparse) or 1),
    }


def _width(array: SparseArray, start: int, size: int) -> int:
    """From the first to the last value of a slice."""
    ends = [
        block.index_at(rank)
        for block in array.blocks(start, start + size - 1)
        if (low := block.rank(start)) < (high := block.rank(start + size))
        for rank in (low, high - 1)
    ]
    return ends[-1] - ends[0] + 1


def _capacity(count: int, least: int) -> int:
    """Of something that grows by doubling."""
    return max(1 << (count - 1).bit_length(), least)
