"""The manifests' pods, run without Kubernetes, as a smaller cluster: one shard and two spares."""

import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest
from redis import Redis

from slotwise.node.storage.layout import SPARE
from slotwise.node.system.reserve_file import NAME as RESERVE
from tests.deploy.containers import WORKDIR, Container
from tests.deploy.test_kubernetes import (
    PASSWORD,
    arguments_of,
    environment_of,
    objects,  # noqa: F401 (a fixture)
)
from tests.support.namespaces import Network
from tests.support.processes import wait_until

PODS = [f"slotwise-{index}" for index in range(4)]
SMALLER = ["--shards=1", "--seeds=" + ",".join(f"{pod}.slotwise-nodes:7000" for pod in PODS[:3])]
# It connects, idles until it is told to go on, and then knows only what it learnt before.
IDLE_CLIENT = f"""
import redis
client = redis.RedisCluster("slotwise", 6380, password={PASSWORD!r})
print(client.incr("a"), flush=True)
input()
print(client.incr("a"))
"""


class Pods:
    def __init__(self, objects, network, folder):  # noqa: F811
        self.network = network
        self.app = network.add("app")
        self._workloads = dict.fromkeys(PODS, objects["StatefulSet", "slotwise"])
        self._workloads["slotwise"] = objects["Deployment", "slotwise-proxy"]
        self.containers = {}
        for pod in self._workloads:
            host = network.add(pod, f"{pod}.slotwise-nodes", f"{pod}.slotwise-nodes.default.svc")
            self.containers[pod] = Container(host, folder, {}, {WORKDIR: pod})

    def start(self, *pods):
        for pod in pods:
            container, workload = self.containers[pod], self._workloads[pod]
            environment = environment_of(workload, pod, container.host.address)
            container.environment |= environment
            container.start(arguments_of(workload, environment) + SMALLER)

    def stop(self, *pods):
        for pod in pods:
            self.containers[pod].process.terminate()
            assert self.containers[pod].process.wait(60) == 0

    def wait_until_ready(self, *pods):
        for pod in pods:
            wait_until(lambda pod=pod: self._is_ready(pod), f"{pod} to be ready")

    def execute(self, *arguments):
        done = self.containers["slotwise"].execute("slotwise", *arguments)
        assert done.returncode == 0, done
        return done.stdout

    def increment(self):
        """Through the proxy."""
        address = self.containers["slotwise"].host.address
        with self.app.inside(), Redis(address, password=PASSWORD, retry=None) as client:
            return client.incr("a")

    def _is_ready(self, pod):
        container = self.containers[pod]
        assert container.process.poll() is None, container.log.read_text()
        with self.app.inside(), closing(HTTPConnection(container.host.address, 9121, 60)) as http:
            try:
                http.request("GET", "/ready")
                return http.getresponse().status == 200
            except OSError:
                return False


@pytest.fixture
def pods(objects, tmp_path):  # noqa: F811
    with Network(tmp_path) as network:
        pods = Pods(objects, network, tmp_path)
        pods.start(*pods.containers)
        pods.wait_until_ready(*pods.containers)
        yield pods
        for container in pods.containers.values():
            print(container.log.name, container.log.read_text(), sep="\n")


@pytest.mark.timeout(300)
def test_a_rollout_and_a_round_trip_of_scaling(pods, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    idle = pods.app.start(sys.executable, "-c", IDLE_CLIENT, **pipes)
    assert idle.stdout.readline() == "1\n"
    # The shard's two pods. All the while their names lead to the old addresses.
    for count, pod in enumerate(PODS[:2], 2):
        pods.stop(pod)
        pods.network.readdress(pods.containers[pod].host, is_published=False)
        pods.start(pod)
        pods.wait_until_ready(pod)
        assert pods.increment() == count
    pods.network.publish_names()
    assert idle.communicate("\n")[0] == "4\n"

    # One pod is removed while it runs and holds data, and one once it is gone.
    running, gone = PODS[1], PODS[3]
    pods.execute("cluster", "remove-node", running)
    wait_until(lambda: "was removed" in pods.containers[running].log.read_text(), "the news")
    pods.stop(running, gone)
    pods.execute("cluster", "remove-node", gone)
    files = {path.name: path.read_bytes() for path in (tmp_path / running).iterdir()}
    # These only hold room on the disk, which the new node takes over.
    files = {name: data for name, data in files.items() if name not in (RESERVE, SPARE)}
    pods.start(running, gone)
    assert pods.containers[gone].process.wait(60) == 1
    pods.start(gone)
    pods.wait_until_ready(running, gone)
    [aside] = (tmp_path / running).glob("removed-*")
    assert {path.name: path.read_bytes() for path in aside.iterdir()} == files
    assert pods.increment() == 5
