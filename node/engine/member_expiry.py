"""Expires many members of one key in steps, so that a request for it does not stall the node.

A lookup removes all of a key's expired members at once, as no command may see them. A key has a
*backlog* if that is more than a step's worth. Whoever is about to use such a key waits: a request
in the guard here, a script by `txn.trials`, and a transaction by being refused and tried again.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.cluster.slots import key_slot
from slotwise.node.commands.table import UNQUEUED, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import PAUSE, Guard, Postpone, Service, Wait
from slotwise.node.store.collection import Collection
from slotwise.node.store.database import Database
from slotwise.node.system.scheduler import Steps, Until

# About a millisecond's worth.
_MEMBERS_PER_STEP: Final = 1000
_LOOKAHEAD_MILLISECONDS: Final = 1000
# With more keys due than this, a backlog is taken to be among them.
_MOST_KEYS_EXAMINED: Final = 1000


def has_backlog(db: Database, key: bytes, now: i64) -> bool:
    """False if it cannot be removed in steps at present, but for a lock."""
    space = db.space
    if not (db.table.member_deadlines.is_due(now) and space.removes_expired and space.expires()):
        return False
    is_moving = space.fence is not None and space.fence[key_slot(key)] == 1
    return not is_moving and _has_many_due(db, key, now)


def wait_for_expiry(client: Client, db: Database, key: bytes) -> None:
    """Park the client until the key has no backlog, or is locked."""
    client.engine.park(client, _Removal(client, db, key))


def _has_many_due(db: Database, key: bytes, now: i64) -> bool:
    if not 0 < db.table.member_deadlines.get(key) <= now:
        return False
    value = db.table.held(key)
    if not isinstance(value, Collection) or value.length() <= _MEMBERS_PER_STEP:
        return False
    deadlines = value.deadlines
    return deadlines is not None and len(deadlines.due(now, _MEMBERS_PER_STEP)) == _MEMBERS_PER_STEP


class _Removal(Wait):
    def __init__(self, client: Client, db: Database, key: bytes) -> None:
        super().__init__(False)
        self._task = client.engine.scheduler.spawn(_remove_backlog(client, db, key))

    def forget(self, client: Client) -> None:
        self._task.cancel()


def _remove_backlog(client: Client, db: Database, key: bytes) -> Steps[None]:
    space = db.space
    while has_backlog(db, key, space.now) and not space.is_locked(key):
        value = db.table.held(key)
        assert isinstance(value, Collection)
        db.expire_members(key, value, _MEMBERS_PER_STEP)
        yield Until.NEXT_TURN
    client.engine.resume(client)


class _MemberExpiryGuard(Guard):
    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not client.may_block:
            return
        if client.transaction is not None and not command.flags & UNQUEUED:
            return
        client.engine.dispatcher.read_clock()
        db = client.db
        for each, words in client.requests_of(command, args):
            for key in each.keys(words):
                if has_backlog(db, key, db.space.now) and not db.space.is_locked(key):
                    wait_for_expiry(client, db, key)
                    raise Postpone


class MemberExpiry(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._guard = _MemberExpiryGuard()

    def tick(self) -> None:
        space, dispatcher = self.engine.space, self.engine.dispatcher
        soon = space.now + _LOOKAHEAD_MILLISECONDS
        is_needed = any(_expects_backlog(db, soon) for db in space.databases)
        if is_needed and not dispatcher.expects_backlog:
            dispatcher.add_guard(self._guard, PAUSE + 1)
        elif dispatcher.expects_backlog and not is_needed:
            dispatcher.remove_guard(self._guard)
        dispatcher.expects_backlog = is_needed


def _expects_backlog(db: Database, soon: i64) -> bool:
    keys = db.table.member_deadlines.due(soon, _MOST_KEYS_EXAMINED)
    return len(keys) == _MOST_KEYS_EXAMINED or any(_is_large(db, key) for key in keys)


def _is_large(db: Database, key: bytes) -> bool:
    value = db.table.held(key)
    return isinstance(value, Collection) and value.length() > _MEMBERS_PER_STEP
