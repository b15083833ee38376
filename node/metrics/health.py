"""What a node says on its HTTP port."""

from slotwise.node.clustering.topology import Topology
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.metrics.exposition import exposition
from slotwise.node.monitoring.info import gather


def metrics(engine: Engine, topology: Topology) -> str:
    sections = gather(engine)
    return exposition(sections, topology.map, not _unready_reason(sections, topology))


def unready_reason(engine: Engine, topology: Topology) -> str:
    """Why the node does not count as a full copy of its shard. Empty if it does."""
    return _unready_reason(gather(engine), topology)


def _unready_reason(sections: InfoSections, topology: Topology) -> str:
    disk, replication = sections["persistence"], sections["replication"]
    if disk["loading"]:
        return "loading its data"
    if disk.get("aof_last_write_status") == "err":
        return "its log cannot be written"
    if topology.is_enabled and topology.map is None:
        return "not in the cluster's map"
    if replication.get("master_link_status") == "down":
        return "not following its primary"
    if replication.get("slave_in_sync") == 0:
        return "catching up with its primary"
    return ""
