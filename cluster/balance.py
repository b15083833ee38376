"""Plans an even split of the slots among shards, moving as few as possible."""

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import first_few, ranges_of


def even_out(holdings: dict[str, int], loose: int = 0) -> dict[str, SlotRanges]:
    """The slots that each holder gains. `holdings` and `loose` are slot bitmaps, and every slot in
    `loose` must be given a holder."""
    total = loose.bit_count() + sum(bits.bit_count() for bits in holdings.values())
    share, extra = divmod(total, len(holdings))
    # The remainder stays with the largest holders, since that saves moving it.
    largest_first = sorted(holdings, key=lambda holder: -holdings[holder].bit_count())
    lacking = {}
    for rank, holder in enumerate(largest_first):
        lacking[holder] = share + (rank < extra) - holdings[holder].bit_count()
        loose |= first_few(holdings[holder], max(0, -lacking[holder]))
    gains = {}
    for holder in holdings:
        if lacking[holder] > 0:
            taken = first_few(loose, lacking[holder])
            gains[holder], loose = ranges_of(taken), loose & ~taken
    return gains
