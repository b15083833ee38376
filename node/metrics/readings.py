"""What a node says on its HTTP port."""

from slotwise.node.clustering.topology import Topology
from slotwise.node.commands.server.info import gather
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import InfoSections
from slotwise.node.metrics.exposition import exposition


def metrics(engine: Engine) -> str:
    sections, topology = gather(engine), engine.part(Topology)
    return exposition(sections, topology.map, not _hindrance(sections, topology))


def hindrance(engine: Engine) -> str:
    """Why the node does not count as a full copy of its shard. Empty if it does."""
    return _hindrance(gather(engine), engine.part(Topology))


def _hindrance(sections: InfoSections, topology: Topology) -> str:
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
