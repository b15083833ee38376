"""SYNC, by which `redis-cli --rdb` gets a snapshot in the form that Redis sends to a replica.

A standalone node then goes on with its changes, as commands. In a cluster the connection ends after
the snapshot, as no one node has all changes: `slotwise export --follow` merges them.
"""

import secrets
from typing import Final

from slotwise.node.changes.entries import commands_in
from slotwise.node.changes.exports import Exports
from slotwise.node.changes.for_redis import for_redis
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service, Wait
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.storage.writer import Writer
from slotwise.node.store.effects import Effect
from slotwise.node.system.scheduler import Steps, Until
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request

# The bits of `Client.sync_options`, which REPLCONF sets.
TAKES_END_MARK: Final = 1
WANTS_ONLY_RDB: Final = 2
IS_REPLICA: Final = 4

NO_REPLICAS: Final = (
    "ERR Redis cannot be a replica of Slotwise; `slotwise export --follow` feeds one"
)
# With this much unread, the snapshot waits, and looks again this often.
WINDOW: Final = 2**20
POLL_SECONDS: Final = 0.002

_MOST_HELD: Final = 64 * 2**20
_TOO_LARGE: Final = "ERR The snapshot is too large to send with its length; use REPLCONF capa eof"


class RdbReply:
    """Frames the file between two marks. For a client that needs its length first, it is held."""

    def __init__(self, client: Client) -> None:
        if client.sync_options & IS_REPLICA:
            raise CommandError(NO_REPLICAS)
        self.has_begun = False
        self._client = client
        self._mark = secrets.token_hex(20).encode() * bool(client.sync_options & TAKES_END_MARK)
        self._held = bytearray()

    def write(self, data: bytes) -> None:
        """Raises CommandError, but only before it has begun."""
        if not self._mark:
            self._held += data
            if len(self._held) > _MOST_HELD:
                raise CommandError(_TOO_LARGE)
        elif self.has_begun:
            send(self._client, data)
        else:
            self.has_begun = True
            send(self._client, b"$EOF:%b\r\n%b" % (self._mark, data))

    def finish(self) -> None:
        send(self._client, self._mark or b"$%d\r\n%b" % (len(self._held), bytes(self._held)))
        self._held.clear()


def send(client: Client, data: bytes) -> None:
    client.reply.raw(data)
    client.saw_data = True
    client.engine.outbox.add(client)


class _Tail:
    def __init__(self) -> None:
        self.database = -1
        # The commands that wait until the client has the snapshot. None from then on.
        self.held: bytearray | None = bytearray()


class Syncs(Service):
    def __init__(self, engine: Engine, exports: Exports, writer: Writer | None) -> None:
        """Without a `writer` it sends no changes."""
        super().__init__(engine)
        self._exports = exports
        self._writer = writer
        self._tails: dict[Client, _Tail] = {}

    def start(self, client: Client, slots: list[int] | None, functions: list[list[bytes]]) -> None:
        reply, engine = RdbReply(client), self.engine
        self._exports.make_room(client)
        # What the snapshot shows must not come again as a change.
        engine.outbox.flush()
        snapshot = self._exports.snapshots[client] = Snapshot(engine, None, slots, functions)
        if self._writer is not None and not client.sync_options & WANTS_ONLY_RDB:
            self._tails[client], self._writer.tap = _Tail(), self._take
        engine.park(client, Wait(False))
        engine.scheduler.spawn(self._send_snapshot(client, snapshot, reply))

    def acknowledged(self, client: Client) -> None:
        tail = self._tails.get(client)
        if tail is not None and tail.held is not None:
            send(client, bytes(tail.held))
            tail.held = None

    def client_reset(self, client: Client) -> None:
        if self._tails.pop(client, None) and self._writer is not None and not self._tails:
            self._writer.tap = None

    def _send_snapshot(self, client: Client, snapshot: Snapshot, reply: RdbReply) -> Steps[None]:
        engine = self.engine
        try:
            while not snapshot.done:
                # It is dropped when its client has gone, or has read nothing for long.
                if self._exports.snapshots.get(client) is not snapshot:
                    client.kill()
                    return
                if client.unsent() > WINDOW:
                    engine.scheduler.after(
                        POLL_SECONDS, lambda: self._resume(client, snapshot, reply)
                    )
                    return
                reply.write(snapshot.step())
                client.active_at = engine.space.now
                yield Until.NEXT_TURN
            reply.finish()
        except CommandError as error:
            self.client_reset(client)
            engine.dispatcher.reply_error(client, error.message)
        self._exports.close(client)
        if client not in self._tails:
            client.close_after_reply()
        elif not client.sync_options & TAKES_END_MARK:
            # Otherwise the client finds the end by the last bytes that it reads, and then says so.
            self.acknowledged(client)
        client.muted = -1
        engine.resume(client)

    def _resume(self, client: Client, snapshot: Snapshot, reply: RdbReply) -> None:
        self.engine.scheduler.spawn(self._send_snapshot(client, snapshot, reply))

    def _take(self, effects: list[Effect]) -> None:
        commands, database = [], 0
        for effect in commands_in(effects).effects:
            if isinstance(effect, int):
                database = effect
            else:
                commands += [(database, encode_request(args)) for args in for_redis(effect)]
        if len(commands) > 1:
            multi, exec_ = encode_request([b"MULTI"]), encode_request([b"EXEC"])
            commands = [(commands[0][0], multi), *commands, (database, exec_)]
        for client, tail in list(self._tails.items()) if commands else ():
            data = b"".join(_selecting(tail, *each) for each in commands)
            if tail.held is None:
                send(client, data)
            else:
                tail.held += data
            if len(tail.held or b"") + client.unsent() > 2 * _MOST_HELD:
                self.client_reset(client)
                self.engine.scheduler.soon(client.kill)


def _selecting(tail: _Tail, database: int, request: bytes) -> bytes:
    if database == tail.database:
        return request
    tail.database = database
    return encode_request([b"SELECT", b"%d" % database]) + request
