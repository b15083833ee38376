"""Moments, which are Unix microseconds, and durations, as users write them."""

import re
import time
from datetime import UTC, datetime, timedelta

from slotwise.primaries import TransferError

SECOND = 1_000_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def now() -> int:
    return time.time_ns() // 1000


def show(moment: int) -> str:
    """In local time, and exact, so that it can be given to --until."""
    return (_EPOCH + moment * _MICROSECOND).astimezone().isoformat(timespec="microseconds")


def parse_moment(text: str) -> int:
    try:
        given = datetime.fromisoformat(text)
        readings = {
            (given.replace(fold=n).astimezone(UTC) - _EPOCH) // _MICROSECOND for n in (0, 1)
        }
    except (ValueError, OverflowError):
        raise TransferError(f"{text!r} is no ISO 8601 time, such as 2027-01-31T14:05:00") from None
    if len(readings) > 1:
        raise TransferError(f"the clocks change around {text}; add its zone, such as +01:00")
    return readings.pop()


def parse_duration(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8})([smhdw])", text)):
        raise TransferError(f"{text!r} is no duration, such as 90m, 36h or 7d")
    return int(match[1]) * _UNITS[match[2]] * SECOND
