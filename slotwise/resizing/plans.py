"""Plans which slots move where, prints the plan, and follows its progress."""

import re
from math import inf

from slotwise.cluster.balance import even_out
from slotwise.cluster.map import ClusterMap, Shard, SlotRanges
from slotwise.cluster.ranges import bits_of, moving_slots, ranges_of, words_of
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.primaries import TransferError
from slotwise.resizing.remote import Remote
from slotwise.transfer import counted, progress_bar

# Stands for the primary of a shard that does not exist yet.
NEW_SHARD = "new"

Gains = dict[str, SlotRanges]

_RANGE = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)
_RANGES_SHOWN = 6


def parse_slots(words: str) -> SlotRanges:
    ranges = []
    for word in words.split(","):
        match = _RANGE.fullmatch(word.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < SLOT_COUNT:
            raise TransferError(f"{word!r} is not a slot or a range within 0-{SLOT_COUNT - 1}")
        ranges.append((first, last))
    return ranges_of(bits_of(ranges))


def balanced(cluster: ClusterMap, adds_shard: bool = False, without: Shard | None = None) -> Gains:
    """An empty shard takes part only in a plain rebalancing: it may be meant as a replica."""
    is_plain = not adds_shard and without is None
    holdings = {
        shard.primary: bits_of(shard.slots)
        for shard in cluster.shards
        if shard != without and not shard.retiring
        if shard.slots or (is_plain and cluster.is_up(shard))
    }
    if adds_shard:
        holdings[NEW_SHARD] = 0
    if not holdings:
        raise TransferError("no other shard has slots; give one some with move-slots or rebalance")
    return even_out(holdings, bits_of(without.slots) if without else 0)


def require_no_moves(cluster: ClusterMap) -> None:
    if cluster.moves:
        raise TransferError(
            f"{moving_slots(cluster).bit_count():,} slots are still moving; "
            "follow them with `slotwise cluster wait`, or stop them with `slotwise cluster cancel`"
        )


def name_of(cluster: ClusterMap, shard: Shard | None) -> str:
    if shard is None:
        return "the new shard"
    return f"shard {shard.id[:8]} ({cluster.members[shard.primary].address()})"


def describe(cluster: ClusterMap, gains: Gains) -> None:
    for node, gain in gains.items():
        target = cluster.shard_of_node(node)
        for source in cluster.shards:
            if source != target and (slots := bits_of(gain) & bits_of(source.slots)):
                words = words_of(ranges_of(slots))
                shown = ",".join(words[:_RANGES_SHOWN]) + ",..." * (len(words) > _RANGES_SHOWN)
                route = f"from {name_of(cluster, source)} to {name_of(cluster, target)}"
                print(f"Move {counted(slots.bit_count(), 'slot')} {route}: {shown}", flush=True)


def follow(remote: Remote, slots: int) -> None:
    """Until none of these slots is moving any more."""
    with progress_bar() as progress:
        task = progress.add_task("Moving slots", total=slots.bit_count())

        def is_over(cluster: ClusterMap) -> bool:
            left = slots & moving_slots(cluster)
            progress.update(task, completed=(slots & ~left).bit_count())
            return not left

        remote.wait(is_over, "the slots to move", inf)
