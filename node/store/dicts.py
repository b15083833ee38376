"""Helpers that split, shrink, reorder and free the dicts that hold members."""

import sys
from typing import Final, TypeVar

from mypy_extensions import i64

from slotwise.node.store.split_dict import SplitDict

Name = TypeVar("Name")
Item = TypeVar("Item")
Dict = dict[Name, Item] | SplitDict[Name, Item]

# What an entry costs on average, between two growths of its dict.
DICT_ENTRY: Final = 42
_WASTEFUL_ENTRY: Final = 8 * DICT_ENTRY
# A longer dict takes milliseconds to grow.
_LONGEST_WHOLE: Final = 2**16


def resized(table: Dict[Name, Item]) -> Dict[Name, Item]:
    """Call after each addition and removal. The result of a short one is a plain dict."""
    if isinstance(table, SplitDict):
        return table if len(table) > _LONGEST_WHOLE // 4 else dict(table.items())
    return SplitDict(table) if len(table) > _LONGEST_WHOLE else shrunk_if_sparse(table)


def shrunk_if_sparse(table: dict[Name, Item]) -> dict[Name, Item]:
    """A dict never shrinks, and iterating costs its whole capacity."""
    length: i64 = len(table)
    if length & (length - 1) == 0 and sys.getsizeof(table) > (length + 4) * _WASTEFUL_ENTRY:
        return dict(table.items())
    return table


def reordered(table: Dict[bytes, Item], names: list[bytes]) -> dict[bytes, Item]:
    return {name: table[name] for name in names}


def free_entries(table: Dict[Name, Item], count: i64) -> bool:
    """Free up to `count` entries, and say whether that was all."""
    for _ in range(min(count, len(table))):
        table.popitem()
    return len(table) == 0
