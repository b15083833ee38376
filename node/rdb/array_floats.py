"""Redis keeps some values of an array as doubles: those whose text it would print the same again.

It prints by Grisu2 (Loitsch, 2010), which for about one double in a thousand gives other digits
than the shortest. So only the same algorithm, with the same powers of ten, recovers the text.
"""

import math
from functools import cache
from typing import Final

from slotwise.node.wire.numbers import format_double

_LARGEST_WHOLE: Final = 4611686018427387904.0
_LOG10_OF_2: Final = 0.30102999566398114


def float_text(number: float) -> bytes:
    """With a point and no exponent, as Redis keeps no other text as a double."""
    if math.isinf(number) or math.isnan(number):
        return format_double(number)
    if abs(number) <= _LARGEST_WHOLE and number == float(int(number)):
        return format_double(number) + b".0"
    digits, power = _grisu2(abs(number))
    text = str(digits)
    if power >= 0:
        text += "0" * power + ".0"
    else:
        text = text.rjust(1 - power, "0")
        text = text[:power] + "." + text[power:]
    return (text if number > 0 else "-" + text).encode()


def is_kept_as_double(text: bytes, number: float) -> bool:
    """`number` is the value of `text`. Redis needs its two lowest bits for a tag."""
    is_short = int(math.ldexp(math.frexp(number)[0], 53)) & 3 == 0
    return is_short and b"e" not in format_double(number) and float_text(number) == text


def _grisu2(number: float) -> tuple[int, int]:
    """Digits, and the power of ten that they count."""
    fraction, exponent = math.frexp(number)
    value, exponent = int(math.ldexp(fraction, 64)), exponent - 64
    # From `low` to `high`, every number is nearer to this double than to another.
    high, low = value + 1024, value - (512 if fraction == 0.5 else 1024)
    power = (int(-(exponent + 87) * _LOG10_OF_2) + 348) // 8 * 8 - 348
    while exponent + _power_of_ten(power)[1] + 64 < -60:
        power += 8
    factor, shift = _power_of_ten(power)
    value, high, low = _times(value, factor), _times(high, factor) - 1, _times(low, factor) + 1
    # Drop as many digits of `high` as leave it above `low`.
    one = 1 << -(exponent + shift + 64)
    place, unit, scale = 9, one * 1_000_000_000, 1
    while high * scale % unit > (high - low) * scale - (1 if place < 0 else 0):
        place -= 1
        if place >= 0:
            unit //= 10
        else:
            scale *= 10
    digits, rest = divmod(high * scale, unit)
    # Then step towards the value.
    room, distance = (high - low) * scale, (high - value) * scale
    while room - rest >= unit and 2 * (distance - rest) > unit:
        digits -= 1
        rest += unit
    return digits, place - power


def _times(first: int, second: int) -> int:
    return ((first * second >> 63) + 1) >> 1


@cache
def _power_of_ten(power: int) -> tuple[int, int]:
    """The nearest 64-bit significand, and its power of two."""
    exponent = math.floor(power / _LOG10_OF_2) - 63
    numerator: int = 10 ** max(power, 0) << max(1 - exponent, 0)
    denominator: int = 10 ** max(-power, 0) << max(exponent - 1, 0)
    return (numerator // denominator + 1) >> 1, exponent
