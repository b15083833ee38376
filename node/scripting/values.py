"""The values that cross between Lua and Python.

Strings, numbers and true cross as they are. Making a Lua table from Python is slow, so a value that
holds tables crosses as a flat list of *items*, from which `lua/items.lua` builds it. There, False
and the code after it stand for any other value. A list's code is its length, and its values
follow. A map's code is `MAP` less its length, and its keys and values follow in turn.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.node.wire.numbers import format_double, format_int

FALSE: Final = -1
NIL: Final = -2
JSON_NULL: Final = -3
MAP: Final = -4

_LARGEST_PLAIN: Final = 2**53


class ScriptError(Exception):
    """To be raised in the script."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class NoRoomError(Exception):
    """There are more items than Lua may hold."""


def add_code(items: list[object], code: i64) -> None:
    items.append(False)
    items.append(code)


def command_of(values: tuple[object, ...], first: i64 = 0) -> list[bytes]:
    """From Lua's strings and numbers. Raises ScriptError for any other value."""
    args: list[bytes] = []
    for index in range(first, len(values)):
        value = values[index]
        if isinstance(value, bytes):
            args.append(value)
        elif isinstance(value, int) and not isinstance(value, bool):
            plain = -_LARGEST_PLAIN <= value <= _LARGEST_PLAIN
            args.append(format_int(value) if plain else format_double(float(value)))
        elif isinstance(value, float):
            args.append(format_double(value))
        else:
            raise ScriptError("ERR Lua redis lib command arguments must be strings or integers")
    return args
