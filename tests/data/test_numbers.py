import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.node.wire.numbers import format_double, format_int, parse_double

ODD_NUMBERS = [
    *["1_0", " 1", "1 ", "+1", "-0", "00", "", "-", ".", "1.", ".5", "1e", "1e3", "0x1p4", "٣"],
    *["nan", "inf", "-Infinity", "1e400", "1e-400", "1e4932", "1e4933", "1e-4940", "1e-4960"],
    *["9223372036854775807", "9223372036854775808", "-9223372036854775808", "1\0"],
    *["9" * 5000, "0." + "3" * 5000],
]


@pytest.mark.parametrize("number", ODD_NUMBERS, ids=lambda number: repr(number[:12]))
def test_numbers_are_read_as_redis_reads_them(twin, number):
    twin.same("INCRBY", "i", number)
    twin.same("INCRBYFLOAT", "f", number)
    twin.same("ZINCRBY", "z", number, "m")
    twin.same("SET", "s", number)
    twin.same("DECR", "s")


def test_float_sums_match_long_doubles(twin):
    chance = random.Random(1)
    for round_number in range(400):
        amount = f"{chance.uniform(-10, 10):.{chance.randint(0, 19)}f}e{chance.randint(-20, 20)}"
        twin.same("INCRBYFLOAT", round_number // 4, amount)


def test_sums_of_plain_decimals_match_long_doubles(twin):
    chance = random.Random(2)
    for round_number in range(400):
        size = 10 ** chance.randint(0, 19)
        amount = f"{chance.uniform(-size, size):.{chance.randint(0, 12)}f}"
        twin.same("INCRBYFLOAT", round_number // 4, amount)


@given(st.integers(-(2**64), 2**64) | st.integers(0, 19).map(lambda power: 10**power))
def test_integers_print_as_in_python(number):
    assert format_int(number) == b"%d" % number


@given(st.from_regex(rb"-?([0-9]{1,19}\.?[0-9]{0,19}|\.[0-9]{1,19})", fullmatch=True))
def test_plain_decimals_are_read_as_in_python(text):
    assert repr(parse_double(text)) == repr(float(text))


@given(st.floats(allow_nan=False) | st.floats(-1e16, 1e16))
def test_a_printed_double_reads_back(number):
    assert repr(float(format_double(number))) == repr(number)


def test_scores_print_as_on_redis(twin):
    for digits in ("1", "-1.5", "1.2345", "1.23456789012"):
        for power in (*range(-12, 19), 25, 100, -100):
            twin.same("ZADD", "z", "INCR", f"{digits}e{power}", f"{digits} {power}")
