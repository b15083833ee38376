"""The changes that can be made to the map, each a pure compare-and-set.

A change is proposed again and again until it is *settled*: the map has moved on so that
it can no longer apply, because it took effect or because another came first. The proposer
then reads the outcome from the map. A delayed copy of a settled change does nothing.

To add a change, subclass `Change` or `ShardChange` and name it in `cluster.messages.AnyChange`.
"""

from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from slotwise.cluster.map import ClusterMap, Count, Member, NodeId, Shard, SlotRanges
from slotwise.cluster.placement import new_shard, shard_for_newcomer
from slotwise.cluster.ranges import assigned_slots, bits_of, ranges_of


class Change(Struct, frozen=True, tag=True):
    def is_settled(self, cluster: ClusterMap) -> bool:
        raise NotImplementedError

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        """Called only while unsettled. The result must settle it."""
        raise NotImplementedError


class ShardChange(Change, frozen=True):
    """Applies to one version of one shard. The version also moves whenever the term does."""

    shard: NodeId
    version: Count
    node: NodeId
    cause: str

    @classmethod
    def of(cls, shard: Shard, node: str, cause: str) -> Self:
        return cls(shard.id, shard.version, node, cause)

    def is_settled(self, cluster: ClusterMap) -> bool:
        shard = cluster.shard(self.shard)
        return shard is None or shard.version != self.version

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        shard = cluster.shard(self.shard)
        assert shard is not None
        outcome = self.edit(shard) if self.node in shard.replicas else None
        # A refusal moves the version too: otherwise a delayed copy might apply later.
        edited, what = outcome or (shard, f"was refused {type(self).__name__}")
        return cluster.with_shard(edited, f"{self.node[:8]} {what}: {self.cause}")

    def edit(self, shard: Shard) -> tuple[Shard, str] | None:
        """The edited shard and what happened to the replica `node`, or None to refuse."""
        raise NotImplementedError


class AddInSync(ShardChange, frozen=True):
    """From a primary that already waits for this replica, and will until this is settled."""

    def edit(self, shard: Shard) -> tuple[Shard, str]:
        in_sync = (*without(shard.in_sync, self.node), self.node)
        return replace(shard, in_sync=in_sync), "joined the in-sync set"


class DropInSync(ShardChange, frozen=True):
    """From a primary that wants to stop waiting for this replica."""

    committed: tuple[Count, Count] = (0, 0)

    def edit(self, shard: Shard) -> tuple[Shard, str]:
        shard = replace(shard, committed=max(shard.committed, self.committed))
        return replace(shard, in_sync=without(shard.in_sync, self.node)), "left the in-sync set"


class Promote(ShardChange, frozen=True):
    """A failover to an in-sync replica. The old primary stays in sync until the new one drops it:
    the new one may be dead or wiped too, and then only the old disk has every write."""

    outcome: ClassVar[str] = "was promoted"
    # Set by a primary that has found this replica's log to be later than every in-sync copy's.
    has_latest_log: bool = False

    def edit(self, shard: Shard) -> tuple[Shard, str] | None:
        if self.has_latest_log and self.node not in shard.in_sync:
            shard = replace(shard, in_sync=(*shard.in_sync, self.node))
        elif self.node not in shard.in_sync:
            return None
        return _led_by(shard, self.node, shard.in_sync), self.outcome


class HandOver(Promote, frozen=True):
    """A planned promotion, proposed by a primary that has paused its clients for it."""

    outcome: ClassVar[str] = "was handed the shard"


class TakeOver(ShardChange, frozen=True):
    """Promotes any replica, losing the writes it lacks, and makes it the only in-sync copy."""

    def edit(self, shard: Shard) -> tuple[Shard, str]:
        shard = replace(shard, committed=(0, 0))
        return _led_by(shard, self.node, (self.node,)), "took the shard over"


class Announce(Change, frozen=True):
    """A new run of a member: its addresses, and a new term for a shard that it leads.

    It also ends `leaving`: a replaced member that turns up may hold its shard's only good copy.
    """

    member: Member
    previous_boot: Count

    def is_settled(self, cluster: ClusterMap) -> bool:
        known = cluster.members.get(self.member.id)
        return known is None or known.boot != self.previous_boot

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        node = self.member.id
        cluster = cluster.with_member(self.member)
        shard = cluster.shard_of_node(node)
        if shard is None or shard.primary != node:
            return cluster
        # Its previous run may have shipped an entry that its own disk lost.
        return cluster.with_shard(replace(shard, term=shard.term + 1), f"{node[:8]} started")


class Join(Change, frozen=True):
    """Admits a node: in the place of `replaces`, else where a replica is missing, else as a spare.

    It starts out of sync, so an empty disk is never promoted.
    """

    member: Member
    replaces: NodeId | None = None
    # The slots that a node joining by CLUSTER MEET claims. It leads a new shard with those of them
    # that have no owner.
    claims: SlotRanges | None = None

    def is_settled(self, cluster: ClusterMap) -> bool:
        return self.member.id in cluster.members

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        node = self.member.id
        old = cluster.members.get(self.replaces or "")
        if self.claims is not None and old is None:
            slots = ranges_of(bits_of(self.claims) & ~assigned_slots(cluster))
            shards = (*cluster.shards, replace(new_shard(cluster, node), slots=slots))
            return replace(cluster.with_member(self.member), shards=shards)
        shard = cluster.shard_of_node(old.id) if old else None
        shard = shard or shard_for_newcomer(cluster, self.member)
        cluster = cluster.with_member(self.member)
        if old:
            cluster = cluster.with_member(replace(old, leaving=True))
        if shard is None:
            return cluster
        cause = f"{node[:8]} joined as a replica" + (f" in place of {old.id[:8]}" if old else "")
        return cluster.with_shard(replace(shard, replicas=(*shard.replicas, node)), cause)


class Forget(Change, frozen=True):
    """Marks a member as leaving. The leader removes it once it neither votes nor is a primary."""

    node: NodeId

    def is_settled(self, cluster: ClusterMap) -> bool:
        member = cluster.members.get(self.node)
        return member is None or member.leaving

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        return cluster.with_member(replace(cluster.members[self.node], leaving=True))


def without(nodes: tuple[str, ...], node: str) -> tuple[str, ...]:
    return tuple(other for other in nodes if other != node)


def _led_by(shard: Shard, node: str, in_sync: tuple[str, ...]) -> Shard:
    replicas = without(shard.nodes, node)
    return replace(shard, primary=node, replicas=replicas, in_sync=in_sync, term=shard.term + 1)
