"""The keys of one hash slot in one database."""

from typing import Final

from librt.strings import BytesWriter
from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.node.store.records import Records

NEVER: Final = 9223372036854775807


@mypyc_attr(acyclic=True)
class Slot(Records):
    """Positions have no holes, so a random key is one pick, and a scan from the end misses no
    key that stays."""

    def __init__(self, number: i64, scratch: BytesWriter) -> None:
        super().__init__(scratch)
        self.expiring: i64 = 0
        # The keys past its end do not expire.
        self._deadlines = vec[i64]()
        # No deadline here is earlier than this.
        self.earliest: i64 = NEVER
        # For each running snapshot, a byte for each of the first keys: 1 if it is not saved yet.
        self.unsaved: list[bytearray] | None = None
        self.number = number
        # Where this slot stands in its table's list of occupied slots.
        self.rank: i64 = 0

    def deadline(self, position: i64) -> i64:
        """Unix milliseconds, or 0 for a key that does not expire."""
        return self._deadlines[position] if position < len(self._deadlines) else i64(0)

    def set_deadline(self, position: i64, deadline: i64) -> None:
        while deadline != 0 and position >= len(self._deadlines):
            self._deadlines = append(self._deadlines, 0)
        if position < len(self._deadlines):
            self._deadlines[position] = deadline

    def remove(self, position: i64) -> None:
        last = self.count - 1
        self.set_deadline(position, self.deadline(last))
        if len(self._deadlines) > last:
            self._deadlines = pop(self._deadlines)[0]
        if self.unsaved is not None:
            for marks in self.unsaved:
                mark = marks.pop() if len(marks) > last else 0
                if position < len(marks):
                    marks[position] = mark
        super().remove(position)

    def move_last_to(self, position: i64) -> None:
        last = self.count - 1
        if position >= last:
            return
        super().move_last_to(position)
        deadline = self.deadline(position)
        self.set_deadline(position, self.deadline(last))
        self.set_deadline(last, deadline)
        for marks in self.unsaved or []:
            if position < len(marks) and marks[position]:
                marks.extend(bytes(last + 1 - len(marks)))
                marks[position], marks[last] = 0, 1

    def _set_room(self, room: i64) -> None:
        super()._set_room(room)
        if len(self._deadlines) > 0:
            self._deadlines = extend(vec[i64](capacity=room), self._deadlines)
