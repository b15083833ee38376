"""The changes to the cluster's users and settings."""

from msgspec.structs import replace

from slotwise.cluster.changes import Change
from slotwise.cluster.config import ClusterConfig, UserEntry
from slotwise.cluster.map import ClusterMap, NodeId, Shard


class ReportUsers(Change, frozen=True):
    """From a primary, while the cluster has no users: those of its configuration and its log."""

    shard: NodeId
    users: dict[bytes, UserEntry]

    def is_settled(self, cluster: ClusterMap) -> bool:
        return all(shard.id != self.shard for shard in unreported_shards(cluster))

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        reports = {**cluster.config.reports, self.shard: self.users}
        return replace(cluster, config=replace(cluster.config, reports=reports))


class Reconfigure(Change, frozen=True):
    """Applies only to the version before its own."""

    config: ClusterConfig

    def is_settled(self, cluster: ClusterMap) -> bool:
        return cluster.config.version >= self.config.version

    def apply(self, cluster: ClusterMap) -> ClusterMap:
        # Reports raise no version, so the proposer may have missed some.
        reports = {} if self.config.users else cluster.config.reports
        return replace(cluster, config=replace(self.config, reports=reports))


def unreported_shards(cluster: ClusterMap) -> list[Shard]:
    """The shards that must still report their users. One without slots has no data to protect, so
    it is not waited for."""
    if cluster.config.users:
        return []
    shards = [shard for shard in cluster.shards if shard.slots] or cluster.shards
    return [shard for shard in shards if shard.id not in cluster.config.reports]
