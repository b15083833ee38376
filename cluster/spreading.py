"""Plans which slots to move so that the shards have about the same load, or the same memory.

Each slot has a weight: its load or its size. The slots are cut into pieces, each one heavy slot or
a run of light ones. A shard above the mean gives pieces to the lightest shard, starting with those
that carry the most weight for their data.

Invariants:
- A piece goes only to a shard that stays clearly lighter than the giver was. So the next plan, made
  from slightly different measurements, does not move it back.
- A shard keeps its heaviest slot if that alone is above the mean. It would overload any shard.
- No shard gets more data than it has room for.
- A plan leaves at most `most_ranges` ranges, or no more than there were. At that limit it first
  merges the cheapest ranges into their neighbours, and then cuts larger pieces.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from math import inf, sqrt
from typing import Final, Literal

from msgspec import Struct

from slotwise.cluster.map import ClusterMap, Count, Slot, SlotRanges
from slotwise.cluster.ranges import bits_of, each_slot, ranges_of

Measure = Literal["load", "memory"]

# Fewer say too little about where the load is.
FEWEST_COMMANDS: Final = 100

# How far above the mean a shard may be, and how close to it a plan then tries to get.
_TOLERANCE: Final = 0.05
_AIM: Final = 0.025
# Into how many pieces a shard's share is cut, and how many ranges are freed first by merging.
# The later ones move more data, and are tried only for lack of ranges.
_ATTEMPTS: Final = ((128, 0), (128, 64), (128, 128), (128, 224), (32, 64), (8, 64))
# A piece's new shard must stay lighter than its old one was, by this part of the piece's weight.
_MARGIN: Final = 1 / 3
# A piece stays if its share of its shard's data is over this many times its share of the weight.
_MOST_DATA_FOR_WEIGHT: Final = 5
# A neighbour goes along, which saves a range, if it has this much of a piece's weight per byte.
_ALIKE: Final = 0.5
# A map that is over the limit must lose this many ranges before it gets new ones.
_RANGES_OWED: Final = 32
_SWEEPS: Final = 3


class Usage(Struct, frozen=True):
    """What a primary has measured. Slots with nothing to show are left out."""

    commands: Count = 0
    # Microseconds of work a second, and bytes.
    loads: dict[Slot, float] = {}
    sizes: dict[Slot, Count] = {}
    # How many more bytes it can take. None without `maxmemory`.
    room: Count | None = None
    # How many it may evict keys for, to take load. A cache is always full.
    evictable: Count = 0


@dataclass
class Spread:
    """Shards are named by their primaries."""

    gains: dict[str, SlotRanges]
    # Each shard's part of the whole weight, now and as expected.
    before: dict[str, float]
    after: dict[str, float]
    moved_bytes: int
    # The slots that alone are too heavy for a shard, each with its part of the whole weight.
    too_heavy: dict[int, float]
    # The part up to which a shard counts as balanced.
    limit: float

    @property
    def relief(self) -> float:
        """By how much the weight above the mean falls, in means."""
        count = len(self.before)
        before, after = (
            sum(max(0.0, share * count - 1) for share in shares.values())
            for shares in (self.before, self.after)
        )
        return before - after


def most_ranges(shards: int) -> int:
    return 256 + 8 * shards


def slot_loads(usages: Iterable[Usage]) -> dict[int, float]:
    """Wherever it was measured, as a coordinator also works on other shards' keys."""
    loads: dict[int, float] = {}
    for usage in usages:
        for slot, load in usage.loads.items():
            loads[slot] = loads.get(slot, 0.0) + load
    return loads


def spread(cluster: ClusterMap, usages: dict[str, Usage], by: Measure) -> Spread:
    """Among the shards whose primaries are in `usages`."""
    best = None
    for pieces_per_shard, freed in _ATTEMPTS:
        planner = _Planner(cluster, usages, by, pieces_per_shard)
        if freed:
            planner.merge_ranges(freed)
        plan = planner.plan()
        if best is None or plan.relief > best.relief + _TOLERANCE:
            best = plan
        if not planner.lacked_ranges:
            break
    assert best is not None
    return best


@dataclass(slots=True, eq=False)
class _Piece:
    first: int
    last: int
    weight: float
    size: int
    home: str
    holder: str
    is_pinned: bool = False


class _Planner:
    def __init__(
        self, cluster: ClusterMap, usages: dict[str, Usage], by: Measure, pieces_per_shard: int
    ) -> None:
        owned = {shard.primary: shard.slots for shard in cluster.shards if shard.primary in usages}
        weights, sizes = [0.0] * len(cluster.slot_table), [0] * len(cluster.slot_table)
        loads = slot_loads(usages.values())
        for holder, slots in owned.items():
            for slot in each_slot(slots):
                sizes[slot] = usages[holder].sizes.get(slot, 0)
                weights[slot] = loads.get(slot, 0.0) if by == "load" else sizes[slot]
        total = sum(weights) or 1.0
        self._mean = 1 / len(owned)
        self._limit = self._mean * (1 + _tolerance(usages, by))
        self._grain = self._mean / pieces_per_shard
        self._size_grain = max(1.0, sum(sizes) * self._grain)
        shares = [weight / total for weight in weights]
        ranges = sorted((*edges, holder) for holder, slots in owned.items() for edges in slots)
        self._pieces = [piece for each in ranges for piece in self._cut(*each, shares, sizes)]
        self._starting_at = {piece.first: piece for piece in self._pieces}
        self._ending_at = {piece.last: piece for piece in self._pieces}
        self._weights = dict.fromkeys(owned, 0.0)
        for piece in self._pieces:
            self._weights[piece.holder] += piece.weight
        self._before = dict(self._weights)
        self._room = {holder: _room(usage, by) for holder, usage in usages.items()}
        self._ranges = len(ranges)
        self._most_ranges = max(most_ranges(len(owned)), self._ranges - _RANGES_OWED)
        self.lacked_ranges = False
        self._pin_heaviest()

    def plan(self) -> Spread:
        for _ in range(_SWEEPS):
            for holder in sorted(self._weights, key=self._weights.__getitem__, reverse=True):
                if self._weights[holder] > self._limit:
                    self._relieve(holder)
        moved = [piece for piece in self._pieces if piece.holder != piece.home]
        gains: dict[str, int] = {}
        for piece in moved:
            gains[piece.holder] = gains.get(piece.holder, 0) | bits_of([(piece.first, piece.last)])
        return Spread(
            {holder: ranges_of(bits) for holder, bits in gains.items()},
            self._before,
            self._weights,
            sum(piece.size for piece in moved),
            {piece.first: piece.weight for piece in self._pieces if piece.weight > self._limit},
            self._limit,
        )

    def merge_ranges(self, freed: int) -> None:
        goal = self._most_ranges - freed
        runs = [list(run) for _, run in groupby(self._pieces, key=lambda piece: piece.holder)]
        for run in sorted(runs, key=self._cost_to_merge):
            sides = self._ending_at.get(run[0].first - 1), self._starting_at.get(run[-1].last + 1)
            neighbours = [piece.holder for piece in sides if piece is not None]
            # A run that has just grown by a merge is no longer a whole range.
            if not neighbours or run[0].holder in neighbours or any(p.is_pinned for p in run):
                continue
            target = min(neighbours, key=self._weights.__getitem__)
            if self._ranges > goal and self._room[target] >= sum(piece.size for piece in run):
                for piece in run:
                    self._move(piece, target)

    def _cut(
        self, first: int, last: int, holder: str, weights: list[float], sizes: list[int]
    ) -> Iterator[_Piece]:
        start, weight, size = first, 0.0, 0
        for slot in range(first, last + 1):
            weight, size = weight + weights[slot], size + sizes[slot]
            is_full = weight >= self._grain or size >= self._size_grain
            if is_full or slot == last or weights[slot + 1] >= self._grain:
                yield _Piece(start, slot, weight, size, holder, holder)
                start, weight, size = slot + 1, 0.0, 0

    def _pin_heaviest(self) -> None:
        heavy = (piece for piece in self._pieces if piece.weight > self._mean)
        by_holder = {piece.holder: piece for piece in sorted(heavy, key=lambda each: each.weight)}
        for piece in by_holder.values():
            piece.is_pinned = True

    def _relieve(self, source: str) -> None:
        held = [piece for piece in self._pieces if piece.holder == source]
        usual = _MOST_DATA_FOR_WEIGHT * sum(piece.size for piece in held) / self._weights[source]
        movable = [p for p in held if p.weight and not p.is_pinned and p.size <= p.weight * usual]
        for piece in sorted(movable, key=self._density, reverse=True):
            if self._weights[source] <= self._mean * (1 + _AIM):
                return
            target = self._target_for(piece)
            if piece.holder == source and target and self._fits(piece, target):
                self._move_with_neighbours(piece, target)
        # What is left is too coarse to fit, but may still improve matters.
        for piece in sorted(movable, key=lambda each: each.size):
            if self._weights[source] <= self._limit:
                return
            target = self._target_for(piece)
            if piece.holder == source and target and self._helps(piece, target):
                self._move(piece, target)

    def _move_with_neighbours(self, seed: _Piece, target: str) -> None:
        source, least = seed.holder, _ALIKE * self._density(seed)
        self._move(seed, target)
        for side in (0, 1):
            piece = self._neighbours(seed)[side]
            while piece and piece.holder == source and self._density(piece) >= least:
                has_room = self._room[target] >= piece.size and self._weights[target] < self._mean
                is_needed = self._weights[source] > self._mean and not piece.is_pinned
                if not (has_room and is_needed and self._fits(piece, target)):
                    break
                self._move(piece, target)
                piece = self._neighbours(piece)[side]

    def _target_for(self, piece: _Piece) -> str | None:
        roomy = (holder for holder in self._weights if self._room[holder] >= piece.size)
        return min(roomy, key=self._weights.__getitem__, default=None)

    def _fits(self, piece: _Piece, target: str) -> bool:
        """Whether it takes neither shard past the mean."""
        return (
            self._weights[target] + piece.weight <= self._mean * (1 + _AIM)
            and self._weights[piece.holder] - piece.weight >= self._mean * (1 - _AIM)
            and self._helps(piece, target)
        )

    def _helps(self, piece: _Piece, target: str) -> bool:
        margin = max(piece.weight * _MARGIN, self._mean * _TOLERANCE)
        if self._weights[target] + piece.weight > self._weights[piece.holder] - margin:
            return False
        added = self._added_ranges(piece, target)
        is_allowed = added <= 0 or self._ranges + added <= self._most_ranges
        self.lacked_ranges |= not is_allowed
        return is_allowed

    def _move(self, piece: _Piece, target: str) -> None:
        self._ranges += self._added_ranges(piece, target)
        self._weights[piece.holder] -= piece.weight
        self._weights[target] += piece.weight
        # The giver gets no room back, as its slots may leave after others have arrived.
        self._room[target] -= piece.size
        piece.holder = target

    def _added_ranges(self, piece: _Piece, target: str) -> int:
        holders = [each.holder for each in self._neighbours(piece) if each is not None]
        return holders.count(piece.holder) - holders.count(target)

    def _neighbours(self, piece: _Piece) -> tuple[_Piece | None, _Piece | None]:
        return self._ending_at.get(piece.first - 1), self._starting_at.get(piece.last + 1)

    def _density(self, piece: _Piece) -> float:
        """A move has a cost even without data."""
        return piece.weight / (piece.size + self._size_grain / 16)

    def _cost_to_merge(self, run: list[_Piece]) -> float:
        return sum(piece.weight / self._grain + piece.size / self._size_grain for piece in run)


def _room(usage: Usage, by: Measure) -> float:
    if usage.room is None:
        return inf
    return max(usage.room, usage.evictable) if by == "load" else usage.room


def _tolerance(usages: dict[str, Usage], by: Measure) -> float:
    """A small sample of commands is uneven by chance: allow three standard deviations."""
    commands = sum(usage.commands for usage in usages.values())
    if by == "memory":
        return _TOLERANCE
    return max(_TOLERANCE, 3 / sqrt(commands / len(usages))) if commands >= FEWEST_COMMANDS else inf
