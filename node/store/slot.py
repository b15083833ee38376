"""The keys of one hash slot in one database."""

from typing import Final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64, mypyc_attr

from slotwise.node.store.key_index import KeyIndex
from slotwise.node.store.value import Stored

NEVER: Final = 9223372036854775807


@mypyc_attr(acyclic=True)
class Slot(KeyIndex):
    """The arrays have no holes, so a random key is one pick, and a scan from the end misses no
    key that stays."""

    def __init__(self, number: i64) -> None:
        super().__init__()
        self.values: list[Stored] = []
        self.expiring: i64 = 0
        # Each key's LRU or LFU stamp; see KeyUsage.
        self.stamps = vec[i32]()
        # May be shorter than `keys`: the keys past its end do not expire.
        self._deadlines = vec[i64]()
        # No deadline here is earlier than this.
        self.earliest: i64 = NEVER
        # For each running snapshot, a byte for each of the first keys: 1 if it is not saved yet.
        self.unsaved: list[bytearray] | None = None
        self.number = number
        # Where this slot stands in its table's list of occupied slots.
        self.rank: i64 = 0

    def prefetch_index(self, code: i64) -> i64:
        """Read the first memory that a lookup of this hash will. See `Prefetcher`."""
        cell = self._cells[code & (len(self._cells) - 1)]
        return cell ^ len(self.keys) ^ len(self.values)

    def deadline(self, position: i64) -> i64:
        """Unix milliseconds, or 0 for a key that does not expire."""
        return self._deadlines[position] if position < len(self._deadlines) else i64(0)

    def set_deadline(self, position: i64, deadline: i64) -> None:
        while deadline != 0 and position >= len(self._deadlines):
            self._deadlines = append(self._deadlines, 0)
        if position < len(self._deadlines):
            self._deadlines[position] = deadline

    def add(self, key: bytes, value: Stored, stamp: i32) -> i64:
        position = self._add_key(key)
        self.values.append(value)
        self.stamps = append(self.stamps, stamp)
        return position

    def remove(self, position: i64) -> None:
        has_shrunk = self._remove_key(position)
        last: i64 = len(self.keys)
        if position < last:
            self.values[position] = self.values[last]
            self.set_deadline(position, self.deadline(last))
            self.stamps[position] = self.stamps[last]
        self.values.pop()
        if len(self._deadlines) > last:
            self._deadlines = pop(self._deadlines)[0]
        self.stamps = pop(self.stamps)[0]
        if self.unsaved is not None:
            for marks in self.unsaved:
                mark = marks.pop() if len(marks) > last else 0
                if position < len(marks):
                    marks[position] = mark
        if has_shrunk:
            self._deadlines = self._deadlines[:]
            self.stamps = self.stamps[:]

    def move_last_to(self, position: i64) -> None:
        """Swap the last key with the one at `position`, which undoes the reordering by `remove`."""
        last: i64 = len(self.keys) - 1
        if position >= last:
            return
        earlier, later = self._cell_of(position), self._cell_of(last)
        self._cells[earlier] += last - position
        self._cells[later] += position - last
        keys, values = self.keys, self.values
        keys[position], keys[last] = keys[last], keys[position]
        values[position], values[last] = values[last], values[position]
        self.stamps[position], self.stamps[last] = self.stamps[last], self.stamps[position]
        deadline = self.deadline(position)
        self.set_deadline(position, self.deadline(last))
        self.set_deadline(last, deadline)
        for marks in self.unsaved or []:
            if position < len(marks) and marks[position]:
                marks.extend(bytes(last + 1 - len(marks)))
                marks[position], marks[last] = 0, 1
