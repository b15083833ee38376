"""A large dict in many parts, as a dict's growth rehashes all its entries in one step.

The parts are the buckets of linear hashing: whenever their average length passes a limit, the next
in turn is split in two. The dict that it began as only loses entries, a few with each change.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Final, Generic, TypeVar

from mypy_extensions import i64

Name = TypeVar("Name")
Item = TypeVar("Item")

_PART_LENGTH: Final = 4096
# A dict goes by the lowest bits, which must not be the same throughout a part.
_UNUSED_BITS: Final = 32
_PART_BITS: Final = 0xFFFFFF


class SplitDict(Generic[Name, Item]):
    """Its order is arbitrary, and the same for all ways to list it until it changes."""

    def __init__(self, first: dict[Name, Item]) -> None:
        """Takes `first` over."""
        self._first = first
        self._parts: list[dict[Name, Item]] = [{}]
        # The greatest power of two up to the number of parts.
        self._round: i64 = 1
        self._length: i64 = len(first)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: Name) -> bool:
        return name in self._holder(name)

    def __getitem__(self, name: Name) -> Item:
        return self._holder(name)[name]

    def __setitem__(self, name: Name, item: Item) -> None:
        holder = self._holder(name)
        before: i64 = len(holder)
        holder[name] = item
        if len(holder) > before:
            self._length += 1
            self._rebalance()

    def __delitem__(self, name: Name) -> None:
        del self._holder(name)[name]
        self._length -= 1
        self._rebalance()

    def __iter__(self) -> Iterator[Name]:
        return chain(self._first, *self._parts)

    def get(self, name: Name) -> Item | None:
        return self._holder(name).get(name)

    def keys(self) -> Iterator[Name]:
        return self.__iter__()

    def values(self) -> Iterator[Item]:
        return chain(self._first.values(), *[part.values() for part in self._parts])

    def items(self) -> Iterator[tuple[Name, Item]]:
        return chain(self._first.items(), *[part.items() for part in self._parts])

    def copy(self) -> SplitDict[Name, Item]:
        clone = SplitDict(self._first.copy())
        clone._parts = [part.copy() for part in self._parts]
        clone._round, clone._length = self._round, self._length
        return clone

    def popitem(self) -> tuple[Name, Item]:
        """Only to free it, as lookups fail afterwards."""
        while len(self._first) == 0:
            self._first = self._parts.pop()
        self._length -= 1
        return self._first.popitem()

    def _holder(self, name: Name) -> dict[Name, Item]:
        return self._first if len(self._first) > 0 and name in self._first else self._part(name)

    def _part(self, name: Name) -> dict[Name, Item]:
        index = _code(name) & (2 * self._round - 1)
        return self._parts[index if index < len(self._parts) else index - self._round]

    def _rebalance(self) -> None:
        if len(self._first) > 0:
            name, item = self._first.popitem()
            self._part(name)[name] = item
            if len(self._first) == 0:
                self._first = {}
        count: i64 = len(self._parts)
        if self._length - len(self._first) > count * _PART_LENGTH:
            self._split(count - self._round)
        elif count > 1 and 4 * self._length < count * _PART_LENGTH:
            self._merge_last()

    def _split(self, index: i64) -> None:
        lower: dict[Name, Item] = {}
        upper: dict[Name, Item] = {}
        for name, item in self._parts[index].items():
            if _code(name) & self._round:
                upper[name] = item
            else:
                lower[name] = item
        self._parts[index] = lower
        self._parts.append(upper)
        if len(self._parts) == 2 * self._round:
            self._round *= 2

    def _merge_last(self) -> None:
        upper = self._parts.pop()
        if len(self._parts) < self._round:
            self._round //= 2
        index = len(self._parts) - self._round
        # A new dict, as one never shrinks.
        self._parts[index] = dict(chain(self._parts[index].items(), upper.items()))


def _code(name: object) -> i64:
    return i64(hash(name)) >> _UNUSED_BITS & _PART_BITS
