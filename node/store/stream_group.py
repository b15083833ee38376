"""Consumer groups and their pending entry lists. Only their Stream may change them."""

from __future__ import annotations

from typing import Final

from librt.vecs import append, pop, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.stream_block import MAX_PART

# For `entries_read` and `active_at`.
UNKNOWN: Final = -1

_CHUNK: Final = 256
_KEY_MILLISECONDS: Final = 1 << 44
_KEY_SEQUENCES: Final = 1 << 17


@mypyc_attr(acyclic=True)
class _Serials:
    def __init__(self) -> None:
        self._last: i64 = 0

    def next(self) -> i64:
        self._last += 1
        return self._last


_SERIALS: Final = _Serials()


@mypyc_attr(acyclic=True)
class Delivery:
    """An entry that was handed to a consumer and is not acknowledged. Never changed. One that
    XNACK has released has no consumer, and the time 0."""

    def __init__(self, entry_id: int, consumer: Consumer | None, time: int, count: int) -> None:
        self.id = entry_id
        self.key = _key_of(entry_id)
        # The name, since the consumer itself would make a reference cycle.
        self.owner = None if consumer is None else consumer.name
        self.time = time
        self.count = count
        # Orders deliveries of the same millisecond. Files keep it only among released ones.
        self.serial = _SERIALS.next()


def _key_of(entry_id: int) -> i64:
    """A machine-word sort key for an id: monotonic, and nearly always unique. Ids are 128-bit
    objects, so a binary search among them would miss the cache at every step."""
    milliseconds = entry_id >> 64
    if milliseconds >= _KEY_MILLISECONDS:
        return _KEY_MILLISECONDS * _KEY_SEQUENCES
    return milliseconds * _KEY_SEQUENCES + min(entry_id & MAX_PART, _KEY_SEQUENCES - 1)


@mypyc_attr(acyclic=True)
class _Chunk:
    """Sorted by key, and among equal keys by rank: the id, or in a list by time the serial."""

    def __init__(self, keys: vec[i64], deliveries: list[Delivery], by_time: bool) -> None:
        self.keys = keys
        self.deliveries = deliveries
        self.by_time = by_time

    def key_of(self, delivery: Delivery) -> i64:
        if not self.by_time:
            return delivery.key
        return i64(-1) if delivery.owner is None else i64(max(0, delivery.time))

    def rank_of(self, delivery: Delivery) -> int:
        return int(delivery.serial) if self.by_time else delivery.id

    def place(self, key: i64, rank: int) -> i64:
        """How many come before."""
        keys = self.keys
        low: i64 = 0
        high: i64 = len(keys)
        while low < high:
            middle = (low + high) >> 1
            other = keys[middle]
            if other < key or (other == key and self.rank_of(self.deliveries[middle]) < rank):
                low = middle + 1
            else:
                high = middle
        return low

    def holds(self, place: i64, key: i64, rank: int) -> bool:
        if place == len(self.keys) or self.keys[place] != key:
            return False
        return self.rank_of(self.deliveries[place]) == rank

    def insert(self, place: i64, delivery: Delivery) -> None:
        key = self.key_of(delivery)
        self.keys = keys = append(self.keys, key)
        index: i64 = len(keys) - 1
        while index > place:
            keys[index] = keys[index - 1]
            index -= 1
        keys[place] = key
        self.deliveries.insert(place, delivery)

    def remove(self, place: i64) -> Delivery:
        self.keys = pop(self.keys, place)[0]
        return self.deliveries.pop(place)


@mypyc_attr(acyclic=True)
class PendingList:
    """Deliveries in the order of their ids, in chunks so that no change moves many of them. A list
    `by_time` has the released ones first and then the oldest, and cannot be searched by id."""

    def __init__(self, by_time: bool = False) -> None:
        self.count: i64 = 0
        self._chunks: list[_Chunk] = []
        # For each chunk but the last, a delivery after none of its own and before all later.
        self._bounds = _Chunk(vec[i64](), [], by_time)

    def get(self, entry_id: int) -> Delivery | None:
        if self.count == 0:
            return None
        key = _key_of(entry_id)
        chunk = self._chunks[self._bounds.place(key, entry_id)]
        place = chunk.place(key, entry_id)
        return chunk.deliveries[place] if chunk.holds(place, key, entry_id) else None

    def starting_at(self, low: int, limit: int) -> list[Delivery]:
        return self._from(_key_of(low), low, limit)

    def following(self, delivery: Delivery, limit: int) -> list[Delivery]:
        return self._from(self._bounds.key_of(delivery), self._bounds.rank_of(delivery) + 1, limit)

    def first(self, limit: int) -> list[Delivery]:
        return self._from(-1, 0, limit)

    def deliveries(self) -> list[Delivery]:
        return self.first(self.count)

    def last(self) -> Delivery:
        return self._chunks[-1].deliveries[-1]

    def put(self, delivery: Delivery) -> Delivery | None:
        """Returns the delivery of the same entry that it replaces."""
        bounds = self._bounds
        if self.count == 0:
            self._chunks.append(_Chunk(vec[i64](), [], bounds.by_time))
        key, rank = bounds.key_of(delivery), bounds.rank_of(delivery)
        number = bounds.place(key, rank)
        chunk = self._chunks[number]
        place = chunk.place(key, rank)
        if chunk.holds(place, key, rank):
            old, chunk.deliveries[place] = chunk.deliveries[place], delivery
            return old
        chunk.insert(place, delivery)
        self.count += 1
        if len(chunk.keys) > _CHUNK:
            half = _CHUNK // 2
            lower = _Chunk(chunk.keys[:half], chunk.deliveries[:half], bounds.by_time)
            self._chunks.insert(number, lower)
            bounds.insert(number, chunk.deliveries[half - 1])
            chunk.keys, chunk.deliveries = chunk.keys[half:], chunk.deliveries[half:]
        return None

    def remove(self, delivery: Delivery) -> None:
        """It must be in the list."""
        self.count -= 1
        key, rank = self._bounds.key_of(delivery), self._bounds.rank_of(delivery)
        number = self._bounds.place(key, rank)
        chunk = self._chunks[number]
        chunk.remove(chunk.place(key, rank))
        if len(chunk.keys) == 0:
            self._chunks.pop(number)
            if self.count > 0:
                self._bounds.remove(min(number, i64(len(self._chunks) - 1)))

    def free_some(self, budget: i64) -> i64:
        """Drop about `budget` deliveries of a list no longer used; returns what is left of it."""
        while budget > 0 and len(self._chunks) > 0:
            budget -= len(self._chunks.pop().keys)
        return budget

    def _from(self, key: i64, rank: int, limit: int) -> list[Delivery]:
        number = self._bounds.place(key, rank)
        found: list[Delivery] = []
        while number < len(self._chunks) and len(found) < limit:
            chunk = self._chunks[number]
            place = int(chunk.place(key, rank))
            found += chunk.deliveries[place : place + min(limit - len(found), _CHUNK)]
            number += 1
        return found


@mypyc_attr(acyclic=True)
class Consumer:
    def __init__(self, name: bytes, seen_at: int, active_at: int) -> None:
        self.name = name
        # When it last tried to read or claim, and when it last got something.
        self.seen_at = seen_at
        self.active_at = active_at
        self.pending = PendingList()


@mypyc_attr(acyclic=True)
class Group:
    def __init__(self, name: bytes, last_id: int, entries_read: int) -> None:
        self.name = name
        self.last_id = last_id
        self.entries_read = entries_read
        self.pending = PendingList()
        # The same deliveries, in the order in which XREADGROUP claims them.
        self.by_time = PendingList(True)
        self.released: i64 = 0
        self.consumers: dict[bytes, Consumer] = {}

    def put(self, delivery: Delivery) -> Delivery | None:
        """Returns the delivery of the same entry that it replaces."""
        old = self.pending.put(delivery)
        if old is not None:
            self._unlist(old)
        self.by_time.put(delivery)
        if delivery.owner is None:
            self.released += 1
        else:
            self.consumers[delivery.owner].pending.put(delivery)
        return old

    def remove(self, delivery: Delivery) -> None:
        self.pending.remove(delivery)
        self._unlist(delivery)

    def _unlist(self, delivery: Delivery) -> None:
        self.by_time.remove(delivery)
        if delivery.owner is None:
            self.released -= 1
        else:
            self.consumers[delivery.owner].pending.remove(delivery)
