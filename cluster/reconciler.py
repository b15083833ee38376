"""The changes that the leader makes by itself: failure marks, promotions, spares and voters."""

from typing import Final

from msgspec.structs import replace

from slotwise.cluster.changes import Promote, TakeOver, without
from slotwise.cluster.detector import Detector
from slotwise.cluster.map import ClusterMap, Member
from slotwise.cluster.moves import Dissolve, is_ready_to_dissolve, is_vacant
from slotwise.cluster.placement import on_rarest_host, voter_target

# A failed voter or replica is replaced only after this many node timeouts, as most come back.
_GRACE: Final = 10


class Reconciler:
    def __init__(self, me: str, detector: Detector, timeout: float) -> None:
        self._me = me
        self._detector = detector
        self._timeout = timeout
        self._failed_since: dict[str, float] = {}

    def revise(self, cluster: ClusterMap, may_change_voters: bool, now: float) -> ClusterMap:
        """The map as it should be; the same object if it is already. Changes at most one voter."""
        cluster = self._mark_failures(cluster, now)
        cluster = self._promote(cluster, now)
        cluster = _dissolve_abandoned(_retire_replaced(cluster))
        cluster = self._revive_empty(cluster, now)
        cluster = self._assign_spares(cluster, now)
        if may_change_voters:
            cluster = self._change_one_voter(cluster, now)
        return _remove_leavers(cluster)

    def _is_answering(self, node: str, now: float) -> bool:
        return node == self._me or self._detector.is_answering(node, now)

    def _is_given_up(self, node: str, now: float) -> bool:
        return now - self._failed_since.get(node, now) > _GRACE * self._timeout

    def _mark_failures(self, cluster: ClusterMap, now: float) -> ClusterMap:
        for node, member in cluster.members.items():
            if member.failed and self._is_answering(node, now):
                cluster = cluster.with_member(replace(member, failed=False))
            elif not member.failed and node != self._me and self._detector.suspicion(node, now):
                cluster = cluster.with_member(replace(member, failed=True))
        failed = (member.id for member in cluster.members.values() if member.failed)
        self._failed_since = {node: self._failed_since.get(node, now) for node in failed}
        return cluster

    def _promote(self, cluster: ClusterMap, now: float) -> ClusterMap:
        for shard in cluster.shards:
            if not cluster.members[shard.primary].failed:
                continue
            candidates = [node for node in shard.in_sync if not cluster.members[node].failed]
            if candidates:
                successor = max(candidates, key=lambda node: self._is_answering(node, now))
                why = self._detector.suspicion(shard.primary, now) or "it is marked as failed"
                cause = f"primary {shard.primary[:8]} is down, as {why}"
                cluster = Promote.of(shard, successor, cause).apply(cluster)
        return cluster

    def _revive_empty(self, cluster: ClusterMap, now: float) -> ClusterMap:
        """A shard that still waits for its first slots has no key or decision to lose. If its
        in-sync copies are gone for good, any replica will do, and the move can go on."""
        for shard in cluster.shards:
            if shard.slots or shard.has_lost_slots:
                continue
            is_lost = all(_is_gone(cluster.members[node]) for node in shard.in_sync)
            candidates = [node for node in shard.replicas if self._is_answering(node, now)]
            if is_lost and candidates:
                cause = "it has no slots yet, and its in-sync copies are gone"
                cluster = TakeOver.of(shard, candidates[0], cause).apply(cluster)
        return cluster

    def _assign_spares(self, cluster: ClusterMap, now: float) -> ClusterMap:
        idle = (each for each in cluster.members.values() if not cluster.shard_of_node(each.id))
        spares = [each for each in idle if not each.leaving and self._is_answering(each.id, now)]
        for shard in cluster.shards if spares else ():
            copies = [cluster.members[n] for n in shard.nodes if not self._is_given_up(n, now)]
            is_kept = cluster.is_up(shard) and not (shard.retiring or is_vacant(cluster, shard))
            if is_kept and len(copies) <= cluster.replicas_per_shard:
                spare = on_rarest_host(spares, copies).id
                shard = replace(shard, replicas=(*shard.replicas, spare))
                return cluster.with_shard(shard, f"spare {spare[:8]} became a missing replica")
        return cluster

    def _change_one_voter(self, cluster: ClusterMap, now: float) -> ClusterMap:
        voters = self._next_voters(cluster, now)
        if voters == cluster.voters:
            return cluster
        reachable = sum(self._is_answering(node, now) for node in voters)
        return replace(cluster, voters=voters) if 2 * reachable > len(voters) else cluster

    def _next_voters(self, cluster: ClusterMap, now: float) -> tuple[str, ...]:
        """The leader never removes itself: it resigns, and its successor does that."""
        voters = cluster.voters
        staying = [member for member in cluster.members.values() if not member.leaving]
        spares = [m for m in staying if m.id not in voters and self._is_answering(m.id, now)]
        others = [cluster.members[node] for node in without(voters, self._me)]
        for member in others:
            if member.leaving or (spares and self._is_given_up(member.id, now)):
                return without(voters, member.id)
        target = voter_target(len(staying)) + cluster.members[self._me].leaving
        if len(voters) > target and others:
            return without(voters, max(others, key=_is_failed).id)
        if len(voters) < target and spares:
            return (*voters, on_rarest_host(spares, [cluster.members[v] for v in voters]).id)
        return voters


def _is_failed(member: Member) -> bool:
    return member.failed


def _is_gone(member: Member) -> bool:
    return member.failed and member.leaving


def _retire_replaced(cluster: ClusterMap) -> ClusterMap:
    """A failed member will not be back if another one answers at its seed."""
    taken = {member.seed for member in cluster.members.values() if not member.failed}
    for member in cluster.members.values():
        if member.failed and not member.leaving and member.seed and member.seed in taken:
            cluster = cluster.with_member(replace(member, leaving=True))
    return cluster


def _dissolve_abandoned(cluster: ClusterMap) -> ClusterMap:
    """A retiring shard's primary normally proposes Dissolve. The leader does so instead if that
    primary is gone for good and has no decision that another shard may need."""
    for shard in cluster.shards:
        is_abandoned = _is_gone(cluster.members[shard.primary])
        if is_abandoned and is_ready_to_dissolve(cluster, shard) and not shard.has_lost_slots:
            cluster = Dissolve(shard.id).apply(cluster)
    return cluster


def _remove_leavers(cluster: ClusterMap) -> ClusterMap:
    for node, member in cluster.members.items():
        if not member.leaving or node in cluster.voters:
            continue
        if shard := cluster.shard_of_node(node):
            # While a shard is down, any in-sync disk that turns up again can bring it back.
            if node == shard.primary or (node in shard.in_sync and not cluster.is_up(shard)):
                continue
            replicas, in_sync = without(shard.replicas, node), without(shard.in_sync, node)
            shard = replace(shard, replicas=replicas, in_sync=in_sync)
            cluster = cluster.with_shard(shard, f"{node[:8]} left the cluster")
        members = {other: kept for other, kept in cluster.members.items() if other != node}
        cluster = replace(cluster, members=members)
    return cluster
