"""Packs a key's value for another shard, and stores one that comes back."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store.database import Database
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.value import size_of, type_name_of
from slotwise.node.txn.messages import KeyCopy
from slotwise.node.txn.uncommitted import CHANGE
from slotwise.node.wire.numbers import INT64_MAX

# In bytes of memory. Copying a value of this size there and back costs about one round trip.
_LARGEST_COPY: Final = 4096
_MOST_BYTES_AT_ONCE: Final = 4 * 1024**2


def pack(db: Database, key: bytes, exists_only: bool = False) -> KeyCopy:
    value = db.get(key)
    if value is None:
        return KeyCopy(db.index, key)
    if exists_only:
        return KeyCopy(db.index, key, dump_value(b"", False), large_type=type_name_of(value))
    return KeyCopy(db.index, key, dump_value(value, False), db.deadline(key))


def pack_small(db: Database, keys: list[bytes]) -> list[KeyCopy]:
    """This is no use of the keys: it counts no hit, and changes no stamp."""
    packed: list[KeyCopy] = []
    room: i64 = _MOST_BYTES_AT_ONCE
    for key in keys:
        value = db.table.peek(key) if db.contains(key) else None
        if value is None:
            packed.append(KeyCopy(db.index, key))
        elif size_of(value) > min(room, _LARGEST_COPY):
            packed.append(KeyCopy(db.index, key, large_type=type_name_of(value)))
        else:
            room -= size_of(value)
            payload = dump_value(value, False)
            packed.append(KeyCopy(db.index, key, payload, db.deadline(key), (), db.stamp(key)))
    return packed


def put(space: Keyspace, key_copy: KeyCopy) -> None:
    """Store the copy, log that, and publish its keyspace events."""
    db, key, stamp = space.databases[key_copy.db], key_copy.key, key_copy.stamp
    if not key_copy.is_only_read:
        # Listeners learn from this lookup that the key will change. The rest is in its events.
        db.contains(key)
        listeners = space.listeners
        space.override_listeners([])
        try:
            unpack(space, key_copy)
        finally:
            space.override_listeners(listeners)
        space.effect_buffer.add(db.index, _effect(key_copy))
        for listener in listeners:
            for event_class, event in key_copy.events:
                if event_class == CHANGE:
                    listener.key_changed(db, key)
                else:
                    listener.key_event(db, key, event_class, event)
    if stamp is not None:
        db.set_stamp(key, stamp)


def unpack(space: Keyspace, key_copy: KeyCopy) -> None:
    db = space.databases[key_copy.db]
    if key_copy.payload is not None:
        db.put(key_copy.key, restore_value(key_copy.payload, INT64_MAX), key_copy.deadline)
    elif (old := db.take(key_copy.key)) is not None:
        space.lazy_free.discard(old)


def _effect(key_copy: KeyCopy) -> list[bytes]:
    if key_copy.payload is None:
        return [b"DEL", key_copy.key]
    deadline = b"%d" % key_copy.deadline
    return [b"RESTORE", key_copy.key, deadline, key_copy.payload, b"ABSTTL", b"REPLACE"]
