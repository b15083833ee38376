"""The hash type. Fields keep the order in which they were added."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from slotwise.node.config.kinds import Integer, Memory
from slotwise.node.config.settings import Config, Setting
from slotwise.node.store import events, packing
from slotwise.node.store.accounting import bytes_size
from slotwise.node.store.collection import ORDERED_LIMIT, PACKED_HEADER, Collection
from slotwise.node.store.dicts import DICT_ENTRY, Dict, free_entries, reordered, resized
from slotwise.node.store.field_names import FieldNames, names_for

COMPACT_ENTRIES: Final = Setting(
    "hash-max-listpack-entries",
    Integer(),
    "512",
    "Up to this many fields, a hash reports the listpack encoding and is scanned in one call.",
    aliases=("hash-max-ziplist-entries",),
)
COMPACT_WIDTH: Final = Setting(
    "hash-max-listpack-value",
    Memory(),
    "64",
    "The longest field or value of a hash that reports the listpack encoding.",
    aliases=("hash-max-ziplist-value",),
)

_OVERHEAD: Final = 80
_DICT_OVERHEAD: Final = 160
# Up to these limits, a pass over the packed bytes costs less than the rest of a command does.
PACKED_FIELDS: Final = 128
_PACKED_BYTES: Final = 4096
_NO_NAMES: Final = FieldNames(b"", 0, False)


@mypyc_attr(acyclic=True)
class Hash(Collection):
    """A small one keeps its names and its values packed, and is read and changed in that form.
    One that has outgrown that is a dict from then on, and has no packed names."""

    def __init__(self, fields: dict[bytes, bytes]) -> None:
        """Takes `fields` over."""
        super().__init__(_OVERHEAD + _NO_NAMES.size())
        self._names = _NO_NAMES
        self._content: Dict[bytes, bytes] | bytes = b""
        if len(fields) > 0:
            self.fill(fields)

    def fill(self, fields: dict[bytes, bytes]) -> None:
        """Give an empty hash that no key holds its fields, which costs less than a `put` each."""
        names, values = list(fields), list(fields.values())
        total: i64 = 0
        widest: i64 = 0
        for index in range(len(names)):
            total += len(names[index]) + len(values[index]) + 2
            widest = max(widest, i64(max(len(names[index]), len(values[index]))))
        fits = len(names) <= PACKED_FIELDS and total <= _PACKED_BYTES
        self._names = names_for(packing.pack(names), len(names)) if fits else _NO_NAMES
        self._content = packing.pack(values) if fits else fields
        self.size = _OVERHEAD + _footprint(self._names, self._content)
        self.set_peaks(len(names), widest)

    def type_name(self) -> bytes:
        return b"hash"

    def event_class(self) -> i64:
        return events.HASH

    def removal_command(self) -> bytes:
        return b"HDEL"

    def is_compact(self, config: Config) -> bool:
        entries, width = int(self.peak()), int(self.widest())
        return entries <= config[COMPACT_ENTRIES] and width <= config[COMPACT_WIDTH]

    def encoding(self, config: Config) -> bytes:
        if not self.is_compact(config):
            return b"hashtable"
        return b"listpackex" if self._names.had_deadline else b"listpack"

    def length(self) -> i64:
        content = self._content
        return self._names.count() if isinstance(content, bytes) else i64(len(content))

    def prefetch(self, step: i64, member: bytes) -> i64:
        content = self._content
        if isinstance(content, bytes):
            return content[-1] if step == 0 and len(content) > 0 else 0
        if step == 0:
            return len(content)
        return len(content.get(member) or b"") if step == 1 else 0

    def get(self, field: bytes) -> bytes | None:
        content = self._content
        if not isinstance(content, bytes):
            return content.get(field)
        index = packing.find(self._names.packed, field)
        return None if index < 0 else packing.item_at(content, packing.offset_of(content, index))

    def has(self, name: bytes) -> bool:
        return self.get(name) is not None

    def payload(self, name: bytes) -> bytes:
        value = self.get(name)
        assert value is not None
        return value

    def payloads(self, names: list[bytes]) -> Sequence[bytes | float]:
        if isinstance(self._content, bytes) and len(names) == self.length():
            return self.values()
        return super().payloads(names)

    def names(self) -> list[bytes]:
        content = self._content
        return self._names.listed() if isinstance(content, bytes) else list(content)

    def values(self) -> list[bytes]:
        """A new list, in the order of `names`."""
        content = self._content
        if isinstance(content, bytes):
            return packing.unpack(content, 0, self._names.count(), [])
        return list(content.values())

    def fields(self) -> Dict[bytes, bytes] | None:
        """Only to be read. None while they are packed."""
        return None if isinstance(self._content, bytes) else self._content

    def is_small(self) -> bool:
        return isinstance(self._content, bytes) or super().is_small()

    def copy(self) -> Hash:
        clone, content = Hash({}), self._content
        clone._set_content(self._names, content if isinstance(content, bytes) else content.copy())
        self.copy_metadata_to(clone)
        return clone

    def pack_into(self, out: BytesWriter) -> bool:
        content = self._content
        if not isinstance(content, bytes) or self._names.had_deadline or not super().pack_into(out):
            return False
        out.write(self._names.packed)
        out.write(content)
        return True

    def free_some(self, count: i64) -> bool:
        content = self._content
        return super().free_some(count) and (
            isinstance(content, bytes) or free_entries(content, count)
        )

    def put(self, field: bytes, value: bytes) -> bool:
        """Says whether the field is new. An old one keeps its deadline."""
        content = self._content
        if isinstance(content, bytes):
            is_new = self._put_packed(content, field, value)
        else:
            is_new = self._put_in_dict(content, field, value)
        self.raise_peaks(0, len(value))
        if is_new:
            self.member_added(field)
            if self.recording():
                self.on_undo(self.remove, field)
        return is_new

    def remove(self, name: bytes) -> bool:
        value, content = self.get(name), self._content
        if value is None:
            return False
        self.member_removed(name)
        if isinstance(content, bytes):
            index = packing.find(self._names.packed, name)
            self._set_content(
                self._names.replaced(index, None), packing.replaced(content, index, None)
            )
        else:
            if self.recording() and len(content) <= ORDERED_LIMIT:
                self.on_undo(self._reorder, self.names())
            del content[name]
            self._content = resized(content)
            self.grow(-_entry_size(name, value))
        if self.recording():
            self.on_undo(self.put, name, value)
        return True

    def set_deadline(self, name: bytes, when: i64) -> None:
        if when:
            self.expect_deadlines()
        super().set_deadline(name, when)

    def expect_deadlines(self) -> None:
        names = self._names
        if not names.had_deadline:
            self._set_names(FieldNames(names.packed, names.count(), True))

    def turn_into_dict(self) -> dict[bytes, bytes]:
        """For a packed one that is about to outgrow that form."""
        fields = dict(zip(self.names(), self.values(), strict=True))
        self._set_content(FieldNames(b"", 0, self._names.had_deadline), fields)
        return fields

    def _put_packed(self, content: bytes, field: bytes, value: bytes) -> bool:
        names = self._names
        index = packing.find(names.packed, field)
        is_new = index < 0
        if is_new:
            index = names.count()
        total = len(names.packed) + len(content) + len(field) + len(value)
        if index == PACKED_FIELDS or total > _PACKED_BYTES:
            return self._put_in_dict(self.turn_into_dict(), field, value)
        values = packing.replaced(content, index, value)
        self._set_content(names.replaced(index, field) if is_new else names, values)
        return is_new

    def _put_in_dict(self, fields: Dict[bytes, bytes], field: bytes, value: bytes) -> bool:
        old = fields.get(field)
        fields[field] = value
        if old is None:
            self._content = resized(fields)
            self.grow(_entry_size(field, value))
            return True
        self.grow(bytes_size(value) - bytes_size(old))
        if self.recording():
            self.on_undo(self.put, field, old)
        return False

    def _set_content(self, names: FieldNames, content: Dict[bytes, bytes] | bytes) -> None:
        if self.recording():
            self.on_undo(self._set_content, self._names, self._content)
        self.grow(_footprint(names, content) - _footprint(self._names, self._content))
        self._names, self._content = names, content

    def _set_names(self, names: FieldNames) -> None:
        if self.recording():
            self.on_undo(self._set_names, self._names)
        self.grow(names.size() - self._names.size())
        self._names = names

    def _reorder(self, names: list[bytes]) -> None:
        assert not isinstance(self._content, bytes)
        self._content = reordered(self._content, names)


def unpack_hash(data: bytes, start: i64) -> Hash:
    count: i64 = data[start]
    first = start + PACKED_HEADER
    middle = packing.skip(data, first, count)
    hash_ = Hash({})
    hash_._set_content(names_for(data[first:middle], count), data[middle:])
    hash_.unpack_peaks(data, start)
    return hash_


def _entry_size(field: bytes, value: bytes) -> i64:
    return DICT_ENTRY + bytes_size(field) + bytes_size(value)


def _footprint(names: FieldNames, content: Dict[bytes, bytes] | bytes) -> i64:
    if isinstance(content, bytes):
        return names.size() + bytes_size(content)
    size = names.size() + _DICT_OVERHEAD
    for field, value in content.items():
        size += _entry_size(field, value)
    return size
