"""Helpers that shrink, reorder and free the dicts that hold members."""

import sys
from typing import Final, TypeVar

from mypy_extensions import i64

Item = TypeVar("Item")

# What an entry costs on average, between two growths of its dict.
DICT_ENTRY: Final = 42
_WASTEFUL_ENTRY: Final = 8 * DICT_ENTRY


def shrunk_if_sparse(table: dict[bytes, Item]) -> dict[bytes, Item]:
    """Call after each removal. A dict never shrinks, and iterating costs its whole capacity."""
    length: i64 = len(table)
    if length & (length - 1) == 0 and sys.getsizeof(table) > (length + 4) * _WASTEFUL_ENTRY:
        return dict(table.items())
    return table


def reordered(table: dict[bytes, Item], names: list[bytes]) -> dict[bytes, Item]:
    return {name: table[name] for name in names}


def free_entries(table: dict[bytes, Item], count: i64) -> bool:
    """Free up to `count` entries, and say whether that was all."""
    for _ in range(min(count, len(table))):
        table.popitem()
    return len(table) == 0
