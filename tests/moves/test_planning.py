from hypothesis import given
from hypothesis import strategies as st

from slotwise.cluster.balance import even_out
from slotwise.cluster.ranges import bits_of, each_slot, ranges_of

owners = st.lists(st.integers(0, 5), min_size=1, max_size=60)


@given(st.sets(st.sampled_from([*range(20), 16382, 16383])))
def test_ranges_are_the_sorted_runs_of_a_set(slots):
    ranges = ranges_of(sum(1 << slot for slot in slots))
    assert list(each_slot(ranges)) == sorted(slots)
    assert len(ranges) == sum(slot - 1 not in slots for slot in slots)


@given(owners, st.sets(st.integers(0, 7), min_size=1))
def test_evening_out_moves_the_fewest_slots(owners, staying):
    holdings = dict.fromkeys(map(str, range(8)), 0)
    for slot, owner in enumerate(owners):
        holdings[str(owner)] |= 1 << slot
    loose = sum(holdings.pop(str(each)) for each in range(8) if each not in staying)
    gains = {holder: bits_of(gain) for holder, gain in even_out(holdings, loose).items()}
    moved = sum(gains.values())
    after = [bits & ~moved | gains.get(holder, 0) for holder, bits in holdings.items()]
    sizes = sorted(bits.bit_count() for bits in after)
    assert sum(after) == 2 ** len(owners) - 1 and sizes[-1] - sizes[0] <= 1
    before = sorted(bits.bit_count() for bits in holdings.values())
    assert moved.bit_count() == len(owners) - sum(map(min, before, sizes))
