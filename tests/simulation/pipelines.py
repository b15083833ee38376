"""Clients that send pipelines through the proxies, judged by `serializability`.

RPUSH and LINDEX, alone or in a MULTI or a script, use one list for each hash tag. MSET writes each
of its keys only once, so such a key counts as a list of at most one item, which GET and MGET read.
"""

from functools import partial

from slotwise.chaos.history import ListAppend, Read
from slotwise.node.wire.errors import CommandError
from tests.simulation.appends import KEYS
from tests.simulation.proxies import ProxySession
from tests.simulation.serializability import Transaction, anomalies
from tests.simulation.session import HUNG_UP
from tests.simulation.simulation import Workload

_FINAL = ("MISCONF", "NOREPLICAS", "EXECABORT")
_REFUSALS = ("CLUSTERDOWN", "TRYAGAIN", "LOADING", *_FINAL)

LISTS = [b"{%b}list" % tag for tag in KEYS]
_CLIENTS_PER_PROXY = 3
# It takes pairs of a key and a value to append. An empty value asks for the last item.
SCRIPT = """
local replies = {}
for i = 1, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    replies[#replies + 1] = redis.call('lindex', ARGV[i], -1)
  else
    replies[#replies + 1] = redis.call('rpush', ARGV[i], ARGV[i + 1])
  end
end
return replies
"""


def is_refusal(error):
    """Whether it says that nothing ran. If not, it must say that the outcome is unknown."""
    if "may or may not have" in error.message:
        return False
    assert error.message.startswith(_REFUSALS), f"a client got {error.message}"
    return True


def _row(number):
    """The keys of one MSET."""
    return [b"{%b}row%d" % (tag, number) for tag in KEYS]


def _list_command(key, value):
    return ["RPUSH", key, value] if value else ["LINDEX", key, -1]


class _Client:
    def __init__(self, proxy):
        self.proxy = proxy
        self.session = None
        self.busy_since = 0.0
        # On the current connection, in the order of sending: each with the keys that it uses.
        self.unanswered = {}

    def connect(self):
        if self.session is None or not self.session.is_open:
            self.session, self.unanswered = ProxySession(self.proxy), {}

    def must_precede(self, keys):
        is_strict = self.proxy.settings["pipeline_order"] == "strict"
        return [each for each, used in self.unanswered.items() if is_strict or used & keys]


class Pipelines(Workload):
    """Each kind of request gives its commands and its steps: pairs of a key and the value that
    it writes there, which is empty for a read."""

    def __init__(self, sim):
        super().__init__(sim)
        self.history = []
        self._is_stopped = False
        self._rows = 0
        self._clients = [_Client(each) for each in sim.proxies for _ in range(_CLIENTS_PER_PROXY)]
        reads = [self._lindex, self._lindex, self._get, self._mget]
        plain = [self._rpush, self._rpush, self._rpush, self._lindex]
        # A proxy reads a stretch of reads by marks, and makes a transaction of any other.
        self._mixes = [reads, plain, [*reads, *plain, *[self._mset, self._multi, self._eval] * 2]]
        # A coordinator takes along what follows a script.
        self._mixes.append([self._eval, self._eval, self._eval, self._rpush, self._lindex])

    def start(self):
        if not self._is_stopped:
            self._act(self.sim.random.choice(self._clients))
            self.sim.after(self.sim.random.expovariate(3 / self.sim.timeout), self.start)

    def disturb(self):
        for client in self._clients:
            self.sim.after(self.sim.random.uniform(0, 0.003), partial(self._act, client))

    def stop(self):
        self._is_stopped = True

    def drain(self):
        self.sim.wait(self._is_answered, "every reply")
        # A client that hung up may have left a request on its way.
        self.sim.run(self.sim.timeout)

    def check(self):
        sim = self.sim
        for client in self._clients[::_CLIENTS_PER_PROXY]:
            sim.wait(partial(self._is_served, client), f"{client.proxy} to serve again")
        finals = {key: sim.read(key, "LRANGE", key, 0, -1) for key in LISTS}
        for keys in zip(*map(_row, range(self._rows + 1)), strict=True):
            values = sim.read(keys[0], "MGET", *keys)
            finals |= {key: [v] if v else [] for key, v in zip(keys, values, strict=True)}
        found = anomalies(self.history, finals)
        assert not found, "\n".join(found[:8])

    def _is_answered(self):
        # A node that was told to stop, or whose disk had failed, may stop only now.
        for machine in self.sim.machines:
            machine.start()
        return not any(each.unanswered for each in self._clients)

    def _is_served(self, client):
        client.connect()
        steps = [(key, b"") for key in LISTS]
        transaction = self._send(client, *self._in_multi(steps))
        self.sim.wait(lambda: not client.unanswered, f"{client.proxy} to answer")
        return bool(transaction.operations)

    def _act(self, client):
        random = self.sim.random
        if self._is_stopped:
            return
        if client.unanswered and random.random() < 0.05:
            client.session.hang_up()
        if len(client.unanswered) < 8:
            client.connect()
            mix = random.choice(self._mixes)
            for _ in range(random.choice([1, 2, 3, 6])):
                self._send(client, *random.choice(mix)())

    def _send(self, client, commands, steps):
        now, keys = self.sim.now, {key for key, _ in steps}
        operations = [ListAppend(key, value, now) for key, value in steps if value]
        name = f"{len(self.history)} {commands[-1][0]} via {client.proxy}"
        transaction = Transaction(name, now, operations, follows=client.must_precede(keys))
        self.history.append(transaction)
        if not client.unanswered:
            client.busy_since = now
        client.unanswered[transaction] = keys
        for command in commands[:-1]:
            client.session.request(command, lambda reply: None)
        client.session.request(
            commands[-1], partial(self._record, client, client.unanswered, transaction, steps)
        )
        return transaction

    def _record(self, client, unanswered, transaction, steps, reply):
        del unanswered[transaction]
        if isinstance(reply, CommandError):
            self._check_wait(client, transaction, reply)
            is_refused = is_refusal(reply)
            for append in transaction.operations:
                append.is_refused = is_refused
        elif reply is not HUNG_UP:
            self._record_success(transaction, steps, reply)
            if not unanswered and self.sim.random.random() < 0.4:
                self._act(client)

    def _check_wait(self, client, transaction, error):
        """A failure is only a pause, until the hold timeout. That counts for a whole pipeline."""
        seconds = self.sim.now - min(client.busy_since, transaction.start)
        is_final = error.message.startswith(_FINAL) or "Three primaries" in error.message
        limit = 0.95 * client.proxy.settings["proxy_hold_timeout"] / 1000
        assert is_final or seconds > limit, f"{error.message} after only {seconds:.3f} s"

    def _record_success(self, transaction, steps, reply):
        now = transaction.end = self.sim.now
        appends = {each.key: each for each in transaction.operations}
        results = reply if isinstance(reply, list) else [reply] * len(steps)
        for (key, value), result in zip(steps, results, strict=True):
            if value:
                appends[key].end, appends[key].length = now, 1 if result == b"OK" else result
            else:
                transaction.operations.append(Read(key, result, transaction.start, now))

    def _value(self):
        return b"%d" % len(self.history)

    def _list_steps(self):
        random = self.sim.random
        keys = random.sample(LISTS, random.randint(1, len(LISTS)))
        return [(key, random.choice([b"", self._value(), self._value()])) for key in keys]

    def _recent_row(self):
        """It may be the next one, whose MSET could overtake the read."""
        return _row(max(0, self._rows - self.sim.random.choice([0, 1, 1, 1, 2])))

    def _rpush(self):
        step = self.sim.random.choice(LISTS), self._value()
        return [_list_command(*step)], [step]

    def _lindex(self):
        step = self.sim.random.choice(LISTS), b""
        return [_list_command(*step)], [step]

    def _get(self):
        key = self.sim.random.choice(self._recent_row())
        return [["GET", key]], [(key, b"")]

    def _mget(self):
        keys = self.sim.random.sample(self._recent_row(), len(KEYS))
        return [["MGET", *keys]], [(key, b"") for key in keys]

    def _mset(self):
        keys = self.sim.random.sample(_row(self._rows), len(KEYS))
        steps = [(key, self._value()) for key in keys]
        self._rows += 1
        return [["MSET", *(word for step in steps for word in step)]], steps

    def _multi(self):
        return self._in_multi(self._list_steps())

    def _in_multi(self, steps):
        return [["MULTI"], *(_list_command(*step) for step in steps), ["EXEC"]], steps

    def _eval(self):
        steps = self._list_steps()
        declared = self.sim.random.choice([[], [key for key, _ in steps]])
        arguments = [word for step in steps for word in step]
        return [["EVAL", SCRIPT, len(declared), *declared, *arguments]], steps
