"""Expires many members of one key in steps, so that a request for it does not stall the node."""

from typing import Final

from slotwise.node.commands.table import UNQUEUED, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import PAUSE, Guard, Postpone, Service, Wait
from slotwise.node.store.database import Database
from slotwise.node.store.value import Value

# About a millisecond's worth.
_MEMBERS_PER_STEP: Final = 1000
_LOOKAHEAD_MILLISECONDS: Final = 1000


class _MemberExpiryGuard(Guard):
    """A lookup removes all of a key's expired members at once, as no command may see them. This
    guard removes them beforehand in small steps, while the client is parked."""

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        engine, db = client.engine, client.db
        if not client.may_block or not db.space.removes_expired or not db.space.expires():
            return
        engine.dispatcher.read_clock()
        if not db.table.member_deadlines.is_due(db.space.now):
            return
        if client.transaction is not None and not command.flags & UNQUEUED:
            return
        for each, words in client.requests_of(command, args):
            for key in each.keys(words):
                if _has_more_expired(db, key):
                    engine.park(client, Wait(False), db.space.now)
                    raise Postpone


def _has_more_expired(db: Database, key: bytes) -> bool:
    value, space = db.table.peek(key), db.space
    if not isinstance(value, Value) or value.length() <= _MEMBERS_PER_STEP:
        return False
    if not 0 < value.next_member_expiry() <= space.now or space.is_pinned(key):
        return False
    db.expire_members(key, value, _MEMBERS_PER_STEP)
    return 0 < value.next_member_expiry() <= space.now


class MemberExpiry(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._guard = _MemberExpiryGuard()
        self._is_guarding = False

    def tick(self) -> None:
        space = self.engine.space
        soon = space.now + _LOOKAHEAD_MILLISECONDS
        is_needed = any(db.table.member_deadlines.is_due(soon) for db in space.databases)
        if is_needed and not self._is_guarding:
            self.engine.dispatcher.add_guard(self._guard, PAUSE + 1)
        elif self._is_guarding and not is_needed:
            self.engine.dispatcher.remove_guard(self._guard)
        self._is_guarding = is_needed
