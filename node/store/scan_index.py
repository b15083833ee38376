"""Gives a large collection what a dict lacks: a cursor and a random pick."""

from typing import Final

from librt.random import Random
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.dicts import DICT_ENTRY, drained

_POINTER: Final = 8
_POSITION_BITS: Final = 32
_EDITIONS: Final = 1024


@mypyc_attr(acyclic=True)
class ScanIndex:
    """An array of names. One that leaves is only marked, which saves knowing where each stands,
    and at most half are marked. Names only ever move towards the front, so a scan from the end
    misses none that stays."""

    def __init__(self, names: list[bytes]) -> None:
        self._names = names
        self._gone: dict[bytes, None] = {}
        self._gone_size: i64 = 0
        # Cursors of an earlier edition start again.
        self._edition = 0

    def size(self) -> i64:
        return _POINTER * len(self._names) + self._gone_size

    def add(self, name: bytes) -> None:
        if name in self._gone:
            self._unmark(name)
        else:
            self._names.append(name)

    def remove(self, name: bytes, allowance: i64) -> None:
        """The marked names may take up `allowance` bytes."""
        gone = self._gone
        gone[name] = None
        self._gone_size += DICT_ENTRY + bytes_size(name)
        if 2 * len(gone) > len(self._names) or self._gone_size > allowance:
            self._names = [each for each in self._names if each not in gone]
            self._gone = {}
            self._gone_size = 0

    def confirm(self, name: bytes) -> None:
        """A removal was undone. If the name lost its place, scans under way would miss it."""
        if self._names[-1] == name:
            self._edition = (self._edition + 1) % _EDITIONS

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        """A cursor's low bits say how many names are still to come."""
        names, gone = self._names, self._gone
        # Whoever removes what each first call returns must not get empty answers.
        while names[-1] in gone:
            self._unmark(names.pop())
        stop = len(names)
        if cursor and cursor >> _POSITION_BITS == self._edition:
            stop = min(stop, cursor - (self._edition << _POSITION_BITS))
        start = max(0, stop - count)
        found = [name for name in names[start:stop] if name not in gone]
        return (self._edition << _POSITION_BITS | start if start else 0), found

    def draw(self, random: Random) -> bytes:
        while True:
            name = self._names[random.randrange(len(self._names))]
            if name not in self._gone:
                return name

    def sample(self, random: Random, count: int) -> list[bytes]:
        """`count` different names; there are at least that many."""
        names = self._names
        drawn: list[bytes] = []
        # The first steps of a shuffle, which note the names they displace instead of moving them.
        displaced: dict[int, bytes] = {}
        step = 0
        while len(drawn) < count:
            position = int(random.randrange(step, len(names)))
            name = displaced.get(position, names[position])
            displaced[position] = displaced.get(step, names[step])
            step += 1
            if name not in self._gone:
                drawn.append(name)
        return drawn

    def dismantle(self, count: i64) -> bool:
        del self._names[-count:]
        return drained(self._gone, count) and len(self._names) == 0

    def _unmark(self, name: bytes) -> None:
        del self._gone[name]
        self._gone_size -= DICT_ENTRY + bytes_size(name)
