"""Orders: the changes to the map that an operator asks for."""

from msgspec.structs import replace

from slotwise.cluster.changes import Change, without
from slotwise.cluster.map import ClusterMap, Count, Line, Move, NodeId, Shard, SlotRanges
from slotwise.cluster.moves import is_vacant, must_agree_to_leave, with_owner, without_shard
from slotwise.cluster.placement import new_shard
from slotwise.cluster.ranges import (
    ALL_SLOTS,
    assigned_slots,
    bits_of,
    future_slots,
    lowest,
    moving_slots,
    ranges_of,
)
from slotwise.cluster.slots import SLOT_COUNT


class OrderRefused(Exception):
    """The message is one line for the operator."""


class Order(Change, frozen=True, kw_only=True):
    """Applies to one revision of the map. It is proposed again until `is_done` or `edit`
    refuses."""

    revision: Count = 0

    def is_settled(self, cluster: ClusterMap) -> bool:
        return cluster.revision != self.revision

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        cluster = replace(cluster, revision=cluster.revision + 1)
        try:
            return cluster if self.is_done(cluster) else self.edit(cluster)
        except OrderRefused:
            return cluster

    def is_done(self, cluster: ClusterMap) -> bool:
        raise NotImplementedError

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        """Raises OrderRefused."""
        raise NotImplementedError


class Assign(Order, frozen=True):
    """Gives slots that have no owner to the shard of this primary."""

    node: NodeId
    slots: SlotRanges

    def is_done(self, cluster: ClusterMap) -> bool:
        shard = cluster.shard_of_node(self.node)
        return shard is not None and not bits_of(self.slots) & ~bits_of(shard.slots)

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        if busy := bits_of(self.slots) & assigned_slots(cluster):
            raise OrderRefused(f"Slot {lowest(busy)} is already busy")
        cluster, shard = _led_shard(cluster, self.node)
        return with_owner(cluster, bits_of(self.slots), shard.id)


class Unassign(Order, frozen=True):
    """Leaves slots without an owner. Their keys stay where they are."""

    slots: SlotRanges

    def is_done(self, cluster: ClusterMap) -> bool:
        return not bits_of(self.slots) & assigned_slots(cluster)

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        _require_not_moving(cluster, bits_of(self.slots))
        return with_owner(cluster, bits_of(self.slots), None)


class Resize(Order, frozen=True):
    """Starts slot moves, and may also add a shard or retire one."""

    # For each primary or founder, the slots that its shard is to get.
    gains: dict[NodeId, SlotRanges]
    # The nodes of a new shard, primary first.
    founders: tuple[NodeId, ...] = ()
    retiring: NodeId | None = None
    cause: Line = ""

    def is_done(self, cluster: ClusterMap) -> bool:
        retiring = cluster.shard(self.retiring or "")
        founded = cluster.shard_of_node(self.founders[0]) if self.founders else None
        return (
            (retiring is None or retiring.retiring)
            and set(self.founders) <= set(founded.nodes if founded else ())
            and all(not self._missing(cluster, node) for node in self.gains)
        )

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        if self.founders:
            cluster, shard = _led_shard(cluster, self.founders[0])
            for node in self.founders[1:]:
                cluster = _with_replica(cluster, shard.id, node, may_dissolve=False)
        for node in self.gains:
            cluster = self._start_moves(cluster, node)
        return self._retire(cluster)

    def _missing(self, cluster: ClusterMap, node: str) -> int:
        shard = cluster.shard_of_node(node)
        return bits_of(self.gains[node]) & ~(future_slots(cluster, shard) if shard else 0)

    def _start_moves(self, cluster: ClusterMap, node: str) -> ClusterMap:
        wanted, target = self._missing(cluster, node), cluster.shard_of_node(node)
        if target is None:
            cluster, target = _led_shard(cluster, node)
        _require_staying(cluster, target)
        _require_not_moving(cluster, wanted)
        if unassigned := wanted & ~assigned_slots(cluster):
            raise OrderRefused(f"Slot {lowest(unassigned)} has no owner")
        moves = list(cluster.moves)
        for source in cluster.shards:
            if slots := ranges_of(wanted & bits_of(source.slots)):
                number = cluster.revision * 2 * SLOT_COUNT + len(moves)
                moves.append(Move(number, source.id, target.id, slots, cause=self.cause))
        return replace(cluster, moves=tuple(moves))

    def _retire(self, cluster: ClusterMap) -> ClusterMap:
        shard = cluster.shard(self.retiring or "")
        if shard is None:
            return cluster
        if future_slots(cluster, shard) or len(cluster.shards) == 1:
            raise OrderRefused(f"Shard {shard.id[:8]} has slots that would have nowhere to go")
        return cluster.with_shard(replace(shard, retiring=True), "it is being removed")


class AutoBalance(Resize, frozen=True, kw_only=True):
    """The leader's own order, for the one map under which it has measured."""

    epoch: Count

    def is_settled(self, cluster: ClusterMap) -> bool:
        return (cluster.epoch, cluster.revision) != (self.epoch, self.revision)

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        # Other changes may come before it in the same commit.
        if obstacle := why_not_balance(cluster):
            raise OrderRefused(obstacle)
        return super().edit(cluster)


class Cancel(Order, frozen=True):
    """Leaves these slots where they are now."""

    slots: SlotRanges

    def is_done(self, cluster: ClusterMap) -> bool:
        return not bits_of(self.slots) & moving_slots(cluster)

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        moves, cancelled = [], bits_of(self.slots)
        for move in cluster.moves:
            slots = ranges_of(bits_of(move.slots) & ~cancelled)
            if slots != move.slots:
                move = replace(move, slots=slots, round=move.round + 1)
                source = cluster.shard(move.source)
                if source is not None and source.retiring:
                    cluster = cluster.with_shard(replace(source, retiring=False), "it stays")
            moves.append(move)
        return replace(cluster, moves=tuple(move for move in moves if move.slots))


class Replicate(Order, frozen=True):
    node: NodeId
    shard: NodeId
    # Set by the node itself, if it is a primary whose decisions no other shard needs.
    may_dissolve: bool = False

    def is_done(self, cluster: ClusterMap) -> bool:
        shard = cluster.shard(self.shard)
        return shard is not None and self.node in shard.nodes

    def edit(self, cluster: ClusterMap) -> ClusterMap:
        return _with_replica(cluster, self.shard, self.node, self.may_dissolve)


AnyOrder = Assign | Unassign | Resize | Cancel | Replicate


def why_not_balance(cluster: ClusterMap) -> str:
    """Empty if the cluster is whole and at rest."""
    for member in cluster.members.values():
        if member.failed or member.leaving or not member.boot:
            return f"node {member} is {'leaving' if member.leaving else 'down'}"
    for shard in cluster.shards:
        if len(shard.in_sync) < len(shard.nodes):
            return f"shard {shard.id[:8]} has a replica that is not in sync"
    if assigned_slots(cluster) != ALL_SLOTS:
        return "some slots have no owner"
    return "slots are moving" if cluster.moves else ""


def _require_not_moving(cluster: ClusterMap, slots: int) -> None:
    if moving := slots & moving_slots(cluster):
        raise OrderRefused(f"Slot {lowest(moving)} is being moved")


def _require_member(cluster: ClusterMap, node: str) -> None:
    if node not in cluster.members or cluster.members[node].leaving:
        raise OrderRefused(f"Unknown node {node}")


def _require_staying(cluster: ClusterMap, shard: Shard) -> None:
    if shard.retiring or cluster.members[shard.primary].leaving:
        raise OrderRefused(f"Shard {shard.id[:8]} is being removed")


def _led_shard(cluster: ClusterMap, node: str) -> tuple[ClusterMap, Shard]:
    """The shard of which the node is the primary. A spare is given a new one."""
    _require_member(cluster, node)
    shard = cluster.shard_of_node(node)
    if shard is None:
        shard = new_shard(cluster, node)
        cluster = replace(cluster, shards=(*cluster.shards, shard))
    if shard.primary != node:
        raise OrderRefused("Target node is not a master")
    _require_staying(cluster, shard)
    return cluster, shard


def _with_replica(cluster: ClusterMap, shard_id: str, node: str, may_dissolve: bool) -> ClusterMap:
    _require_member(cluster, node)
    shard = cluster.shard(shard_id)
    if shard is None:
        raise OrderRefused(f"Unknown shard {shard_id}")
    if node in shard.nodes:
        return cluster
    _require_staying(cluster, shard)
    joined = replace(shard, replicas=(*shard.replicas, node))
    released = _released(cluster, node, may_dissolve)
    return released.with_shard(joined, f"{node[:8]} was made a replica")


def _released(cluster: ClusterMap, node: str, may_dissolve: bool) -> ClusterMap:
    """The map with the node as a spare. So are its replicas, if it had any."""
    shard = cluster.shard_of_node(node)
    if shard is None:
        return cluster
    if shard.primary == node:
        if not is_vacant(cluster, shard):
            raise OrderRefused("To set a master the node must be empty and without assigned slots.")
        if must_agree_to_leave(cluster, node) and not may_dissolve:
            raise OrderRefused(
                f"Node {node[:8]} leads a shard: send CLUSTER REPLICATE to that node"
            )
        return without_shard(cluster, shard)
    if node in shard.in_sync and shard.slots and not cluster.is_up(shard):
        raise OrderRefused(f"Shard {shard.id[:8]} is down, and needs this node's copy")
    left = replace(
        shard, replicas=without(shard.replicas, node), in_sync=without(shard.in_sync, node)
    )
    return cluster.with_shard(left, f"{node[:8]} went to another shard")
