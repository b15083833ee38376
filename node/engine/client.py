"""The state of one client connection: its buffers, flags and open MULTI."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.commands.table import Command
from slotwise.node.engine.interfaces import Carrier, Wait
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.store.database import Database
from slotwise.node.wire.errors import CommandError, ProtocolError
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import Reply
from slotwise.node.wire.requests import RequestParser

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine

# Values of `Client.reach`: a request's keys may span one slot, this shard or the whole cluster.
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
        # Unix milliseconds for its requests to run at, or 0 for the node's own time.
        self.now: i64 = 0
        # What TIME adds to that.
        self.microseconds = 0
        self.reads_from_replica = False
        self.touches_keys = True
        # What REPLCONF has asked of SYNC.
        self.sync_options = 0
        # Whether it is a proxy's connection or a proxy's client; see `refuse_and_stop`.
        self.proxied = False
        # For a proxy's client, what carries it. For a proxy's connection, what it carries.
        self.carrier: Carrier | None = None
        self.stream: Carrier | None = None
        self._is_stopped = False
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
        # Once a script has written it must finish, even if the disk or the replicas fail.
        self.has_written = False
        # Set for such a script, and for one flagged allow-oom: `maxmemory` refuses it nothing.
        self.may_exceed_memory = False
        self.wait: Wait | None = None
        self.parked_at: i64 = 0
        # A request that a guard postponed. It runs first when the client resumes.
        self.postponed: list[bytes] | None = None
        self.running = False
        # Whether the running command has called `log`, so that it is not logged verbatim.
        self.logged = False
        # Set when one of its requests has had an effect. Whoever wants to know clears it.
        self.has_logged = False

        # Whether the unsent output may reveal data, and so is held until that is committed.
        self.saw_data = False
        # The ticket that this client's latest held reply waits for; see `CommitGate`.
        self.ticket: i64 = 0
        self.held_bytes: i64 = 0
        self.in_outbox = False
        self.in_run_queue = False
        # Its output buffer is full, so its requests wait until it reads.
        self.stalled = False
        self.deferred_pushes: list[bytes] = []
        self.input_closed = False
        self.closing = False
        self.gone = False

    def log(self, args: list[bytes]) -> None:
        """Log `args` instead of the running command, which is not deterministic."""
        self.logged = True
        self.engine.space.effect_buffer.add(self.db.index, args)

    def requests_of(self, command: Command, args: list[bytes]) -> list[tuple[Command, list[bytes]]]:
        """What this request would run: itself, or for EXEC what is queued."""
        if self.transaction is not None and command.name == "exec":
            return self.transaction.requests
        return [(command, args)]

    def next_request(self) -> list[bytes] | None:
        if self.parser.can_look_ahead():
            requests = self.parser.look_ahead()
            if len(requests) > 1:
                prefetch_requests(self.db, requests)
        args = None
        try:
            args = self.parser.next()
        except ProtocolError as error:
            self.engine.dispatcher.reply_error(self, f"ERR Protocol error: {error}")
            self.close_after_reply()
        if args is None and self.input_closed:
            self.close_after_reply()
        return args

    def coming_requests(self, most: int) -> list[list[bytes]]:
        """Those behind the running one that may be answered together with it."""
        return []

    def skip_request(self, command: Command) -> None:
        """Move on to the next of those. The caller then writes its reply."""
        raise NotImplementedError

    def new_message(self) -> Reply:
        """An empty buffer in the client's protocol, to prepare something for `push`."""
        message = Reply()
        message.resp3 = self.reply.resp3
        return message

    def push(self, message: bytes) -> None:
        """Send a push message. It is deferred while a reply is being written."""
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

    def has_open_requests(self) -> bool:
        """Whether requests that it has passed on to other processes await their replies."""
        return False

    def open_request_bytes(self) -> i64:
        return 0

    def end_transaction(self) -> None:
        """Leave MULTI, and forget the watched keys."""
        self.transaction = None
        self.engine.watches.client_reset(self)

    def close_after_reply(self) -> None:
        self.closing = True
        self.engine.outbox.add(self)

    def refuse_and_stop(self, error: CommandError) -> None:
        """For a proxy's client: end its run here, so that the proxy can retry in order."""
        raise NotImplementedError

    def ignore_input(self) -> None:
        """From now on. What has been received still runs."""
        self._is_stopped = True

    def kill(self) -> None:
        self.outlet.abort()
        self.closed()

    def received(self, data: bytes) -> None:
        self.engine.bytes_received += len(data)
        self.engine.dispatcher.stats.reads += 1
        if self.stream is not None:
            self.stream.received(data)
        elif not (self.closing or self._is_stopped):
            self.parser.feed(data)
            self.engine.serve(self)
            self.engine.flush_if_full()

    def is_behind(self) -> bool:
        return self.in_run_queue and self.parser.buffered() > _ENOUGH_INPUT

    def drained(self) -> None:
        if self.stream is not None:
            self.stream.drained()
        elif self.stalled:
            self.stalled = False
            self.engine.schedule(self)

    def input_ended(self) -> bool:
        if self.stream is not None:
            return False
        self.input_closed = True
        self.engine.serve(self)
        return True

    def closed(self) -> None:
        if not self.gone:
            self.gone = self.closing = True
            self.engine.drop(self)
            stream, self.stream = self.stream, None
            if stream is not None:
                stream.closed()


def buffered_bytes(client: Client) -> int:
    queued = 0 if client.transaction is None else client.transaction.size
    return client.parser.buffered() + queued + client.unsent() + client.open_request_bytes()
