"""Applies changes to an engine that has every slot."""

from slotwise.cluster.ranges import each_slot
from slotwise.cluster.slots import key_slot
from slotwise.node.changes.types import IN_SLOTS
from slotwise.node.engine.engine import Engine
from slotwise.node.migration.transfer import drop_slots
from slotwise.node.store.database import Database
from slotwise.node.store.effects import Effect
from slotwise.node.store.value import Stored


def apply_change(engine: Engine, effects: list[Effect]) -> None:
    """Raises CommandError if a command fails."""
    start = selected = database = 0
    for index, effect in enumerate(effects):
        if isinstance(effect, int):
            database = effect
        elif effect[0] == IN_SLOTS:
            engine.apply([selected, *effects[start:index]])
            _apply_in_slots(engine, database, slots_in(effect[1]), effect[2:])
            start, selected = index + 1, database
    engine.apply([selected, *effects[start:]] if start else effects)


def slots_in(ranges: bytes) -> set[int]:
    """Those of an INSLOTS command."""
    edges = (word.split(b"-") for word in ranges.split(b",") if word)
    return set(each_slot(tuple((int(each[0]), int(each[-1])) for each in edges)))


def _apply_in_slots(engine: Engine, database: int, slots: set[int], args: list[bytes]) -> None:
    databases, name = engine.space.databases, args[0].upper()
    if name != b"SWAPDB":
        for db in databases if name == b"FLUSHALL" else [databases[database]]:
            drop_slots(db, slots)
        return
    first, second = (databases[int(number)] for number in args[1:])
    moves = [(second, _take_keys(first, slots)), (first, _take_keys(second, slots))]
    for db, taken in moves:
        for key, value, deadline in taken:
            db.put(key, value, deadline)


def _take_keys(db: Database, slots: set[int]) -> list[tuple[bytes, Stored, int]]:
    taken = []
    for key in [key for key in db.table.all_keys() if key_slot(key) in slots]:
        deadline = db.deadline(key)
        if (value := db.take(key)) is not None:
            taken.append((key, value, deadline))
    return taken
