"""Parses command arguments, with Redis's error messages for bad ones."""

import re
from typing import Final

from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, fits_int64, parse_double, parse_int

NOT_AN_INTEGER: Final = "ERR value is not an integer or out of range"
NOT_A_FLOAT: Final = "ERR value is not a valid float"

_CURSOR: Final = re.compile(rb"\s*+\+?0*(\d{1,20})")


def syntax_error() -> CommandError:
    return CommandError("ERR syntax error")


def as_int(arg: bytes, error: str = NOT_AN_INTEGER) -> int:
    number = parse_int(arg)
    if number is None:
        raise CommandError(error)
    return number


def as_int_between(arg: bytes, lowest: int, highest: int, error: str = "") -> int:
    """`error`, if given, is for anything wrong with the argument."""
    number = as_int(arg, error or NOT_AN_INTEGER)
    if not lowest <= number <= highest:
        raise CommandError(
            error or f"ERR value is out of range, value must between {lowest} and {highest}"
        )
    return number


def as_count(arg: bytes, error: str = "ERR value is out of range, must be positive") -> int:
    """Zero or more."""
    if (number := as_int(arg, error)) < 0:
        raise CommandError(error)
    return number


def as_double(arg: bytes, error: str = NOT_A_FLOAT) -> float:
    number = parse_double(arg)
    if number is None:
        raise CommandError(error)
    return number


def checked_sum(first: int, second: int) -> int:
    total = first + second
    if not fits_int64(total):
        raise CommandError("ERR increment or decrement would overflow")
    return total


def as_block_deadline(arg: bytes, now: int) -> int:
    """A blocking command's timeout in seconds as a time in milliseconds; 0 waits for ever."""
    seconds = as_double(arg, "ERR timeout is not a float or out of range")
    if seconds * 1000.0 > float(INT64_MAX - now):
        raise CommandError("ERR timeout is out of range")
    if seconds <= -0.001:
        raise CommandError("ERR timeout is negative")
    return now + max(1, int(seconds * 1000.0 + 0.999)) if seconds > 0.0 else 0


def as_cursor(arg: bytes) -> int:
    cursor = parse_int(arg)
    if cursor is not None and cursor >= 0:
        return cursor
    match = _CURSOR.fullmatch(arg)
    if match is None or int(match.group(1)) >= 2**64:
        raise CommandError("ERR invalid cursor")
    return int(match.group(1))


class ScanOptions:
    """What follows the cursor in the SCAN family. `extra` is "type", "novalues" or ""."""

    def __init__(self, args: list[bytes], position: int, extra: str) -> None:
        self.count = 10
        self.pattern: bytes | None = None
        self.type_name: bytes | None = None
        self.with_values = True
        while position < len(args):
            option = args[position].lower()
            position += 1
            if option == b"novalues":
                if extra != "novalues":
                    raise CommandError("ERR NOVALUES option can only be used in HSCAN")
                self.with_values = False
                continue
            if position == len(args):
                raise syntax_error()
            if option == b"count":
                self.count = as_int(args[position])
                if self.count < 1:
                    raise syntax_error()
            elif option == b"match":
                self.pattern = args[position]
            elif option == b"type" and extra == "type":
                self.type_name = args[position].lower()
            else:
                raise syntax_error()
            position += 1

    def matches(self, name: bytes) -> bool:
        return self.pattern is None or glob_matches(self.pattern, name)
