"""INCRBYFLOAT's arithmetic: x86-64 long doubles, which have a 64-bit significand."""

from __future__ import annotations

import re
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from slotwise.node.commands.arguments import NOT_A_FLOAT
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import plain_decimal, write_int

_TEXT_LIMIT: Final = 5 * 1024
_SIGNIFICAND_BITS: Final = 64
_NEEDS_NO_ROUNDING: Final = 1 << 61
_TOP_EXPONENT: Final = 16384
_SMALLEST_UNIT: Final = -16445
_DECIMAL_UNITS: Final = 100_000_000_000_000_000
_MINUS: Final = 0x2D
_POINT: Final = 0x2E
_DECIMAL: Final = re.compile(rb"([+-]?)(?=\.?\d)(\d*+)\.?(\d*+)(?:[eE]([+-]?\d{1,9}))?")
_HEXADECIMAL: Final = re.compile(
    rb"(?i)([+-]?)0x(?=\.?[\da-f])([\da-f]*+)\.?([\da-f]*+)(?:p([+-]?\d{1,9}))?"
)
_INFINITY: Final = re.compile(rb"(?i)[+-]?inf(?:inity)?")
# Python converts at most 4,300 decimal digits at a time.
_GROUP_DIGITS: Final = 4000


@mypyc_attr(acyclic=True)
class LongDouble:
    """`significand` times two to the `exponent`, or else the infinity of that sign."""

    def __init__(self, significand: int, exponent: int, finite: bool = True) -> None:
        self.significand = significand
        self.exponent = exponent
        self.finite = finite and significand.bit_length() + exponent <= _TOP_EXPONENT

    def negated(self) -> LongDouble:
        return LongDouble(-self.significand, self.exponent, self.finite)

    def plus(self, other: LongDouble) -> LongDouble:
        """The sum of opposite infinities is one of them."""
        if not (self.finite and other.finite):
            return other if self.finite else self
        exponent = min(self.exponent, other.exponent)
        exact = self.significand << (self.exponent - exponent)
        exact += other.significand << (other.exponent - exponent)
        if -_NEEDS_NO_ROUNDING < exact < _NEEDS_NO_ROUNDING:
            return LongDouble(exact, exponent)
        total = _nearest(abs(exact), 1, exponent)
        return total.negated() if exact < 0 else total

    def exceeds(self, other: LongDouble) -> bool:
        if not (self.finite or other.finite):
            return self.significand > 0 > other.significand
        return self.plus(other.negated()).significand > 0

    def as_text(self) -> bytes:
        """A finite number with 17 decimals, less trailing zeros."""
        units = _scaled(abs(self.significand) * _DECIMAL_UNITS, self.exponent)
        decimals: i64 = units % _DECIMAL_UNITS
        out = BytesWriter()
        if self.significand < 0 and units != 0:
            out.write(b"-")
        _write_whole(out, units // _DECIMAL_UNITS)
        if decimals > 0:
            # A leading 1 keeps the zeros after it, and then gives its place to the point.
            decimals += _DECIMAL_UNITS
            while decimals % 10 == 0:
                decimals //= 10
            point = len(out)
            write_int(out, decimals)
            out[point] = _POINT
        return out.getvalue()


LARGEST: Final = LongDouble(2**_SIGNIFICAND_BITS - 1, _TOP_EXPONENT - _SIGNIFICAND_BITS)


def as_long_double(text: bytes, error: str = NOT_A_FLOAT) -> LongDouble:
    number = _parse(text) if len(text) < _TEXT_LIMIT else None
    if number is None:
        raise CommandError(error)
    return number


def sum_as_text(first: LongDouble, second: LongDouble) -> bytes:
    total = first.plus(second)
    if not total.finite:
        raise CommandError("ERR increment would produce NaN or Infinity")
    return total.as_text()


def _parse(text: bytes) -> LongDouble | None:
    magnitude, scale = plain_decimal(text)
    if scale > 0:
        if magnitude == 0:
            return LongDouble(0, 0)
        number = _nearest(magnitude, scale, 0)
    elif match := _DECIMAL.fullmatch(text):
        digits = (match.group(2) + match.group(3)).rjust(2, b"0")
        half = len(digits) // 2
        whole = int(digits[:-half]) * 10**half + int(digits[-half:])
        power = int(match.group(4) or b"0") - len(match.group(3))
        if whole == 0 or abs(power) > 2 * _TEXT_LIMIT:
            return None if whole else LongDouble(0, 0)
        number = _nearest(whole * 10 ** max(power, 0), 10 ** max(-power, 0), 0)
    elif match := _HEXADECIMAL.fullmatch(text):
        whole = int(match.group(2) + match.group(3), 16)
        power = int(match.group(4) or b"0") - 4 * len(match.group(3))
        if whole == 0 or abs(power) > 4 * _TOP_EXPONENT:
            return None if whole else LongDouble(0, 0)
        number = _nearest(whole, 1, power)
    else:
        sign = -1 if text.startswith(b"-") else 1
        return LongDouble(sign, 0, False) if _INFINITY.fullmatch(text) else None
    if not number.finite or number.significand == 0:
        return None
    return number.negated() if text[0] == _MINUS else number


def _nearest(numerator: int, denominator: int, exponent: int) -> LongDouble:
    """The long double nearest to a fraction, not negative, times two to the `exponent`."""
    if denominator != 1:
        # Two bits more than are kept, and a last one that stands for any remainder, round alike.
        shift = max(0, _SIGNIFICAND_BITS + 2 + denominator.bit_length() - numerator.bit_length())
        quotient, rest = divmod(numerator << shift, denominator)
        numerator, exponent = (quotient | 1 if rest else quotient), exponent - shift
    excess = max(numerator.bit_length() - _SIGNIFICAND_BITS, _SMALLEST_UNIT - exponent)
    if excess <= 0:
        return LongDouble(numerator, exponent)
    return LongDouble(_scaled(numerator, -excess), exponent + excess)


def _scaled(number: int, exponent: int) -> int:
    """The number times two to the `exponent`, rounded half to even."""
    if exponent >= 0:
        return number << exponent
    halves = number >> (-exponent - 1)
    is_tie = halves << (-exponent - 1) == number
    return halves >> 1 if is_tie and halves & 3 == 1 else (halves + 1) >> 1


def _write_whole(out: BytesWriter, number: int) -> None:
    if number.bit_length() < 3 * _GROUP_DIGITS:
        write_int(out, number)
    else:
        high, low = divmod(number, 10**_GROUP_DIGITS)
        out.write((str(high) + str(low).rjust(_GROUP_DIGITS, "0")).lstrip("0").encode())
