"""Which node goes where: copies of a shard, and voters, spread over hosts."""

from collections import Counter
from collections.abc import Collection, Sequence
from hashlib import sha1
from typing import Final

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.slots import SLOT_COUNT

MAX_VOTERS: Final = 5


def first_map(
    cluster_id: str,
    members: Sequence[Member],
    shards: int,
    replicas: int,
    holders: Collection[str] = (),
) -> ClusterMap:
    """Splits the slots evenly. Members that no shard needs are spares. `holders` have keys."""
    groups = _group(members, shards, replicas)
    for group in groups:
        group.sort(key=lambda member: member.id not in holders)
    records = tuple(_first_shard(cluster_id, index, groups, holders) for index in range(shards))
    # Replicas come first, so that losing every primary at once leaves a majority.
    primaries = [group[0] for group in groups]
    candidates = [member for member in members if member not in primaries] + primaries
    if voter_target(len(members)) == 1:
        candidates = primaries
    voters: list[Member] = []
    for _ in range(voter_target(len(members))):
        voters.append(_take_from_rarest_host(candidates, voters))
    by_id = {member.id: member for member in members}
    return ClusterMap(cluster_id, 1, by_id, tuple(voter.id for voter in voters), records, replicas)


def new_shard(cluster: ClusterMap, primary: str) -> Shard:
    """Without slots or replicas."""
    shard_id = _id_from(f"{cluster.cluster_id} {cluster.epoch} {cluster.revision} {primary}")
    return Shard(shard_id, (), primary, (), (primary,), cause="it was added")


def voter_target(member_count: int) -> int:
    """An even number of voters survives no more failures than the odd number below it."""
    return min(MAX_VOTERS, member_count - 1 + member_count % 2)


def shard_for_newcomer(cluster: ClusterMap, member: Member) -> Shard | None:
    """The shard most in need of this replica, or None if each has enough."""

    def need(shard: Shard) -> tuple[int, int]:
        hosts = [cluster.members[node].host for node in shard.nodes]
        return hosts.count(member.host), len(shard.replicas)

    kept = [shard for shard in cluster.shards if shard.slots and not shard.retiring]
    short = [shard for shard in kept if len(shard.replicas) < cluster.replicas_per_shard]
    return min(short, key=need, default=None)


def on_rarest_host(candidates: Sequence[Member], chosen: Sequence[Member]) -> Member:
    """The first candidate whose host holds the fewest of those already chosen."""
    used = Counter(member.host for member in chosen)
    return min(candidates, key=lambda member: used[member.host])


def _id_from(unique: str) -> str:
    return sha1(unique.encode(), usedforsecurity=False).hexdigest()


def _take_from_rarest_host(candidates: list[Member], chosen: Sequence[Member]) -> Member:
    member = on_rarest_host(candidates, chosen)
    candidates.remove(member)
    return member


def _group(members: Sequence[Member], shards: int, replicas: int) -> list[list[Member]]:
    """The nodes of each shard, primary first."""
    placed = list(members[: shards * (replicas + 1)])
    hosts = list(dict.fromkeys(member.host for member in placed))
    # Dealing out one host's nodes after another's puts two of them in one shard only when
    # that host has more nodes than there are shards.
    placed.sort(key=lambda member: hosts.index(member.host))
    groups = [placed[index::shards] for index in range(shards)]
    primaries: list[Member] = []
    for group in groups:
        primaries.append(_take_from_rarest_host(group, primaries))
        group.insert(0, primaries[-1])
    return groups


def _first_shard(
    cluster_id: str, index: int, groups: list[list[Member]], holders: Collection[str]
) -> Shard:
    first, end = (round(edge * SLOT_COUNT / len(groups)) for edge in (index, index + 1))
    nodes = tuple(member.id for member in groups[index])
    shard_id = _id_from(f"{cluster_id} {index}")
    # Copies are alike only if all are empty.
    in_sync = nodes[:1] if nodes[0] in holders else nodes
    return Shard(shard_id, ((first, end - 1),), nodes[0], nodes[1:], in_sync, cause="founded")
