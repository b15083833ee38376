"""Tells whether anything but a list refers to one of its items."""

from sys import getrefcount
from typing import Any, Final

from mypy_extensions import i64


def _references(items: list[Any], position: i64) -> int:
    return getrefcount(items[position])


# Measured, as it depends on the version of Python and on whether this is compiled.
_ONLY_IN_LIST: Final = _references([object()], 0)


def has_other_references(items: list[Any], position: i64) -> bool:
    return _references(items, position) > _ONLY_IN_LIST
