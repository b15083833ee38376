"""Every library appends to lists, as a plain and as a cluster client, while the cluster changes."""

import signal
from collections import defaultdict
from contextlib import contextmanager

import pytest

from slotwise import LocalCluster, resize
from tests.clients.programs.appending import LISTS
from tests.clients.support import LIBRARIES, command_for, shards_holding
from tests.support.processes import wait_until


class Writers:
    def __init__(self, cluster, launch):
        self._cluster = cluster
        ports = {"plain": cluster.proxy.port, "cluster": cluster.proxy.port + 1}
        self._programs = {
            (library, mode): launch(*command_for(file), "append", mode, port)
            for library, file in LIBRARIES.items()
            for mode, port in ports.items()
        }
        self.wait_for_progress()

    def wait_for_progress(self):
        """Until each writer has been answered on all its lists in a row, from now on."""
        seen = {name: len(program.records()) + 1 for name, program in self._programs.items()}
        for name, program in self._programs.items():
            wait_until(lambda p=program, n=seen[name]: self._is_well(p, n), f"{name} to write")

    @contextmanager
    def resting(self):
        for program in self._programs.values():
            program.send_line()
        yield
        for program in self._programs.values():
            program.send_line()

    def check(self):
        """That no answered write is lost. Returns each writer's errors and repeats so far."""
        self.wait_for_progress()
        with self._cluster.connect(self._cluster.proxy) as client:
            return {name: self._check(client, each) for name, each in self._programs.items()}

    @staticmethod
    def _is_well(program, skipped):
        assert program.is_running
        latest = program.records()[skipped:][-LISTS:]
        return len(latest) == LISTS and not any("error" in record for record in latest)

    @staticmethod
    def _check(client, program):
        answered, blemishes = defaultdict(list), []
        for record in program.records():
            if "error" in record:
                blemishes.append(record["error"])
            else:
                answered[record["key"]].append(record["number"])
        for key, numbers in answered.items():
            stored = [int(item) for item in client.lrange(key, 0, -1)]
            assert [number for number in dict.fromkeys(stored) if number in numbers] == numbers
            blemishes += ["repeated"] * (len(stored) - len(set(stored)))
        return blemishes


def address_of(node):
    return f"{node.host}:{node.port}"


@pytest.fixture
def cluster():
    """Not the shared one, whose shape must stay."""
    with LocalCluster(3, 1, relays=False) as running:
        yield running


@pytest.fixture
def writers(cluster, launch):
    return Writers(cluster, launch)


def test_a_primary_is_stopped_and_its_successor_killed(cluster, writers):
    first = cluster.primary("any")
    first.send(signal.SIGTERM)
    first.wait()
    for (library, mode), blemishes in writers.check().items():
        assert mode == "cluster" or not blemishes, library

    cluster.restart(first)
    cluster.wait_until_ready()
    cluster.primary("any").kill()
    for (library, mode), blemishes in writers.check().items():
        assert mode == "cluster" or not blemishes, library


def test_a_shard_is_added_and_another_removed(cluster, writers):
    newcomers = [cluster.add_node(joins=False) for _ in range(2)]
    resize.add_shard(*map(address_of, newcomers), address=cluster.url)
    writers.wait_for_progress()
    assert shards_holding(cluster, "*") == 4

    # They miss this change, and so come back to nodes that have left the cluster.
    with writers.resting():
        resize.remove_shard(address_of(cluster.nodes[0]), address=cluster.url)
    assert shards_holding(cluster, "*") == 3
    assert {name: blemishes for name, blemishes in writers.check().items() if blemishes} == {}
