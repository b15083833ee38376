"""CLIENT TRACKING at the proxy. It remembers who read what, and the primaries send it the names of
the keys that change, for as long as a client tracks them.

Invariants:
- A read is noted before it is sent. Only a script's reads are noted later, as its node reports
  them, and the changes that came meanwhile are checked then.
- A change that comes while a read is in flight is reported again after the reply, which may be old.
- Every cache is emptied when a shard's changes stop arriving, and again when they resume. What is
  read from that shard in between is invalidated at once.
"""

from typing import Final, cast

from slotwise.cluster.slots import key_slot
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.proxied.messages import Changed, Event, ScriptRead
from slotwise.node.pubsub.tracking import Tracker, Tracking
from slotwise.proxy.multistep import MultistepCommand
from slotwise.proxy.pool import Pool
from slotwise.proxy.session import RequestListener, Session
from slotwise.proxy.stream import StreamListener, Upstream

# A primary sends a frame at least once a second.
_SILENT_SECONDS: Final = 3.0
# If more keys than this change during a script, its client's cache is emptied.
_MOST_CHANGES: Final = 10_000


class _Reads(RequestListener):
    """One tracking client's reads."""

    def __init__(self, tracking: "ProxyTracking", session: Session) -> None:
        self._tracking = tracking
        self._session = session
        # Whether it has been told to empty its cache, and has read nothing since.
        self.is_empty = False
        # Whether the last command has used up CLIENT CACHING.
        self._is_spent = False
        # The keys that its unanswered requests read, and those to invalidate after the replies.
        self._in_flight: set[bytes] = set()
        self._overdue: set[bytes] = set()
        self._is_all_overdue = False

    def submitted(self, command: Command, args: list[bytes]) -> None:
        session, tracker = self._session, self._tracking.trackers[self._session.id]
        is_reversed = tracker.reversed_once = tracker.reversed_once and not self._is_spent
        self._is_spent = command.name not in ("client|caching", "multi")
        for each, its_args in session.requests_of(command, args):
            if each.name == "client|caching":
                answer = its_args[2].lower()
                is_reversed = tracker.opt_in or (tracker.opt_out and answer == b"no")
            elif is_reversed != tracker.opt_in:
                continue
            elif each.is_script():
                self._tracking.in_scripts.setdefault(self, set())
                self.is_empty = False
            elif each.flags & table.READONLY:
                self.note(each.keys(its_args))

    def note(self, keys: list[bytes]) -> None:
        tracking, number = self._tracking, self._session.id
        self._in_flight.update(keys)
        self.is_empty = False
        if not tracking.trackers[number].broadcast:
            tracking.note_read(number, keys)
        if changed := tracking.in_scripts.get(self):
            self._overdue.update(changed.intersection(keys))
        if tracking.unheard:
            owners = self._session.pool.owners
            self._overdue.update(key for key in keys if owners[key_slot(key)] in tracking.unheard)

    def repeat_after_replies(self, keys: list[bytes] | None) -> None:
        if not self._is_busy():
            return
        if keys is not None:
            self._overdue.update(self._in_flight.intersection(keys))
        elif self._in_flight or self in self._tracking.in_scripts:
            self._is_all_overdue = True

    def empty_after_replies(self) -> None:
        self._is_all_overdue = True

    def all_replied(self) -> None:
        if self._is_busy():
            return
        overdue, is_all, number = self._overdue, self._is_all_overdue, self._session.id
        self._in_flight, self._overdue, self._is_all_overdue = set(), set(), False
        self._tracking.in_scripts.pop(self, None)
        if is_all or overdue:
            self.is_empty = False
            self._tracking.send(number, None if is_all else sorted(overdue))

    def _is_busy(self) -> bool:
        session = self._session
        return not session.pipeline().is_idle() or isinstance(session.wait, MultistepCommand)


class ProxyTracking(Tracking):
    def __init__(self, engine: Engine, pool: Pool) -> None:
        super().__init__(engine)
        # For each client with a script in flight, the keys that have changed meanwhile.
        self.in_scripts: dict[_Reads, set[bytes]] = {}
        # The streams whose changes are not arriving.
        self.unheard: set[Upstream] = set()
        self._silent: set[Upstream] = set()
        self._pool = pool
        self._by_client: dict[int, _Reads] = {}

    def enable(self, client: Client, tracker: Tracker) -> None:
        session = cast(Session, client)
        if not self.trackers:
            self.unheard = {stream for stream in self._pool.shards if not stream.is_open}
        super().enable(client, tracker)
        if client.id not in self._by_client:
            session.request_listener = self._by_client[client.id] = _Reads(self, session)
        # The transaction's reads were sent before this.
        if client.last_command is not None and client.last_command.name == "exec":
            self._by_client[client.id].empty_after_replies()

    def _listen(self) -> None:
        """The proxy's engine has no keys, and runs no reads."""

    def client_reset(self, client: Client) -> None:
        if (reads := self._by_client.pop(client.id, None)) is not None:
            cast(Session, client).request_listener = None
            self.in_scripts.pop(reads, None)
        super().client_reset(client)

    def take(self, event: Event) -> None:
        if type(event) is ScriptRead:
            reads = self._by_client.get(event.client)
            if reads is not None and reads in self.in_scripts:
                reads.note(event.keys)
        elif type(event) is Changed and event.key is None:
            self.invalidate_everything()
        elif type(event) is Changed and event.key is not None:
            self.invalidate(event.key, event.writer)
            for reads, changed in self.in_scripts.items():
                if len(changed) < _MOST_CHANGES:
                    changed.add(event.key)
                else:
                    reads.empty_after_replies()

    def set_heard(self, stream: Upstream, is_heard: bool) -> None:
        if self.trackers:
            (self.unheard.discard if is_heard else self.unheard.add)(stream)
            self._silent.discard(stream)
            self.invalidate_everything()

    def send(self, number: int, keys: list[bytes] | None) -> None:
        reads = self._by_client[number]
        reads.repeat_after_replies(keys)
        if keys is None:
            # Each shard reports a flush. A broadcast's client may read by other connections.
            if reads.is_empty and not self.trackers[number].broadcast:
                return
            reads.is_empty = True
        super().send(number, keys)

    def tick(self) -> None:
        super().tick()
        self.unheard.intersection_update(self._pool.streams.values())
        self._silent &= self.unheard
        # A partition is only silence, and the proxy itself answers a client's PING.
        for stream in self._pool.shards if self.trackers else ():
            is_silent = self._pool.now - stream.heard_at > _SILENT_SECONDS
            if is_silent and stream not in self.unheard:
                self.set_heard(stream, False)
                self._silent.add(stream)
            elif not is_silent and stream in self._silent:
                self.set_heard(stream, True)


class KeyChanges(StreamListener):
    def __init__(self, tracking: ProxyTracking) -> None:
        self._tracking = tracking

    def opened(self, stream: Upstream) -> None:
        self._tracking.set_heard(stream, stream.is_open)

    def lost(self, stream: Upstream) -> None:
        self._tracking.set_heard(stream, False)

    def take(self, stream: Upstream, event: Event) -> None:
        self._tracking.take(event)
