"""The figures of CLUSTER SLOT-STATS, of which `cluster-slot-stats-enabled` chooses some."""

from collections.abc import Callable

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.ranges import bits_of, each_slot, ranges_of
from slotwise.node.clustering.topology import Topology
from slotwise.node.config.kinds import Kind
from slotwise.node.config.settings import Setting
from slotwise.node.engine.interfaces import Service
from slotwise.node.monitoring.load_meter import LoadMeter, SlotLoads
from slotwise.node.store.census import Census

_GROUPS = {
    "mem": ["memory-bytes"],
    "cpu": ["cpu-usec"],
    "net": ["network-bytes-in", "network-bytes-out"],
}


class _Groups(Kind[frozenset[str]]):
    def parse(self, text: str) -> frozenset[str]:
        words = set(text.lower().split())
        if not words or not words <= {"yes", "no", *_GROUPS}:
            raise ValueError("argument(s) must be one of the following: no, yes, cpu, net, mem")
        return frozenset(_GROUPS if "yes" in words else words - {"no"})

    def show(self, value: frozenset[str]) -> str:
        named = " ".join(group for group in ("cpu", "net", "mem") if group in value)
        return "yes" if len(value) == len(_GROUPS) else named or "no"


SLOT_STATS_ENABLED = Setting(
    "cluster-slot-stats-enabled",
    _Groups(),
    "no",
    "What CLUSTER SLOT-STATS gives besides key counts: any of `cpu`, `net` and `mem`, or `yes`.",
)


class SlotStats(Service):
    def __init__(self, topology: Topology, meter: LoadMeter) -> None:
        super().__init__(topology.engine)
        self._topology = topology
        self._meter = meter
        self._loads: SlotLoads | None = None
        self._owned = 0
        self.engine.config.watch(SLOT_STATS_ENABLED, self._enable)
        topology.listeners.append(self._follow)

    def metrics(self) -> list[str]:
        groups = self.engine.config[SLOT_STATS_ENABLED]
        return ["key-count"] + [name for key in _GROUPS if key in groups for name in _GROUPS[key]]

    def readers(self, census: Census | None) -> dict[str, Callable[[int], int]]:
        """For each metric, what gives a slot's figure. `census` is needed for memory."""
        tables = [db.table.slots for db in self.engine.space.databases if db.table.count]
        readers: dict[str, Callable[[int], int]] = {
            "key-count": lambda at: sum([slot.count for each in tables if (slot := each[at])])
        }
        if census is not None:
            readers["memory-bytes"] = lambda at: census.slot_memory.get(at, 0)
        if (loads := self._loads) is not None:
            readers["cpu-usec"] = lambda at: (loads.nanoseconds[at] + 999) // 1000
            readers["network-bytes-in"] = lambda at: loads.received[at]
            readers["network-bytes-out"] = lambda at: loads.sent[at]
        return {name: readers[name] for name in self.metrics() if name in readers}

    def reset_stats(self) -> None:
        self._enable(frozenset())
        self._enable(self.engine.config[SLOT_STATS_ENABLED])

    def _enable(self, groups: frozenset[str]) -> None:
        is_wanted = self._topology.is_enabled and not groups.isdisjoint(("cpu", "net"))
        if is_wanted and self._loads is None:
            self._loads = SlotLoads()
            self._meter.listen(self._loads)
        elif not is_wanted and self._loads is not None:
            self._meter.stop_listening(self._loads)
            self._loads = None

    def _follow(self, cluster: ClusterMap | None) -> None:
        """A slot that arrives starts from zero."""
        shard, before = self._topology.my_shard, self._owned
        self._owned = bits_of(shard.slots) if shard else 0
        if self._loads is not None:
            for slot in each_slot(ranges_of(self._owned & ~before)):
                self._loads.clear(slot)
