"""An array in RDB: its count, the index of its last insert if any, then each index and value."""

from collections.abc import Iterator
from typing import Final

from slotwise.node.rdb.array_floats import float_text
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.rdb.output import Output
from slotwise.node.store.list_blocks import BLOCK_ITEMS
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.wire.numbers import format_int

# The tag before a value, and what follows it.
_STRING: Final = 0
_INTEGER: Final = 1
_DOUBLE: Final = 2
_SHORT_STRING: Final = 3
_LAYOUTS: Final = {_STRING: b"s", _INTEGER: b"8", _DOUBLE: b"8", _SHORT_STRING: b"s"}


def write_array(out: Output, array: SparseArray) -> Iterator[bool]:
    out.number(array.length())
    out.number(1 if array.cursor > 0 else 0)
    if array.cursor > 0:
        out.number(array.cursor - 1)
    for indexes, values in array.scan(0, MAX_INDEX):
        for position in range(len(values)):
            out.number(indexes[position])
            out.number(_STRING)
            out.string(values[position])
            if out.is_full():
                yield True


def read_array(source: Input, array: SparseArray) -> Reading:
    yield from source.wait(b"nn")
    count, has_cursor = source.length(), source.length()
    if has_cursor > 1:
        raise RdbError("an array's cursor is damaged")
    if has_cursor:
        yield from source.wait(b"n")
        array.seek(_read_index(source, 0) + 1)
    indexes: list[int] = []
    values: list[bytes] = []
    lowest = 0
    for position in range(count):
        while not source.ready(b"nn"):
            yield
        indexes.append(_read_index(source, lowest))
        lowest = indexes[-1] + 1
        tag = source.number()
        while not source.ready(_layout_of(tag)):
            yield
        values.append(_read_value(source, tag))
        if len(values) == BLOCK_ITEMS or position == count - 1:
            array.add(indexes, values)
            indexes, values = [], []


def skip_array(source: Input) -> Reading:
    """Pass over an array, without judging its indexes or values."""
    yield from source.wait(b"nn")
    count = source.length()
    if source.length():
        source.skip(b"n")
    for _ in range(count):
        yield from source.wait(b"nn")
        source.skip(b"n")
        source.skip(_layout_of(source.number()))


def _read_index(source: Input, lowest: int) -> int:
    index = source.number()
    if not lowest <= index <= MAX_INDEX:
        raise RdbError("an array's index is out of order or range")
    return index


def _layout_of(tag: int) -> bytes:
    layout = _LAYOUTS.get(tag)
    if layout is None:
        raise RdbError(f"an array's value has the unknown tag {tag}")
    return layout


def _read_value(source: Input, tag: int) -> bytes:
    if tag == _INTEGER:
        return format_int(source.time())
    return float_text(source.double()) if tag == _DOUBLE else source.string()
