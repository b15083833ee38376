"""Implements ROLE, CLUSTER FAILOVER and the replication section of INFO."""

from slotwise.cluster.changes import Promote, TakeOver
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.replication import report
from slotwise.node.replication.primary import Primary
from slotwise.node.replication.replica import Replica
from slotwise.node.replication.replication import Replication
from slotwise.node.wire.errors import Code, CommandError, Refusal

_CAUSE = "an operator insisted"


class ReplicationAdmin(Service):
    def __init__(self, replication: Replication) -> None:
        super().__init__(replication.context.engine)
        self._replication = replication
        self._context = replication.context
        self._topology = replication.context.topology

    def known_offsets(self) -> dict[str, int]:
        """The ends of the logs that this node knows of, by node."""
        return report.known_offsets(self._replication)

    def report(self, sections: InfoSections) -> None:
        if cluster := self._topology.map:
            sections["replication"] |= report.info_fields(self._replication, cluster)
        sections["memory"]["mem_clients_slaves"] = report.buffered_bytes(self._replication)

    def role_reply(self, client: Client) -> list[object]:
        cluster, listener = self._topology.map, self._topology.router.listener_of(client)
        if cluster is None:
            return ["master", self._context.writer.end, []]
        return report.role_reply(self._replication, cluster, listener)

    def request_handover(self) -> None:
        replica = self._require_replica()
        if not replica.is_streaming or replica.primary.failed:
            raise CommandError("ERR Master is down or failed, please use CLUSTER FAILOVER FORCE")
        self._require_in_sync(replica)
        self._require_majority()
        replica.request_handover()

    def force_failover(self, may_lose_writes: bool) -> None:
        """FAILOVER FORCE or TAKEOVER: promote this node without the primary's consent."""
        role, context = self._replication.role, self._context
        if may_lose_writes and self._force_takeover():
            context.is_taking_over = True
            return
        if may_lose_writes and isinstance(role, Primary) and not context.is_verified:
            role.stop_comparing()
            return
        replica = self._require_replica()
        if not may_lose_writes:
            self._require_in_sync(replica)
        self._require_majority()
        context.is_taking_over |= may_lose_writes
        self._propose_promotion(replica, may_lose_writes)

    def _force_takeover(self) -> bool:
        """For a cluster of two whose voter is gone. After a handover, the survivor may be the
        primary."""
        shard, control = self._topology.my_shard, self._context.control
        return shard is not None and control.force_takeover(
            TakeOver.of(shard, control.me.id, _CAUSE)
        )

    def _propose_promotion(self, replica: Replica, may_lose_writes: bool) -> None:
        """Propose again until the term ends, as another change to the shard may win first."""
        control = self._context.control
        if replica is self._replication.role and (replica.is_in_sync or may_lose_writes):
            kind = Promote if replica.is_in_sync else TakeOver
            change = kind.of(replica.shard, control.me.id, _CAUSE)
            control.propose(change, lambda _: self._propose_promotion(replica, may_lose_writes))

    def _require_replica(self) -> Replica:
        if not isinstance(self._replication.role, Replica):
            raise CommandError("ERR You should send CLUSTER FAILOVER to a replica")
        return self._replication.role

    def _require_in_sync(self, replica: Replica) -> None:
        if not replica.is_in_sync:
            raise CommandError(
                "ERR This replica is not in sync. TAKEOVER promotes it and loses what it lacks."
            )

    def _require_majority(self) -> None:
        if self._context.control.leader is None:
            raise Refusal(Code.CLUSTERDOWN, "A majority of the voters is out of reach")
