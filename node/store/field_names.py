"""The packed field names of a small hash, shared among hashes that have the same fields."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i32, i64, mypyc_attr

from slotwise.node.store import packing
from slotwise.node.store.accounting import bytes_size

_OVERHEAD: Final = 48
# Shared names are not counted in any key's memory, so only common ones are shared.
_USES_BEFORE_SHARING: Final = 8
_REMEMBERED_BYTES: Final = 512 * 1024
_REMEMBERED_ENTRY: Final = 512


@mypyc_attr(acyclic=True)
class FieldNames:
    """Immutable. A hash whose fields change switches to another FieldNames."""

    def __init__(self, packed: bytes, count: i64, had_deadline: bool) -> None:
        self.packed = packed
        self._listed: list[bytes] | None = None
        self._count = i32(count)
        self._is_shared = False
        # Redis's encoding shows whether any field was ever offered a deadline. A Hash would be a
        # fifth larger if it kept this itself.
        self.had_deadline = had_deadline

    def count(self) -> i64:
        return i64(self._count)

    def size(self) -> i64:
        return i64(0) if self._is_shared else _OVERHEAD + bytes_size(self.packed)

    def listed(self) -> list[bytes]:
        """A new list."""
        if self._listed is not None:
            return self._listed.copy()
        names = packing.unpack(self.packed, 0, self.count(), [])
        if self._is_shared:
            self._listed = names.copy()
        return names

    def replaced(self, index: i64, name: bytes | None) -> FieldNames:
        """With `name` added, where `index` is the count, or with the name at `index` removed."""
        packed = packing.replaced(self.packed, index, name)
        count = self.count() + (i64(-1) if name is None else i64(1))
        return FieldNames(packed, count, True) if self.had_deadline else names_for(packed, count)


class _NameCache:
    def __init__(self) -> None:
        self.shared: dict[bytes, FieldNames] = {}
        self._uses: dict[bytes, int] = {}
        self._size: i64 = 0

    def note(self, names: FieldNames) -> None:
        uses = self._uses.get(names.packed, 0)
        if uses == 0:
            self._size += _REMEMBERED_ENTRY + len(names.packed)
        if self._size > _REMEMBERED_BYTES:
            self.shared, self._uses, self._size = {}, {}, 0
        elif uses < _USES_BEFORE_SHARING:
            self._uses[names.packed] = uses + 1
        else:
            names._is_shared = True
            self.shared[names.packed] = names


_CACHE: Final = _NameCache()


def names_for(packed: bytes, count: i64) -> FieldNames:
    names = _CACHE.shared.get(packed)
    if names is None:
        names = FieldNames(packed, count, False)
        _CACHE.note(names)
    return names
