"""A large dict in many parts, as a dict's growth rehashes all its entries in one step.

The parts are the buckets of linear hashing: whenever their average length passes a limit, the next
in turn is split in two. The dict that it began as only loses entries, a few with each change.

Copies and snapshots share parts. A part that anything else refers to is copied before it changes.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Final, Generic, TypeVar

from mypy_extensions import i64

from slotwise.node.store.references import has_other_references

Name = TypeVar("Name")
Item = TypeVar("Item")

_PART_LENGTH: Final = 1024
# A dict goes by the lowest bits, which must not be the same throughout a part.
_UNUSED_BITS: Final = 32
_PART_BITS: Final = 0xFFFFFF


class SplitDict(Generic[Name, Item]):
    """Its order is arbitrary, and the same for all ways to list it until it changes."""

    def __init__(self, first: dict[Name, Item]) -> None:
        """Takes `first` over."""
        # That dict, and then the buckets.
        self._parts: list[dict[Name, Item]] = [first, {}]
        # The greatest power of two up to the number of buckets.
        self._round: i64 = 1
        self._length: i64 = len(first)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: Name) -> bool:
        return name in self._parts[self._holder(name)]

    def __getitem__(self, name: Name) -> Item:
        return self._parts[self._holder(name)][name]

    def __setitem__(self, name: Name, item: Item) -> None:
        if self._put(self._holder(name), name, item):
            self._length += 1
            self._rebalance()

    def __delitem__(self, name: Name) -> None:
        del self._unshared(self._holder(name))[name]
        self._length -= 1
        self._rebalance()

    def __iter__(self) -> Iterator[Name]:
        return chain(*self._parts)

    def get(self, name: Name) -> Item | None:
        return self._parts[self._holder(name)].get(name)

    def keys(self) -> Iterator[Name]:
        return self.__iter__()

    def values(self) -> Iterator[Item]:
        return chain(*[part.values() for part in self._parts])

    def items(self) -> Iterator[tuple[Name, Item]]:
        return chain(*[part.items() for part in self._parts])

    def frozen_parts(self) -> list[dict[Name, Item]]:
        """Its entries as they are now, only to be read. Later changes do not show in them."""
        return self._parts.copy()

    def copy(self) -> SplitDict[Name, Item]:
        clone: SplitDict[Name, Item] = SplitDict({})
        clone._parts, clone._round, clone._length = self.frozen_parts(), self._round, self._length
        return clone

    def popitem(self) -> tuple[Name, Item]:
        """Only to free it, as lookups fail afterwards."""
        while len(self._parts[-1]) == 0:
            self._parts.pop()
        self._length -= 1
        return self._unshared(len(self._parts) - 1).popitem()

    def _holder(self, name: Name) -> i64:
        first = self._parts[0]
        return 0 if len(first) > 0 and name in first else self._bucket(name)

    def _bucket(self, name: Name) -> i64:
        index = 1 + (_code(name) & (2 * self._round - 1))
        return index if index < len(self._parts) else index - self._round

    def _unshared(self, index: i64) -> dict[Name, Item]:
        if has_other_references(self._parts, index):
            self._parts[index] = self._parts[index].copy()
        return self._parts[index]

    def _put(self, index: i64, name: Name, item: Item) -> bool:
        """Says whether the name is new."""
        part = self._unshared(index)
        before: i64 = len(part)
        part[name] = item
        return len(part) > before

    def _rebalance(self) -> None:
        if len(self._parts[0]) > 0:
            name, item = self._unshared(0).popitem()
            self._put(self._bucket(name), name, item)
            if len(self._parts[0]) == 0:
                self._parts[0] = {}
        buckets: i64 = len(self._parts) - 1
        if self._length - len(self._parts[0]) > buckets * _PART_LENGTH:
            self._split(1 + buckets - self._round)
        elif buckets > 1 and 4 * self._length < buckets * _PART_LENGTH:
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
        if len(self._parts) - 1 == 2 * self._round:
            self._round *= 2

    def _merge_last(self) -> None:
        upper = self._parts.pop()
        if len(self._parts) - 1 < self._round:
            self._round //= 2
        index = len(self._parts) - self._round
        # A new dict, as one never shrinks.
        self._parts[index] = dict(chain(self._parts[index].items(), upper.items()))


def _code(name: object) -> i64:
    return i64(hash(name)) >> _UNUSED_BITS & _PART_BITS
