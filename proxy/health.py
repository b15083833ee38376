"""What the proxy says on its HTTP port. Figures about data are the nodes' to give."""

from slotwise.node.engine.engine import Engine
from slotwise.node.metrics.exposition import exposition
from slotwise.node.monitoring.info import gather
from slotwise.proxy.commands.info import OWN_FIELDS
from slotwise.proxy.pool import Pool
from slotwise.proxy.watcher import MapWatcher


def metrics(engine: Engine, pool: Pool, watcher: MapWatcher) -> str:
    facts = gather(engine)
    own = {name: facts[name] for name in ("server", "cpu")}
    for name in ("clients", "stats"):
        own[name] = {key: value for key, value in facts[name].items() if OWN_FIELDS.fullmatch(key)}
    return exposition(own, pool.map, not hindrance(watcher))


def hindrance(watcher: MapWatcher) -> str:
    """A shard that is down is none: no other proxy would do better."""
    is_heard = any(source.has_map for source in watcher.sources.values())
    return "" if is_heard else "no node gives it the map"
