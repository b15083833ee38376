"""Hot hash tags under `auto-balance`, and a check of every order that the cluster gives itself."""

from collections import Counter
from functools import partial
from itertools import count, islice

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from tests.simulation.moving import check_no_strays, is_at_rest
from tests.simulation.session import Session
from tests.simulation.simulation import Workload

INTERVAL = 0.1
SETTINGS = {"auto_balance": "load", "auto_balance_interval": round(INTERVAL * 1000)}

_NAMES = (b"{t%d}" % number for number in count())
# All are on the first of three shards.
TAGS = list(islice((name for name in _NAMES if key_slot(name) < SLOT_COUNT // 3), 30))


class HotTags(Workload):
    """Every measurement sees each of `keys` read the same number of times."""

    def __init__(self, sim, keys=TAGS * 4):
        super().__init__(sim)
        self.keys = keys
        # The map before each order of the cluster's own.
        self.orders = []
        self._sessions = {}
        self._is_stopped = False
        sim.map_watchers.append(self._watch)

    def start(self):
        self._read_now_and_then()

    def stop(self):
        self._is_stopped = True

    def drain(self):
        self.sim.heal()
        self.sim.converge()
        self.sim.run(2 * INTERVAL)
        self.sim.wait(lambda: is_at_rest(self.sim), "every move to end", step=0.01)

    def check(self):
        check_no_strays(self.sim)

    def spread(self):
        owners = Counter(self.sim.map.slot_table[key_slot(key)] for key in set(self.keys))
        return [owners[index] for index in range(len(self.sim.map.shards))]

    def _watch(self, old, new):
        known = {move.id for move in old.moves}
        is_ordered = any(m.id not in known and m.cause.startswith("auto") for m in new.moves)
        if is_ordered and new.epoch == old.epoch + 1:
            self.orders.append(old)
            assert not old.moves and not any(member.failed for member in old.members.values())
            assert all(len(shard.in_sync) == len(shard.nodes) for shard in old.shards)

    def _read_now_and_then(self):
        """In one burst for each measurement, since the time between them only costs."""
        if self._is_stopped:
            return
        self.sim.after(INTERVAL / 20, self._read_now_and_then)
        for machine in self.sim.machines:
            profiler = machine.process and machine.process.services.profiler
            is_measuring = bool(profiler and profiler.running)
            if not is_measuring and machine in self._sessions:
                self._sessions.pop(machine).hang_up()
            elif is_measuring and machine not in self._sessions:
                session = self._sessions[machine] = Session(machine)
                for key in filter(partial(self._is_on, machine), self.keys):
                    session.request(["GET", key], lambda reply: None)

    def _is_on(self, machine, key):
        return self.sim.primary_of(key) is machine
