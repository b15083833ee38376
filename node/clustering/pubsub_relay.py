"""Carries published messages to other nodes: in order, and at most once, as Redis does."""

import logging
from typing import Final

import msgspec

from slotwise.cluster.map import NO_SHARD, ClusterMap, Member
from slotwise.cluster.slots import key_slot
from slotwise.node.clustering.channel import Network
from slotwise.node.clustering.topology import Topology
from slotwise.node.network.bus.connection import Connection
from slotwise.node.pubsub.broker import CHANNEL, SHARD_CHANNEL, Broker, Relay

log: Final = logging.getLogger(__name__)

_BUS_CHANNEL: Final = "pubsub"
_BATCH_BYTES: Final = 1024**2
_FRAME_LIMIT: Final = 2 * 1024**3
# A node that falls this far behind misses messages.
_BACKLOG_LIMIT: Final = 256 * 1024**2

# Whether it is for a shard channel, the channel and the message.
_Message = tuple[bool, bytes, bytes]
_decode: Final = msgspec.msgpack.Decoder(list[_Message]).decode


class _Outgoing:
    """The connection to one run of one node. It queues frames until it is open."""

    def __init__(self, bus: Network, member: Member) -> None:
        self.member = member
        self.is_closed = False
        self._connection: Connection | None = None
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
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

    def close(self) -> None:
        self.is_closed = True
        self._waiting.clear()
        if self._connection:
            self._connection.close()

    def _opened(self, connection: Connection) -> None:
        self._connection = connection
        connection.on_closed = self.close
        if self.is_closed or connection.node != self.member.id:
            self.close()
        else:
            for payload in self._waiting:
                connection.send(payload)
            self._waiting.clear()


class BusRelay(Relay):
    """A turn's messages leave as one frame for each node."""

    def __init__(self, topology: Topology, bus: Network, broker: Broker) -> None:
        self._topology = topology
        self._broker = broker
        self._bus = bus
        self._feeds: dict[str, _Outgoing] = {}
        self._batch: list[_Message] = []
        self._batch_bytes = 0
        broker.relays.append(self)
        bus.serve(_BUS_CHANNEL, self._listen)
        topology.listeners.append(self._follow)

    def publish(self, kind: int, channel: bytes, message: bytes) -> None:
        if not self._batch:
            self._topology.engine.scheduler.soon(self.flush)
        self._batch.append((kind == SHARD_CHANNEL, channel, message))
        self._batch_bytes += len(channel) + len(message)
        if self._batch_bytes > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        cluster = self._topology.map
        if cluster is None:
            return
        # A transaction across shards may publish to another shard's channel.
        owners = [cluster.slot_table[key_slot(each[1])] if each[0] else None for each in batch]
        others = dict(cluster.members)
        for index in sorted({owner for owner in owners if owner is not None} - {NO_SHARD}):
            its = [each for each, to in zip(batch, owners, strict=True) if to in (None, index)]
            self._send(its, [others.pop(node) for node in cluster.shards[index].nodes])
        self._send([each for each in batch if not each[0]], list(others.values()))

    def _send(self, batch: list[_Message], members: list[Member]) -> None:
        if not batch:
            return
        payload = msgspec.msgpack.encode(batch)
        for member in members:
            if member.failed or member.id == self._topology.my_id:
                continue
            feed = self._feeds.get(member.id)
            if feed is None or feed.is_closed:
                feed = self._feeds[member.id] = _Outgoing(self._bus, member)
            feed.send(payload)

    def _listen(self, connection: Connection) -> None:
        connection.frame_limit = _FRAME_LIMIT
        connection.on_frame = self._deliver

    def _deliver(self, payload: bytes) -> None:
        for is_for_shard, channel, message in _decode(payload):
            self._broker.deliver(SHARD_CHANNEL if is_for_shard else CHANNEL, channel, message)

    def _follow(self, cluster: ClusterMap | None) -> None:
        for node, feed in list(self._feeds.items()):
            member = cluster.members.get(node) if cluster else None
            if member is None or member.failed or member.boot != feed.member.boot:
                self._feeds.pop(node).close()
