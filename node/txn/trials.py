"""Runs a command's one handler on keys that come from other shards, to learn what it would do."""

from collections.abc import Sequence

from slotwise.node.commands import table
from slotwise.node.engine.blocking import KeyWait
from slotwise.node.engine.client import Client
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.txn.draft import CHANGE, Draft
from slotwise.node.txn.messages import Outcome, Parcel
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX


def pack(db: Database, key: bytes, is_outline: bool = False) -> Parcel:
    value = db.get(key)
    if value is None:
        return Parcel(db.index, key)
    if is_outline:
        return Parcel(db.index, key, dump_value(b"", False))
    return Parcel(db.index, key, dump_value(value, False), db.deadline(key))


def put(client: Client, parcel: Parcel) -> None:
    """Make the key what the parcel says, and log and announce that."""
    key = parcel.key
    if any(event_class == events.NEW for event_class, _ in parcel.events):
        # The command removed any old key first. Storing the value will then say that it is new.
        _unpack(client, Parcel(parcel.db, key))
    db = _unpack(client, parcel)
    if parcel.payload is None:
        effect = [b"DEL", key]
    else:
        effect = [b"RESTORE", key, b"%d" % parcel.deadline, parcel.payload, b"ABSTTL", b"REPLACE"]
    db.space.journal.add(db.index, effect)
    for event_class, event in parcel.events:
        if event_class != events.NEW:
            db.changed(key, event_class, event)


def try_out(client: Client, args: list[bytes], guests: Sequence[Parcel]) -> Outcome:
    """Leaves the keyspace as it was."""
    engine, command = client.engine, table.lookup(args)
    assert command.handler is not None
    trial = _Trial(engine, [])
    trial.open(True)
    # Only then are listeners told of every key that is looked up.
    engine.space.writing = True
    try:
        for guest in guests:
            _unpack(client, guest)
        trial.events.clear()
        try:
            command.handler(client, args)
        except CommandError as error:
            client.reply.error(error.message)
        changes = trial.changes(client) if command.flags & table.WRITE else ()
    finally:
        engine.space.writing = False
        trial.close()
        trial.undo()
    outcome = Outcome(client.reply.take(), changes, tuple(trial.touched))
    if isinstance(wait := client.wait, KeyWait):
        outcome.again = tuple(wait.args)
        outcome.patience = wait.deadline and max(wait.deadline - engine.space.now, 1)
        engine.drop(client)
    return outcome


class _Trial(Draft):
    def open(self, keeps_events: bool) -> None:
        self.touched: dict[tuple[int, bytes], None] = {}
        super().open(keeps_events)

    def before_change(self, db: Database, key: bytes) -> None:
        self.touched[db.index, key] = None
        super().before_change(db, key)

    def changes(self, client: Client) -> tuple[Parcel, ...]:
        announced: dict[tuple[Database, bytes], list[tuple[int, bytes]]] = {}
        for db, key, event_class, event in self.events:
            if event_class not in (CHANGE, events.EXPIRED, events.MISS):
                announced.setdefault((db, key), []).append((event_class, event))
        parcels = []
        for (db, key), its_events in announced.items():
            parcels.append(pack(db, key))
            parcels[-1].events = tuple(its_events)
        return tuple(parcels)


def _unpack(client: Client, parcel: Parcel) -> Database:
    db = client.engine.space.databases[parcel.db]
    if parcel.payload is not None:
        db.put(parcel.key, restore_value(parcel.payload, INT64_MAX), parcel.deadline)
    elif (old := db.take(parcel.key)) is not None:
        db.space.reaper.discard(old)
    return db
