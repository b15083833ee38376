"""Sets of slots. The map keeps them as ranges; arithmetic is done on the bits of an int."""

from collections.abc import Iterable, Iterator
from typing import Final

from slotwise.cluster.map import ClusterMap, Shard, SlotRanges
from slotwise.cluster.slots import SLOT_COUNT

ALL_SLOTS: Final = (1 << SLOT_COUNT) - 1


def bits_of(ranges: Iterable[tuple[int, int]]) -> int:
    bits = 0
    for first, last in ranges:
        bits |= (1 << last + 1) - 1 >> first << first
    return bits


def ranges_of(bits: int) -> SlotRanges:
    ranges = []
    while bits:
        first = lowest(bits)
        end = lowest(bits + (1 << first))
        ranges.append((first, end - 1))
        bits = bits >> end << end
    return tuple(ranges)


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def first_few(bits: int, count: int) -> int:
    taken = 0
    for first, last in ranges_of(bits):
        size = min(count, last + 1 - first)
        taken |= (1 << size) - 1 << first
        count -= size
    return taken


def each_slot(ranges: SlotRanges) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def mask_of(ranges: SlotRanges) -> bytes:
    """For each slot, 1 if it is in the ranges."""
    mask = bytearray(SLOT_COUNT)
    for first, last in ranges:
        mask[first : last + 1] = b"\1" * (last + 1 - first)
    return bytes(mask)


def assigned_slots(cluster: ClusterMap) -> int:
    return bits_of(edges for shard in cluster.shards for edges in shard.slots)


def moving_slots(cluster: ClusterMap) -> int:
    return bits_of(edges for move in cluster.moves for edges in move.slots)


def future_slots(cluster: ClusterMap, shard: Shard) -> int:
    """What the shard has once the moves in the map are over."""
    coming = (edges for move in cluster.moves if move.target == shard.id for edges in move.slots)
    return bits_of(shard.slots) & ~moving_slots(cluster) | bits_of(coming)


def words_of(ranges: SlotRanges) -> list[str]:
    return [f"{first}-{last}" if last > first else str(first) for first, last in ranges]
