"""Carries published messages to other nodes: in order, and at most once, as Redis does."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Final

from slotwise.cluster.map import NO_SHARD, ClusterMap, Member
from slotwise.cluster.slots import HOME_SLOT, key_slot
from slotwise.node.clustering.channel import Network
from slotwise.node.clustering.topology import Topology
from slotwise.node.network.bus.connection import Connection
from slotwise.node.pubsub.broker import SHARD_CHANNEL, Broker, Relay
from slotwise.node.pubsub.history import History, Message, decode, encode

log: Final = logging.getLogger(__name__)

_BUS_CHANNEL: Final = "pubsub"
_BATCH_BYTES: Final = 1024**2
_FRAME_LIMIT: Final = 2 * 1024**3
# A node that falls this far behind misses messages.
_BACKLOG_LIMIT: Final = 256 * 1024**2
# Replies wait no longer than this for a node to confirm that it has their messages.
_CONFIRM_SECONDS: Final = 0.1


class _Arrival:
    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action
        self.unconfirmed = 1

    def confirm(self) -> None:
        self.unconfirmed -= 1
        if self.unconfirmed == 0:
            self.end()

    def end(self) -> None:
        action, self.action = self.action, None
        if action is not None:
            action()


class _Outgoing:
    """The connection to one run of one node. It queues frames until it is open."""

    def __init__(self, bus: Network, member: Member) -> None:
        self.member = member
        self.is_closed = False
        self._connection: Connection | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._arrivals: deque[_Arrival] = deque()
        bus.dial(member.bus, _BUS_CHANNEL, self._opened, self.close)

    def send(self, payload: bytes) -> None:
        connection = self._connection
        if (connection.outlet.backlog if connection else self._waiting_bytes) > _BACKLOG_LIMIT:
            log.warning("Dropping published messages for %s, which is far behind", self.member)
            self.close()
        elif connection:
            connection.send(payload)
        else:
            self._waiting.append(payload)
            self._waiting_bytes += len(payload)

    def confirm(self, arrival: _Arrival) -> None:
        """The node sends an empty frame back."""
        arrival.unconfirmed += 1
        self._arrivals.append(arrival)
        self.send(b"")

    def close(self) -> None:
        self.is_closed = True
        self._waiting.clear()
        while self._arrivals:
            self._arrivals.popleft().confirm()
        if self._connection:
            self._connection.close()

    def _opened(self, connection: Connection) -> None:
        self._connection = connection
        connection.on_closed = self.close
        connection.on_frame = lambda _: self._arrivals.popleft().confirm()
        if self.is_closed or connection.node != self.member.id:
            self.close()
        else:
            for payload in self._waiting:
                connection.send(payload)
            self._waiting.clear()


class BusRelay(Relay):
    """A turn's messages leave as one frame for each node."""

    def __init__(self, topology: Topology, bus: Network, broker: Broker, history: History) -> None:
        super().__init__()
        self._topology = topology
        # The primaries at which proxies subscribe to what this node has published.
        self._destinations: dict[str, None] = {}
        self._broker = broker
        self._history = history
        self._bus = bus
        self._feeds: dict[str, _Outgoing] = {}
        self._batch: list[Message] = []
        self._batch_bytes = 0
        broker.relay = self
        bus.serve(_BUS_CHANNEL, self._listen)
        topology.listeners.append(self._follow)
        # What is in the batch has been committed, so it goes out first.
        topology.engine.outbox.abandoned += [self.flush, history.forget_unsent]

    def publish(self, kind: int, channel: bytes, message: bytes) -> int:
        numbered = self._history.add_own(kind, channel, message)
        if numbered is None:
            return self._broker.receivers(kind, channel)
        self._note_destination(numbered)
        # Other nodes must not show it before what was written ahead of it is committed.
        self._topology.engine.outbox.after_commit(partial(self._queue, numbered))
        return self._broker.deliver(kind, channel, message, numbered.origin, numbered.number)

    def publish_again(self, payloads: list[bytes]) -> None:
        by_origin: dict[int, list[Message]] = {}
        for message in sorted(chain(*map(decode, payloads)), key=lambda each: each.number):
            by_origin.setdefault(message.origin, []).append(message)
            self._note_destination(message)
        for batch in by_origin.values():
            payload = encode(batch)
            self._deliver(payload)
            self._topology.engine.outbox.after_commit(partial(self._spread, batch, payload))

    def after_arrival(self, action: Callable[[], None]) -> None:
        engine, arrival = self._topology.engine, _Arrival(action)
        engine.outbox.after_commit(partial(self._confirm, arrival))
        engine.scheduler.after(_CONFIRM_SECONDS, arrival.end)

    def _note_destination(self, message: Message) -> None:
        cluster = self._topology.map
        slot = key_slot(message.channel) if message.kind == SHARD_CHANNEL else HOME_SLOT
        shard = cluster.shard_of_slot(slot) if cluster else None
        if shard is not None and shard.primary != self._topology.my_id:
            self._destinations[shard.primary] = None
            self.sent_away += 1

    def _confirm(self, arrival: _Arrival) -> None:
        self.flush()
        for node in self._destinations:
            if node in self._feeds and not self._feeds[node].is_closed:
                self._feeds[node].confirm(arrival)
        arrival.confirm()

    def _queue(self, message: Message) -> None:
        if not self._batch:
            self._topology.engine.scheduler.soon(self.flush)
        self._batch.append(message)
        self._batch_bytes += len(message.channel) + len(message.body)
        if self._batch_bytes > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch:
            self._spread(batch, self._history.add_sent(batch))

    def _spread(self, batch: list[Message], payload: bytes) -> None:
        cluster = self._topology.map
        if cluster is None:
            return
        others = dict(cluster.members)
        if any(each.kind == SHARD_CHANNEL for each in batch):
            for shard, its in _by_shard(cluster, batch).items():
                self._send(encode(its), [others.pop(node) for node in cluster.shards[shard].nodes])
            batch = [each for each in batch if each.kind != SHARD_CHANNEL]
            payload = encode(batch)
        if batch:
            self._send(payload, list(others.values()))

    def _send(self, payload: bytes, members: list[Member]) -> None:
        for member in members:
            if member.failed or member.id == self._topology.my_id:
                continue
            feed = self._feeds.get(member.id)
            if feed is None or feed.is_closed:
                feed = self._feeds[member.id] = _Outgoing(self._bus, member)
            feed.send(payload)

    def _listen(self, connection: Connection) -> None:
        connection.frame_limit = _FRAME_LIMIT
        connection.on_frame = partial(self._receive, connection)

    def _receive(self, connection: Connection, payload: bytes) -> None:
        if payload:
            self._deliver(payload)
        else:
            connection.send(payload)

    def _deliver(self, payload: bytes) -> None:
        for each in self._history.add_received(payload):
            self._broker.deliver(each.kind, each.channel, each.body, each.origin, each.number)

    def _follow(self, cluster: ClusterMap | None) -> None:
        for node, feed in list(self._feeds.items()):
            member = cluster.members.get(node) if cluster else None
            if member is None or member.failed or member.boot != feed.member.boot:
                self._feeds.pop(node).close()
                self._destinations.pop(node, None)


def _by_shard(cluster: ClusterMap, batch: list[Message]) -> dict[int, list[Message]]:
    """The messages for each shard that gets more than the ordinary channels', by its index."""
    shards = [_shards_for(cluster, e.channel) if e.kind == SHARD_CHANNEL else None for e in batch]
    return {
        index: [each for each, to in zip(batch, shards, strict=True) if to is None or index in to]
        for index in sorted({index for to in shards for index in to or ()} - {NO_SHARD})
    }


def _shards_for(cluster: ClusterMap, channel: bytes) -> list[int]:
    """The slot's next owner gets them too, as proxies will resume their subscriptions there."""
    slot = key_slot(channel)
    targets = {m.target for m in cluster.moves if any(a <= slot <= b for a, b in m.slots)}
    shards = enumerate(cluster.shards if targets else ())
    return [cluster.slot_table[slot], *(index for index, shard in shards if shard.id in targets)]
