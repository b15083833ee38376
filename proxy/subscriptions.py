"""What the proxy's clients listen to. Each topic is subscribed once, with its number of clients.

    topic                     subscribed at
    a channel or a pattern    the home: the primary of slot 0, where PUBLISH goes too
    a shard channel           its slot's primary
    the others                every primary, as keyspace events and the like stay on their node

Invariants:
- A stream gets its topics as it opens, and a moved topic as the map arrives, ahead of any request.
- A cursor's positions cover every message that has been delivered for its topics. The next primary
  replays what follows them, and a message that they cover is dropped.
- A primary confirms changes in order, between the messages before and after them.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from slotwise.cluster.slots import HOME_SLOT, key_slot
from slotwise.node.engine.client import Client
from slotwise.node.proxied.messages import (
    Event,
    Monitored,
    Overflowed,
    Published,
    Subscribe,
    Subscribed,
)
from slotwise.node.pubsub.broker import (
    CHANNEL,
    EVENT_CHANNEL,
    KEY_PREFIX,
    SHARD_CHANNEL,
    Broker,
)
from slotwise.node.pubsub.history import MESSAGE_OVERHEAD, Positions, advance
from slotwise.proxy.pool import Pool
from slotwise.proxy.stream import StreamListener, Upstream

# A kind, as `pubsub.broker` lists them, and a name.
Topic = tuple[int, bytes]

_MOST_HELD_BYTES = 1024**2


class Confirmation:
    """Of one change, by the primaries that were sent it."""

    def __init__(self) -> None:
        self.awaited = 0
        # False if a primary that counts the subscribers was down, or has been replaced since.
        self.is_whole = True
        self.arrived: Callable[[], None] = lambda: None

    def take(self, is_whole: bool) -> None:
        self.awaited -= 1
        self.is_whole = self.is_whole and is_whole
        if self.awaited == 0:
            self.arrived()


class _Cursor:
    """Where the messages of the home's topics, or of one shard channel, come from."""

    def __init__(self, slot: int, stream: Upstream | None) -> None:
        self.slot = slot
        self.stream = stream
        # None until a primary has confirmed a subscription.
        self.positions: Positions | None = None
        # For a shard channel that has moved: the last owner, until it has sent all that it had.
        # The new owner lacks the messages from before the move began, so its own are held.
        self.draining: Upstream | None = None
        self.held: list[Published] = []
        self.held_bytes = 0


class _Change(NamedTuple):
    item: Subscribe
    cursors: set[_Cursor]
    confirmation: Confirmation


class Subscriptions(StreamListener):
    def __init__(
        self, pool: Pool, broker: Broker, monitors: set[Client], key_listener: StreamListener
    ) -> None:
        # It is told of every stream that opens or is lost, and takes the events about keys.
        self._key_listener = key_listener
        self._pool = pool
        self._broker = broker
        self._monitors = monitors
        self._counts: Counter[Topic] = Counter()
        self._by_client: dict[Client, set[Topic]] = {}
        self._home = _Cursor(HOME_SLOT, None)
        self._shard_channels: dict[bytes, _Cursor] = {}
        self._unconfirmed: dict[Upstream, deque[_Change]] = defaultdict(deque)

    def topics_of(self, client: Client) -> set[Topic]:
        return self._by_client.get(client, set())

    def add(self, client: Client, topics: list[Topic]) -> Confirmation:
        held = self._by_client.setdefault(client, set())
        self._counts.update(set(topics) - held)
        held.update(topics)
        for kind, name in topics:
            if kind == SHARD_CHANNEL and name not in self._shard_channels:
                slot = key_slot(name)
                self._shard_channels[name] = _Cursor(slot, self._pool.owners[slot])
        return self._announce(topics)

    def remove(self, client: Client, topics: Iterable[Topic]) -> Confirmation:
        held = self.topics_of(client)
        removed = [topic for topic in dict.fromkeys(topics) if topic in held]
        held.difference_update(removed)
        if not held:
            self._by_client.pop(client, None)
        self._counts.subtract(removed)
        for topic in removed:
            if self._counts[topic] == 0:
                del self._counts[topic]
        confirmation = self._announce(removed)
        # Otherwise the cursors go when it arrives, as messages may come until then.
        if confirmation.awaited == 0 or not confirmation.is_whole:
            self._drop_unused_cursors(removed)
        return confirmation

    def follow_map(self) -> None:
        owners = self._pool.owners
        left: dict[Upstream, list[tuple[int, bytes, int]]] = {}
        moved: dict[Upstream, list[Topic]] = {}
        for cursor, topics in self._by_cursor(self._counts).items():
            new = owners[cursor.slot]
            if new is not cursor.stream:
                if cursor.stream is not None:
                    left.setdefault(cursor.stream, []).extend((*topic, 0) for topic in topics)
                if new is not None:
                    moved.setdefault(new, []).extend(topics)
        for cursor in (self._home, *self._shard_channels.values()):
            cursor.stream = owners[cursor.slot]
        for stream, counts in left.items():
            self._leave(stream, counts)
        for stream, topics in moved.items():
            self._resume(stream, topics)

    def opened(self, stream: Upstream) -> None:
        cursors = ((topic, self._cursor_of(*topic)) for topic in self._counts)
        topics = [topic for topic, cursor in cursors if cursor is None or cursor.stream is stream]
        if topics:
            self._resume(stream, topics).arrived = lambda: self._key_listener.opened(stream)
        else:
            self._key_listener.opened(stream)

    def lost(self, stream: Upstream) -> None:
        self._key_listener.lost(stream)
        for _, cursors, confirmation in self._unconfirmed.pop(stream, ()):
            confirmation.take(not cursors)
        self._drop_unused_cursors([(SHARD_CHANNEL, name) for name in self._shard_channels])

    def take(self, stream: Upstream, event: Event) -> None:
        if type(event) is Published:
            if event.kind == EVENT_CHANNEL:
                self._broker.deliver(CHANNEL, event.channel, event.body)
            elif cursor := self._cursor_of(event.kind, event.channel):
                self._take_message(stream, cursor, event)
        elif type(event) is Subscribed:
            self._confirm(stream, event.positions)
        elif type(event) is Monitored:
            for monitor in self._monitors:
                monitor.push(event.line)
        elif type(event) is Overflowed:
            self._overflow(stream, set(event.topics))
        else:
            self._key_listener.take(stream, event)

    def _take_message(self, stream: Upstream, cursor: _Cursor, message: Published) -> None:
        if cursor.draining not in (None, stream):
            cursor.held.append(message)
            cursor.held_bytes += len(message.body) + MESSAGE_OVERHEAD
            if cursor.held_bytes > _MOST_HELD_BYTES:
                self._release([cursor])
        # The last home lacks the topics that were added since, so it would skip numbers.
        elif stream in (cursor.stream, cursor.draining):
            self._deliver(cursor, message)

    def _deliver(self, cursor: _Cursor, message: Published) -> None:
        positions = cursor.positions
        if positions is not None and advance(positions, message.origin, message.number):
            self._broker.deliver(message.kind, message.channel, message.body)

    def _leave(self, stream: Upstream, counts: list[tuple[int, bytes, int]]) -> None:
        names = [name for kind, name, _ in counts if kind == SHARD_CHANNEL and stream.is_open]
        cursors, confirmation = [self._shard_channels[name] for name in names], Confirmation()
        self._release(cursors)
        for cursor in cursors:
            cursor.draining = stream
        confirmation.arrived = lambda: self._release([c for c in cursors if c.draining is stream])
        self._send(stream, Subscribe(counts, None, {}), set(), confirmation)

    def _release(self, cursors: list[_Cursor]) -> None:
        for cursor in cursors:
            held, cursor.held, cursor.held_bytes, cursor.draining = cursor.held, [], 0, None
            for message in held:
                self._deliver(cursor, message)

    def _confirm(self, stream: Upstream, positions: Positions) -> None:
        item, cursors, confirmation = self._unconfirmed[stream].popleft()
        self._drop_unused_cursors([(kind, name) for kind, name, _ in item.topics])
        current = [cursor for cursor in cursors if cursor.stream is stream]
        for cursor in current:
            if cursor.positions is None:
                cursor.positions = {}
            elif cursor.draining is not None:
                continue
            for origin, number in positions.items():
                advance(cursor.positions, origin, number)
        confirmation.take(len(current) == len(cursors))

    def _overflow(self, stream: Upstream, topics: set[Topic]) -> None:
        """As Redis does with subscribers that fall too far behind. Caches are emptied instead."""
        prefixes = [topic for topic in topics if topic[0] == KEY_PREFIX]
        if prefixes:
            self._key_listener.lost(stream)
            self._resume(stream, prefixes).arrived = lambda: self._key_listener.opened(stream)
            return
        for client, held in list(self._by_client.items()):
            if not held.isdisjoint(topics):
                self._broker.engine.outbox.overflows += 1
                client.kill()

    def _announce(self, topics: list[Topic]) -> Confirmation:
        confirmation = Confirmation()
        plan: dict[Upstream, list[Topic]] = {}
        for topic in topics:
            cursor = self._cursor_of(*topic)
            if cursor is None:
                for stream in self._pool.streams.values():
                    if stream.shard:
                        plan.setdefault(stream, []).append(topic)
            elif cursor.stream is not None and cursor.stream.is_open:
                plan.setdefault(cursor.stream, []).append(topic)
            else:
                confirmation.is_whole = False
        for stream, its in plan.items():
            item = Subscribe(self._with_counts(its), None, {})
            self._send(stream, item, set(self._by_cursor(its)), confirmation)
        return confirmation

    def _resume(self, stream: Upstream, topics: list[Topic]) -> Confirmation:
        item, cursors = Subscribe(self._with_counts(topics), None, {}), self._by_cursor(topics)
        for cursor, its in cursors.items():
            if cursor is self._home:
                item.home_positions = cursor.positions
            elif cursor.positions is not None:
                item.shard_positions[its[0][1]] = cursor.positions
        confirmation = Confirmation()
        self._send(stream, item, set(cursors), confirmation)
        return confirmation

    def _send(
        self, stream: Upstream, item: Subscribe, cursors: set[_Cursor], confirmation: Confirmation
    ) -> None:
        if stream.is_open:
            stream.send(item)
            confirmation.awaited += 1
            self._unconfirmed[stream].append(_Change(item, cursors, confirmation))

    def _with_counts(self, topics: list[Topic]) -> list[tuple[int, bytes, int]]:
        return [(*topic, self._counts[topic]) for topic in topics]

    def _cursor_of(self, kind: int, name: bytes) -> _Cursor | None:
        if kind == SHARD_CHANNEL:
            return self._shard_channels.get(name)
        return self._home if kind < SHARD_CHANNEL else None

    def _by_cursor(self, topics: Iterable[Topic]) -> dict[_Cursor, list[Topic]]:
        groups: dict[_Cursor, list[Topic]] = {}
        for topic in topics:
            if cursor := self._cursor_of(*topic):
                groups.setdefault(cursor, []).append(topic)
        return groups

    def _drop_unused_cursors(self, topics: list[Topic]) -> None:
        for kind, name in topics:
            if kind == SHARD_CHANNEL and (kind, name) not in self._counts:
                self._shard_channels.pop(name, None)
