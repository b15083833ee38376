import pytest

from slotwise.node.store.key_hash import key_hash

CELLS = 4096


@pytest.mark.parametrize("length", [2, 7, 8, 9, 16, 17, 41, 64, 65])
def test_keys_that_differ_in_two_bytes_anywhere_spread_over_the_index(length):
    for position in {0, (length - 2) // 2, max(0, length - 9), length - 2}:
        rest = length - position - 2
        keys = [b"k" * position + number.to_bytes(2) + b"k" * rest for number in range(CELLS)]
        # Random numbers would fill 63% of the cells, give or take 0.5%.
        assert len({key_hash(key) % CELLS for key in keys}) > 0.55 * CELLS


def test_keys_of_zero_bytes_differ_by_their_length():
    assert len({key_hash(bytes(length)) for length in range(66)}) > 60
