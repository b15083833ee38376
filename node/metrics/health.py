"""What a node says on its HTTP port."""

from collections.abc import Iterator

from slotwise.node.clustering.topology import Topology
from slotwise.node.commands.table import ALL_COMMANDS
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.metrics.exposition import Sample, exposition, histogram
from slotwise.node.monitoring.info import gather
from slotwise.node.monitoring.latency import LATENCY_TRACKING


def metrics(engine: Engine, topology: Topology) -> str:
    sections = gather(engine)
    is_ready = not _unready_reason(sections, topology)
    return exposition(sections, topology.map, is_ready, _histograms(engine))


def unready_reason(engine: Engine, topology: Topology) -> str:
    """Why the node does not count as a full copy of its shard. Empty if it does."""
    return _unready_reason(gather(engine), topology)


def _histograms(engine: Engine) -> Iterator[Sample]:
    summary = "From logging a batch of writes until it may be answered."
    yield from histogram("commit_duration_seconds", summary, engine.outbox.commit_times)
    summary = "Time spent running a command."
    for command in ALL_COMMANDS if engine.config[LATENCY_TRACKING] else ():
        if (timings := engine.dispatcher.stats.by_command[command.index]).calls:
            labels = (("command", command.name),)
            yield from histogram("command_duration_seconds", summary, timings, labels)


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
