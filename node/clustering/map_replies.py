"""The encoded replies to CLUSTER SLOTS, SHARDS and NODES. They are kept, as after a failover every
client asks for the same one."""

from typing import Final, NamedTuple

from slotwise.cluster.map import ClusterMap
from slotwise.node.clustering import views
from slotwise.node.engine.client import Client
from slotwise.node.wire.errors import encoded

SLOTS: Final = b"slots"
SHARDS: Final = b"shards"
NODES: Final = b"nodes"


class _Kept(NamedTuple):
    cluster: ClusterMap
    myself: str
    offsets: dict[str, int]
    reply: bytes


class MapReplies:
    def __init__(self) -> None:
        # The latest for each subcommand, listener and protocol.
        self._kept: dict[tuple[bytes, str, bool], _Kept] = {}

    def reply(
        self,
        client: Client,
        kind: bytes,
        cluster: ClusterMap,
        listener: str,
        myself: str,
        offsets: dict[str, int],
    ) -> bytes:
        key = kind, listener, client.reply.resp3
        kept = self._kept.get(key)
        if kept and kept.cluster is cluster and (kept.myself, kept.offsets) == (myself, offsets):
            return kept.reply
        message = client.new_message()
        if kind == SLOTS:
            message.value(views.slots_view(cluster, listener))
        elif kind == SHARDS:
            message.value(views.shards_view(cluster, listener, offsets))
        else:
            message.verbatim(encoded(views.nodes_view(cluster, listener, myself)))
        kept = self._kept[key] = _Kept(cluster, myself, offsets, message.take())
        return kept.reply
