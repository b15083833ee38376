"""The metrics of a simulated cluster and its proxy."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from slotwise.node.metrics import health
from slotwise.proxy import health as proxy_health
from tests.proxy.rig import A, B, simulated
from tests.support.processes import program
from tests.support.replies import info
from tests.watching.test_metrics import parsed

ROOT = Path(__file__).parents[2]


@pytest.fixture
def rig():
    with simulated(replicas=1, proxy={"proxy_hold_timeout": 1000}) as rig:
        yield rig


def of_node(process):
    return parsed(health.metrics(process.engine, process.topology))


def of_proxy(rig):
    proxy = rig.proxy.process.services
    return parsed(proxy_health.metrics(proxy.engine, proxy.pool, proxy.watcher))


def test_a_commit_is_timed_until_the_slowest_copy_has_it(rig):
    client, primary = rig.connect(), rig.sim.primary_of(A)
    (replica,) = rig.sim.map.shard_of_node(primary.id).replicas
    client("CONFIG", "RESETSTAT")
    client("GET", A), client("SET", A, 1)
    rig.sim.machine_of(replica).freeze()
    rig.sim.after(0.03, rig.sim.machine_of(replica).thaw)
    client("SET", A, 2)
    found = of_node(primary.process)
    bounds = ["0.000256", "0.016384", "0.065536", "+Inf"]
    assert [found[f"commit_duration_seconds_bucket {le}"] for le in bounds] == [0, 1, 2, 2]
    assert 0.028 < found["commit_duration_seconds_sum"] < 0.04
    assert found["command_duration_seconds_count set"] == 2


def test_a_request_across_shards_counts_once(rig):
    client = rig.connect()
    client("MSET", A, 1, B, 2), client("MGET", A, B), client.multi(["INCR", A], ["INCR", B])
    client.pipeline(["MGET", A, A], ["GET", B])
    client("RENAME", A, B)
    nodes = [of_node(machine.process) for machine in rig.sim.machines]
    assert of_proxy(rig)["cross_shard_requests_total"] == 3
    assert sum(node["cross_shard_requests_total"] for node in nodes) == 1
    fields = info(client)
    assert (fields["cross_shard_requests"], fields["cross_shard_commits"]) == ("4", "3")
    client("CONFIG", "RESETSTAT")
    fields = info(client)
    assert (fields["cross_shard_requests"], fields["cross_shard_commits"]) == ("0", "0")


def test_the_proxy_shows_what_it_retries_holds_and_fails(rig):
    sim, client = rig.sim, rig.connect()
    client("GET", A)
    assert of_proxy(rig)["proxy_retried_requests_total"] == 0
    rig.cut_requests(A)
    client.post(["GET", A], ["GET", A])
    sim.run(0.01)
    for node in sim.map.shard_of_node(sim.primary_of(A).id).nodes:
        sim.machine_of(node).kill()
    sim.heal()
    sim.run(0.5)
    found = of_proxy(rig)
    assert (found["proxy_held_requests"], found["proxy_retried_requests_total"]) == (2, 2)
    client.read(), client.read()
    found = of_proxy(rig)
    assert (found["proxy_held_requests"], found["errors_total CLUSTERDOWN"]) == (0, 2)


def test_a_restarted_node_does_not_count_its_log_as_commands(rig):
    sim, machine = rig.sim, rig.sim.primary_of(A)
    rig.connect().pipeline(*[["INCR", A]] * 300)
    machine.kill()
    sim.converge()
    assert machine.process.engine.space.databases[0].table.count == 1
    fields = info(lambda *parts: sim.ask(machine, *parts))
    assert int(fields["total_commands_processed"]) < 20
    assert int(fields["instantaneous_ops_per_sec"]) < 100


def test_the_alerts_use_metrics_that_exist_and_are_all_documented(rig):
    rules = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    names = {name.split()[0] for name in of_node(rig.node(A)) | of_proxy(rig)}
    assert set(re.findall(r"slotwise_(\w+)", rules)) <= names
    alerts = {rule["alert"] for rule in yaml.safe_load(rules)["groups"][0]["rules"]}
    assert alerts == set(re.findall(r"`(Slotwise\w+)`", (ROOT / "docs/monitoring.md").read_text()))


def test_the_alerts_fire_when_they_should():
    command = [program("promtool"), "test", "rules", ROOT / "tests/deploy/alert_cases.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
