"""Clients that wait for keys. When a key changes, their commands run again, oldest first."""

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
        wakes_on_loss: bool,
    ) -> None:
        super().__init__(True)
        self.db = db
        self.keys = keys
        self.kind = kind
        self.args = args
        self.wakes_on_loss = wakes_on_loss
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
        self._engine = engine
        self._ready: dict[tuple[int, bytes], None] = {}
        # The keys with a waiter that their loss wakes, until their queues are gone.
        self._loss_matters: set[tuple[int, bytes]] = set()
        self._retried: KeyWait | None = None
        # Ready keys whose waiters met a lock.
        self._held_up: dict[tuple[int, bytes], None] = {}

    def block(
        self,
        client: Client,
        keys: list[bytes],
        kind: type[Value],
        deadline: i64,
        args: list[bytes],
        wakes_on_loss: bool = False,
    ) -> None:
        """Park the client, without a reply, until one of `keys` holds a `kind` and has changed;
        then run `args`, which may block again. With `wakes_on_loss`, any change will do."""
        if self._retried is not None:
            client.wait = self._retried
            return
        wait = KeyWait(self, client.db, keys, kind, args, wakes_on_loss)
        wait.muted = client.muted != 0
        wait.deadline = deadline
        for key in keys:
            place = (int(client.db.index), key)
            self.queues.setdefault(place, OrderedDict())[client] = wait
            if wakes_on_loss:
                self._loss_matters.add(place)
        self._engine.space.listen(self)
        self._engine.park(client, wait, deadline)

    def remove(self, client: Client, wait: KeyWait) -> None:
        for key in wait.keys:
            place = (int(wait.db.index), key)
            queue = self.queues.get(place)
            if queue is not None and queue.pop(client, None) is not None and not queue:
                del self.queues[place]
                self._loss_matters.discard(place)
        if not self.queues:
            self._engine.space.stop_listening(self)

    def recheck(self) -> None:
        """Put every waiting request before the guards again, after a change of role or slots."""
        for queue in list(self.queues.values()):
            for client, wait in list(queue.items()):
                if client.wait is wait:
                    self._admit(client, wait)

    def key_changed(self, db: Database, key: bytes) -> None:
        place = (int(db.index), key)
        if place in self.queues:
            self._ready[place] = None
            self.has_ready = True

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        for index, key in self.queues:
            if index == db.index:
                self.key_changed(db, key)

    def locks_released(self) -> None:
        if len(self._held_up) > 0:
            self._ready.update(self._held_up)
            self._held_up = {}
            self.has_ready = True

    def serve_ready(self) -> None:
        while self.has_ready:
            ready, self._ready = self._ready, {}
            self.has_ready = False
            for place in ready:
                self._serve_key(place)

    def _serve_key(self, place: tuple[int, bytes]) -> None:
        """Take the queue in growing batches, so that a few items do not cost all its length."""
        space = self._engine.space
        if space.is_locked(place[1]):
            self._held_up[place] = None
            return
        keys = space.databases[place[0]].table
        passed = 0
        batch = 1
        while (queue := self.queues.get(place)) is not None and passed < len(queue):
            for client, wait in list(islice(queue.items(), passed, passed + batch)):
                value = keys.peek(place[1])
                if value is None and place not in self._loss_matters:
                    return
                if space.has_locks and space.any_locked(table.lookup(wait.args).keys(wait.args)):
                    self._held_up[place] = None
                elif client.wait is wait and (type(value) is wait.kind or wait.wakes_on_loss):
                    self._offer(client, wait)
                if client.wait is wait:
                    passed += 1
            batch *= 2

    def _offer(self, client: Client, wait: KeyWait) -> None:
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
        if not _is_parked(client):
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


def _is_parked(client: Client) -> bool:
    return client.wait is not None
