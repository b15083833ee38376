"""One connection's state, as handlers see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.commands.table import Command
from slotwise.node.engine.interfaces import Wait
from slotwise.node.store.database import Database
from slotwise.node.wire.ends import Outlet, Receiver
from slotwise.node.wire.reply import Reply
from slotwise.node.wire.requests import RequestParser

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine

# How far one request may reach: over one slot, over this shard, or over the cluster.
ONE_SLOT: Final = 0
LOCAL: Final = 1
WHOLE: Final = 2

_ENOUGH_INPUT: Final = 256 * 1024


class Transaction:
    """What a client has queued since MULTI."""

    def __init__(self) -> None:
        self.requests: list[tuple[Command, list[bytes]]] = []
        # The union of the queued requests' flags, with a script's own in place of EVAL's.
        self.flags: i64 = 0
        self.size: i64 = 0
        self.failed = False

    def add(self, command: Command, args: list[bytes]) -> None:
        self.requests.append((command, args))
        self.size += 128
        for arg in args:
            self.size += len(arg) + 48


class Client(Receiver):
    """Scripts and log replay run their commands as clients too, with an Outlet that discards."""

    def __init__(self, engine: Engine, number: int, outlet: Outlet) -> None:
        self.engine = engine
        self.id = number
        self.outlet = outlet
        self.parser = RequestParser()
        self.reply = Reply()
        self.db: Database = engine.space.databases[0]

        self.name = b""
        self.library_name = b""
        self.library_version = b""
        self.user = "default"
        self.authenticated = True
        self.created_at: i64 = engine.space.now
        self.active_at: i64 = engine.space.now
        self.last_command: Command | None = None
        self.reach: i64 = ONE_SLOT
        # Names the next request, so that it takes effect once however often it is sent.
        self.token = b""
        self.reads_from_replica = False
        self.touches_keys = True
        # Set for a proxy's connection, which `turn_away` may end.
        self.proxied = False
        self._turned_away = False
        # How many coming replies to drop (CLIENT REPLY); negative drops them all.
        self.muted: i64 = 0
        self.subscriptions: i64 = 0
        # Unsent output beyond which the client is dropped; 0 for no limit.
        self.output_limit: i64 = 0

        self.transaction: Transaction | None = None
        # Off inside MULTI and scripts, where a blocking command must answer at once.
        self.may_block = True
        # For a script's client, the client that ran the script.
        self.caller: Client | None = None
        # A script that has written must be let finish, whatever has become of disk or replicas.
        self.has_written = False
        # Set for such a script, and for one flagged allow-oom: `maxmemory` refuses it nothing.
        self.may_exceed_memory = False
        self.wait: Wait | None = None
        self.parked_at: i64 = 0
        self.postponed: list[bytes] | None = None
        self.running = False
        # Whether the running command has stated its own effects.
        self.logged = False

        # Whether the unsent output may show data, and so must wait for the commit point.
        self.saw_data = False
        # The ticket that this client's latest such output waited for.
        self.ticket: i64 = 0
        self.held_bytes: i64 = 0
        self.in_outbox = False
        self.in_run_queue = False
        # Set while its requests wait for it to read its replies.
        self.stalled = False
        self.deferred_pushes: list[bytes] = []
        self.input_over = False
        self.closing = False
        self.gone = False

    def log(self, args: list[bytes]) -> None:
        """Log `args` in place of the running command, which would not replay the same."""
        self.logged = True
        self.engine.space.effect_buffer.add(self.db.index, args)

    def requests_of(self, command: Command, args: list[bytes]) -> list[tuple[Command, list[bytes]]]:
        """What this request would run: itself, or for EXEC what is queued."""
        if self.transaction is not None and command.name == "exec":
            return self.transaction.requests
        return [(command, args)]

    def new_message(self) -> Reply:
        """An empty buffer in the client's protocol, to prepare something for `push`."""
        message = Reply()
        message.resp3 = self.reply.resp3
        return message

    def push(self, message: bytes) -> None:
        """Send something unasked, never in the middle of a reply."""
        if self.running:
            self.deferred_pushes.append(message)
        else:
            self.reply.raw(message)
        self.saw_data = True
        self.engine.outbox.add(self)

    def send_deferred_pushes(self) -> None:
        if len(self.deferred_pushes) > 0:
            self.reply.raw(b"".join(self.deferred_pushes))
            self.deferred_pushes = []

    def unsent(self) -> i64:
        return self.reply.size() + self.held_bytes + self.outlet.backlog

    def close_after_reply(self) -> None:
        self.closing = True
        self.engine.outbox.add(self)

    def turn_away(self, message: str) -> None:
        """Refuse a proxy's request and run none after it, so that nothing overtakes it when it is
        sent elsewhere. The "!" in place of an error's "-" is a mark that no script can forge."""
        error = self.new_message()
        error.error(message)
        self.reply.raw(b"!" + error.take()[1:])
        self.parser = RequestParser()
        self._turned_away = True

    def kill(self) -> None:
        self.outlet.abort()
        self.closed()

    def received(self, data: bytes) -> None:
        self.engine.bytes_received += len(data)
        if not (self.closing or self._turned_away):
            self.parser.feed(data)
            self.engine.serve(self)
            self.engine.flush_if_full()

    def is_behind(self) -> bool:
        return self.in_run_queue and self.parser.buffered() > _ENOUGH_INPUT

    def drained(self) -> None:
        if self.stalled:
            self.stalled = False
            self.engine.schedule(self)

    def input_ended(self) -> bool:
        self.input_over = True
        self.engine.serve(self)
        return True

    def closed(self) -> None:
        if not self.gone:
            self.gone = self.closing = True
            self.engine.drop(self)


def buffered_bytes(client: Client) -> int:
    queued = 0 if client.transaction is None else client.transaction.size
    return client.parser.buffered() + queued + client.unsent()
