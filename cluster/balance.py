"""Evens the slots out among shards, moving as few as that takes."""

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import first_few, ranges_of


def even_out(holdings: dict[str, int], loose: int = 0) -> dict[str, SlotRanges]:
    """What each holder gains. `holdings` and `loose`, which must all find a holder, are bits."""
    total = loose.bit_count() + sum(bits.bit_count() for bits in holdings.values())
    share, extra = divmod(total, len(holdings))
    # The odd slots stay with those who have most, since that saves moving them.
    richest_first = sorted(holdings, key=lambda holder: -holdings[holder].bit_count())
    lacking = {}
    for rank, holder in enumerate(richest_first):
        lacking[holder] = share + (rank < extra) - holdings[holder].bit_count()
        loose |= first_few(holdings[holder], max(0, -lacking[holder]))
    gains = {}
    for holder in holdings:
        if lacking[holder] > 0:
            taken = first_few(loose, lacking[holder])
            gains[holder], loose = ranges_of(taken), loose & ~taken
    return gains
