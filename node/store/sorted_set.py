"""The sorted set type."""

from __future__ import annotations

import math
from typing import Final

from librt.strings import BytesWriter, read_f64_le, write_f64_le
from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.node.config.kinds import Integer, Memory
from slotwise.node.config.settings import Config, Setting
from slotwise.node.store import events, packing
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.collection import PACKED_HEADER, Collection
from slotwise.node.store.key_hash import key_hash
from slotwise.node.store.key_index import KeyIndex
from slotwise.node.store.ranking import (
    ScoredEntries,
    adjusted_root,
    empty_entries,
    in_order,
    tree_of,
)
from slotwise.node.store.value import PREFETCHED_MEMBERS

LISTPACK_ENTRIES: Final = Setting(
    "zset-max-listpack-entries",
    Integer(),
    "128",
    "OBJECT ENCODING says listpack for a sorted set of up to this many members.",
    aliases=("zset-max-ziplist-entries",),
)
LISTPACK_VALUE: Final = Setting(
    "zset-max-listpack-value",
    Memory(),
    "64",
    "OBJECT ENCODING says listpack for a sorted set whose members are no longer than this.",
    aliases=("zset-max-ziplist-value",),
)

# Up to this length, searching the members is quick enough that no index is worth its memory.
_FEW: Final = 24
_OVERHEAD: Final = 288
_RANKING_ENTRY: Final = 26
_INDEX_ENTRY: Final = 32


@mypyc_attr(acyclic=True)
class _Scores(KeyIndex):
    """Each member's score, in half the memory of a dict of floats."""

    def __init__(self) -> None:
        super().__init__()
        self.keys: list[bytes] = []
        self.scores = vec[float]()

    def add(self, member: bytes, score: float) -> None:
        self._add_key(member)
        self.keys.append(member)
        self.scores = append(self.scores, score)

    def remove(self, member: bytes) -> None:
        position = self.find(member)
        self.scores[position] = self.scores[-1]
        self.scores = pop(self.scores)[0]
        self.keys[position] = self.keys[-1]
        self.keys.pop()
        self._remove_key(position)

    def _holds(self, position: i64, key: bytes) -> bool:
        return self.keys[position] == key

    def _set_room(self, room: i64) -> None:
        super()._set_room(room)
        self.scores = extend(vec[float](capacity=room), self.scores)


@mypyc_attr(acyclic=True)
class SortedSet(Collection):
    def __init__(self, entries: ScoredEntries | None = None) -> None:
        """Takes `entries` over. Their members differ, and may come in any order."""
        super().__init__(_OVERHEAD)
        entries = empty_entries() if entries is None else in_order(entries)
        self._length: i64 = len(entries.members)
        widest: i64 = 0
        for position in range(self._length):
            member = entries.members[position]
            entries.scores[position] = _as_kept(entries.scores[position])
            self.size += bytes_size(member) + _RANKING_ENTRY
            widest = max(widest, len(member))
        self._index: _Scores | None = None
        if self._length > _FEW:
            self._index = _index_of(entries)
            self.size += _INDEX_ENTRY * self._length
        self._ranking = tree_of(entries)
        self.set_peaks(self._length, widest)

    def type_name(self) -> bytes:
        return b"zset"

    def event_class(self) -> i64:
        return events.ZSET

    def removal_command(self) -> bytes:
        return b"ZREM"

    def is_compact(self, config: Config) -> bool:
        entries, width = int(self.peak()), int(self.widest())
        return entries <= config[LISTPACK_ENTRIES] and width <= config[LISTPACK_VALUE]

    def encoding(self, config: Config) -> bytes:
        return b"listpack" if self.is_compact(config) else b"skiplist"

    def length(self) -> i64:
        return self._length

    def prefetch(self, step: i64, member: bytes) -> i64:
        members, index = self._ranking.members, self._index
        total: i64 = len(members)
        if step == 0 or total == 0:
            return total if index is None else total + index.count
        if index is not None:
            return index.prefetch_index(key_hash(member)) if step == 1 else index.find(member)
        if step == 1:
            return len(members[0]) + (self._ranking.scores[0] > 0.0)
        for position in range(min(total, i64(PREFETCHED_MEMBERS))):
            total += len(members[position])
        return total

    def copy(self) -> SortedSet:
        clone = SortedSet(self.between(0, self._length))
        self.copy_metadata_to(clone)
        return clone

    def pack_into(self, out: BytesWriter) -> bool:
        if not super().pack_into(out):
            return False
        entries = self.between(0, self._length)
        for score in entries.scores:
            write_f64_le(out, score)
        packing.pack_into(out, entries.members)
        return True

    def free_some(self, count: i64) -> bool:
        if not super().free_some(count):
            return False
        if self._index is not None and len(self._index.keys) > 0:
            del self._index.keys[-count:]
            return False
        return any(self._ranking.free_leaf() for _ in range(count // 128 + 1))

    def has(self, name: bytes) -> bool:
        return not math.isnan(self.score(name))

    def names(self) -> list[bytes]:
        return self.between(0, self._length).members

    def payload(self, name: bytes) -> float:
        return self.score(name)

    def score(self, member: bytes) -> float:
        """NaN, which is never a score, if there is no such member."""
        index = self._index
        if index is not None:
            found = index.find(member)
            return math.nan if found < 0 else index.scores[found]
        members = self._ranking.members
        for position in range(len(members)):
            if members[position] == member:
                return self._ranking.scores[position]
        return math.nan

    def rank(self, score: float, member: bytes) -> i64:
        """How many entries come before this one, which need not be present."""
        return self._ranking.rank(score, member)

    def rank_by_name(self, member: bytes) -> i64:
        return self._ranking.rank_by_name(member)

    def entry(self, rank: i64) -> tuple[bytes, float]:
        return self._ranking.entry(rank)

    def between(self, start: i64, stop: i64) -> ScoredEntries:
        """A copy of the entries whose ranks are in a range."""
        entries = empty_entries()
        self._ranking.collect(start, stop, entries)
        return entries

    def add(self, member: bytes, score: float) -> None:
        """Add a member that is not there yet."""
        score = self._place(member, score)
        self._length += 1
        if self._index is not None:
            self._index.add(member, score)
        elif self._length > _FEW:
            self._index = _index_of(self._ranking)
        self.grow(self._cost(member))
        self.member_added(member)
        if self.recording():
            self.on_undo(self.remove, member)

    def move(self, member: bytes, old: float, score: float) -> None:
        """Change a member's score from `old`."""
        member = self._ranking.remove(old, member)
        self._ranking = adjusted_root(self._ranking)
        score = self._place(member, score)
        if self._index is not None:
            self._index.scores[self._index.find(member)] = score
        if self.recording():
            self.on_undo(self.move, member, score, old)

    def remove(self, name: bytes) -> bool:
        score = self.score(name)
        if math.isnan(score):
            return False
        self.remove_entry(name, score)
        return True

    def remove_entry(self, member: bytes, score: float) -> None:
        self._ranking.remove(score, member)
        self._ranking = adjusted_root(self._ranking)
        self.grow(-self._cost(member))
        self._length -= 1
        if self._length < _FEW // 2:
            self._index = None
        elif self._index is not None:
            self._index.remove(member)
        self.member_removed(member)
        if self.recording():
            self.on_undo(self.add, member, score)

    def _place(self, member: bytes, score: float) -> float:
        """Returns the score as it is kept."""
        score = _as_kept(score)
        self._ranking.insert(score, member)
        self._ranking = adjusted_root(self._ranking)
        return score

    def _cost(self, member: bytes) -> i64:
        """What a member adds as the last to join."""
        size = bytes_size(member) + _RANKING_ENTRY
        if self._length <= _FEW:
            return size
        return size + _INDEX_ENTRY * (self._length if self._length == _FEW + 1 else i64(1))


def unpack_sorted_set(data: bytes, start: i64) -> SortedSet:
    count: i64 = data[start]
    first = start + PACKED_HEADER
    scores = vec[float]([read_f64_le(data, first + 8 * index) for index in range(count)])
    result = SortedSet(ScoredEntries(scores, packing.unpack(data, first + 8 * count, count, [])))
    result.unpack_peaks(data, start)
    return result


def _index_of(entries: ScoredEntries) -> _Scores:
    index = _Scores()
    for position in range(i64(len(entries.members))):
        index.add(entries.members[position], entries.scores[position])
    return index


def _as_kept(score: float) -> float:
    """Never -0.0, which would print differently."""
    return 0.0 if score == 0.0 else score
