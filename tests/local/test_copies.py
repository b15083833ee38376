"""The launcher runs in its user's process, where it may import nothing of a node."""

from node.clustering import identity, settings
from slotwise.local import cluster, ports


def test_the_launcher_knows_addresses_as_a_node_does():
    assert ports.BUS_OFFSET == settings.BUS_PORT_OFFSET
    assert set(cluster._WILDCARDS) == set(identity._WILDCARDS)
