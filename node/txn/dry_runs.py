"""Dry-runs a command's ordinary handler on copies of other shards' keys, to learn what it
changes."""

from collections.abc import Sequence

from slotwise.node.commands import table
from slotwise.node.engine.blocking import KeyWait
from slotwise.node.engine.client import Client
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.store.value import type_name_of
from slotwise.node.txn.key_copies import pack, unpack
from slotwise.node.txn.messages import KeyCopy, StepResult
from slotwise.node.txn.uncommitted import CHANGE, UncommittedChanges
from slotwise.node.wire.errors import CommandError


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
            unpack(engine.space, key_copy)
        changes.events.clear()
        try:
            command.handler(client, args)
        except CommandError as error:
            client.reply.error(error.message)
        changes.correct_type_changes(copies)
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

    def correct_type_changes(self, copies: Sequence[KeyCopy]) -> None:
        """A string stands in for a value that is only overwritten, whatever its type."""
        types = {(each.db, each.key): each.large_type for each in copies if each.large_type}
        recorded, self.events = self.events, []
        for db, key, event_class, event in recorded:
            old_type = types.get((db.index, key))
            if old_type is None or event_class != events.TYPE_CHANGED:
                self.events.append((db, key, event_class, event))
            if old_type is not None and event_class == events.OVERWRITTEN:
                new = db.table.peek(key)
                if new is not None and type_name_of(new) != old_type:
                    self.key_event(db, key, events.TYPE_CHANGED, b"type_changed")

    def changed_keys(self, client: Client) -> tuple[KeyCopy, ...]:
        announced: dict[tuple[Database, bytes], list[tuple[int, bytes]]] = {}
        for db, key, event_class, event in self.events:
            if event_class not in (CHANGE, events.EXPIRED, events.MISS):
                announced.setdefault((db, key), []).append((event_class, event))
        key_copies = []
        for (db, key), its_events in announced.items():
            key_copies.append(pack(db, key))
            key_copies[-1].events = ((CHANGE, b""), *its_events)
        return tuple(key_copies)
