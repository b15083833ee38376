"""An attempt's copies of small values, on which its coordinator runs the ordinary handlers.

A key that the attempt has locked is either *copied*, and then only the copy counts, or at its
owner, which is sent steps. That a key is absent is a copy too.

Invariants:
- A copy is given back before any other step on its key, and before the vote. If it has changed, its
  value and its events go to the owner, which logs and publishes them on commit.
- Copies are outside the keyspace, so no client, snapshot, expiry or eviction sees them.
"""

from typing import Final

from mypy_extensions import i32, i64

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Value
from slotwise.node.txn.footprint import follows_patterns
from slotwise.node.txn.messages import KeyCopy, Step
from slotwise.node.txn.step_runner import StepRunner
from slotwise.node.txn.uncommitted import CHANGE
from slotwise.node.wire.numbers import INT64_MAX

# These reach into another database, or report on the stored value itself.
_NEED_THE_ORIGINAL: Final = frozenset(["copy", "move", "memory|usage"])
# No `maxmemory` counts copies, so they go back once commands have grown them to this.
_MOST_BYTES: Final = 16 * 1024**2


def may_run_on_copies(command: Command, args: list[bytes]) -> bool:
    if command.name in _NEED_THE_ORIGINAL or command.span is Span.EXTERNAL:
        return False
    return not follows_patterns(command, args)


class _Copy:
    def __init__(self, db: Database, stamp: i32, returned: list[KeyCopy]) -> None:
        self.db = db
        self.stamp = stamp
        # Where it goes when it is given back.
        self.returned = returned
        self.is_changed = False
        self.is_announced = False
        self.events: list[tuple[int, bytes]] = []


class Copies(KeyListener):
    def __init__(self, space: Keyspace, runner: StepRunner) -> None:
        # Whether the latest `run` had an effect.
        self.has_had_effect = False
        self._space = space
        self._runner = runner
        self._databases: dict[int, Database] = {}
        # By name, as locks are. So a name is copied in one database at a time.
        self._copies: dict[bytes, _Copy] = {}
        self._large: set[bytes] = set()
        # The database of each large key that is known to be a list.
        self._lists: dict[bytes, int] = {}

    def has(self, db: int, keys: list[bytes]) -> bool:
        for key in keys:
            copy = self._copies.get(key)
            if copy is None or copy.db.index != db:
                return False
        return len(keys) > 0

    def is_large(self, key: bytes) -> bool:
        return key in self._large

    def is_large_list(self, db: int, key: bytes) -> bool:
        return self._lists.get(key, -1) == db

    def note_large_list(self, db: int, key: bytes) -> None:
        if key in self._large:
            self._lists[key] = db

    def add(self, sent: KeyCopy, returned: list[KeyCopy], now: i64) -> None:
        key, payload, index = sent.key, sent.payload, sent.db
        if len(sent.large_type) > 0:
            self._large.add(key)
            if sent.large_type == b"list":
                self._lists[key] = index
            return
        db = self._databases.get(index)
        if db is None:
            db = Database(self._space, index, KeyTable(self._space.undo, 1))
            self._databases[index] = db
        stamp: i32 = sent.stamp or 0
        if payload is not None:
            value, deadline = restore_value(payload, INT64_MAX), sent.deadline
            has_due_members = isinstance(value, Value) and 0 < value.next_member_expiry() <= now
            if 0 < deadline < now or has_due_members:
                # The owner removes what has expired, which unlike a changed copy needs no vote.
                return
            db.table.add(0, key, value, stamp, deadline)
        self._copies[key] = _Copy(db, stamp, returned)

    def run(self, step: Step, command: Command, now: i64) -> bytes:
        """All of the command's keys must be copied."""
        space, db = self._space, self._databases[step.db]
        outer = space.effect_buffer.set_aside()
        had_locks, space.has_locks = space.has_locks, False
        usual_now, space.now = space.now, now
        space.override_listeners([self])
        try:
            reply = self._runner.run_in(db, step, command)
            self.has_had_effect = len(space.effect_buffer.effects) > 0
        finally:
            space.override_listeners(None)
            space.has_locks, space.now = had_locks, usual_now
            space.effect_buffer.put_back(outer)
        if self.has_had_effect and command.flags & table.WRITE:
            self._note_changes(command, step.args)
            if db.table.account.used > _MOST_BYTES:
                self.give_all_back()
        return reply

    def give_back(self, key: bytes) -> None:
        if len(self._lists) > 0:
            self._lists.pop(key, None)
        copy = self._copies.pop(key, None)
        if copy is None:
            return
        keys, index = copy.db.table, int(copy.db.index)
        slot = keys.slots[0]
        position: i64 = -1 if slot is None else slot.find(key)
        if slot is None or position < 0:
            if copy.is_changed:
                copy.returned.append(KeyCopy(index, key, None, 0, tuple(copy.events)))
            return
        stamp = slot.stamp(position)
        if copy.is_changed:
            payload, deadline = dump_value(slot.value(position), False), slot.deadline(position)
            copy.returned.append(KeyCopy(index, key, payload, deadline, tuple(copy.events), stamp))
        elif stamp != copy.stamp:
            copy.returned.append(KeyCopy(index, key, stamp=stamp, is_only_read=True))
        keys.remove(slot, position)

    def give_all_back(self) -> None:
        for key in list(self._copies):
            self.give_back(key)
        self._lists.clear()

    def key_changed(self, db: Database, key: bytes) -> None:
        copy = self._copies[key]
        if not copy.is_announced:
            copy.is_changed = copy.is_announced = True
            copy.events.append((CHANGE, b""))

    def key_event(self, db: Database, key: bytes, event_class: i64, event: bytes) -> None:
        copy = self._copies[key]
        copy.is_changed = copy.is_changed or event_class != events.MISS
        copy.events.append((int(event_class), event))

    def _note_changes(self, command: Command, args: list[bytes]) -> None:
        """Some changes have no event, such as those to a stream's pending entries."""
        if command.sole_key > 0:
            self._copies[args[command.sole_key]].is_changed = True
        elif command.span is Span.READ_STREAMS:
            for key in command.keys(args):
                self._copies[key].is_changed = True
