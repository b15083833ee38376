import pytest

from slotwise.cluster.orders import Resize
from tests.simulation.moving import check_no_strays, is_at_rest, order, slots_of
from tests.simulation.runs import recording
from tests.simulation.session import Session
from tests.simulation.simulation import Simulation


class Talker:
    """One connection, whose replies are collected."""

    def __init__(self, machine):
        self.replies = []
        self.session = Session(machine)
        self._sim = machine.sim

    def send(self, *parts):
        self.session.request(parts, self.replies.append)

    def next(self):
        return self._sim.wait(lambda: self.replies, "a reply", step=0.0005).pop(0)

    def __call__(self, *parts):
        self.send(*parts)
        return self.next()


class Scene:
    """Two shards. The slot of the tag {b} is to go from the first to the second, which has {a}."""

    def __init__(self, sim):
        self.sim = sim
        self.source, self.target = sim.primary_of(b"b"), sim.primary_of(b"a")

    def start_move(self, to=None):
        replies = order(self.sim, self.source, Resize({(to or self.target).id: slots_of(b"b")}))
        assert self.sim.wait(lambda: replies, step=0.0002) == [b"OK"]

    def fill(self, count=30):
        """Enough that the copy takes many pieces."""
        pairs = [
            part for n in range(count) for part in (f"{{b}}{n}", self.sim.random.randbytes(60))
        ]
        assert self.sim.ask(self.source, "MSET", *pairs) == b"OK"
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    def until(self, condition):
        self.sim.wait(condition, step=0.0001)

    def is_paused(self, machine):
        return machine.process.engine.space.fence is not None

    def replica_of(self, machine):
        return self.sim.machine_of(self.sim.map.shard_of_node(machine.id).replicas[0])

    def finish(self):
        self.sim.wait(lambda: is_at_rest(self.sim), "the move to end")
        self.sim.converge()
        check_no_strays(self.sim)


@pytest.fixture
def scene():
    with recording(Simulation(1, shards=2, replicas=1, spares=1, databases=3)) as sim:
        yield Scene(sim.start())
