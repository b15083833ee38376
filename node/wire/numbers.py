"""Parses and formats numbers exactly as Redis does."""

import math
import re
from collections.abc import Callable
from typing import Final

import msgspec
from librt.strings import BytesWriter
from mypy_extensions import i64, u8

INT64_MAX: Final = 9223372036854775807
INT64_MIN: Final = -9223372036854775808

_MINUS: Final = 0x2D
_POINT: Final = 0x2E
_ZERO: Final = 0x30
_SAFE_DIGITS: Final = 18
_SAFE_MAGNITUDE: Final = 1_000_000_000_000_000_000
_LARGEST_EXACT_DOUBLE: Final = 1 << 53
_LARGEST_PLAIN_DOUBLE: Final = 4611686018427387904.0
_DECIMAL: Final = re.compile(rb"[+-]?(\d++\.?\d*+|\.\d+)(?:[eE][+-]?\d+)?")
_HEXADECIMAL: Final = re.compile(rb"(?i)[+-]?0x([\da-f]++\.?[\da-f]*+|\.[\da-f]+)(?:p[+-]?\d+)?")
_INFINITY: Final = re.compile(rb"(?i)[+-]?inf(?:inity)?")

# It finds the same digits as `repr`, in a tenth of the time.
_shortest: Final[Callable[[float], bytes]] = msgspec.json.Encoder().encode


def fits_int64(number: int) -> bool:
    # Compiled code must make an object of a number to compare it with a bound past 62 bits.
    return -_SAFE_MAGNITUDE < number < _SAFE_MAGNITUDE or INT64_MIN <= number <= INT64_MAX


def parse_int(text: bytes) -> int | None:
    """A 64-bit integer in its one canonical spelling: no plus sign, space or leading zero."""
    length: i64 = len(text)
    if length == 0 or length > 20:
        return None
    start: i64 = 1 if text[0] == _MINUS else 0
    if start == length or (text[start] == _ZERO and length > 1):
        return None
    magnitude: i64 = 0
    position = start
    while position < length:
        digit = i64(text[position]) - _ZERO
        if digit < 0 or digit > 9:
            return None
        if position - start < _SAFE_DIGITS:
            magnitude = magnitude * 10 + digit
        position += 1
    if length - start <= _SAFE_DIGITS:
        return int(-magnitude if start else magnitude)
    number = int(text)
    return number if fits_int64(number) else None


def parse_double(text: bytes) -> float | None:
    """What C's strtod accepts whole, except NaN, leading space, overflow and underflow to zero."""
    digits, scale = plain_decimal(text)
    if scale > 0 and digits <= _LARGEST_EXACT_DOUBLE:
        # Both are exact as doubles, so their quotient is rounded correctly.
        magnitude = float(digits) / float(scale)
        return -magnitude if text[0] == _MINUS else magnitude
    if scale > 0:
        return float(text)
    if text == b"+inf" or text == b"-inf":
        return -math.inf if text[0] == _MINUS else math.inf
    if match := _DECIMAL.fullmatch(text):
        number = float(text)
    elif match := _HEXADECIMAL.fullmatch(text):
        try:
            number = float.fromhex(text.decode())
        except OverflowError:
            return None
    else:
        return float(text) if _INFINITY.fullmatch(text) else None
    if math.isinf(number) or (number == 0.0 and match.group(1).strip(b"0.")):
        return None
    return number


def plain_decimal(text: bytes) -> tuple[i64, i64]:
    """Most numbers are up to 18 digits, with at most one point and a minus. This gives their
    magnitude as a whole number and the power of ten to divide it by, or 0 and 0 for other text."""
    length: i64 = len(text)
    position: i64 = 1 if length > 0 and text[0] == _MINUS else 0
    digits: i64 = 0
    count: i64 = 0
    scale: i64 = 0
    while position < length:
        byte: i64 = text[position]
        position += 1
        if _ZERO <= byte <= _ZERO + 9 and count < _SAFE_DIGITS:
            digits = digits * 10 + byte - _ZERO
            scale *= 10
            count += 1
        elif byte == _POINT and scale == 0:
            scale = 1
        else:
            return 0, 0
    if count == 0:
        return 0, 0
    return digits, max(scale, i64(1))


def write_int(out: BytesWriter, number: int) -> None:
    if not -_SAFE_MAGNITUDE < number < _SAFE_MAGNITUDE:
        out.write(str(number).encode())
    elif number < 0:
        out.append(_MINUS)
        _write_digits(out, -number)
    else:
        _write_digits(out, number)


def _write_digits(out: BytesWriter, number: i64) -> None:
    if number >= 100:
        _write_digits(out, number // 100)
    if number >= 10:
        out.append(u8(_ZERO + number // 10 % 10))
    out.append(u8(_ZERO + number % 10))


def format_int(number: int) -> bytes:
    out = BytesWriter()
    write_int(out, number)
    return out.getvalue()


def format_double(number: float) -> bytes:
    """The shortest digits that read back as `number`, laid out as Redis lays them out."""
    if number == 0.0:
        return b"-0" if math.copysign(1.0, number) < 0 else b"0"
    size = abs(number)
    if size <= _LARGEST_PLAIN_DOUBLE and number == float(int(number)):
        return format_int(int(number))
    if 0.001 <= size < 1e15:
        plain = _shortest(number)
        if size < 10000.0 or _POINT in plain[-7:]:
            return plain
    text = repr(number)
    if math.isinf(number) or math.isnan(number):
        return text.encode()
    sign = "-" if number < 0 else ""
    mantissa, _, power = text.lstrip("-").partition("e")
    whole, _, fraction = mantissa.partition(".")
    padded = (whole + fraction).lstrip("0")
    digits = padded.rstrip("0")
    scale = int(power or "0") - len(fraction) + len(padded) - len(digits)
    return (sign + _lay_out(digits, scale)).encode()


def _lay_out(digits: str, scale: int) -> str:
    """Spell `digits` times ten to the `scale`."""
    exponent = scale + len(digits) - 1
    if 0 <= scale < 8:
        return digits + "0" * scale
    if scale < 0 and (scale > -7 or abs(exponent) < 4):
        if exponent < 0:
            return "0." + "0" * (-exponent - 1) + digits
        return digits[:scale] + "." + digits[scale:]
    mantissa = digits[0] + "." + digits[1:] if len(digits) > 1 else digits
    return f"{mantissa}e{exponent:+d}"
