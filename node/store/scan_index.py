"""An index that gives a large collection what a dict lacks: scan cursors and random picks."""

from typing import Final

from librt.random import Random
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.dicts import DICT_ENTRY, free_entries

_POINTER: Final = 8
_POSITION_BITS: Final = 32
_GENERATIONS: Final = 1024


@mypyc_attr(acyclic=True)
class ScanIndex:
    """An array of member names. A removed name only gets a tombstone, so its position need not be
    known, and at most half are tombstones. Names only move towards the front, so a scan from the
    end misses no member that stays."""

    def __init__(self, names: list[bytes]) -> None:
        self._names = names
        self._tombstones: dict[bytes, None] = {}
        self._tombstone_bytes: i64 = 0
        # A cursor of an earlier generation restarts its scan.
        self._generation = 0

    def size(self) -> i64:
        return _POINTER * len(self._names) + self._tombstone_bytes

    def add(self, name: bytes) -> None:
        if name in self._tombstones:
            self._drop_tombstone(name)
        else:
            self._names.append(name)

    def remove(self, name: bytes, allowance: i64) -> None:
        """Compacts the array if its tombstones take more than `allowance` bytes."""
        tombstones = self._tombstones
        tombstones[name] = None
        self._tombstone_bytes += DICT_ENTRY + bytes_size(name)
        if 2 * len(tombstones) > len(self._names) or self._tombstone_bytes > allowance:
            self._names = [each for each in self._names if each not in tombstones]
            self._tombstones = {}
            self._tombstone_bytes = 0

    def removal_undone(self, name: bytes) -> None:
        """If the restored name lost its position, running scans would miss it, so they restart."""
        if self._names[-1] == name:
            self._generation = (self._generation + 1) % _GENERATIONS

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        """A cursor's low bits say how many names are still to come."""
        names, tombstones = self._names, self._tombstones
        # A client that deletes each batch and scans from 0 again must not get empty batches.
        while names[-1] in tombstones:
            self._drop_tombstone(names.pop())
        stop = len(names)
        if cursor and cursor >> _POSITION_BITS == self._generation:
            stop = min(stop, cursor - (self._generation << _POSITION_BITS))
        start = max(0, stop - count)
        found = [name for name in names[start:stop] if name not in tombstones]
        return (self._generation << _POSITION_BITS | start if start else 0), found

    def draw(self, random: Random) -> bytes:
        while True:
            name = self._names[random.randrange(len(self._names))]
            if name not in self._tombstones:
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
            if name not in self._tombstones:
                drawn.append(name)
        return drawn

    def free_some(self, count: i64) -> bool:
        del self._names[-count:]
        return free_entries(self._tombstones, count) and len(self._names) == 0

    def _drop_tombstone(self, name: bytes) -> None:
        del self._tombstones[name]
        self._tombstone_bytes -= DICT_ENTRY + bytes_size(name)
