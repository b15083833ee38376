"""The difference between two maps, so that a commit costs each node little in a large cluster."""

from msgspec import Struct
from msgspec.structs import replace

from slotwise.cluster.config import ClusterConfig
from slotwise.cluster.map import ClusterMap, Count, Member, Move, NodeId, Shard


class MapDelta(Struct, frozen=True):
    base_epoch: Count
    epoch: Count
    members: tuple[Member, ...]
    removed_members: tuple[NodeId, ...]
    voters: tuple[NodeId, ...]
    shards: tuple[Shard, ...]
    moves: tuple[Move, ...] = ()
    revision: Count = 0
    # None if it is unchanged.
    config: ClusterConfig | None = None

    def apply(self, base: ClusterMap) -> ClusterMap:
        members = base.members | {member.id: member for member in self.members}
        for node in self.removed_members:
            members.pop(node, None)
        changed = {shard.id: shard for shard in self.shards}
        shards = tuple(changed.get(shard.id, shard) for shard in base.shards)
        base = replace(base, epoch=self.epoch, moves=self.moves, revision=self.revision)
        config = base.config if self.config is None else self.config
        return replace(base, members=members, voters=self.voters, shards=shards, config=config)


def difference(old: ClusterMap, new: ClusterMap) -> MapDelta | None:
    """None when the change is of a rare kind that only the whole map conveys."""
    old_shards = {shard.id: shard for shard in old.shards}
    delta = MapDelta(
        base_epoch=old.epoch,
        epoch=new.epoch,
        members=tuple(each for each in new.members.values() if old.members.get(each.id) != each),
        removed_members=tuple(node for node in old.members if node not in new.members),
        voters=new.voters,
        shards=tuple(shard for shard in new.shards if old_shards.get(shard.id) != shard),
        moves=new.moves,
        revision=new.revision,
        config=None if new.config == old.config else new.config,
    )
    try:
        return delta if delta.apply(old) == new else None
    except ValueError:  # A shard that the delta cannot remove names a removed member.
        return None


def is_unaffected(node: str, old: ClusterMap, new: ClusterMap) -> bool:
    """Whether the node has no vote, and nothing changed about it, its shard, the voters, or the
    users and settings."""
    before, after = (
        (each.voters, each.members.get(node), each.shard_of_node(node), each.config.version)
        for each in (old, new)
    )
    return before == after and node not in new.voters
