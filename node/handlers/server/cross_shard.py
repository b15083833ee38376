"""CLIENT WHOLE-CLUSTER, for requests that span shards without a proxy."""

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.engine.client import LOCAL, ONE_SLOT, WHOLE, Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.client import OWN, family

_REACHES = {b"on": WHOLE, b"local": LOCAL, b"off": ONE_SLOT}


def set_reach(client: Client, reach: int) -> None:
    """A node outside a cluster has all keys anyway."""
    client.reach = reach if node_of(client).topology.is_enabled else ONE_SLOT


@family.command(
    "client|whole-cluster <ON | LOCAL | OFF>",
    3,
    f"{OWN} no_multi",
    summary="Let this connection's requests use any keys of the cluster, or of this shard.",
)
def whole_cluster(client: Client, args: list[bytes]) -> None:
    if args[2].lower() not in _REACHES:
        raise syntax_error()
    set_reach(client, _REACHES[args[2].lower()])
    client.reply.ok()
