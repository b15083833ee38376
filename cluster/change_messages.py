"""The log lines for a change of the map. Only one node logs each event, so it appears once."""

from collections.abc import Callable, Iterator
from typing import Final

from slotwise.cluster.map import ClusterMap, Move
from slotwise.cluster.ranges import bits_of

VOTERS_FOR_FAILOVER: Final = 3


def own_messages(me: str, boot: int, old: ClusterMap | None, new: ClusterMap) -> Iterator[str]:
    """The events about this node, and about its shard if it is the primary."""
    shard = new.shard_of_node(me)
    before = old.shard_of_node(me) if old else None
    is_changed = shard and (not before or (before.id, before.version) != (shard.id, shard.version))
    # A map from before this run began cannot say that the node is still a primary.
    if shard and shard.primary == me and is_changed and new.members[me].boot == boot:
        copies = f"{len(shard.in_sync)} of {len(shard.nodes)} copies in sync"
        yield f"Primary of shard {shard.id[:8]}, term {shard.term}, {copies}: {shard.cause}"
    elif shard and shard.primary != me and (before is None or shard.primary != before.primary):
        yield f"Replica of {new.members[shard.primary]} in shard {shard.id[:8]}"
    if old and me in old.members and me not in new.members:
        yield "This node was removed from the cluster"
    if _lacks_voters(new) and not (old and _lacks_voters(old)):
        yield (
            f"Automatic failover is off: it needs {VOTERS_FOR_FAILOVER} voters, "
            f"and this cluster has {len(new.voters)}"
        )


def leader_messages(
    old: ClusterMap, new: ClusterMap, suspicion: Callable[[str], str]
) -> Iterator[str]:
    for node, member in new.members.items():
        before = old.members.get(node)
        if before is None:
            yield f"Node {member} joined the cluster"
        elif member.failed and not before.failed:
            yield f"Node {member} is marked as failed: {suspicion(node) or 'it did not answer'}"
        elif before.failed and not member.failed:
            yield f"Node {member} is back"
        if (node in new.voters) != (node in old.voters):
            yield f"Node {member} {'now votes' if node in new.voters else 'no longer votes'}"
    for node, member in old.members.items():
        if node not in new.members:
            yield f"Node {member} left the cluster"
    yield from _move_messages(old, new)


def _move_messages(old: ClusterMap, new: ClusterMap) -> Iterator[str]:
    def route(move: Move) -> str:
        return f"from shard {move.source[:8]} to shard {move.target[:8]}"

    before, after = ({move.id for move in cluster.moves} for cluster in (old, new))
    for move in new.moves:
        if move.id not in before:
            yield f"Moving {bits_of(move.slots).bit_count()} slots {route(move)}: {move.cause}"
    for move in old.moves:
        if move.id not in after:
            owner = new.shard_of_slot(move.slots[0][0])
            outcome = "is complete" if owner and owner.id == move.target else "was cancelled"
            yield f"The move {route(move)} {outcome}"


def _lacks_voters(cluster: ClusterMap) -> bool:
    """With enough members, the leader is about to add the missing voters."""
    return len(cluster.members) < VOTERS_FOR_FAILOVER
