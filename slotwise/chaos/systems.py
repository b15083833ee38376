"""The systems that an experiment can be run on."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slotwise.chaos.experiment import run_experiment
from slotwise.chaos.options import Options
from slotwise.chaos.redis_cluster import RedisCluster
from slotwise.chaos.result import Result, measure
from slotwise.chaos.scenarios import Scenario
from slotwise.local.cluster import LocalCluster
from slotwise.local.testbed import Testbed

OWN_NAME = "Slotwise"
_SECRET_WORDS = ("pass", "secret", "auth", "user")


@dataclass(frozen=True)
class System:
    name: str
    settings: dict[str, str]
    # A redis-server; None for Slotwise.
    server: Path | None = None

    @property
    def public_settings(self) -> dict[str, str]:
        return {
            name: "(hidden)" if any(word in name.lower() for word in _SECRET_WORDS) else value
            for name, value in self.settings.items()
        }

    def run(self, scenario: Scenario, options: Options, logs: Path) -> Result:
        """Leaves the cluster's logs in a folder of `logs`."""
        options = replace(options, workload=scenario.workload or options.workload)
        if obstacle := self._reason_to_skip(scenario, options):
            return Result(scenario.name, self.name, options.workload, note=obstacle)
        notes: list[str] = []
        if self.server is not None:
            notes += ["It has no proxy."] * (options.workload == "proxy")
            notes += ["Slot moves were left out."] * (scenario.name == "random")
            options = replace(options, workload="direct", may_move_slots=False)
        result = Result(scenario.name, self.name, options.workload, note=" ".join(notes))
        with self._cluster(scenario, options) as cluster:
            try:
                result.measures = measure(*run_experiment(cluster, scenario, options))
            finally:
                folder = f"{scenario.name}-{self.name}".lower().replace(" ", "-")
                shutil.copytree(cluster.logs, logs / folder, dirs_exist_ok=True)
        return result

    def _reason_to_skip(self, scenario: Scenario, options: Options) -> str:
        if self.server is not None and options.workload == "bank":
            return "It has no transactions across shards."
        if self.server is not None and scenario.needs_moves:
            return "Only Slotwise's way of moving slots is implemented."
        return "One shard has nowhere to move slots." * (
            scenario.needs_moves and options.shards < 2
        )

    def _cluster(self, scenario: Scenario, options: Options) -> Testbed:
        shape = options.shards, options.replicas
        if self.server is not None:
            return RedisCluster(self.server, *shape, scenario.needs_relays, self.settings)
        settings: dict[str, Any] = self.settings
        return LocalCluster(*shape, relays=scenario.needs_relays, **settings)
