"""A reader of the change stream, whose copy of the data is checked after every change.

`python -m tests.simulation.following FIRST:END` runs it beside the other workloads and the faults.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import count

from slotwise.node.changes.follower import Follower
from slotwise.node.changes.replay import apply_change
from slotwise.node.changes.snapshot import ClusterSnapshot
from slotwise.node.changes.steps import Failure
from slotwise.node.changes.types import Gap, Position
from slotwise.node.wire.errors import CommandError
from tests.rdb.samples import contents, loaded
from tests.simulation import runs
from tests.simulation.appends import KEYS
from tests.simulation.bank import ACCOUNTS, Bank
from tests.simulation.moving import Moves
from tests.simulation.pipelines import Pipelines
from tests.simulation.proxies import ProxySession
from tests.simulation.proxy_bank import ProxyBank
from tests.simulation.session import HUNG_UP, Session
from tests.simulation.simulation import Workload

LISTS = [b"{%b}marks" % tag for tag in KEYS]
COUNTERS = [b"{%b}counter" % tag for tag in KEYS]
# Its first shard only reads, and so logs nothing.
_NOTE = "redis.call('set', KEYS[2] .. KEYS[1], redis.call('get', KEYS[1]) or 0)"
_LIBRARY = "#!lua name=library%d\nredis.register_function('f%d', function() return %d end)"
_SILENT = CommandError("no answer")
_DROPPED = "has dropped the log"


class Driver:
    """The simulator's counterpart of `ChangeReader`."""

    def __init__(self, sim):
        self.sim = sim
        self._sessions = {}

    def clock(self):
        return int((1_800_000_000 + self.sim.now) * 1e6)

    def run(self, steps, done, replies=None):
        """`done` gets the result, or the Gap or Failure."""
        sim = self.sim
        try:
            requests = steps.send(replies)
        except StopIteration as end:
            done(end.value)
        except (Gap, Failure) as error:
            done(error)
        else:
            if requests:
                self._exchange(requests, partial(self.run, steps, done))
            else:
                sim.after(sim.random.choice([0.001, 0.02, 0.05]), lambda: self.run(steps, done, []))

    def wait_for(self, steps):
        results = []
        self.run(steps, results.append)
        return self.sim.wait(lambda: results, "the reader")[0]

    def _exchange(self, requests, done):
        sim, replies, sessions = self.sim, {}, {}

        def answered(index, reply):
            replies[index] = _SILENT if reply is HUNG_UP else reply
            if len(replies) == len(requests):
                done([replies[index] for index in range(len(requests))])

        def send(place, delayed):
            if place not in self._sessions or not self._sessions[place].is_open:
                machine = sim.machine_at(place) if place else sim.random.choice(sim.machines)
                self._sessions[place] = Session(machine)
            for index in delayed:
                sessions[index] = self._sessions[place]
                sessions[index].request(requests[index].args, partial(answered, index))

        def time_out():
            for index in sorted(sessions.keys() - replies.keys()):
                sessions[index].hang_up()

        for place in dict.fromkeys(request.place for request in requests):
            indexes = [index for index, each in enumerate(requests) if each.place == place]
            sim.after(sim.random.choice([0, 0, 0.002, 0.01]), partial(send, place, indexes))
        sim.after(2 * sim.timeout, time_out)


class Following(Workload):
    """List it last, as it compares its copy with the cluster once that is at rest."""

    def __init__(self, sim):
        super().__init__(sim)
        self.changes = self.gaps = 0
        self._driver = Driver(sim)
        self._copy = self._follower = None
        self._is_durable = "durability" not in sim.settings
        self._has_short_logs = sim.random.random() < 0.3
        self._skew = sim.random.choice([0, 0, 0.02, 5])
        self._is_stopped = self._is_over = self._has_loaded_snapshot = False
        self._current_at = self._time = 0
        self._numbers = count()
        # The marks that were answered, with when; and how many of them preceded each mark.
        self._answered = []
        self._follows = {}
        self._in_flight = set()

    def node_started(self, process):
        directory, clock = process.storage.directory, process.engine.clock
        if not self._has_short_logs:
            directory.sizes = replace(directory.sizes, retention=2**30)
        recovery = process.storage._recovery
        recovery.load_snapshot = partial(self._load_snapshot, recovery.load_snapshot)
        if self._skew:
            wall, offset = clock.wall, self.sim.random.uniform(-self._skew, self._skew)
            clock.wall = lambda: wall() + offset

    def start(self):
        self._take_snapshot()
        self._act_now_and_then()

    def disturb(self):
        for _ in range(3):
            self.sim.after(self.sim.random.uniform(0, 0.003), self._act)

    def stop(self):
        self._is_stopped = True
        for session in sorted(self._in_flight, key=lambda each: each.number):
            session.hang_up()

    def check(self):
        sim, now = self.sim, self._driver.clock()
        sim.wait(lambda: self._current_at > now, "the reader to catch up")
        self._is_over = True
        primaries = [sim.machine_of(shard.primary).process for shard in sim.map.shards]
        expected = {key: value for node in primaries for key, value in contents(node).items()}
        assert contents(self._copy) == expected
        libraries = [_libraries(node) for node in primaries if node.topology.my_shard.slots]
        if all(each == libraries[0] for each in libraries):
            assert _libraries(self._copy) == libraries[0]

    def _load_snapshot(self, load, name, size):
        self._has_loaded_snapshot |= name is not None
        return load(name, size)

    def _take_snapshot(self):
        pieces, self._current_at = [], 0
        snapshot = ClusterSnapshot(self._driver.clock, "reader")

        def taken(start):
            if isinstance(start, Failure):
                self.sim.after(0.02, self._take_snapshot)
                return
            self.sim.note("the reader has a snapshot")
            self._copy, self._time = loaded(b"".join(pieces)), start.position.time
            self._check_copy(set())
            self._resume(start.position)

        self._driver.run(snapshot.run(pieces.append), taken)

    def _resume(self, position):
        self._follower = Follower(self._driver.clock, Position.decode(position.encode()))
        self._read()

    def _read(self):
        if not self._is_over:
            self._driver.run(self._follower.read(), self._take)

    def _take(self, batch):
        sim = self.sim
        if isinstance(batch, Gap):
            sim.note(f"the reader meets a gap: {batch}")
            assert not self._is_durable or self._may_have_gap(str(batch)), batch
            self.gaps += 1
            self._take_snapshot()
            return
        for change in batch.changes:
            assert self._time <= change.time <= batch.position.time
            before, self._time = self._marks(), change.time
            apply_change(self._copy.engine, change.effects)
            self._check_copy(before)
        self.changes += len(batch.changes)
        self._time, self._current_at = batch.position.time, batch.current_at
        if self._is_durable:
            assert {mark for mark, at in self._answered if at < batch.current_at} <= self._marks()
        if sim.random.random() < 0.05:
            pause = sim.random.choice([0, 0, 0.3])
            sim.after(pause, partial(self._resume, batch.position))
        else:
            self._read()

    def _may_have_gap(self, reason):
        """A node that loads its files keeps no log from before its snapshot."""
        return _DROPPED in reason and (self._has_short_logs or self._has_loaded_snapshot)

    def _marks(self):
        run = self._copy.connect()
        found = [mark for key in LISTS for mark in run("LRANGE", key, 0, -1)]
        run.close()
        if self._is_durable:
            assert all(found.count(mark) == mark.count(b"+") for mark in found), found
        return set(found)

    def _check_copy(self, old_marks):
        marks, run = self._marks(), self._copy.connect()
        if not self._is_durable:
            return
        # Only the clocks order what a client does on one shard after another.
        for mark in () if self._skew else marks - old_marks:
            earlier = {each for each, _ in self._answered[: self._follows[mark]]}
            assert earlier <= marks, f"{mark} overtook {earlier - marks}"
        assert sum(int(run("GET", account) or 0) for account in ACCOUNTS) == 0
        for counter in COUNTERS:
            noted = [int(run("GET", other + counter) or 0) for other in COUNTERS]
            assert max(noted) <= int(run("GET", counter) or 0), "a write overtook what it read"
        run.close()

    def _act_now_and_then(self):
        if not self._is_stopped:
            self._act()
            delay = self.sim.random.expovariate(8 / self.sim.timeout)
            self.sim.after(delay, self._act_now_and_then)

    def _act(self):
        if not self._is_stopped and self.sim.map and len(self._in_flight) < 8:
            actions = [self._mark, self._mark, self._count_and_note, self._change_databases]
            self.sim.random.choice([*actions, *actions, self._change_functions])()

    def _send(self, key, requests, answered=lambda reply: None, is_whole=True):
        sim = self.sim
        if sim.proxies and is_whole:
            session = ProxySession(sim.random.choice(sim.proxies))
        else:
            session = Session(sim.primary_of(key))
            requests = [["CLIENT WHOLE-CLUSTER ON"]] * is_whole + requests
        session.number = next(self._numbers)
        self._in_flight.add(session)

        def finished(reply):
            self._in_flight.remove(session)
            session.hang_up()
            answered(reply)

        for request in requests[:-1]:
            session.request(request, lambda reply: None)
        session.request(requests[-1], finished)

    def _mark(self, more=3):
        """A mark has one plus sign for each list that its transaction puts it in."""
        lists = self.sim.random.sample(LISTS, self.sim.random.choice([1, 1, 2, 3]))
        mark = b"%d%b" % (next(self._numbers), b"+" * len(lists))
        self._follows[mark] = len(self._answered)

        def answered(reply):
            if isinstance(reply, list):
                self._answered.append((mark, self._driver.clock()))
                if more and not self._is_stopped:
                    self._mark(more - 1)

        pushes = [["RPUSH", key, mark] for key in lists]
        self._send(lists[0], [["MULTI"], *pushes, ["EXEC"]], answered)

    def _count_and_note(self):
        counter, other = self.sim.random.sample(COUNTERS, 2)
        self._send(counter, [["INCR", counter]])
        self._send(other, [["EVAL", _NOTE, 2, counter, other]])

    def _change_databases(self):
        random = self.sim.random
        key, is_whole = random.choice(KEYS), random.random() < 0.5
        keys = KEYS if is_whole else [key]

        def writes():
            return [["INCR", b"{%b}%d" % (random.choice(keys), random.randrange(3))] for _ in "ab"]

        wide = random.choice([[], [], [["FLUSHDB"]], [["SWAPDB", 1, 2]]])
        steps = [["SELECT", random.randint(1, 2)], ["MULTI"], *writes(), *wide, *writes(), ["EXEC"]]
        self._send(key, steps, is_whole=is_whole)

    def _change_functions(self):
        random = self.sim.random
        number = random.randrange(3)
        load = ["FUNCTION", "LOAD", "REPLACE", _LIBRARY % (number, number, random.randrange(3))]
        delete = ["FUNCTION", "DELETE", f"library{number}"]
        change = random.choice([load, load, load, delete, ["FUNCTION", "FLUSH"]])
        self._send(random.choice(KEYS), [["MULTI"], change, ["EXEC"]])


def _libraries(node):
    return {name: each.source for name, each in node.services.libraries.by_name.items()}


def run_seed(seed):
    """Returns the workload."""
    has_proxies, has_moves = seed % 2 == 1, seed % 4 > 1
    workloads = [Moves] * has_moves + ([ProxyBank, Pipelines] if has_proxies else [Bank])
    settings = {"databases": 3}
    if seed % 8 == 6:
        workloads, settings["durability"] = [Moves], "async"
    elif seed % 3 == 0:
        settings |= {"auto_aof_rewrite_min_size": 500, "auto_aof_rewrite_percentage": 20}
    shapes = runs.MOVE_SHAPES if has_moves else runs.BANK_SHAPES
    sim = runs._run_random_faults(seed, shapes, [settings], [*workloads, Following], has_proxies)
    return sim.workloads[-1]


if __name__ == "__main__":
    results = []
    for each in range(*map(int, sys.argv[1].split(":"))):
        try:
            found = run_seed(each)
            results.append((found.changes, found.gaps))
        except Exception as failure:
            print(f"seed {each}: {type(failure).__name__}: {str(failure)[:200]}", flush=True)
    print(f"{len(results)} seeds passed; changes and gaps:", *map(sum, zip(*results, strict=True)))
