"""A small collection as one string, for its key's record. This form is never written to disk.

Its first byte names the type. The type's own `pack_into` writes the rest.
"""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import u8

from slotwise.node.store.buffer import Buffer
from slotwise.node.store.hash import Hash, unpack_hash
from slotwise.node.store.item_list import ItemList, unpack_list
from slotwise.node.store.packing import LONGEST_IN_RECORD
from slotwise.node.store.set import Set, unpack_set
from slotwise.node.store.sorted_set import SortedSet, unpack_sorted_set
from slotwise.node.store.value import Value

_BUFFER: Final = 0
_HASH: Final = 1
_LIST: Final = 2
_SET: Final = 3
_SORTED_SET: Final = 4
_TAGS: Final[dict[type[Value], int]] = {
    Buffer: _BUFFER,
    Hash: _HASH,
    ItemList: _LIST,
    Set: _SET,
    SortedSet: _SORTED_SET,
}
# Nothing that takes more memory as an object fits a record.
_LARGEST: Final = 16 * 1024


def pack_value(value: Value) -> bytes | None:
    """None if it is too large, or has something that only the object can keep."""
    tag = _TAGS.get(type(value))
    if tag is None or value.size > _LARGEST:
        return None
    out = BytesWriter()
    out.append(u8(tag))
    return out.getvalue() if value.pack_into(out) and len(out) <= LONGEST_IN_RECORD else None


def unpack_value(data: bytes) -> Value:
    tag = data[0]
    if tag == _HASH:
        return unpack_hash(data, 1)
    if tag == _LIST:
        return unpack_list(data, 1)
    if tag == _SET:
        return unpack_set(data, 1)
    if tag == _SORTED_SET:
        return unpack_sorted_set(data, 1)
    return Buffer(data[1:])
