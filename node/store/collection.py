"""The base of hashes, sets and sorted sets: member expiry, scanning and random sampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from librt.random import Random
from librt.strings import BytesWriter, read_u16_le, write_u16_le
from mypy_extensions import i32, i64, mypyc_attr, u8, u16

from slotwise.node.store.deadlines import Deadlines
from slotwise.node.store.packing import MOST_IN_RECORD
from slotwise.node.store.scan_index import ScanIndex
from slotwise.node.store.value import Value

if TYPE_CHECKING:
    from slotwise.node.config.settings import Config
    from slotwise.node.store.database import Database

# Up to this length, members keep Redis's order even where that takes a pass over them all.
ORDERED_LIMIT: Final = 1024
# What `Collection.pack_into` writes: the length in one byte, and each peak in two.
PACKED_HEADER: Final = 5
_HIGHEST_PACKED_PEAK: Final = 0xFFFF
# Up to this length, listing every member is quick enough to do without a scan index.
_FEW: Final = 32
_HIGHEST_PEAK: Final = 2**31 - 1
_DEADLINES_OVERHEAD: Final = 352
# Includes the name, which is usually a second copy of the member.
_DEADLINE_ENTRY: Final = 200
_MEMBERS_PER_EFFECT: Final = 1024


@mypyc_attr(acyclic=True)
class Collection(Value):
    """A subclass stores the members. It calls `member_added` after adding one. On removing one it
    calls `member_removed`, before it records the undo step that adds it again."""

    def __init__(self, size: i64) -> None:
        super().__init__(size)
        # The most members and the longest item so far. Redis's encodings never shrink back.
        self._peak: i32 = 0
        self._widest: i32 = 0
        # Read it freely; change it only through `set_deadline`.
        self.deadlines: Deadlines[bytes] | None = None
        self._scan_index: ScanIndex | None = None

    def has(self, name: bytes) -> bool:
        raise NotImplementedError

    def names(self) -> list[bytes]:
        """A new list of all members, in Redis's order if the collection is compact."""
        raise NotImplementedError

    def payload(self, name: bytes) -> bytes | float:
        """A field's value or a member's score."""
        raise NotImplementedError

    def payloads(self, names: list[bytes]) -> Sequence[bytes | float]:
        """`names` are in the order that `scan` gives."""
        return [self.payload(name) for name in names]

    def remove(self, name: bytes) -> bool:
        raise NotImplementedError

    def removal_command(self) -> bytes:
        """HDEL, SREM or ZREM."""
        raise NotImplementedError

    def is_compact(self, config: Config) -> bool:
        """Whether Redis would hold it as a listpack or an intset."""
        raise NotImplementedError

    def is_small(self) -> bool:
        """Whether it is too small to keep a scan index."""
        return self.length() <= _FEW

    def event(self, verb: bytes) -> bytes:
        """The name of a keyspace event about members, such as hexpire or zpersist."""
        return self.removal_command()[:1].lower() + verb

    def member_added(self, name: bytes) -> None:
        self.raise_peaks(self.length(), len(name))
        scan_index = self._scan_index
        if scan_index is not None:
            before = scan_index.size()
            scan_index.add(name)
            self.grow(scan_index.size() - before)

    def member_removed(self, name: bytes) -> None:
        if self.deadlines is not None:
            self.set_deadline(name, 0)
        scan_index = self._scan_index
        if scan_index is not None:
            before = scan_index.size()
            scan_index.remove(name, self.size - before)
            self.grow(scan_index.size() - before)
            if self.recording():
                self.on_undo(scan_index.removal_undone, name)

    def peak(self) -> i64:
        return i64(self._peak)

    def widest(self) -> i64:
        return i64(self._widest)

    def raise_peaks(self, length: i64, width: i64) -> None:
        if length > self.peak() or width > self.widest():
            self.set_peaks(max(length, self.peak()), max(width, self.widest()))

    def set_peaks(self, peak: i64, widest: i64) -> None:
        if self.recording():
            self.on_undo(self.set_peaks, self.peak(), self.widest())
        self._peak = i32(min(peak, i64(_HIGHEST_PEAK)))
        self._widest = i32(min(widest, i64(_HIGHEST_PEAK)))

    def deadline(self, name: bytes) -> i64:
        """When the member expires, or 0."""
        return i64(0) if self.deadlines is None else self.deadlines.get(name)

    def set_deadline(self, name: bytes, when: i64) -> None:
        """`name` must be a member. Call `db.edited` afterwards, which schedules the expiry."""
        old = self.deadline(name)
        if when == old:
            return
        if self.recording():
            self.on_undo(self.set_deadline, name, old)
        if self.deadlines is None:
            self.deadlines = Deadlines()
            self.grow(_DEADLINES_OVERHEAD)
        self.deadlines.set(name, when)
        if when == 0 or old == 0:
            self.grow(_DEADLINE_ENTRY if when else -_DEADLINE_ENTRY)
        if self.deadlines.soonest == 0:
            self.deadlines = None
            self.grow(-_DEADLINES_OVERHEAD)

    def next_member_expiry(self) -> i64:
        return i64(0) if self.deadlines is None else self.deadlines.soonest

    def expire_members(self, db: Database, key: bytes, limit: i64) -> None:
        space = db.space
        effect: list[bytes] = []
        expired: list[bytes] = []
        while limit > 0 and self.deadlines is not None and self.deadlines.is_due(space.now):
            if len(effect) == 0 or len(effect) > _MEMBERS_PER_EFFECT:
                effect = [self.removal_command(), key]
                space.effect_buffer.add(db.index, effect)
            effect.append(self.deadlines.first())
            expired.append(effect[-1])
            self.remove(effect[-1])
            space.expired_members += 1
            limit -= 1
        db.members_expired(key, self, self.event(b"expired"), expired)

    def copy_metadata_to(self, clone: Collection) -> None:
        """Give a copy, which has the members already, their deadlines and the same encoding."""
        clone.set_peaks(self.peak(), self.widest())
        if self.deadlines is not None:
            clone.deadlines = self.deadlines.copy()
            clone.grow(_DEADLINES_OVERHEAD + _DEADLINE_ENTRY * len(self.deadlines.times))

    def pack_into(self, out: BytesWriter) -> bool:
        """A subclass writes its members once this says True."""
        if self.deadlines is not None or self._scan_index is not None:
            return False
        if self.length() > MOST_IN_RECORD or max(self.peak(), self.widest()) > _HIGHEST_PACKED_PEAK:
            return False
        out.append(u8(self.length()))
        write_u16_le(out, u16(self.peak()))
        write_u16_le(out, u16(self.widest()))
        return True

    def unpack_peaks(self, data: bytes, start: i64) -> None:
        self.set_peaks(i64(read_u16_le(data, start + 1)), i64(read_u16_le(data, start + 3)))

    def free_some(self, count: i64) -> bool:
        """A subclass frees its members once this says True."""
        if self._scan_index is not None and not self._scan_index.free_some(count):
            return False
        return self.deadlines is None or self.deadlines.free_some(count)

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        """The next cursor, which is 0 at the end, and about `count` members."""
        if self.length() <= _FEW or (cursor == 0 and self.length() <= count):
            return 0, self.names()
        scan_index = self.scan_index()
        before = scan_index.size()
        found = scan_index.scan(cursor, count)
        self.grow(scan_index.size() - before)
        return found

    def sample(self, random: Random, count: int) -> list[bytes]:
        """`count` different members, or all if there are no more than that."""
        return self.names() if count >= self.length() else self.scan_index().sample(random, count)

    def scan_index(self) -> ScanIndex:
        """Built when first needed. It is good until the collection next changes."""
        if self._scan_index is None:
            if self.is_small():
                return ScanIndex(self.names())
            self._scan_index = ScanIndex(self.names())
            self.grow(self._scan_index.size())
        return self._scan_index
