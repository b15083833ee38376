"""A proxy's subscriptions at one primary. They last as long as the stream's connection.

Invariants:
- A message is sent once, however many of the proxy's clients and topics it matches.
- Subscribed follows every message that its positions cover, and precedes every later one.
- Events go at the end of their frame, so that a reply comes before the pushes that it causes.
- A topic that would add to a large backlog is dropped, and the proxy is told.
"""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import LAST, Guard
from slotwise.node.monitoring.monitor import Monitors
from slotwise.node.proxied.client import ProxiedClient
from slotwise.node.proxied.messages import (
    Changed,
    Event,
    Item,
    Monitored,
    Overflowed,
    Published,
    Retry,
    ScriptRead,
    Subscribe,
    Subscribed,
)
from slotwise.node.proxied.stream import ProxyStream
from slotwise.node.pubsub.broker import (
    KEY_PREFIX,
    MONITOR,
    SHARD_CHANNEL,
    Broker,
    SharedSubscriber,
)
from slotwise.node.pubsub.history import History
from slotwise.node.pubsub.tracking import is_removal_by_node
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable

_MOST_UNSENT_BYTES: Final = 64 * 1024**2
_EVENT_OVERHEAD: Final = 32


class StreamSubscribers:
    def __init__(self, broker: Broker, history: History, monitors: Monitors) -> None:
        self._broker = broker
        self._history = history
        self._monitors = monitors
        self._by_stream: dict[ProxyStream, _Subscriber] = {}
        history.publisher = self._publisher

    def take(self, stream: ProxyStream, item: Item) -> None:
        if type(item) is Retry:
            self._history.expect_again(stream.proxy, item.runs)
        elif type(item) is Subscribe:
            if stream not in self._by_stream:
                subscriber = _Subscriber(stream, self._broker, self._history, self._monitors)
                self._by_stream[stream] = subscriber
            self._by_stream[stream].change(item)

    def stream_closed(self, stream: ProxyStream) -> None:
        if stream in self._by_stream:
            self._by_stream.pop(stream).close()

    def _publisher(self) -> ProxiedClient | None:
        client = self._broker.engine.dispatcher.current
        return client if isinstance(client, ProxiedClient) else None


class _Subscriber(SharedSubscriber):
    def __init__(
        self, stream: ProxyStream, broker: Broker, history: History, monitors: Monitors
    ) -> None:
        super().__init__()
        self._stream = stream
        self._engine = stream.connection.engine
        self._broker = broker
        self._history = history
        self._monitors = monitors
        self._prefixes: tuple[bytes, ...] = ()
        # They refer back to this, so they exist only while they are in use.
        self._hooks: tuple[_Changes, _ScriptReads] | None = None
        # At most this much of the connection's backlog is pushes.
        self._unsent = 0
        broker.shared.append(self)

    def change(self, item: Subscribe) -> None:
        for kind, name, count in item.topics:
            if count > 0:
                self.counts[kind][name] = count
            else:
                self.counts[kind].pop(name, None)
        self._install_hooks()
        if item.home_positions is not None or item.shard_positions:
            self._replay(item)
        self._stream.push(Subscribed(dict(self._history.positions)))

    def close(self) -> None:
        self._broker.shared.remove(self)
        for counts in self.counts:
            counts.clear()
        self._install_hooks()

    def send(self, kind: int, channel: bytes, body: bytes, origin: int, number: int) -> None:
        if not self._push(Published(kind, channel, body, origin, number), len(channel) + len(body)):
            self._drop(self.topics_matching(kind, channel))

    def key_changed(self, key: bytes | None, by_client: bool = True) -> None:
        if key is not None and not key.startswith(self._prefixes):
            return
        writer = self._own_client(self._engine.dispatcher.current) if by_client else None
        if not self._push(Changed(key, writer.key if writer else 0), len(key or b"")):
            self._drop([(KEY_PREFIX, prefix) for prefix in self._prefixes])

    def script_read(self, caller: Client, keys: list[bytes]) -> None:
        if reader := self._own_client(caller):
            # Not `push`: it must come before the script's reply.
            self._stream.tell(ScriptRead(reader.key, keys), False)

    def _own_client(self, client: Client | None) -> ProxiedClient | None:
        """A transaction across shards runs as a copy of its client, with the same id."""
        found = self._engine.clients.get(client.id) if client else None
        return found if isinstance(found, ProxiedClient) and found.carrier is self._stream else None

    def _monitored(self, line: bytes) -> None:
        if not self._push(Monitored(line), len(line)):
            self._drop([(MONITOR, b"")])

    def _replay(self, item: Subscribe) -> None:
        for each in self._history.recent():
            is_for_shard = each.kind == SHARD_CHANNEL
            known = item.shard_positions.get(each.channel) if is_for_shard else item.home_positions
            is_new = known is not None and each.number > known.get(each.origin, 0)
            if is_new and self.receivers(each.kind, each.channel):
                self.send(each.kind, each.channel, each.body, each.origin, each.number)

    def _push(self, event: Event, size: int) -> bool:
        stream = self._stream
        if not stream.pushes:
            self._unsent = min(self._unsent, stream.connection.unsent())
        if self._unsent > _MOST_UNSENT_BYTES:
            return False
        self._unsent += size + _EVENT_OVERHEAD
        stream.push(event)
        return True

    def _drop(self, topics: list[tuple[int, bytes]]) -> None:
        for kind, name in topics:
            del self.counts[kind][name]
        self._install_hooks()
        self._engine.outbox.overflows += 1
        self._stream.push(Overflowed(topics))

    def _install_hooks(self) -> None:
        engine, self._prefixes = self._engine, tuple(self.counts[KEY_PREFIX])
        self._monitors.forward(self._monitored, bool(self.counts[MONITOR]))
        if self._prefixes and self._hooks is None:
            self._hooks = _Changes(self), _ScriptReads(self)
            engine.space.listen(self._hooks[0])
            engine.dispatcher.add_guard(self._hooks[1], LAST)
        elif not self._prefixes and self._hooks is not None:
            engine.space.stop_listening(self._hooks[0])
            engine.dispatcher.remove_guard(self._hooks[1])
            self._hooks = None


class _Changes(KeyListener):
    def __init__(self, subscriber: _Subscriber) -> None:
        self._subscriber = subscriber

    def key_changed(self, db: Database, key: bytes) -> None:
        self._subscriber.key_changed(key)

    def key_event(self, db: Database, key: bytes, event_class: int, event: bytes) -> None:
        if is_removal_by_node(event_class, event):
            self._subscriber.key_changed(key, by_client=False)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self._subscriber.key_changed(None)


class _ScriptReads(Guard):
    """A guard sees a script's commands even if they then run on another shard."""

    def __init__(self, subscriber: _Subscriber) -> None:
        self._subscriber = subscriber

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client.caller is not None and command.flags & table.READONLY:
            self._subscriber.script_read(client.caller, command.keys(args))
