"""The engine's view of the cluster: the map that it routes by, and the listeners to its changes."""

from collections.abc import Callable
from typing import Final

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.slots import key_slot
from slotwise.node.clustering.client_ports import client_ports
from slotwise.node.clustering.map_replies import MapReplies
from slotwise.node.clustering.router import Router
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import ROUTING, Service
from slotwise.node.pubsub.broker import SHARD_CHANNEL, Broker

_WATCHER_OUTPUT_LIMIT: Final = 32 * 1024**2


class Topology(Service):
    def __init__(self, engine: Engine, broker: Broker) -> None:
        super().__init__(engine)
        self._broker = broker
        self.is_enabled = engine.config[CLUSTER_ENABLED]
        # None until the node has read its id.
        self.me: Member | None = None
        # None until the map knows this run of the node, and again once the node is removed.
        self.map: ClusterMap | None = None
        # Shown to clients while there is no `map`, as some would cache an empty list of slots.
        self.last_known: ClusterMap | None = None
        # Called with each new `map`, never inside a command, once the router follows it.
        self.listeners: list[Callable[[ClusterMap | None], None]] = []
        # Called before them with every map, whether or not it knows this run.
        self.early_listeners: list[Callable[[ClusterMap | None], None]] = []
        self.router = Router({each.port: each.listener for each in client_ports(engine.config)})
        self.replies = MapReplies()
        # For each, whether it is a proxy, which is told the users and settings too.
        self._watchers: dict[Client, bool] = {}
        if self.is_enabled:
            engine.dispatcher.add_guard(self.router, ROUTING)

    @property
    def my_id(self) -> str:
        return self.me.id if self.me else ""

    @property
    def my_shard(self) -> Shard | None:
        return self.map.shard_of_node(self.my_id) if self.map else None

    def stop_serving(self, cluster: ClusterMap | None) -> None:
        """Serve no key. A removed node still redirects the clients that have not heard."""
        for listener in self.early_listeners:
            listener(cluster)
        self.follow(None)
        self.last_known = cluster
        is_outside = cluster is not None and self.my_id not in cluster.members
        self.router.follow(cluster if is_outside else None, self.my_id)

    def follow(self, cluster: ClusterMap | None) -> None:
        if cluster is self.map:
            return
        if cluster is not None:
            for listener in self.early_listeners:
                listener(cluster)
        shard_term, slots = self._shard_term(), self._slots()
        self.map = cluster
        self.router.follow(cluster, self.my_id)
        for listener in self.listeners:
            listener(cluster)
        if self._shard_term() != shard_term:
            self.engine.watches.break_all()
        if self._shard_term() != shard_term or self._slots() != slots:
            self.engine.watches.break_unless(self.router.owns)
            self.engine.blocking.recheck()
            self._close_departed_channels()
        self._send_map(list(self._watchers))
        self.engine.host.wake()

    def watch(self, client: Client, is_proxy: bool = False) -> None:
        self._watchers[client] = is_proxy
        client.output_limit = _WATCHER_OUTPUT_LIMIT
        self._send_map([client])

    def client_reset(self, client: Client) -> None:
        self._watchers.pop(client, None)
        client.reads_from_replica = False

    def _shard_term(self) -> object:
        """While this is unchanged, no other primary can have changed this shard's keys."""
        shard = self.my_shard
        return shard and (shard.id, shard.term)

    def _slots(self) -> object:
        shard = self.my_shard
        return shard and shard.slots

    def _close_departed_channels(self) -> None:
        broker, cluster, shard = self._broker, self.map, self.my_shard
        for name in list(broker.topics[SHARD_CHANNEL].listeners):
            if (
                cluster is None
                or shard is None
                or cluster.shard_of_slot(key_slot(name)) is not shard
            ):
                broker.close_shard_channel(name)

    def _send_map(self, clients: list[Client]) -> None:
        cluster = self.map
        forms = {
            is_proxy: (cluster if is_proxy else cluster.for_clients()).encode() if cluster else None
            for is_proxy in {self._watchers[client] for client in clients}
        }
        for client in clients:
            # Not `push`: a map shows no data, and must not wait for a commit that it may unblock.
            client.reply.bulk_or_null(forms[self._watchers[client]])
            self.engine.outbox.add(client)
