"""Finds the heaviest keys of a stream in bounded memory, by Space-Saving with batched eviction.

A key's estimate is the weight seen since it entered, plus the most that it can have had before.
The lighter half by estimate is dropped whenever the table is full, so a key with more than a
thousandth of all the weight is always in it, however late it becomes heavy.
"""

from typing import Final

_KEPT: Final = 1024


class TopKeys:
    def __init__(self) -> None:
        self._estimates: dict[bytes, float] = {}
        # What each estimate began with, where that is not zero.
        self._errors: dict[bytes, float] = {}
        # No key outside the table has had more weight.
        self._floor = 0.0

    def add(self, key: bytes, weight: float) -> None:
        if key in self._estimates:
            self._estimates[key] += weight
            return
        if len(self._estimates) >= 2 * _KEPT:
            self._drop_lighter_half()
        self._estimates[key] = self._floor + weight
        if self._floor > 0.0:
            self._errors[key] = self._floor

    def heaviest(self, count: int = _KEPT) -> list[tuple[bytes, float]]:
        """With the weight that each has surely had."""
        seen = [(self._errors.get(key, 0.0) - each, key) for key, each in self._estimates.items()]
        return [(key, -weight) for weight, key in sorted(seen)[:count]]

    def _drop_lighter_half(self) -> None:
        floor = self._floor = sorted(self._estimates.values())[_KEPT]
        self._estimates = {key: each for key, each in self._estimates.items() if each > floor}
        self._errors = {key: self._errors[key] for key in self._estimates if key in self._errors}
