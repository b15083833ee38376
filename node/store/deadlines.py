"""A priority queue of named deadlines, which can be changed and removed."""

from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

from mypy_extensions import i64

from slotwise.node.store.dicts import Dict, free_entries, resized

Name = TypeVar("Name")


class Deadlines(Generic[Name]):
    """Names must be hashable and ordered. Times are positive; 0 stands for none."""

    def __init__(self) -> None:
        # Read these freely; change them only through `set`.
        self.times: Dict[Name, int] = {}
        self.soonest: i64 = 0
        # Superseded entries stay until they reach the top or outnumber the live ones.
        self._heap: list[tuple[int, Name]] = []

    def get(self, name: Name) -> i64:
        when = self.times.get(name)
        return i64(0) if when is None else i64(when)

    def set(self, name: Name, when: i64) -> None:
        old = self.get(name)
        if when == old:
            return
        if when:
            self.times[name] = when
            heappush(self._heap, (int(when), name))
        else:
            del self.times[name]
        self.times = resized(self.times)
        if len(self._heap) > 2 * len(self.times) + 16:
            self._heap = [(time, each) for each, time in self.times.items()]
            heapify(self._heap)
        while len(self._heap) > 0 and self.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        self.soonest = self._heap[0][0] if len(self._heap) > 0 else 0

    def is_due(self, now: i64) -> bool:
        return 0 < self.soonest <= now

    def due(self, now: i64, limit: i64) -> list[Name]:
        """Up to `limit` names that are or, before a change, were due."""
        names: list[Name] = []
        places: list[int] = [0] if self.is_due(now) else []
        while len(places) > 0 and len(names) < limit:
            place = places.pop()
            if place < len(self._heap) and self._heap[place][0] <= now:
                names.append(self._heap[place][1])
                places.append(2 * place + 1)
                places.append(2 * place + 2)
        return names

    def first(self) -> Name:
        """The name whose time is `soonest`."""
        return self._heap[0][1]

    def free_some(self, count: i64) -> bool:
        """Free about `count` entries, when no longer used. True when none is left."""
        del self._heap[-count:]
        free_entries(self.times, count)
        return len(self._heap) == 0

    def copy(self) -> "Deadlines[Name]":
        clone: Deadlines[Name] = Deadlines()
        clone.times = self.times.copy()
        clone.soonest = self.soonest
        clone._heap = self._heap.copy()
        return clone
