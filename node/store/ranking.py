"""The order of a sorted set: a B+ tree by score and member, with subtree counts for ranks."""

from __future__ import annotations

from bisect import bisect_left
from typing import Final

from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64, mypyc_attr

_WIDTH: Final = 128
_WORTH_SLICING: Final = 16


@mypyc_attr(acyclic=True)
class ScoredEntries:
    """Parallel arrays of scores and members: a leaf of the tree, or a range copied from it."""

    def __init__(self, scores: vec[float], members: list[bytes]) -> None:
        self.scores = scores
        self.members = members

    def count(self) -> i64:
        return len(self.members)

    def rank(self, score: float, member: bytes) -> i64:
        """How many entries come before this one, which need not be present."""
        return self._bisect(score, member, False)

    def rank_by_name(self, member: bytes) -> i64:
        """`rank` for a tree whose members are in order whatever their scores."""
        return bisect_left(self.members, member)

    def entry(self, rank: i64) -> tuple[bytes, float]:
        return self.members[rank], self.scores[rank]

    def collect(self, start: i64, stop: i64, into: ScoredEntries) -> None:
        """Append the entries whose ranks are in a range."""
        if stop - start > _WORTH_SLICING:
            into.scores = extend(into.scores, self.scores[start:stop])
            into.members += self.members[start:stop]
            return
        while start < stop:
            into.add(self.scores[start], self.members[start])
            start += 1

    def add(self, score: float, member: bytes) -> None:
        self.scores = append(self.scores, score)
        self.members.append(member)

    def insert(self, score: float, member: bytes) -> bool:
        """Add an absent entry, and say whether it is now the first."""
        position = self._bisect(score, member, False)
        self._insert_at(position, score, member)
        return position == 0

    def remove(self, score: float, member: bytes) -> bytes:
        """Remove a present entry, and return the stored member object."""
        return self._remove_at(self._bisect(score, member, False))

    def free_leaf(self) -> bool:
        """Free one leaf of a tree that is no longer used. True when it is the last."""
        return True

    def split(self) -> ScoredEntries:
        """Remove the upper half and return it."""
        half: i64 = len(self.members) // 2
        upper = ScoredEntries(self.scores[half:], self.members[half:])
        self.scores = self.scores[:half]
        self.members = self.members[:half]
        return upper

    def absorb(self, upper: ScoredEntries) -> None:
        self.scores = extend(self.scores[:], upper.scores)
        self.members = self.members + upper.members

    def _bisect(self, score: float, member: bytes, past_equal: bool) -> i64:
        scores = self.scores
        low: i64 = 0
        high: i64 = len(scores)
        while low < high:
            middle = (low + high) >> 1
            other = scores[middle]
            if other == score:
                name = self.members[middle]
                before = past_equal if name == member else name < member
            else:
                before = other < score
            if before:
                low = middle + 1
            else:
                high = middle
        return low

    def _insert_at(self, position: i64, score: float, member: bytes) -> None:
        self.scores = append(self.scores, score)
        scores = self.scores
        index: i64 = len(scores) - 1
        while index > position:
            scores[index] = scores[index - 1]
            index -= 1
        scores[position] = score
        self.members.insert(position, member)

    def _remove_at(self, position: i64) -> bytes:
        self.scores, _ = pop(self.scores, position)
        return self.members.pop(position)


@mypyc_attr(acyclic=True)
class InnerNode(ScoredEntries):
    """Its own entries are the first of each child."""

    def __init__(self, children: list[ScoredEntries]) -> None:
        super().__init__(vec[float](), [])
        self.children = children
        self._counts = vec[i64]()
        self._index_children()

    def count(self) -> i64:
        return self._count_before(len(self.children))

    def rank(self, score: float, member: bytes) -> i64:
        index = self._child_for(score, member)
        return self._count_before(index) + self.children[index].rank(score, member)

    def rank_by_name(self, member: bytes) -> i64:
        index: i64 = max(bisect_left(self.members, member) - 1, 0)
        return self._count_before(index) + self.children[index].rank_by_name(member)

    def entry(self, rank: i64) -> tuple[bytes, float]:
        counts = self._counts
        index: i64 = 0
        while rank >= counts[index]:
            rank -= counts[index]
            index += 1
        return self.children[index].entry(rank)

    def collect(self, start: i64, stop: i64, into: ScoredEntries) -> None:
        counts = self._counts
        index: i64 = 0
        while stop > 0:
            count = counts[index]
            if start < count:
                self.children[index].collect(max(start, 0), min(stop, count), into)
            start -= count
            stop -= count
            index += 1

    def insert(self, score: float, member: bytes) -> bool:
        index = self._child_for(score, member)
        child = self.children[index]
        first = child.insert(score, member)
        self._counts[index] += 1
        if first:
            self._note_first(index)
        self._split_if_full(index)
        return first and index == 0

    def remove(self, score: float, member: bytes) -> bytes:
        index = self._child_for(score, member)
        child = self.children[index]
        removed = child.remove(score, member)
        self._counts[index] -= 1
        if removed is self.members[index]:
            self._note_first(index)
        if len(child.members) < _WIDTH // 4:
            self._merge(max(index - 1, 0))
        return removed

    def free_leaf(self) -> bool:
        if len(self.children) > 0 and self.children[-1].free_leaf():
            self.children.pop()
        return len(self.children) == 0

    def split(self) -> ScoredEntries:
        half = len(self.children) // 2
        upper = InnerNode(self.children[half:])
        self.children = self.children[:half]
        self._index_children()
        return upper

    def absorb(self, upper: ScoredEntries) -> None:
        assert isinstance(upper, InnerNode)
        self.children += upper.children
        self._index_children()

    def _child_for(self, score: float, member: bytes) -> i64:
        return max(self._bisect(score, member, True) - 1, 0)

    def _count_before(self, index: i64) -> i64:
        counts = self._counts
        total: i64 = 0
        while index > 0:
            index -= 1
            total += counts[index]
        return total

    def _note_first(self, index: i64) -> None:
        child = self.children[index]
        self.scores[index] = child.scores[0]
        self.members[index] = child.members[0]

    def _split_if_full(self, index: i64) -> None:
        child = self.children[index]
        if len(child.members) <= _WIDTH:
            return
        upper = child.split()
        self.children.insert(index + 1, upper)
        self._insert_at(index + 1, upper.scores[0], upper.members[0])
        counts = self._counts
        self._counts = append(append(counts[:index], child.count()), upper.count())
        self._counts = extend(self._counts, counts[index + 1 :])

    def _merge(self, index: i64) -> None:
        self.children[index].absorb(self.children.pop(index + 1))
        self._remove_at(index + 1)
        self._counts, count = pop(self._counts, index + 1)
        self._counts[index] += count
        self._split_if_full(index)

    def _index_children(self) -> None:
        self.scores, self.members, self._counts = vec[float](), [], vec[i64]()
        for child in self.children:
            self.add(child.scores[0], child.members[0])
            self._counts = append(self._counts, child.count())


def empty_entries() -> ScoredEntries:
    return ScoredEntries(vec[float](), [])


def in_order(entries: ScoredEntries) -> ScoredEntries:
    """The same object if it is in order already."""
    scores, members = entries.scores, entries.members
    for index in range(1, i64(len(members))):
        low, high = scores[index - 1], scores[index]
        if low > high or (low == high and members[index - 1] > members[index]):
            ordered = empty_entries()
            for score, member in sorted(zip(scores, members, strict=True)):
                ordered.add(score, member)
            return ordered
    return entries


def tree_of(entries: ScoredEntries) -> ScoredEntries:
    """Takes over entries that are in order."""
    if len(entries.members) <= _WIDTH:
        return entries
    level = [
        ScoredEntries(entries.scores[start:stop], entries.members[start:stop])
        for start, stop in _even_parts(len(entries.members))
    ]
    while len(level) > 1:
        level = [InnerNode(level[start:stop]) for start, stop in _even_parts(len(level))]
    return level[0]


def _even_parts(count: int) -> list[tuple[int, int]]:
    parts = (count + _WIDTH - 1) // _WIDTH
    return [(part * count // parts, (part + 1) * count // parts) for part in range(parts)]


def adjusted_root(root: ScoredEntries) -> ScoredEntries:
    """The root of a tree after an insertion or removal, which may have changed its height."""
    if len(root.members) > _WIDTH:
        return InnerNode([root, root.split()])
    return root.children[0] if isinstance(root, InnerNode) and len(root.children) == 1 else root
