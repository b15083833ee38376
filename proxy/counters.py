"""The proxy's own counters for INFO, and the cluster's, which fall only when someone resets them.

A total is the sum over every run of every node, whatever its role, so a failover changes nothing.
A run that is silent or over counts with the last figures that this proxy saw of it.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import cast

from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.proxy.dispatch import ProxyEngine
from slotwise.proxy.info_reports import Report, merged
from slotwise.proxy.session import Session

_COUNTERS = {
    "memory": re.compile("lazyfreed_objects"),
    "persistence": re.compile("rdb_saves|aof_rewrites"),
    "stats": re.compile(
        "(total|expired|evicted|keyspace|acl_access|sync|slowlog_commands)_.*"
        "|cross_shard_(requests|commits|retries)|expire_cycle_cpu_milliseconds"
    ),
    **dict.fromkeys(("cpu", "commandstats", "errorstats"), re.compile(".*")),
}


class OwnCounters(Service):
    def __init__(self, engine: ProxyEngine) -> None:
        super().__init__(engine)
        self._pool = engine.pool

    def report(self, sections: InfoSections) -> None:
        sessions = (cast(Session, client) for client in self.engine.clients.values())
        sections["clients"]["proxy_held_requests"] = sum(s.pipeline().held() for s in sessions)
        sections["stats"] |= {
            "proxy_retried_requests": self._pool.retries,
            "cross_shard_commits": self._pool.one_shots.commits,
            "cross_shard_retries": self._pool.one_shots.aborts,
        }

    def reset_stats(self) -> None:
        self._pool.retries = self._pool.one_shots.commits = self._pool.one_shots.aborts = 0


@dataclass
class _Run:
    id: str
    resets: str
    counters: Report = field(default_factory=dict)


class Counters:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._ended: Report = {}

    def note(self, reports: list[Report], members: Container[str]) -> None:
        """Each report has its server section, and any others."""
        fresh = {report["server"]["node_id"]: report for report in reports}
        if any(self._was_reset(node, report) for node, report in fresh.items()):
            self.reset()
        for node, run in list(self._runs.items()):
            is_current = run.id == fresh[node]["server"]["run_id"] if node in fresh else None
            if is_current is False or (is_current is None and node not in members):
                self._ended = merged([self._ended, self._runs.pop(node).counters])
        for node, report in fresh.items():
            server = report["server"]
            run = self._runs.setdefault(node, _Run(server["run_id"], server["stats_resets"]))
            for name in report.keys() & _COUNTERS.keys():
                is_counter = _COUNTERS[name].fullmatch
                run.counters[name] = {k: v for k, v in report[name].items() if is_counter(k)}

    def totals(self, sections: Container[str]) -> Report:
        parts = [self._ended, *(run.counters for run in self._runs.values())]
        return merged([{name: part[name] for name in part if name in sections} for part in parts])

    def reset(self) -> None:
        self._runs, self._ended = {}, {}

    def _was_reset(self, node: str, report: Report) -> bool:
        run, server = self._runs.get(node), report["server"]
        return bool(run and run.id == server["run_id"] and run.resets != server["stats_resets"])
