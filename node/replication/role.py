"""The interface of those who follow the changes of a node's role."""

from slotwise.cluster.map import Shard


class RoleListener:
    """For features that act only on a primary. Called between commands."""

    def started_leading(self, shard: Shard) -> None:
        """Memory shows the whole log, all of it is committed, and effects are logged from now."""

    def stopped_leading(self) -> None:
        """What was logged and not yet committed may or may not survive. Log nothing more."""

    def has_work_in_flight(self) -> bool:
        """A planned handover waits briefly for this to be false. See `is_handing_over`."""
        return False
