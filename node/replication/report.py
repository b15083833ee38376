"""Replication as ROLE and INFO show it."""

from slotwise.cluster.map import ClusterMap
from slotwise.node.replication.context import BEATS_PER_TIMEOUT, ShardContext
from slotwise.node.replication.feed import Feed
from slotwise.node.replication.primary import Primary
from slotwise.node.replication.replica import Replica
from slotwise.node.replication.replication import Replication


def role_reply(replication: Replication, cluster: ClusterMap, listener: str) -> list[object]:
    role, end = replication.role, replication.context.writer.end
    if isinstance(role, Replica):
        address = role.primary.address(listener)
        state = "connected" if role.is_streaming else "sync" if role.is_copying else "connect"
        return ["slave", address.host, address.port, state, end]
    replicas = [(cluster.members[feed.node].address(listener), feed) for feed in _linked(role)]
    return ["master", end, [[at.host, str(at.port), str(feed.logged)] for at, feed in replicas]]


def info_fields(replication: Replication, cluster: ClusterMap) -> dict[str, object]:
    role, context = replication.role, replication.context
    if not isinstance(role, Primary | Replica):
        return {}
    if isinstance(role, Primary):
        fields = _primary_fields(context, role, cluster)
    else:
        fields = _replica_fields(context, role)
    state = "failover-in-progress" if replication.is_handing_over else "no-failover"
    return fields | {
        "master_failover_state": state,
        "master_replid": role.shard.id,
        "master_repl_offset": context.writer.end,
        "committed_offset": context.gate.commit,
        "shard_term": role.shard.term,
        "in_sync_replicas": len(role.shard.in_sync) - 1,
    }


def known_offsets(replication: Replication) -> dict[str, int]:
    """By node. Offsets are not in the map, so a node knows only its own shard's."""
    role, context = replication.role, replication.context
    offsets = {context.control.me.id: context.writer.end}
    if isinstance(role, Replica) and role.is_streaming:
        offsets[role.primary.id] = max(role.primary_commit, context.writer.end)
    return offsets | {feed.node: feed.logged for feed in _linked(role)}


def buffered_bytes(replication: Replication) -> int:
    """What waits in memory to be sent to replicas."""
    return sum(feed.link.backlog for feed in _linked(replication.role) if feed.link)


def _linked(role: object) -> list[Feed]:
    return [feed for feed in role.feeds.values() if feed.link] if isinstance(role, Primary) else []


def _seconds(context: ShardContext, beats: int) -> int:
    return int(beats * context.timeout / BEATS_PER_TIMEOUT)


def _primary_fields(context: ShardContext, role: Primary, cluster: ClusterMap) -> dict[str, object]:
    feeds = _linked(role)
    fields: dict[str, object] = {"connected_slaves": len(feeds)}
    for index, feed in enumerate(feeds):
        address = cluster.members[feed.node].address()
        fields[f"slave{index}"] = (
            f"ip={address.host},port={address.port},"
            f"state={'online' if feed.is_streaming else 'send_bulk'},offset={feed.logged},"
            f"lag={_seconds(context, feed.silence)},in_sync={int(feed.node in role.shard.in_sync)}"
        )
    return fields


def _replica_fields(context: ShardContext, role: Replica) -> dict[str, object]:
    address = role.primary.address()
    return {
        "role": "slave",
        "master_host": address.host,
        "master_port": address.port,
        "master_link_status": "up" if role.is_streaming else "down",
        "master_last_io_seconds_ago": _seconds(context, role.silence) if role.is_streaming else -1,
        "master_sync_in_progress": int(role.is_copying),
        "slave_read_repl_offset": context.writer.end,
        "slave_repl_offset": context.writer.applied,
        "slave_read_only": 1,
        "slave_in_sync": int(role.is_in_sync),
    }
