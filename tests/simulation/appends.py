"""Clients that append to lists and read their ends, judged by `slotwise.chaos.history`."""

from functools import partial

from slotwise.chaos.history import ListAppend, Read, violations
from slotwise.cluster.map import Address
from slotwise.cluster.slots import key_slot
from slotwise.node.wire.errors import CommandError
from tests.simulation.session import HUNG_UP, Session
from tests.simulation.simulation import Workload

# The first two fall into different shards of two, and all into different shards of three.
KEYS = (b"b", b"a", b"c")
# The errors after which a client may send the request again.
REFUSALS = ("MOVED", "CLUSTERDOWN", "LOADING", "NOREPLICAS", "READONLY", "TRYAGAIN")


class _Client:
    """It keeps to a node until that sends it away, so some talk to a deposed primary."""

    def __init__(self, workload, key, write_share, reads_replicas=False):
        self._workload = workload
        self._sim = workload.sim
        self._key = key
        self._write_share = write_share
        self._reads_replicas = reads_replicas
        self._session = None
        self._unanswered = 0
        self._sent_at = 0

    def act(self):
        sim, workload = self._sim, self._workload
        if self._unanswered and sim.now - self._sent_at > 4 * sim.timeout:
            self._connect(None)
        if self._unanswered > 1 or workload.is_stopped:
            return
        if self._session is None or not self._session.is_open:
            self._connect(self._choose_machine())
        self._unanswered += 1
        self._sent_at = sim.now
        answered = partial(self._answered, self._session)
        if sim.random.random() < self._write_share:
            workload.append(self._session, self._key, answered)
        else:
            workload.read(self._session, self._key, answered, self._reads_replicas)

    def _choose_machine(self):
        sim = self._sim
        knows_map = sim.map and not self._reads_replicas and sim.random.random() < 0.7
        return sim.primary_of(self._key) if knows_map else sim.random.choice(sim.machines)

    def _answered(self, session, reply):
        if session is not self._session:
            return
        self._unanswered -= 1
        error = reply.message.split() if isinstance(reply, CommandError) else None
        if error and error[0] == "MOVED" and not self._reads_replicas:
            self._connect(self._sim.machine_at(Address(error[2].partition(":")[0], 0)))
            self._sim.after(0.001, self.act)
        elif error or reply is HUNG_UP:
            self._connect(None)
        elif isinstance(reply, int) and self._sim.random.random() < 0.6:
            self.act()

    def _connect(self, machine):
        if self._session:
            self._session.hang_up()
        self._session, self._unanswered = machine and Session(machine), 0
        if machine and self._reads_replicas:
            self._session.request(["READONLY"], lambda reply: None)


class Appends(Workload):
    def __init__(self, sim):
        super().__init__(sim)
        self.history = []
        self.is_stopped = False
        self._keys = KEYS[: sim.settings["shards"]]
        kinds = (0.8, False), (0, False), (0, True)
        self._clients = [_Client(self, key, *kind) for key in self._keys for kind in kinds]
        sim.map_watchers.append(self._race_primaries)

    def append(self, session, key, answered):
        def record(reply):
            if isinstance(reply, int):
                append.end, append.length = self.sim.now, reply
            elif isinstance(reply, CommandError):
                append.is_refused = reply.message.startswith(REFUSALS)
            answered(reply)

        padding = b"." * self.sim.random.choice([0, 0, 0, 0, 300])
        append = ListAppend(key, b"%d%b" % (len(self.history), padding), self.sim.now)
        self.history.append(append)
        session.request(["RPUSH", key, append.value], record)

    def read(self, session, key, answered, may_be_stale=False):
        def record(start, reply):
            if reply is None or isinstance(reply, bytes):
                self.history.append(Read(key, reply, start, self.sim.now, may_be_stale))
            answered(reply)

        session.request(["LINDEX", key, -1], partial(record, self.sim.now))

    def start(self):
        if not self.is_stopped:
            self.sim.random.choice(self._clients).act()
            self.sim.after(self.sim.random.expovariate(8 / self.sim.timeout), self.start)

    def disturb(self):
        for client in self._clients:
            self.sim.after(self.sim.random.uniform(0, 0.002), client.act)

    def stop(self):
        self.is_stopped = True

    def check(self):
        finals = {key: self.sim.read(key, "LRANGE", key, 0, -1) for key in self._keys}
        found = violations(self.history, finals)
        if self.sim.settings.get("durability") == "async":
            found = [each for each in found if each.kind in ("duplicated", "phantom")]
        assert not found, "\n".join(str(each).replace("." * 300, "") for each in found[:5])

    def _race_primaries(self, old, new):
        """Write at a new primary as early as can be, and then read at the old one."""
        for key in self._keys:
            before, after = (
                self.sim.machine_at(each.members[each.shard_of_slot(key_slot(key)).primary].bus)
                for each in (old, new)
            )
            if before is not after:
                self.sim.after(0.001, partial(self._write_then_read, key, after, before))

    def _write_then_read(self, key, new_primary, old_primary):
        def read():
            self.read(Session(old_primary), key, lambda reply: None)

        if not self.is_stopped:
            self.append(Session(new_primary), key, lambda reply: self.sim.after(1e-6, read))
