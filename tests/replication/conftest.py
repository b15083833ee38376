from contextlib import ExitStack

import pytest

from tests.simulation.runs import recording
from tests.simulation.session import Session
from tests.simulation.simulation import Simulation
from tests.support.proxying import attach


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


def attach_as_proxy(sim, machine):
    """The session, and a list that gets its later output undecoded."""
    session, output = Session(machine), []

    def run(*parts):
        replies = []
        session.request(parts, replies.append)
        return sim.wait(lambda: replies)[0]

    attach(run)
    session.send = output.append
    return session, output


def logged(sim, text):
    return sum(text in line for line in sim.log)
