"""The interface of a node's role in its shard for one term, and of those who follow role
changes."""

from slotwise.cluster.map import ClusterMap, Shard


class Role:
    """This base class is the role of a node outside every shard. Unless noted, methods run between
    commands, and none runs after `end`."""

    def follow(self, cluster: ClusterMap, shard: Shard) -> None:
        """A newer map, of the same term."""

    def review(self) -> None:
        """The storage has synced, failed, recovered or loaded."""

    def beat(self) -> None:
        pass

    def end(self) -> None:
        pass

    def ship(self, header: bytes, payload: bytes) -> None:
        """At the end of a turn: this node has logged a frame of its own."""

    def turn_ended(self, now: float) -> None:
        """At the end of a turn whose replies show data: request the lease or commit that they
        need."""

    def oldest_needed(self) -> int | None:
        return None

    def replicas_holding(self, offset: int, on_disk: bool) -> int:
        return 0


class RoleListener:
    """For features that act only on a primary. Called between commands."""

    def started_leading(self, shard: Shard) -> None:
        """Memory shows the whole log, all of it is committed, and effects are logged from now."""

    def stopped_leading(self) -> None:
        """What was logged and not yet committed may or may not survive. Log nothing more."""

    def has_work_in_flight(self) -> bool:
        """A planned handover waits briefly for this to be false. See `is_handing_over`."""
        return False
