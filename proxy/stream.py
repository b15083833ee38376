"""The proxy's stream to one shard, whoever leads it. `node.proxied.messages` has the protocol.

    state       event                                 next
    down        the shard has a primary               connecting
    connecting  the node has proved to be reachable   resuming: it sends Resume
    resuming    Resumed                               open
    any         the link ends, or the map names       down: reads go back to their pipelines, and
                another primary                       runs that write are in doubt

Invariants:
- Items are sent only while it is open, and only once.
- A run in doubt goes back to its pipeline once Resumed has said how far it got. It is given up as
  unknown if the shard has dropped that record, or past the hold timeout.
"""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.network.bus.frames import FrameReader, frame
from slotwise.node.proxied.messages import (
    CLOSED,
    FATAL,
    FRAME_LIMIT,
    MORE,
    Close,
    Event,
    Identity,
    Item,
    Push,
    Replies,
    Resume,
    Resumed,
    Retry,
    Run,
    decode_results,
    encode,
)
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.proxy.request import COMPOUND, ONE_KEY, NodeRun, Request, Subrequest

if TYPE_CHECKING:
    from slotwise.proxy.pool import Pool
    from slotwise.proxy.session import Session

# How a run stands, besides what a node can say: the stream broke, and the rest did not run; or
# nobody can tell.
LOST: Final = -1
UNKNOWN: Final = -2

_ACCEPTED: Final = b"+OK\r\n"
_REDIAL_SECONDS: Final = 0.02
_LINGER_SECONDS: Final = 0.002
# What nobody waits for goes with the next batch, or after this long.
UNHURRIED_SECONDS: Final = 0.1
# A shard keeps events this much longer than the proxy would wait for them.
_KEEP_MARGIN_SECONDS: Final = 5.0


@mypyc_attr(allow_interpreted_subclasses=True)
class StreamListener:
    """Follows the streams to shards, and takes their pushes."""

    def opened(self, stream: Upstream) -> None:
        """What it sends now comes before any request."""

    def lost(self, stream: Upstream) -> None:
        pass

    def take(self, stream: Upstream, event: Event) -> None:
        pass


class OpenClient:
    """One life of a client at a node."""

    def __init__(self, stream: Upstream, key: int) -> None:
        self.stream = stream
        self.key = key
        self.version: i64 = -1

    def is_alive(self) -> bool:
        return self.stream.clients.get(self.key) is self

    def close(self) -> None:
        if self.is_alive():
            del self.stream.clients[self.key]
            self.stream.send(Close(self.key))


class _Connection(Receiver):
    def __init__(self, stream: Upstream) -> None:
        self.stream = stream
        self.outlet = Outlet()
        self._reader = FrameReader()
        # The node's reply to PROXY STREAM, so far.
        self._greeting = b""

    def opened(self, outlet: Outlet) -> None:
        self.outlet = outlet
        if self.stream.connection is self:
            outlet.send(encode_request([b"PROXY", b"STREAM"]))
        else:
            outlet.abort()

    def received(self, data: bytes) -> None:
        stream = self.stream
        if len(self._greeting) < len(_ACCEPTED):
            self._greeting += data
            if not _ACCEPTED.startswith(self._greeting):
                self.outlet.abort()
            elif self._greeting == _ACCEPTED:
                stream.resume(self.outlet)
            return
        self._reader.feed(data)
        while stream.connection is self and (payload := self._reader.take(FRAME_LIMIT)) is not None:
            stream.take_frame(payload)

    def closed(self) -> None:
        if self.stream.connection is self:
            self.stream.disconnect()


class Upstream:
    """With no shard, it is a stream to one node, for commands that write nothing."""

    def __init__(self, pool: Pool, shard: str) -> None:
        self.shard = shard
        self.node: NodeRun | None = None
        self.connection: _Connection | None = None
        self.is_open = False
        # The number of a one-shot transaction for which it is overdue, or 0.
        self.overdue = 0
        self.mark = 0
        # The node's Unix time when a prompt batch arrives, less the proxy's steady time as it left.
        self.clock_offset = 0.0
        self.clients: dict[int, OpenClient] = {}
        # The digests of scripts that the node is known to have.
        self.scripts: set[bytes] = set()
        self.flush_at = inf
        self.heard_at = 0.0
        self._pool = pool
        self._items: list[Item] = []
        self._runs: dict[int, Subrequest] = {}
        self._in_doubt: list[int] = []
        # How many runs write, and whether the unsent items have any.
        self._writing: i64 = 0
        self._has_writes = False
        # Until then, or their replies, the last batch's writes are taken to be committing.
        self._committing_until = 0.0
        # By lost run that may publish: its number of replies, and its first request without one.
        self._retried: dict[int, tuple[int, Request]] = {}
        # The last kept frame on this connection, and on any.
        self._received = self._ever_received = 0
        self._round_trip = inf
        self._dial_at = 0.0

    def follow(self, node: NodeRun | None) -> None:
        if node is not self.node:
            self.disconnect()
            self.node, self._dial_at = node, 0.0
            self.tick()

    def end(self) -> None:
        """Its shard has left the map. A living one does that only once it keeps no events."""
        was_up, earliest = self.node is not None, self._pool.now - self._pool.hold_seconds
        self.follow(None)
        for number in list(self._runs):
            is_known = was_up and self._runs[number].sent_at > earliest
            self._end_run(number, LOST if is_known else UNKNOWN, b"")
        self._in_doubt = []

    def tick(self) -> None:
        pool, node = self._pool, self.node
        for number in self._in_doubt:
            if number in self._runs and self._runs[number].pipeline.hold_has_expired():
                self._end_run(number, UNKNOWN, b"")
        self._in_doubt = [number for number in self._in_doubt if number in self._runs]
        if self.connection is None and node is not None and pool.now >= self._dial_at:
            connection = self.connection = _Connection(self)
            pool.dial(node.host, node.port, connection, connection.opened)
        if len(self._in_doubt) > 0 or (self.connection is None and node is not None):
            pool.tick_soon()

    def open_client(self, session: Session, is_anonymous: bool) -> OpenClient:
        """Brings the node up to date about the client."""
        key = -session.id if is_anonymous else session.id
        client = self.clients.get(key)
        is_new = client is None or is_anonymous
        if client is None or is_new:
            client = self.clients[key] = OpenClient(self, key)
        if client.version != session.version:
            client.version, outlet = session.version, session.outlet
            identity = Identity(
                key,
                is_new,
                outlet.peer,
                outlet.local,
                [] if is_anonymous else session.login,
                0 if is_anonymous else int(session.db.index),
                session.reply.resp3,
                session.name,
                session.touches_keys,
                session.input_closed,
            )
            self.send(identity)
        return client

    def start(self, sent: Subrequest, run: Run) -> None:
        sent.sent_at = self._pool.now
        self._writing += sent.writes
        self._runs[run.number] = sent
        is_logged = sent.writes and sent.requests[0].form <= COMPOUND
        # A write could not be committed before the last ones anyway, and one large batch costs
        # both sides far less than several small ones.
        is_behind = is_logged and self._pool.now < self._committing_until
        self._has_writes = self._has_writes or is_logged
        self.send(run, _LINGER_SECONDS if is_behind else 0.0)

    def send(self, item: Item, delay: float = 0.0) -> None:
        if self.is_open:
            self._items.append(item)
            self._flush_within(delay)

    def flush(self) -> None:
        connection, self.flush_at = self.connection, inf
        if connection is not None and self.is_open:
            items, self._items = self._items, []
            if self._has_writes:
                self._has_writes = False
                self._committing_until = self._pool.now + _LINGER_SECONDS
            connection.outlet.send(frame(encode((self._received, self._pool.now, items))))

    def resume(self, outlet: Outlet) -> None:
        keep_ms = int((self._pool.hold_seconds + _KEEP_MARGIN_SECONDS) * 1000)
        resume = Resume(self._pool.id, self.shard, self._ever_received, keep_ms)
        outlet.send(frame(encode((0, self._pool.read_clock(), [resume]))))

    def take_frame(self, payload: bytes) -> None:
        number, self.mark, time, lead, events = decode_results(payload)
        now = self.heard_at = self._pool.read_clock()
        # A delayed frame understates the node's time, and a delayed batch overstates it.
        self._round_trip = max(0.0, min(self._round_trip, lead - (time - now)))
        self.clock_offset = min(max(self.clock_offset, time - now + self._round_trip), lead)
        if len(events) == 0:
            self._flush_within(0.0)
        writing = self._writing
        for event in events:
            self._take(event)
        if number != 0:
            self._received = self._ever_received = number
            self._flush_within(UNHURRIED_SECONDS)
        if self._writing < writing:
            self._committing_until = 0.0
            if self._has_writes:
                self._flush_within(0.0)

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is None:
            return
        connection.outlet.abort()
        was_open, self.is_open = self.is_open, False
        self._items, self.clients, self.scripts = [], {}, set()
        self._received = self.overdue = 0
        self._round_trip = inf
        self._dial_at = self._pool.now + (0.0 if was_open else _REDIAL_SECONDS)
        for number, sent in list(self._runs.items()):
            if sent.lost_with is None:
                sent.lost_with = self.node
                if sent.writes and len(self.shard) > 0:
                    self._in_doubt.append(number)
                else:
                    self._end_run(number, LOST, b"")
        self._pool.one_shots.stream_lost(self)
        if was_open and len(self.shard) > 0:
            self._pool.stream_listener.lost(self)
        self._pool.tick_soon(0.0)

    def _flush_within(self, delay: float) -> None:
        when = self._pool.now + delay
        if when < self.flush_at:
            self.flush_at = when
            self._pool.flush_by(when)

    def _take(self, event: Event) -> None:
        if type(event) is Replies:
            self._take_replies(event)
        elif type(event) is Resumed:
            self._open(event)
        elif isinstance(event, Push):
            self._pool.stream_listener.take(self, event)
        else:
            self._pool.one_shots.take(self, event)

    def _take_replies(self, event: Replies) -> None:
        sent = self._runs.get(event.number)
        if sent is None:
            return
        known = len(sent.replies)
        if event.start > known:
            self._end_run(event.number, UNKNOWN, b"")
            return
        if known == 0:
            sent.replies = event.replies
        else:
            sent.replies += event.replies[known - event.start :]
        standing: i64 = event.standing
        if standing in (CLOSED, FATAL):
            self.clients.pop(sent.pipeline.session.id, None)
        if standing != MORE:
            self._end_run(event.number, standing, event.error)

    def _open(self, resumed: Resumed) -> None:
        self.is_open = True
        if len(self.shard) > 0:
            self._pool.stream_listener.opened(self)
        if resumed.is_complete:
            in_doubt, self._in_doubt = self._in_doubt, []
            for number in in_doubt:
                if number in self._runs:
                    sent = self._runs[number]
                    self._end_run(number, UNKNOWN if resumed.has_dropped else LOST, b"")
                    rest = [request for request in sent.requests if request.reply is None]
                    if any(request.form != ONE_KEY for request in rest):
                        self._retried[number] = len(sent.replies), rest[0]
            self._announce_retries()
        self._pool.one_shots.stream_resumed(self, resumed.has_dropped)
        self._pool.retry_now()

    def _announce_retries(self) -> None:
        """Also those from earlier breaks, as a retry may be lost too."""
        self._retried = {n: each for n, each in self._retried.items() if each[1].reply is None}
        if len(self._retried) > 0:
            self.send(Retry({number: each[0] for number, each in self._retried.items()}))

    def _end_run(self, number: int, standing: i64, error: bytes) -> None:
        sent = self._runs.pop(number)
        self._writing -= sent.writes
        sent.pipeline.run_ended(sent, standing, error)
