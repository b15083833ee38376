"""Drops the keys of whole slots from a database, or moves them in from staging."""

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.store.database import Database


def drop_slots(db: Database, numbers: set[int]) -> None:
    if db.table.width < SLOT_COUNT:
        for key in _keys_in(db, numbers):
            if (value := db.take(key)) is not None:
                db.space.lazy_free.discard(value)
        return
    for number in numbers if db.table.count else ():
        db.space.lazy_free.discard_slot(db.table.take_slot(number))


def adopt_slots(db: Database, staged: Database, numbers: set[int]) -> None:
    """`db` must have no key in these slots."""
    if db.table.width < SLOT_COUNT:
        for key in _keys_in(staged, numbers):
            deadline = staged.deadline(key)
            if (value := staged.take(key)) is not None:
                db.put(key, value, deadline)
        return
    for number in numbers if staged.table.count else ():
        if (slot := staged.table.take_slot(number)) is not None:
            db.table.put_slot(slot)


def _keys_in(db: Database, numbers: set[int]) -> list[bytes]:
    """A cluster node's log may be read outside a cluster, where slots share their tables."""
    shared = (db.table.slots[each] for each in {number % db.table.width for number in numbers})
    return [key for slot in shared if slot for key in slot.all_keys() if key_slot(key) in numbers]
