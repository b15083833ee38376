"""Blocking commands: when a key changes, the commands blocked on it run again, oldest first."""

from __future__ import annotations

from collections import OrderedDict
from itertools import islice
from typing import TYPE_CHECKING

from mypy_extensions import i64

from slotwise.node.commands import table
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Postpone, Wait
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.store.value import Value
from slotwise.node.wire.errors import CommandError

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine


class KeyWait(Wait):
    def __init__(
        self,
        blocking: Blocking,
        db: Database,
        keys: list[bytes],
        kind: type[Value],
        args: list[bytes],
        unblock_on_nokey: bool,
    ) -> None:
        super().__init__(True)
        self.db = db
        self.keys = keys
        self.kind = kind
        self.args = args
        self.unblock_on_nokey = unblock_on_nokey
        # Whether CLIENT REPLY had silenced the request.
        self.muted = False
        self.deadline: i64 = 0
        self._blocking = blocking

    def time_out(self, client: Client) -> None:
        if not self.muted:
            client.reply.null_array()

    def forget(self, client: Client) -> None:
        self._blocking.remove(client, self)


class Blocking(KeyListener):
    def __init__(self, engine: Engine) -> None:
        self.has_ready = False
        self.queues: dict[tuple[int, bytes], OrderedDict[Client, KeyWait]] = {}
        # For each name in `queues`, in how many databases.
        self.awaited: dict[bytes, int] = {}
        self._engine = engine
        self._ready: dict[tuple[int, bytes], None] = {}
        # Keys with a waiter that must also be retried when the key is deleted, as XREADGROUP is. A
        # key stays here until its queue is empty.
        self._nokey_keys: set[tuple[int, bytes]] = set()
        self._retried: KeyWait | None = None
        # Ready keys whose waiters need a key that a transaction has locked.
        self._waiting_for_locks: dict[tuple[int, bytes], None] = {}

    def block(
        self,
        client: Client,
        keys: list[bytes],
        kind: type[Value],
        deadline: i64,
        args: list[bytes],
        unblock_on_nokey: bool = False,
    ) -> None:
        """Park the client, without a reply, until one of `keys` has changed and holds a `kind`.
        Then run `args`, which may block again. With `unblock_on_nokey`, any change unblocks it,
        even a deletion."""
        if self._retried is not None:
            client.wait = self._retried
            return
        wait = KeyWait(self, client.db, keys, kind, args, unblock_on_nokey)
        wait.muted = client.muted != 0
        wait.deadline = deadline
        for key in keys:
            db_key = (int(client.db.index), key)
            if db_key not in self.queues:
                self.queues[db_key] = OrderedDict()
                self.awaited[key] = self.awaited.get(key, 0) + 1
            self.queues[db_key][client] = wait
            if unblock_on_nokey:
                self._nokey_keys.add(db_key)
        self._engine.space.listen(self)
        self._engine.park(client, wait, deadline)

    def remove(self, client: Client, wait: KeyWait) -> None:
        for key in wait.keys:
            db_key = (int(wait.db.index), key)
            queue = self.queues.get(db_key)
            if queue is not None and queue.pop(client, None) is not None and not queue:
                del self.queues[db_key]
                self._nokey_keys.discard(db_key)
                if (left := self.awaited.pop(key) - 1) > 0:
                    self.awaited[key] = left
        if not self.queues:
            self._engine.space.stop_listening(self)

    def recheck(self) -> None:
        """Run the guards on every blocked request again, after a change of role or slots."""
        for queue in list(self.queues.values()):
            for client, wait in list(queue.items()):
                if client.wait is wait:
                    self._admit(client, wait)

    def key_changed(self, db: Database, key: bytes) -> None:
        db_key = (int(db.index), key)
        if db_key in self.queues:
            self._ready[db_key] = None
            self.has_ready = True

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        for index, key in self.queues:
            if index == db.index:
                self.key_changed(db, key)

    def locks_released(self) -> None:
        if len(self._waiting_for_locks) > 0:
            self._ready.update(self._waiting_for_locks)
            self._waiting_for_locks = {}
            self.has_ready = True

    def serve_ready(self) -> None:
        while self.has_ready:
            ready, self._ready = self._ready, {}
            self.has_ready = False
            for db_key in ready:
                self._serve_key(db_key)

    def _serve_key(self, db_key: tuple[int, bytes]) -> None:
        """Copies the queue in doubling batches, so serving a few waiters of a long queue is
        cheap."""
        space = self._engine.space
        if space.is_locked(db_key[1]):
            self._waiting_for_locks[db_key] = None
            return
        keys = space.databases[db_key[0]].table
        passed = 0
        batch = 1
        while (queue := self.queues.get(db_key)) is not None and passed < len(queue):
            for client, wait in list(islice(queue.items(), passed, passed + batch)):
                value = keys.peek(db_key[1])
                if value is None and db_key not in self._nokey_keys:
                    return
                if space.has_locks and space.any_locked(table.lookup(wait.args).keys(wait.args)):
                    self._waiting_for_locks[db_key] = None
                elif client.wait is wait and (type(value) is wait.kind or wait.unblock_on_nokey):
                    self._retry(client, wait)
                if client.wait is wait:
                    passed += 1
            batch *= 2

    def _retry(self, client: Client, wait: KeyWait) -> None:
        if client.closing or client.outlet.peer_has_left():
            client.kill()
            return
        if not self._admit(client, wait):
            return
        size = client.reply.size()
        client.wait, self._retried = None, wait
        self._engine.dispatcher.run(client, table.lookup(wait.args), wait.args)
        self._retried = None
        if wait.muted:
            client.reply.truncate(size)
        if not _has_blocked_again(client):
            client.wait = wait
            self._engine.resume(client)

    def _admit(self, client: Client, wait: KeyWait) -> bool:
        command = table.lookup(wait.args)
        try:
            self._engine.dispatcher.admit(client, command, wait.args)
        except CommandError as error:
            self._engine.dispatcher.reject(client, command, error)
            self._engine.resume(client)
            return False
        except Postpone:
            client.postponed = wait.args
            return False
        return True


def _has_blocked_again(client: Client) -> bool:
    return client.wait is not None
