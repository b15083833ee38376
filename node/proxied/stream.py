"""One connection of a proxy's stream, at the node: it takes batches apart and packs the results.

    waiting     It has no Resume yet, or this node does not lead that shard yet.
    open        It serves batches.
    closed      For good, and so are its clients. What they had run is still logged.

Invariants:
- Items are taken in order, but for those that wait out a long script.
- The outbox packs every stream before it takes a turn's effects, so kept events share their frame.
- Results leave through the connection's own `Client`, and so wait for the commit like any reply.
  Only those that show no data may leave ahead of that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, Protocol, cast

from mypy_extensions import i64

from slotwise.node.clustering.marks import Marks
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Carrier
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.network.bus.frames import FrameReader, frame
from slotwise.node.proxied.client import PREFETCHED, ProxiedClient
from slotwise.node.proxied.messages import (
    CLOSED,
    FRAME_LIMIT,
    Close,
    Ended,
    Event,
    Identity,
    Item,
    Replies,
    Resume,
    Run,
    Slice,
    decode_batch,
    encode,
)
from slotwise.node.pubsub.broker import Relay
from slotwise.node.txn.records import TxnRecords

# It runs this many commands, and then other connections have their turn.
_COMMANDS_PER_TURN: Final = 4096
# With this much output unsent, it takes no further item.
_STALL_BYTES: Final = 4 * 1024**2
# An outcome's record shares the shard's next commit, or gets its own after this long.
_CONFIRM_SECONDS: Final = 0.01


class StreamOwner(Protocol):
    """What a stream passes on. `ProxyStreams` implements it."""

    def identify(self, stream: ProxyStream, identity: Identity) -> None: ...

    def take(self, stream: ProxyStream, item: Item) -> None:
        """Resume, and the items of one-shot transactions and of subscriptions."""

    def stream_closed(self, stream: ProxyStream) -> None: ...


class ProxyStream(Carrier):
    def __init__(
        self,
        connection: Client,
        owner: StreamOwner,
        records: TxnRecords,
        marks: Marks,
        relay: Relay,
        may_split: Callable[[Client], bool],
    ) -> None:
        self.connection = connection
        self.marks = marks
        self.relay = relay
        self.may_split = may_split
        self.clients: dict[int, ProxiedClient] = {}
        # Empty until it is open, and for a stream to one node.
        self.proxy = b""
        self.keep_ms = 0
        # False while kept events are withheld. Frames then have no number, so none is acknowledged.
        self.is_complete = False
        self.is_closed = False
        # Whether a next primary would find messages in this proxy's kept events.
        self.has_kept_messages = False
        # The size of the replies that are not in a frame yet.
        self.unsent_bytes: i64 = 0
        # They follow the frame's other events.
        self.pushes: list[Event] = []
        self._engine = connection.engine
        self._owner = owner
        self._records = records
        self._reader = FrameReader()
        self._clock_lead = 0.0
        self._items: list[Item] = []
        self._next: i64 = 0
        self._prefetched: i64 = 0
        self._after_script: list[Item] = []
        self._is_stalled = self._is_yielding = self._is_due = False
        self._with_output: list[ProxiedClient] = []
        self._events: list[Event] = []
        self._to_keep: list[Event] = []
        self._unconfirmed: list[Event] = []
        self._shows_data = self._needs_commit = False

    def received(self, data: bytes) -> None:
        self._reader.feed(data)
        if not self._is_yielding or self._engine.busy:
            self._work()

    def drained(self) -> None:
        if self._is_stalled:
            self._is_stalled = False
            self._engine.scheduler.soon(self._work)

    def closed(self) -> None:
        self.is_closed = True
        self._items, self._after_script, self._next = [], [], 0
        for client in list(self.clients.values()):
            client.kill()
        self._owner.stream_closed(self)

    def forget(self, client: ProxiedClient) -> None:
        del self.clients[client.key]

    def add(self, client: Client) -> None:
        self._with_output.append(cast(ProxiedClient, client))
        self._pack_soon()

    def tell(self, event: Event, shows_data: bool) -> None:
        self._events.append(event)
        self._shows_data = self._shows_data or shows_data
        self._pack_soon()

    def push(self, event: Event) -> None:
        self.pushes.append(event)
        self._pack_soon()

    def tell_now(self, events: list[Event]) -> None:
        """Ahead of any frame that waits for a commit."""
        if not self.is_closed:
            self.connection.outlet.send(self._frame(0, events))

    def tell_once_committed(self, event: Event) -> None:
        """Once every effect so far is committed, the deferred ones too."""
        self._needs_commit = True
        self.tell(event, True)

    def send_kept(self, number: int, events: list[Event]) -> None:
        """A frame of its own, once everything so far is committed."""
        self._engine.outbox.end_deferral()
        self.connection.reply.raw(self._frame(number, events))
        self.connection.saw_data = True
        self._engine.outbox.add(self.connection)

    def keep(self, event: Event) -> None:
        """Log it with this turn's effects. The caller tells it, or something that includes it."""
        if len(self.proxy) > 0:
            self._to_keep.append(event)
            self._needs_commit = self._shows_data = True
            self._pack_soon()

    def confirm(self, ended: Ended) -> None:
        """Like `tell_once_committed`, but nobody waits for it."""
        self._unconfirmed.append(ended)
        if len(self._unconfirmed) == 1:
            self._engine.scheduler.after(_CONFIRM_SECONDS, self._confirm_now)

    def pack(self) -> None:
        while len(self._with_output) > 0:
            clients, self._with_output = self._with_output, []
            is_large = self.unsent_bytes > _STALL_BYTES
            for client in clients:
                client.in_outbox = False
                client.report()
                if is_large:
                    self._end_frame()
        self._end_frame()
        self.unsent_bytes, self._is_due = 0, False

    def pack_dataless(self) -> None:
        self._work()
        earlier, self._events = self._events, []
        for client in self._with_output.copy():
            if client.has_dataless_end():
                client.report()
        events, self._events = self._events, earlier
        if len(events) > 0:
            self.tell_now(events)

    def _work(self) -> None:
        engine = self._engine
        self._is_yielding = False
        if len(self._after_script) > 0 and not engine.busy:
            self._items = self._after_script + self._items[self._next :]
            self._after_script, self._next, self._prefetched = [], 0, 0
        budget: i64 = _COMMANDS_PER_TURN
        while not self.is_closed and (self._next < len(self._items) or self._read_batch()):
            # A script that runs long must find the rest of the batch, to answer it with BUSY.
            self._pack_soon()
            if self.unsent_bytes + self.connection.unsent() > _STALL_BYTES:
                self._is_stalled = True
                return
            if budget <= 0:
                self._is_yielding = True
                engine.scheduler.after(0.0, self._work)
                return
            if self._next >= self._prefetched:
                self._prefetch()
            self._next += 1
            budget -= self._take(self._items[self._next - 1])
            engine.flush_if_full()
        self._items, self._next = [], 0

    def _read_batch(self) -> bool:
        while (payload := self._reader.take(FRAME_LIMIT)) is not None:
            received, sent_at, self._items = decode_batch(payload)
            self._clock_lead = self._engine.clock.wall() - sent_at
            self._next = self._prefetched = 0
            if self.is_complete:
                self._records.acknowledge(self.proxy, received)
            if len(self._items) > 0:
                return True
        return False

    def _take(self, item: Item) -> i64:
        """Returns about how many commands that was."""
        if type(item) is Run:
            client = self.clients.get(item.client)
            if client is None:
                self.tell(Replies(item.number, 0, [], CLOSED), False)
            else:
                client.start(item)
                self._engine.serve(client)
            return len(item.commands)
        if type(item) is Identity:
            self._owner.identify(self, item)
        elif type(item) is Close:
            if item.client in self.clients:
                self.clients[item.client].kill()
        elif self._engine.busy and not _may_interrupt_script(item):
            self._after_script.append(item)
            self._engine.scheduler.soon(self._work)
        else:
            self._owner.take(self, item)
        return 1

    def _prefetch(self) -> None:
        """The first keys of the next runs. A client prefetches the rest of a long one."""
        requests: list[list[bytes]] = []
        pieces: list[list[bytes]] = []
        index = self._next
        while index < len(self._items) and len(requests) + len(pieces) < PREFETCHED:
            item = self._items[index]
            if type(item) is Run:
                commands: list[list[bytes]] = item.commands
                chosen = pieces if item.is_split else requests
                for position in range(min(len(commands), PREFETCHED)):
                    chosen.append(commands[position])
            index += 1
        self._prefetched = index
        space = self._engine.space
        if len(requests) > 1:
            prefetch_requests(space.databases[0], requests)
        if len(pieces) > 0:
            space.prefetcher.arguments(space.databases[0].table, pieces)

    def _pack_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._engine.outbox.add_carrier(self)

    def _confirm_now(self) -> None:
        if len(self._unconfirmed) > 0:
            self._needs_commit = self._shows_data = True
            self._pack_soon()

    def _end_frame(self) -> None:
        outbox, connection, number = self._engine.outbox, self.connection, 0
        if len(self._to_keep) > 0:
            number = self._records.keep(self.proxy, self.keep_ms, encode(self._to_keep))
            self._to_keep = []
        if self._needs_commit:
            outbox.end_deferral()
            self._events += self._unconfirmed
            self._unconfirmed = []
        if len(self.pushes) > 0:
            self._events += self.pushes
            self.pushes, self._shows_data = [], True
        if len(self._events) > 0 and not self.is_closed:
            connection.reply.raw(self._frame(number if self.is_complete else 0, self._events))
            connection.saw_data = connection.saw_data or self._shows_data
            outbox.add(connection)
        self._events = []
        self._shows_data = self._needs_commit = False

    def _frame(self, number: int, events: list[Event]) -> bytes:
        now = self._engine.clock.wall()
        return frame(encode((number, self.marks.current(), now, self._clock_lead, events)))


def _may_interrupt_script(item: Item) -> bool:
    """A slice is then refused. SCRIPT KILL comes by a stream to the node."""
    return isinstance(item, Slice) or (isinstance(item, Resume) and len(item.shard) == 0)
