import pytest
from msgspec.structs import replace

from slotwise.cluster.map import Address, Member
from slotwise.cluster.placement import first_map
from tests.support.local import LocalNode


def member(index):
    listeners = {
        "default": Address("inside", 7000 + index),
        "outside": Address("::1", 8000 + index),
    }
    return Member(str(index) * 40, Address("bus", 17000 + index), listeners, "host", boot=1)


class MappedNode(LocalNode):
    """Member 0 or another of three shards: 0, 1 and 2 are the primaries of 3, 4 and 5."""

    def __init__(self, index=0):
        super().__init__(cluster_enabled="yes", cluster_listeners="outside:6380=[::1]:8000")
        self.topology = self.services.topology
        self.topology.me = member(index)
        self.follow(first_map("c" * 40, [member(each) for each in range(6)], 3, 1))

    @property
    def map(self):
        return self.topology.map

    def follow(self, cluster):
        self.topology.follow(cluster)
        self.settle()

    def change_shard(self, index, kind, node):
        change = kind.of(self.map.shards[index], member(node).id, "a test")
        self.follow(change.apply(self.map))

    def fail(self, node):
        self.follow(self.map.with_member(replace(member(node), failed=True)))


@pytest.fixture
def node():
    return MappedNode()


@pytest.fixture
def replica():
    return MappedNode(3)
