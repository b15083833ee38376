"""Runs a script so that it can be undone if one of its commands meets an obstacle.

A script cannot wait, and need not declare its keys. So it is rolled back, and runs again once the
obstacle is gone. A standalone node has one kind: a key with many members to expire.
"""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Supervisor
from slotwise.node.engine.member_expiry import has_backlog, wait_for_expiry
from slotwise.node.pubsub.broker import Broker
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.store.database import Database
from slotwise.node.txn.footprint import is_publication
from slotwise.node.txn.scripts import announce_publication
from slotwise.node.txn.uncommitted import UncommittedChanges

# What stands in a request's way.
NOTHING: Final = 0
LOCK: Final = 1
ELSEWHERE: Final = 2
BACKLOG: Final = 3


class TrialSupervisor(Supervisor):
    def __init__(self, engine: Engine, scripting: Scripting, broker: Broker) -> None:
        self._engine = engine
        self._space = engine.space
        self._dispatcher = engine.dispatcher
        self._scripting = scripting
        self._broker = broker
        self._is_trying = False
        self._obstacle: i64 = NOTHING
        self._backlog: tuple[Database, bytes] | None = None

    def run(self, client: Client, command: Command, args: list[bytes]) -> None:
        if command.is_script() and client.may_block:
            self._try_script(client, command, args)
        else:
            self._dispatcher.call(client, command, args)

    def run_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client.caller is None or not self._is_trying:
            self._dispatcher.call(client, command, args)
        elif is_publication(command):
            self._space.undo.on_commit(announce_publication(self._broker, client, command, args))
        else:
            self._obstacle = self._obstacle_to_nested(client, command, args)
            if self._obstacle == NOTHING:
                self._dispatcher.call(client, command, args)
            else:
                self._scripting.runner.interrupt()

    def _obstacle_to_nested(self, client: Client, command: Command, args: list[bytes]) -> i64:
        if self._dispatcher.expects_backlog:
            for key in command.keys(args):
                if has_backlog(client.db, key, self._space.now):
                    self._backlog = client.db, key
                    return BACKLOG
        return NOTHING

    def _try_script(self, client: Client, command: Command, args: list[bytes]) -> i64:
        """Returns the obstacle, if it was rolled back. For a BACKLOG, the client is parked."""
        changes, size = UncommittedChanges(self._engine, []), client.reply.size()
        self._is_trying, self._obstacle = True, NOTHING
        changes.open(len(self._space.registered_listeners) > 0)
        self._dispatcher.call(client, command, args)
        changes.close()
        self._is_trying = False
        if self._obstacle == NOTHING:
            changes.commit()
            return NOTHING
        changes.roll_back()
        client.reply.truncate(size)
        backlog, self._backlog = self._backlog, None
        if backlog is not None:
            wait_for_expiry(client, backlog[0], backlog[1])
            client.postponed = args
        return self._obstacle
