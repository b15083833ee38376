"""An operator who keeps moving the slots that other workloads use, with keys that ride along."""

from msgspec import msgpack

from slotwise.cluster.orders import Cancel, Resize
from slotwise.cluster.ranges import ALL_SLOTS, assigned_slots, bits_of, ranges_of
from slotwise.cluster.slots import key_slot
from tests.simulation.appends import KEYS
from tests.simulation.simulation import Workload

_RIDERS = {b"{%b}rider%d" % (tag, size): b"." * size for tag in KEYS for size in (1, 500)}


def order(sim, machine, given):
    """Returns a list, which will get the reply."""
    return sim.send(machine, "CLUSTER", "ORDER", msgpack.encode(given))


def slots_of(*keys):
    return ranges_of(bits_of((key_slot(key), key_slot(key)) for key in keys))


def is_at_rest(sim):
    nodes = [machine.process for machine in sim.machines if machine.process]
    return not sim.map.moves and not any(
        node.services.round_log.round or node.engine.space.fence for node in nodes
    )


def check_no_strays(sim):
    for shard in sim.map.shards:
        for node in shard.nodes:
            for db in sim.machine_of(node).process.engine.space.databases:
                held = bits_of((slot.number, slot.number) for slot in db.table.occupied)
                assert not held & ~bits_of(shard.slots), f"{node[:8]} has keys of another shard"


class Moves(Workload):
    """List it first: its check waits until the last move is over."""

    def __init__(self, sim):
        super().__init__(sim)
        self._is_stopped = False
        self._riders = {}

    def start(self):
        sim = self.sim
        if sim.is_settled():
            self._riders = _RIDERS
            for key, value in _RIDERS.items():
                assert sim.read(key, "SET", key, value, "EX", 100_000) == b"OK"
            if sim.settings.get("durability") == "async":
                sim.run(2.5)
        self._act_now_and_then()

    def disturb(self):
        self._act()
        # So that the fault strikes at any stage of the move.
        self.sim.after(self.sim.random.uniform(0, 0.05), self._act)

    def stop(self):
        self._is_stopped = True

    def check(self):
        sim = self.sim
        while True:
            sim.wait(lambda: is_at_rest(sim), "every move to end", step=0.01)
            # An order that was under way may yet start one.
            sim.run(sim.timeout)
            sim.converge()
            if is_at_rest(sim):
                break
        assert assigned_slots(sim.map) == ALL_SLOTS
        check_no_strays(sim)
        for key, value in self._riders.items():
            assert sim.read(key, "GET", key) == value, key
            assert sim.read(key, "TTL", key) > 0

    def _act_now_and_then(self):
        if not self._is_stopped:
            self._act()
            self.sim.after(
                self.sim.random.expovariate(3 / self.sim.timeout), self._act_now_and_then
            )

    def _act(self):
        sim, random = self.sim, self.sim.random
        if self._is_stopped or not sim.map:
            return
        slots = slots_of(*random.sample(KEYS, random.randint(1, len(KEYS))))
        given = Resize({random.choice(sim.map.shards).primary: slots}, cause="a whim")
        spares = tuple(node for node in sim.map.members if not sim.map.shard_of_node(node))
        if len(spares) > 1 and random.random() < 0.3:
            given = Resize({spares[0]: slots}, spares, cause="growth")
        order(sim, random.choice(sim.machines), Cancel(slots) if random.random() < 0.05 else given)
