"""Dry-runs a command's ordinary handler on copies of other shards' keys, to learn what it
changes."""

from collections.abc import Sequence

from slotwise.node.commands import table
from slotwise.node.engine.blocking import KeyWait
from slotwise.node.engine.client import Client
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.txn.messages import KeyCopy, StepResult
from slotwise.node.txn.uncommitted import CHANGE, UncommittedChanges
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX


def pack(db: Database, key: bytes, exists_only: bool = False) -> KeyCopy:
    value = db.get(key)
    if value is None:
        return KeyCopy(db.index, key)
    if exists_only:
        return KeyCopy(db.index, key, dump_value(b"", False))
    return KeyCopy(db.index, key, dump_value(value, False), db.deadline(key))


def put(client: Client, key_copy: KeyCopy) -> None:
    """Store the copy, log that, and publish its keyspace events."""
    key = key_copy.key
    if any(event_class == events.NEW for event_class, _ in key_copy.events):
        # The command removed any old key first. Storing the value will then say that it is new.
        _unpack(client, KeyCopy(key_copy.db, key))
    db = _unpack(client, key_copy)
    if key_copy.payload is None:
        effect = [b"DEL", key]
    else:
        effect = [
            b"RESTORE",
            key,
            b"%d" % key_copy.deadline,
            key_copy.payload,
            b"ABSTTL",
            b"REPLACE",
        ]
    db.space.effect_buffer.add(db.index, effect)
    for event_class, event in key_copy.events:
        if event_class != events.NEW:
            db.changed(key, event_class, event)


def dry_run(client: Client, args: list[bytes], copies: Sequence[KeyCopy]) -> StepResult:
    """Leaves the keyspace as it was."""
    engine, command = client.engine, table.lookup(args)
    assert command.handler is not None
    changes = _DryRunChanges(engine, [])
    changes.open(True)
    # Listeners are told of every key that is looked up only while this is set.
    engine.space.writing = True
    try:
        for key_copy in copies:
            _unpack(client, key_copy)
        changes.events.clear()
        try:
            command.handler(client, args)
        except CommandError as error:
            client.reply.error(error.message)
        changed_keys = changes.changed_keys(client) if command.flags & table.WRITE else ()
    finally:
        engine.space.writing = False
        changes.close()
        changes.undo()
    outcome = StepResult(client.reply.take(), changed_keys, tuple(changes.touched))
    if isinstance(wait := client.wait, KeyWait):
        outcome.retry_args = tuple(wait.args)
        outcome.timeout_ms = wait.deadline and max(wait.deadline - engine.space.now, 1)
        engine.drop(client)
    return outcome


class _DryRunChanges(UncommittedChanges):
    def open(self, keeps_events: bool) -> None:
        self.touched: dict[tuple[int, bytes], None] = {}
        super().open(keeps_events)

    def before_change(self, db: Database, key: bytes) -> None:
        self.touched[db.index, key] = None
        super().before_change(db, key)

    def changed_keys(self, client: Client) -> tuple[KeyCopy, ...]:
        announced: dict[tuple[Database, bytes], list[tuple[int, bytes]]] = {}
        for db, key, event_class, event in self.events:
            if event_class not in (CHANGE, events.EXPIRED, events.MISS):
                announced.setdefault((db, key), []).append((event_class, event))
        key_copies = []
        for (db, key), its_events in announced.items():
            key_copies.append(pack(db, key))
            key_copies[-1].events = tuple(its_events)
        return tuple(key_copies)


def _unpack(client: Client, key_copy: KeyCopy) -> Database:
    db = client.engine.space.databases[key_copy.db]
    if key_copy.payload is not None:
        db.put(key_copy.key, restore_value(key_copy.payload, INT64_MAX), key_copy.deadline)
    elif (old := db.take(key_copy.key)) is not None:
        db.space.lazy_free.discard(old)
    return db
