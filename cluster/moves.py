"""The map's side of slot migration. A move runs as a series of rounds, each for some of its slots.

A round ends with Flip, with Abandon, or when either shard's term changes. Whichever the map
commits first is the outcome, and nothing else can then apply to that round.
"""

from msgspec import Struct
from msgspec.structs import replace

from slotwise.cluster.changes import Change
from slotwise.cluster.map import ClusterMap, Count, Move, NodeId, Shard, SlotRanges
from slotwise.cluster.ranges import bits_of, ranges_of


class Round(Struct, frozen=True):
    move: Count
    number: Count
    source: NodeId
    source_term: Count
    target: NodeId
    target_term: Count
    slots: SlotRanges

    @staticmethod
    def of(cluster: ClusterMap, move: Move, slots: SlotRanges) -> "Round":
        source, target = cluster.shard(move.source), cluster.shard(move.target)
        assert source is not None and target is not None
        return Round(move.id, move.round, source.id, source.term, target.id, target.term, slots)

    def is_open(self, cluster: ClusterMap) -> bool:
        return any(
            move.id == self.move and Round.of(cluster, move, self.slots) == self
            for move in cluster.moves
        )


class _RoundChange(Change, frozen=True):
    round: Round

    def is_settled(self, cluster: ClusterMap) -> bool:
        return not self.round.is_open(cluster)

    def _next_round(self, cluster: ClusterMap, moved: int) -> ClusterMap:
        moves = [
            replace(move, round=move.round + 1, slots=ranges_of(bits_of(move.slots) & ~moved))
            if move.id == self.round.move
            else move
            for move in cluster.moves
        ]
        return replace(cluster, moves=tuple(move for move in moves if move.slots))


class Flip(_RoundChange, frozen=True):
    """Gives the round's slots to the target. The source proposes it once it has paused them and the
    target has committed all their data."""

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        moved = bits_of(self.round.slots)
        return with_owner(self._next_round(cluster, moved), moved, self.round.target)


class Abandon(_RoundChange, frozen=True):
    """From either side. The source will try again."""

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        return self._next_round(cluster, 0)


class Dissolve(Change, frozen=True):
    """Removes a retiring shard. Its primary proposes it once no other shard needs its decisions."""

    shard: NodeId

    def is_settled(self, cluster: ClusterMap) -> bool:
        shard = cluster.shard(self.shard)
        return shard is None or not is_ready_to_dissolve(cluster, shard)

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        shard = cluster.shard(self.shard)
        assert shard is not None
        for node in shard.nodes if shard.retiring else ():
            cluster = cluster.with_member(replace(cluster.members[node], leaving=True))
        return without_shard(cluster, shard)


class Discharge(Change, frozen=True):
    """Clears `has_lost_slots`. The primary of a shard without slots proposes it once no other shard
    needs its transaction decisions."""

    shard: NodeId
    # Only an order, which changes this, can bring the shard slots and new decisions.
    revision: Count

    def is_settled(self, cluster: ClusterMap) -> bool:
        shard = cluster.shard(self.shard)
        is_due = shard is not None and must_agree_to_leave(cluster, shard.primary)
        return not is_due or cluster.revision != self.revision

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        shards = (
            replace(shard, has_lost_slots=False) if shard.id == self.shard else shard
            for shard in cluster.shards
        )
        return replace(cluster, shards=tuple(shards))


def current_move(cluster: ClusterMap, shard_id: str) -> Move | None:
    """A shard takes part in one move at a time, and the moves keep their order."""
    busy: set[str] = set()
    for move in cluster.moves:
        ends = {move.source, move.target}
        if shard_id in ends:
            return move if busy.isdisjoint(ends) else None
        busy |= ends
    return None


def is_vacant(cluster: ClusterMap, shard: Shard) -> bool:
    return not shard.slots and all(move.target != shard.id for move in cluster.moves)


def is_ready_to_dissolve(cluster: ClusterMap, shard: Shard) -> bool:
    is_to_go = shard.retiring or cluster.members[shard.primary].leaving
    return is_to_go and is_vacant(cluster, shard)


def must_agree_to_leave(cluster: ClusterMap, node: str) -> bool:
    """Whether the node leads an emptied shard, and so alone knows if others may still ask for its
    transaction decisions."""
    shard = cluster.shard_of_node(node)
    if shard is None or shard.primary != node:
        return False
    return shard.has_lost_slots and is_vacant(cluster, shard)


def with_owner(cluster: ClusterMap, slots: int, owner: str | None) -> ClusterMap:
    def edited(shard: Shard) -> Shard:
        had = bits_of(shard.slots)
        has = had | slots if shard.id == owner else had & ~slots
        if had & ~has:
            shard = replace(shard, has_lost_slots=True)
        return shard if has == had else replace(shard, slots=ranges_of(has))

    return replace(cluster, shards=tuple(map(edited, cluster.shards)))


def without_shard(cluster: ClusterMap, shard: Shard) -> ClusterMap:
    return replace(cluster, shards=tuple(each for each in cluster.shards if each.id != shard.id))
