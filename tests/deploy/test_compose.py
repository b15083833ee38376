"""docker-compose.yml as Compose reads it, run without Docker."""

import json
import os
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from redis import Redis, RedisCluster, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from slotwise.status.diagnosis import diagnose
from slotwise.status.survey import Surveyor
from tests.deploy.containers import ROOT, Container, published
from tests.support.namespaces import Network
from tests.support.processes import program, wait_until
from tests.watching.test_metrics import parsed

# One for each shard.
KEYS = ["b", "c", "a"]


def read_services(profiles=("insight", "shard4"), **variables):
    command = [program("docker-compose"), "--file", ROOT / "docker-compose.yml"]
    command += [*(f"--profile={name}" for name in profiles), "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "SLOTWISE_PASSWORD": "", **variables}
    return json.loads(subprocess.check_output(command, env=environment))["services"]


@pytest.fixture(scope="module")
def services():
    return read_services()


def test_every_host_port_can_be_changed_and_is_announced():
    services = read_services(
        SLOTWISE_HOST_PORT="16379",
        SLOTWISE_HOST_CLUSTER_PORT="16380",
        SLOTWISE_NODE_PORT_PREFIX="810",
        SLOTWISE_INSIGHT_PORT="15540",
    )
    ports = {
        name: [int(port["published"]) for port in each["ports"]] for name, each in services.items()
    }
    assert (ports.pop("proxy"), ports.pop("redisinsight")) == ([16379, 16380], [15540])
    assert ports == {f"node{number}": [8100 + number] for number in range(1, 9)}
    for name, [port] in ports.items():
        assert services[name]["command"][-1] == f"host:7100=127.0.0.1:{port}"


def test_nothing_is_open_to_other_machines_and_no_secret_is_fixed(services):
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert {volume["type"] for volume in service["volumes"]} == {"volume"}
        assert service["restart"] == "unless-stopped"
        environment = service["environment"]
        secrets = [name for name in environment if name.endswith(("PASS", "PASSWORD", "SECRET"))]
        assert [environment[name] for name in secrets] == [""]
    insight = services["redisinsight"]
    assert insight["profiles"] == ["insight"]
    assert insight["environment"]["RI_REDIS_HOST"] == services["proxy"]["hostname"]


def test_the_image_is_not_root_and_owns_its_mount_points(services):
    build = services["proxy"]["build"]
    last_stage = Path(build["context"], build["dockerfile"]).read_text().rpartition("\nFROM ")[2]
    assert "\nUSER 1000:1000\n" in last_stage
    volumes = services["node1"]["volumes"] + read_services(["backup"])["backup"]["volumes"]
    assert all(volume["target"] in last_stage for volume in volumes)


class Project:
    """`outside` stands for Docker's host, and `app` for a user's container."""

    def __init__(self, services, network, folder, cleanup):
        self.services = {name: each for name, each in services.items() if "profiles" not in each}
        self.network = network
        self.outside, self.app = network.add("outside"), network.add("app")
        self.containers = {}
        for name, service in self.services.items():
            host = network.add(service["hostname"])
            mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
            self.containers[name] = Container(host, folder, service["environment"], mounts)
            for port in service["ports"]:
                address = port["host_ip"], int(port["published"])
                cleanup.enter_context(published(self.outside, address, host, port["target"]))
        self.start(*self.services)
        wait_until((folder / "secrets/password").exists, "a password")
        self.password = (folder / "secrets/password").read_text().strip()
        self.wait_until_healthy()

    def start(self, *names):
        for name in names:
            self.containers[name].start(self.services[name]["command"])

    def fetch(self, name, path):
        """The page, or None if it is refused."""
        address = self.containers[name].host.address
        with self.app.inside(), closing(HTTPConnection(address, 9121, timeout=60)) as http:
            http.request("GET", path)
            response = http.getresponse()
            return response.read().decode() if response.status == 200 else None

    def wait_until_healthy(self):
        for name in self.services:
            wait_until(lambda name=name: self._is_ready(name), f"{name} to be ready", 180)
        wait_until(lambda: self.report().health == "healthy", "status to say so")

    def plain_client(self):
        return Redis(password=self.password, retry=Retry(NoBackoff(), 0), socket_timeout=60)

    def write(self, value):
        """From the host. A write that meets a failover may have to be sent again."""

        def stored(key):
            try:
                return client.set(key, value)
            except RedisError:
                return False

        with self.outside.inside(), self.plain_client() as client:
            for key in KEYS:
                wait_until(lambda key=key: stored(key), "a write")

    def read_in_every_way(self):
        with self.outside.inside():
            with self.plain_client() as client:
                values = client.mget(KEYS)
            for port in (6380, 7001):
                with RedisCluster("127.0.0.1", port, password=self.password) as client:
                    values += map(client.get, KEYS)
        requests = "".join(f"GET {key}\n" for key in KEYS)
        options = {"input": requests, "env": {**os.environ, "REDISCLI_AUTH": self.password}}
        for host, port in (("proxy", 6379), ("proxy", 6380), ("node1", 7000)):
            output = self.app.run(program("redis-cli"), "-c", "-h", host, "-p", port, **options)
            values += [line.encode() for line in output.splitlines() if "Redirected" not in line]
        assert len(values) == 6 * len(KEYS)
        return set(values)

    def report(self):
        """As `slotwise status` on the host."""
        with self.outside.inside():
            return diagnose(Surveyor(f"redis://:{self.password}@127.0.0.1:6379", 10).survey())

    def primary(self, index):
        return f"node{self.report().shards[index].nodes[0].address[-1]}"

    def _is_ready(self, name):
        container = self.containers[name]
        assert container.process.poll() is None, container.log.read_text()
        try:
            return self.fetch(name, "/ready")
        except OSError:
            return False


@pytest.fixture
def project(services, tmp_path):
    with Network(tmp_path) as network, ExitStack() as cleanup:
        cleanup.callback(_print_logs, tmp_path)
        yield Project(services, network, tmp_path, cleanup)


def _print_logs(folder):
    for log in sorted(folder.glob("*.log")):
        print(log.name, log.read_text(), sep="\n")


@pytest.mark.timeout(300)
def test_the_life_of_the_cluster(project, tmp_path):
    backup = _start_backup(project, tmp_path)
    project.write("formed")
    assert project.read_in_every_way() == {b"formed"}
    _check_what_operators_see(project)
    _check_secrets(project)

    killed = project.primary(0)
    project.containers[killed].kill()
    project.write("after a kill")
    wait_until(lambda: "has failed" in str(project.report().problems), "status to say so")
    project.network.readdress(project.containers[killed].host)
    project.start(killed)
    project.wait_until_healthy()

    cut_off = project.containers[project.primary(1)].host
    project.network.partition(cut_off)
    project.write("during a partition")
    project.network.heal()
    project.wait_until_healthy()

    stopped = project.containers[project.primary(2)]
    stopped.process.terminate()
    assert stopped.process.wait(60) == 0
    logs = "".join(container.log.read_text() for container in project.containers.values())
    assert "its primary is shutting down" in logs

    nodes = [name for name in project.services if name != "proxy"]
    for name in nodes:
        project.containers[name].kill()
        project.network.readdress(project.containers[name].host)
    project.start(*nodes)
    project.wait_until_healthy()
    assert project.read_in_every_way() == {b"during a partition"}
    _check_restoring(project, backup)


def _start_backup(project, folder):
    service = read_services(["backup"])["backup"]
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
    backup = Container(project.network.add("backup"), folder, service["environment"], mounts)
    backup.start(service["command"])
    wait_until(lambda: "in sync" in backup.log.read_text(), "the backup to be in sync")
    return backup


def _check_restoring(project, backup):
    backup.process.terminate()
    assert backup.process.wait(60) == 0
    assert "Gap" not in backup.log.read_text()
    project.write("a mistake")
    options = "/var/lib/slotwise/backup", "--flush", "--address=proxy:6379"
    restored = backup.execute("slotwise", "restore", *options)
    assert restored.returncode == 0, restored
    assert project.read_in_every_way() == {b"during a partition"}


def _check_what_operators_see(project):
    for name in ("node1", "proxy"):
        _, *check = project.services[name]["healthcheck"]["test"]
        assert project.containers[name].execute(*check).returncode == 0
    status = project.containers["proxy"].execute("slotwise", "status", "--timeout=60")
    assert status.stdout.startswith("Healthy: 3 shards, 6 nodes, 5 voters, 3 keys"), status
    figures = {name: parsed(project.fetch(name, "/metrics")) for name in project.services}
    assert {each["cluster_slots_served"] for each in figures.values()} == {16384}
    assert (
        sum(
            each.get("in_sync_replicas", 0) * each.get("is_primary", 0) for each in figures.values()
        )
        == 3
    )
    assert figures["proxy"]["commands_processed_total"] > 0


def _check_secrets(project):
    answer = project.app.run(program("redis-cli"), "-h", "proxy", "GET", "a")
    assert answer.startswith("NOAUTH")
    for container in project.containers.values():
        arguments = Path(f"/proc/{container.process.pid}/cmdline").read_text()
        assert project.password not in arguments + container.log.read_text()
