"""Real node processes that form a cluster from seeds."""

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT
from tests.support.processes import free_ports, start_node, wait_until


class RealCluster:
    def __init__(self, directory, shards, replicas, **settings):
        count = shards * (replicas + 1)
        first = free_ports(count)
        ports = range(first, first + count)
        seeds = ",".join(f"127.0.0.1:{port}" for port in ports)
        settings |= {
            "cluster_enabled": "yes",
            "seeds": seeds,
            "shards": shards,
            "replicas": replicas,
        }
        self.nodes = []
        try:
            for port in ports:
                self.nodes.append(start_node(directory / str(port), port=port, **settings))
            self.wait_until_up()
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def wait_until_up(self):
        """Every node has the same map, in which all have announced themselves and are well."""

        def is_up():
            first, *others = map(map_of, self.nodes)
            well = first and all(each.boot and not each.failed for each in first.members.values())
            well = well and all(len(shard.in_sync) == len(shard.nodes) for shard in first.shards)
            return well and all(other == first for other in others)

        wait_until(is_up, "the cluster to form")

    def node(self, member):
        return next(node for node in self.nodes if node.port == member.address().port)

    def primary_of(self, slot):
        cluster = map_of(next(node for node in self.nodes if node.process.poll() is None))
        return self.node(cluster.members[cluster.shard_of_slot(slot).primary])

    def logs(self):
        return "".join(node.log.read_text() for node in self.nodes)


def serves_every_slot(cluster):
    return sum(shard.slot_count for shard in cluster.shards if cluster.is_up(shard)) == SLOT_COUNT


def map_of(node):
    with node.connect() as connection:
        encoded = connection("CLUSTER WATCHMAP")
    return encoded and ClusterMap.decode(encoded)
