from contextlib import ExitStack

import pytest

from tests.simulation.runs import recording
from tests.simulation.simulation import Simulation


@pytest.fixture
def new_cluster():
    with ExitStack() as stack:
        yield lambda *shape, **settings: stack.enter_context(
            recording(Simulation(1, *shape, **settings))
        )


@pytest.fixture
def sim(new_cluster):
    """One primary, one replica and a third voter."""
    return new_cluster(1, 1, 1).start()


def cast(sim):
    shard = sim.map.shards[0]
    return sim.machine_of(shard.primary), sim.machine_of(shard.replicas[0])


def logged(sim, text):
    return sum(text in line for line in sim.log)
