"""The built-in scenarios. A file of your own is written the same way.

Any fault that a scenario leaves in force is undone when it returns.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from slotwise.chaos import admin, mix
from slotwise.chaos.experiment import Experiment
from slotwise.chaos.scenario import scenario
from slotwise.local.cluster import LocalCluster


@scenario(needs=["failover"])
def kill(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary is killed with SIGKILL."""
    primary = experiment.primary
    cluster.kill(primary)
    experiment.wait_for_failover(primary)
    cluster.restart(primary)


@scenario(needs=["failover"])
def freeze(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary is frozen with SIGSTOP, and resumed once replaced."""
    primary = experiment.primary
    cluster.freeze(primary)
    experiment.wait_for_failover(primary)
    # Their requests are waiting when it wakes, before it has heard that it was deposed.
    with experiment.clients_at(primary):
        time.sleep(0.1)
        cluster.thaw(primary)
        time.sleep(0.5)


@scenario(needs=["failover"])
def lagging_replica(cluster: LocalCluster, experiment: Experiment) -> None:
    """A replica is frozen for 0.5 s under 32 KB writes. Its primary is killed as it resumes."""
    primary, replicas = experiment.primary, experiment.replicas
    with experiment.large_writes():
        cluster.freeze(*replicas)
        time.sleep(0.5)
        cluster.kill(primary)
        cluster.thaw(*replicas)
    experiment.wait_for_failover(primary)
    cluster.restart(primary)


@scenario(needs=[])
def restart(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary is killed and restarted at once."""
    cluster.restart(experiment.primary)


@scenario(needs=[])
def restart_all(cluster: LocalCluster, experiment: Experiment) -> None:
    """Every node is killed and restarted at once."""
    cluster.restart(*cluster.nodes)


@scenario(needs=["failover", "network"])
def partition(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary is cut off together with some clients."""
    primary = experiment.primary
    cluster.partition(primary)
    with experiment.clients_at(primary):
        experiment.wait_for_failover(primary)
        cluster.heal()
        time.sleep(0.5)


@scenario(needs=["failover", "network"])
def one_way(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary can receive but not send. Then its successor can send but not receive."""
    for direction in ("outgoing", "incoming"):
        primary = experiment.primary
        cluster.partition(primary, only=direction)
        with experiment.clients_at(primary):
            experiment.wait_for_failover(primary)
            cluster.heal()
            time.sleep(0.5)
        experiment.wait_until_ready()


@scenario(needs=["machine"])
def power_cut(cluster: LocalCluster, experiment: Experiment) -> None:
    """Every node loses its power at once, and with it all that it had not synced."""
    cluster.power_cut(*cluster.nodes)
    cluster.restart(*cluster.nodes)


@scenario(needs=["machine"])
def slow_disk(cluster: LocalCluster, experiment: Experiment) -> None:
    """Each sync of a primary takes 50 ms more, for 2 s. Then its disk hangs for 5 s."""
    primary = experiment.primary
    cluster.slow_disk(primary, seconds=0.05)
    time.sleep(2)
    cluster.slow_disk(primary, seconds=60)
    time.sleep(5)
    cluster.repair(primary)


@scenario(needs=["failover", "machine"])
def full_disk(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary's disk fills up under 4 KB writes, and has room again once it is replaced."""
    primary = experiment.primary
    cluster.fill_disk(primary)
    # The log has room set aside, which has to be used up first.
    with experiment.large_writes(4096):
        experiment.wait_for_failover(primary)
    cluster.repair(primary)


@scenario(needs=["machine"])
def clock_jump(cluster: LocalCluster, experiment: Experiment) -> None:
    """A primary's wall clock jumps an hour ahead, and 2 s later to an hour behind, for 2 s."""
    primary = experiment.primary
    for seconds in (3600, -7200):
        cluster.jump_clock(primary, seconds=seconds)
        time.sleep(2)
    cluster.repair(primary)


@scenario(needs=["moves"])
def moves(cluster: LocalCluster, experiment: Experiment) -> None:
    """Each key's slot moves to another shard, twice."""
    for key in experiment.workload.keys * 2:
        admin.move(cluster, experiment, key)
        experiment.keep_writing()


@scenario(needs=["failover", "moves"])
def broken_moves(cluster: LocalCluster, experiment: Experiment) -> None:
    """A slot's source or target is killed during its move, four times."""
    # A whole move goes first, to learn how long one takes, and last, to show that none is stuck.
    seconds = admin.move(cluster, experiment, experiment.key)
    with ThreadPoolExecutor(1) as thread:
        for turn in range(4):
            experiment.keep_writing()
            target = admin.next_primary(experiment, experiment.key)
            victim = cluster.node(target) if turn % 2 else experiment.primary
            assert victim is not None
            move = thread.submit(admin.try_move, cluster, experiment, experiment.key, target)
            time.sleep(experiment.random.uniform(0, seconds))
            cluster.kill(victim)
            experiment.keep_writing()
            cluster.restart(victim)
            move.result()
            experiment.wait_until_ready()
    admin.move(cluster, experiment, experiment.key)


@scenario(needs=["moves"])
def resize(cluster: LocalCluster, experiment: Experiment) -> None:
    """A shard is added, then the busiest is removed."""
    for _ in range(1 + len(experiment.replicas)):
        cluster.add_node()
    experiment.wait_until_ready()
    admin.run_cluster_command(cluster, experiment, "add-shard")
    experiment.keep_writing()
    primary, replicas = experiment.primary, experiment.replicas
    admin.run_cluster_command(cluster, experiment, "remove-shard", f"{primary.host}:{primary.port}")
    experiment.keep_writing()
    for node in (primary, *replicas):
        cluster.retire_node(node)


@scenario(needs=["network"])
def random(cluster: LocalCluster, experiment: Experiment) -> None:
    """Faults overlap at random."""
    mix.play(cluster, experiment, mix.COMMON)


@scenario(needs=["network", "machine"])
def random_all(cluster: LocalCluster, experiment: Experiment) -> None:
    """Faults overlap at random, with one-way partitions and those of disks and clocks."""
    mix.play(cluster, experiment, mix.ALL)


@scenario(needs=["network"], workload="bank")
def bank(cluster: LocalCluster, experiment: Experiment) -> None:
    """Money moves across shards under random faults."""
    random(cluster, experiment)
