"""The manifests against the API's schema, and against Slotwise's own settings."""

import re

import pytest
import yaml
from kubernetes_validate import validate

import slotwise.proxy.server  # noqa: F401 (declares every setting)
from slotwise.node.access.secret import configured_secret
from slotwise.node.clustering.identity import bus_port_of, plan_of
from slotwise.node.clustering.settings import LISTENERS
from slotwise.node.config.general import DIR, PORT
from slotwise.node.config.sources import load_config
from slotwise.node.engine.memory_limit import MAXMEMORY
from slotwise.node.metrics.settings import METRICS_PORT
from tests.deploy.containers import ROOT

FOLDER = ROOT / "deploy/kubernetes"
OLDEST_VERSION = "1.30"
PASSWORD = "given"
DNS_SECONDS = 30


@pytest.fixture(scope="module")
def objects():
    files = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    found = [each for name in files for each in yaml.safe_load_all((FOLDER / name).read_text())]
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def environment_of(workload, pod="slotwise-0", address="10.77.0.1"):
    fields = {"name": pod, "namespace": "default", "podIP": address, "nodeName": f"under-{pod}"}
    environment = {}
    for variable in container_of(workload)["env"]:
        path = variable["valueFrom"].get("fieldRef", {}).get("fieldPath")
        environment[variable["name"]] = fields[path.partition(".")[2]] if path else PASSWORD
    return environment


def arguments_of(workload, environment):
    arguments = container_of(workload)["args"]
    return [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], a) for a in arguments]


def config_of(workload):
    environment = environment_of(workload)
    config = load_config(arguments_of(workload, environment)[1:], environment)
    assert config.notes == []
    return config


def test_the_schema(objects):
    for each in objects.values():
        assert validate(each, OLDEST_VERSION, strict=True) == OLDEST_VERSION


def test_the_seeds_are_the_pods_and_suffice(objects):
    nodes = objects["StatefulSet", "slotwise"]
    service, count = nodes["spec"]["serviceName"], nodes["spec"]["replicas"]
    assert objects["Service", service]["spec"]["publishNotReadyAddresses"]
    config = config_of(nodes)
    plan = plan_of(config)
    pods = [f"slotwise-{index}.{service}:{bus_port_of(config)}" for index in range(count)]
    assert list(map(str, plan.seeds)) == pods
    assert plan.shards * (plan.replicas + 1) == count
    assert set(plan_of(config_of(objects["Deployment", "slotwise-proxy"])).seeds) < set(plan.seeds)
    assert configured_secret(config)
    assert str(config[DIR]) == container_of(nodes)["volumeMounts"][0]["mountPath"]


def test_a_pod_gets_no_shard_while_its_name_may_be_stale_and_memory_has_one_number(objects):
    nodes, proxies = objects["StatefulSet", "slotwise"], objects["Deployment", "slotwise-proxy"]
    assert container_of(nodes)["readinessProbe"]["initialDelaySeconds"] > DNS_SECONDS
    for workload in (nodes, proxies):
        assert container_of(workload)["resources"]["limits"]["memory"]
        assert not config_of(workload).is_given(MAXMEMORY)


@pytest.mark.parametrize(
    ("workload", "service", "budget", "second_port"),
    [
        (("StatefulSet", "slotwise"), "slotwise-nodes", "slotwise-nodes", 10_000),
        (("Deployment", "slotwise-proxy"), "slotwise", "slotwise-proxy", 1),
    ],
)
def test_ports_and_selectors_fit(objects, workload, service, budget, second_port):
    workload = objects[workload]
    container, config = container_of(workload), config_of(workload)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    expected = [config[PORT], config[PORT] + second_port, config[METRICS_PORT]]
    assert list(ports.values()) == expected + [each.port for each in config[LISTENERS]]
    for probe in ("readinessProbe", "livenessProbe"):
        assert ports[container[probe]["httpGet"]["port"]] == config[METRICS_PORT]
    labels = workload["spec"]["template"]["metadata"]["labels"]
    service = objects["Service", service]["spec"]
    assert service["selector"] == labels
    assert all(ports[port["name"]] == port["port"] for port in service["ports"])
    assert objects["PodDisruptionBudget", budget]["spec"]["selector"]["matchLabels"] == labels
