"""The proxy's metrics and readiness. Metrics about data come from the nodes."""

from slotwise.node.engine.engine import Engine
from slotwise.node.metrics.exposition import exposition
from slotwise.node.monitoring.info import gather
from slotwise.proxy.commands.info import ADDED_FIELDS, OWN_FIELDS
from slotwise.proxy.pool import Pool
from slotwise.proxy.watcher import MapWatcher


def metrics(engine: Engine, pool: Pool, watcher: MapWatcher) -> str:
    facts = gather(engine)
    own = {name: facts[name] for name in ("server", "cpu")}
    for name in ("clients", "stats", "errorstats"):
        own[name] = {
            key: value
            for key, value in facts[name].items()
            if OWN_FIELDS.fullmatch(key) or ADDED_FIELDS.fullmatch(key)
        }
    # A series that begins with its first error would show no increase.
    for code in ("CLUSTERDOWN", "UNKNOWN"):
        own["errorstats"].setdefault(f"errorstat_{code}", "count=0")
    return exposition(own, pool.map, not unready_reason(pool, watcher))


def unready_reason(pool: Pool, watcher: MapWatcher) -> str:
    """Empty if it is ready. A shard that is down does not count: no other proxy would do better."""
    if pool.is_draining:
        return "it is shutting down"
    is_heard = any(source.has_map for source in watcher.sources.values())
    return "" if is_heard else "no node gives it the map"
