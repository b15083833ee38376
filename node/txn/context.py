"""What the coordinator's and the participant's code share on one node."""

from collections.abc import Callable
from dataclasses import dataclass

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.clustering.topology import Topology
from slotwise.node.engine.engine import Engine
from slotwise.node.pubsub.broker import Broker
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.storage.writer import Writer
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.txn.messages import AttemptFailed, AttemptStatus
from slotwise.node.txn.peers import PrimaryLink, PrimaryLinks
from slotwise.node.txn.records import TxnRecords

_NO_LOG = "MISCONF A shard that the request needs cannot write its log"


@dataclass
class TxnContext:
    engine: Engine
    writer: Writer
    scheduler: Scheduler
    topology: Topology
    peers: PrimaryLinks
    records: TxnRecords
    scripting: Scripting
    libraries: Libraries
    broker: Broker
    # Whether a node is busy, so that its silence means nothing.
    is_busy: Callable[[str], bool]
    # This node's shard, as it was when the node began to lead it; None while it leads none.
    led: Shard | None = None

    @property
    def may_write(self) -> bool:
        """False during a handover or a pause. Expired keys are then only hidden."""
        return self.led is not None and self.engine.space.removes_expired

    def require_log(self) -> None:
        """Fail the attempt while the log cannot be written, as its records would stay in memory and
        its replies would not wait for them."""
        if self.writer.error is not None:
            raise AttemptFailed(AttemptStatus.REFUSED, _NO_LOG)

    def primary_of(self, shard_id: str) -> PrimaryLink | None:
        """None while the shard is down."""
        cluster = self.topology.map
        shard = cluster and cluster.shard(shard_id)
        return self.reach(cluster, shard) if cluster and shard else None

    def reach(self, cluster: ClusterMap, shard: Shard) -> PrimaryLink | None:
        is_mine = self.led is not None and self.led.id == shard.id
        if is_mine:
            return self.peers.local
        is_up = cluster.is_up(shard) and shard.primary != self.peers.local.node
        return self.peers.primary_of(cluster, shard) if is_up else None

    def has_left(self, shard_id: str) -> bool:
        cluster = self.topology.map
        return cluster is not None and cluster.shard(shard_id) is None
