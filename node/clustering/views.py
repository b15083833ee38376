"""The map as Redis Cluster's commands show it. `listener` chooses the addresses."""

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.ranges import words_of
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.clustering.client_ports import secure_name


def slots_view(cluster: ClusterMap, listener: str) -> list[list[object]]:
    """CLUSTER SLOTS. Clients read from the replicas that it lists, so it lists only healthy
    ones."""
    rows: list[tuple[int, int, list[object]]] = []
    for shard in cluster.shards:
        replicas = [node for node in shard.replicas if _health(cluster, shard, node) == "online"]
        members = [cluster.members[node] for node in (shard.primary, *replicas)]
        nodes: list[object] = [_endpoint(member, listener) for member in members]
        rows += [(first, last, nodes) for first, last in shard.slots]
    return [[first, last, *nodes] for first, last, nodes in sorted(rows, key=lambda row: row[0])]


def shards_view(
    cluster: ClusterMap, listener: str, offsets: dict[str, int] | None = None
) -> list[dict[str, object]]:
    """CLUSTER SHARDS. A node that is not in `offsets` is shown at 0."""
    offsets = offsets or {}
    return [
        {
            "slots": [edge for edges in shard.slots for edge in edges],
            "nodes": [_shard_node(cluster, shard, node, listener, offsets) for node in shard.nodes],
        }
        for shard in cluster.shards
    ]


def nodes_view(cluster: ClusterMap, listener: str, myself: str) -> str:
    """CLUSTER NODES."""
    return "".join(
        node_line(member, cluster.shard_of_node(node), listener, myself) + "\n"
        for node, member in cluster.members.items()
    )


def node_line(member: Member, shard: Shard | None, listener: str, myself: str) -> str:
    primary = shard.primary if shard and shard.primary != member.id else ""
    flags = ["myself"] * (member.id == myself) + ["slave" if primary else "master"]
    fields = [
        member.id,
        f"{member.address(listener)}@{member.bus.port}",
        ",".join(flags + ["fail"] * member.failed),
        primary or "-",
        # Only the map's leader pings other nodes, so there are no times to show.
        "0 0",
        str(shard.term if shard else 0),
        "disconnected" if member.failed else "connected",
    ]
    if shard and not primary:
        fields += words_of(shard.slots)
    return " ".join(fields)


def info_view(cluster: ClusterMap | None, myself: str) -> str:
    """CLUSTER INFO."""
    shards = [shard for shard in cluster.shards if shard.slots] if cluster else []
    mine = cluster.shard_of_node(myself) if cluster else None
    assigned = sum(shard.slot_count for shard in shards)
    served = sum(shard.slot_count for shard in shards if cluster and cluster.is_up(shard))
    fields = {
        "state": "ok" if served == SLOT_COUNT else "fail",
        "slots_assigned": assigned,
        "slots_ok": served,
        "slots_pfail": 0,
        "slots_fail": assigned - served,
        "known_nodes": len(cluster.members) if cluster else 1,
        "size": len(shards),
        "current_epoch": cluster.epoch if cluster else 0,
        "my_epoch": mine.term if mine else 0,
        "voters": len(cluster.voters) if cluster else 0,
    }
    return "".join(f"cluster_{name}:{value}\r\n" for name, value in fields.items())


def _endpoint(member: Member, listener: str) -> list[object]:
    address = member.address(listener)
    return [address.host, address.port, member.id, {}]


def _shard_node(
    cluster: ClusterMap, shard: Shard, node: str, listener: str, offsets: dict[str, int]
) -> dict[str, object]:
    address = cluster.members[node].address(listener)
    is_secure = cluster.members[node].listeners.get(secure_name(listener)) == address
    return {
        "id": node,
        "port": address.port,
        **({"tls-port": address.port} if is_secure else {}),
        "ip": address.host,
        "endpoint": address.host,
        "role": "master" if node == shard.primary else "replica",
        "replication-offset": offsets.get(node, 0),
        "health": _health(cluster, shard, node),
    }


def _health(cluster: ClusterMap, shard: Shard, node: str) -> str:
    if cluster.members[node].failed:
        return "fail"
    return "online" if node in shard.in_sync else "loading"
