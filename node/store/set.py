"""The set type. As in Redis, a small set is in insertion order, or sorted if all integers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from librt.strings import BytesWriter, read_i32_le, write_i32_le
from mypy_extensions import i32, i64, mypyc_attr

from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Config, Setting
from slotwise.node.store import events, packing
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.collection import ORDERED_LIMIT, PACKED_HEADER, Collection
from slotwise.node.store.dicts import DICT_ENTRY, Dict, free_entries, reordered, resized
from slotwise.node.store.value import PREFETCHED_MEMBERS
from slotwise.node.wire.numbers import parse_int

INTEGER_ENTRIES: Final = Setting(
    "set-max-intset-entries",
    Integer(),
    "512",
    "Up to this many integers, a set reports the intset encoding and is scanned in one call.",
)
COMPACT_ENTRIES: Final = Setting(
    "set-max-listpack-entries",
    Integer(),
    "128",
    "Up to this many members, a set reports the listpack encoding and is scanned in one call.",
)
COMPACT_WIDTH: Final = Setting(
    "set-max-listpack-value",
    Integer(),
    "64",
    "The longest member of a set that reports the listpack encoding.",
)

_OVERHEAD: Final = 320


@mypyc_attr(acyclic=True)
class Set(Collection):
    def __init__(self, members: Iterable[bytes]) -> None:
        super().__init__(_OVERHEAD)
        # Read it freely, in no particular order; change it only through the methods below.
        self.members: Dict[bytes, None] = dict.fromkeys(members)
        # Whether it has only ever held integers and, once it has not, how many it held at most.
        self._integers = True
        self._integer_peak: i64 = 0
        self._is_sorted = False
        widest: i64 = 0
        for name in self.members:
            self.size += DICT_ENTRY + bytes_size(name)
            widest = max(widest, len(name))
            self._integers = self._integers and parse_int(name) is not None
        self.set_peaks(len(self.members), widest)

    def type_name(self) -> bytes:
        return b"set"

    def event_class(self) -> i64:
        return events.SET

    def removal_command(self) -> bytes:
        return b"SREM"

    def is_compact(self, config: Config) -> bool:
        return self.encoding(config) != b"hashtable"

    def encoding(self, config: Config) -> bytes:
        if self._integers and self.peak() <= config[INTEGER_ENTRIES]:
            return b"intset"
        fits = self.peak() <= config[COMPACT_ENTRIES] and self.widest() <= config[COMPACT_WIDTH]
        if fits and self._integer_peak <= max(config[INTEGER_ENTRIES], config[COMPACT_ENTRIES]):
            return b"listpack"
        return b"hashtable"

    def length(self) -> i64:
        return len(self.members)

    def prefetch(self, step: i64, member: bytes) -> i64:
        total: i64 = len(self.members)
        if step == 1 and member in self.members:
            total += 1
        elif step == 2 and len(member) == 0 and total <= PREFETCHED_MEMBERS:
            for name in self.members:
                total += len(name)
        return total

    def has(self, name: bytes) -> bool:
        return name in self.members

    def names(self) -> list[bytes]:
        self._sort_integers()
        return list(self.members)

    def copy(self) -> Set:
        clone = Set(self.members)
        clone._set_integers(self._integers, self._integer_peak)
        self.copy_metadata_to(clone)
        return clone

    def pack_into(self, out: BytesWriter) -> bool:
        if not super().pack_into(out):
            return False
        write_i32_le(out, i32(-1) if self._integers else i32(self._integer_peak))
        packing.pack_into(out, list(self.members))
        return True

    def free_some(self, count: i64) -> bool:
        return super().free_some(count) and free_entries(self.members, count)

    def add(self, name: bytes) -> bool:
        """Says whether the member is new. An old one keeps its deadline."""
        if name in self.members:
            return False
        if self._integers and parse_int(name) is None:
            self._sort_integers()
            self._set_integers(False, self.peak())
            self.set_peaks(len(self.members), self.widest())
        self.members[name] = None
        self.members = resized(self.members)
        self._is_sorted = False
        self.grow(DICT_ENTRY + bytes_size(name))
        self.member_added(name)
        if self.recording():
            self.on_undo(self.remove, name)
        return True

    def remove(self, name: bytes) -> bool:
        if name not in self.members:
            return False
        self.member_removed(name)
        if self.recording():
            if not self._integers and len(self.members) <= ORDERED_LIMIT:
                self.on_undo(self._reorder, self.names())
            self.on_undo(self.add, name)
        del self.members[name]
        self.members = resized(self.members)
        self.grow(-DICT_ENTRY - bytes_size(name))
        return True

    def _sort_integers(self) -> None:
        if self._integers and not self._is_sorted and len(self.members) <= ORDERED_LIMIT:
            self._reorder(sorted(self.members, key=int))
            self._is_sorted = True

    def _set_integers(self, integers: bool, peak: i64) -> None:
        if self.recording():
            self.on_undo(self._set_integers, self._integers, self._integer_peak)
        self._integers = integers
        self._integer_peak = peak

    def _reorder(self, names: list[bytes]) -> None:
        self.members = reordered(self.members, names)


def unpack_set(data: bytes, start: i64) -> Set:
    integer_peak = i64(read_i32_le(data, start + PACKED_HEADER))
    members = Set(packing.unpack(data, start + PACKED_HEADER + 4, data[start], []))
    members._set_integers(integer_peak < 0, max(integer_peak, i64(0)))
    members.unpack_peaks(data, start)
    return members
