"""The systems that an experiment can be run on, and what each of them cannot do."""

import re
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slotwise.chaos.options import Options
from slotwise.chaos.redis_cluster import NO_MACHINE_FAULTS, RedisCluster
from slotwise.chaos.result import Measures, Result
from slotwise.chaos.runner import Runner
from slotwise.chaos.scenario import Scenario
from slotwise.local.cluster import LocalCluster
from slotwise.local.errors import Unsupported
from slotwise.local.testbed import Testbed

OWN_NAME = "Slotwise"

# Redis's primaries elect a failed one's successor, by a majority of them all.
_FEWEST_REDIS_SHARDS = 3
_NO_MAJORITY = "It cannot fail over with fewer than 3 shards, as a majority of primaries must vote."
# These restart a primary before it can be replaced.
_RESTARTING = ("restart", "restart-all", "random")
_NO_LOG = "It keeps no log, unless you give --against-setting appendonly=yes."


@dataclass(frozen=True)
class System:
    name: str
    shards: int
    replicas: int
    settings: dict[str, str]
    # A redis-server; None for Slotwise.
    server: Path | None = None

    def obstacle(self, scenario: Scenario, options: Options) -> str:
        """Why the scenario cannot be run here, if it cannot."""
        needs = scenario.needs or frozenset()
        if self.server is None:
            return "One shard has nowhere to move slots." * ("moves" in needs and self.shards < 2)
        if options.workload == "bank":
            return "It has no transactions across shards."
        if "moves" in needs:
            return "Only Slotwise's way of moving slots is implemented."
        if "machine" in needs:
            return NO_MACHINE_FAULTS
        return _NO_MAJORITY * (scenario.may_need("failover") and self._cannot_fail_over)

    def differences(self, scenario: Scenario, options: Options) -> list[str]:
        """How the experiment differs here from the one on Slotwise."""
        if self.server is None:
            return []
        remarks = {
            "It has no proxy, so the workload is direct.": options.workload == "proxy",
            "Slot moves are left out.": scenario.name == "random",
            _NO_MAJORITY: self._cannot_fail_over,
            _NO_LOG: scenario.name in _RESTARTING and self.settings.get("appendonly") != "yes",
            "It has no address for plain clients: REDIS_URL names one primary, which answers MOVED "
            "for other shards' keys.": options.run is not None,
        }
        return [remark for remark, applies in remarks.items() if applies]

    def run(self, scenario: Scenario, options: Options, result: Result, logs: Path) -> None:
        """Fills `result` in. The logs go to a folder of `logs`. Raises LaunchError."""
        note = " ".join(self.differences(scenario, options))
        if self.server is not None:
            options = replace(options, workload="direct")
        result.workload = options.workload
        folder = logs / re.sub(r"[^\w.]+", "-", f"{scenario.name}-{self.name}".lower())
        for stale in folder.glob("*.log"):
            stale.unlink()
        try:
            with self._cluster(scenario, folder) as cluster:
                result.measures = _play(cluster, scenario, options)
        except Unsupported as error:
            note = str(error)
        result.note = note

    @property
    def _cannot_fail_over(self) -> bool:
        return self.server is not None and self.shards < _FEWEST_REDIS_SHARDS

    def _cluster(self, scenario: Scenario, logs: Path) -> Testbed:
        shape, relays = (self.shards, self.replicas), scenario.may_need("network")
        if self.server is not None:
            return RedisCluster(self.server, *shape, relays, self.settings, logs)
        settings: dict[str, Any] = self.settings
        machines = scenario.may_need("machine")
        return LocalCluster(*shape, logs=logs, relays=relays, machine_faults=machines, **settings)


def _play(cluster: Testbed, scenario: Scenario, options: Options) -> Measures:
    with closing(Runner(cluster, options)) as runner:
        try:
            runner.warm_up()
            scenario(cluster, runner.experiment)
        except (Exception, SystemExit) as error:
            if isinstance(error, Unsupported):
                if isinstance(cluster, RedisCluster):
                    raise
                error.args = (f"{error}, so add to the scenario's `needs`",)
            return runner.finish(error)
        return runner.finish(None)
