"""Transfers between accounts on several shards, while readers check that no money is missing.

Each transfer also writes its name into a list beside each of its accounts, so the end state says
which transfers took place, and that each did so on both sides and once.
"""

from collections import Counter
from itertools import count

from slotwise.node.txn.messages import AttemptFailed, AttemptStatus
from slotwise.node.wire.errors import CommandError
from tests.simulation.appends import REFUSALS
from tests.simulation.session import HUNG_UP, Session
from tests.simulation.simulation import Workload

# Two in each shard of two, and in all shards of three.
ACCOUNTS = (b"{b}1", b"{a}1", b"{c}1", b"{a}2")
QUEUES = (b"{b}queue", b"{a}queue")

# It need declare no keys, and writes what it has read, so a lost update would show.
_TRANSFER = """
for side = 1, 2 do
  local balance = tonumber(redis.call('get', ARGV[side]) or 0)
  redis.call('set', ARGV[side], balance + (side == 1 and -1 or 1) * ARGV[3])
  redis.call('rpush', ARGV[side] .. ':book', ARGV[4])
end
return 1
"""
# COPY needs the original, so it makes a copied account go back to its owner halfway.
_TRANSFER_IN_HALVES = """
for side = 1, 2 do
  local amount = (side == 1 and -1 or 1) * ARGV[3]
  redis.call('incrby', KEYS[side], amount - 1)
  redis.call('copy', KEYS[side], KEYS[side] .. ':spare', 'replace')
  redis.call('set', KEYS[side], redis.call('get', KEYS[side] .. ':spare') + 1)
  redis.call('rpush', KEYS[side] .. ':book', ARGV[4])
end
return 1
"""
_AUDIT = "return redis.call('mget', unpack(KEYS))"
_UNKNOWN, _DONE, _REFUSED = "unknown", "done", "refused"


class _Transfer:
    def __init__(self, name, source, target, amount):
        self.name, self.source, self.target, self.amount = name, source, target, amount
        self.outcome = _UNKNOWN

    def entries(self):
        return [["RPUSH", account + b":book", self.name] for account in (self.source, self.target)]


def _outcome(reply):
    if isinstance(reply, CommandError):
        is_refused = reply.message.startswith((*REFUSALS, "EXECABORT"))
        return _REFUSED if is_refused else _UNKNOWN
    return _UNKNOWN if reply is HUNG_UP else _REFUSED if reply is None else _DONE


def _is_at_rest(node):
    transactions = node.cluster.transactions
    # A replica learns of a proxy's last acknowledgement only with that proxy's next write.
    is_leading = node.cluster.replication.is_leading
    is_settled = transactions.is_settled if is_leading else not transactions.records.decided
    return is_settled and not node.engine.space.locked


def _ignore(reply):
    pass


class Bank(Workload):
    def __init__(self, sim):
        super().__init__(sim)
        self.transfers = []
        self._is_stopped = False
        self._names = (b"%d" % number for number in count())
        self._sessions = {}
        self._processes = []
        self._pushed = {}
        self._popped = []
        # Pops whose outcome is not known. Each may have taken one item.
        self._unknown_pops = 0
        self._actions = [self._by_multi, self._by_script, self._by_watch, self._audit, self._audit]
        self._actions += [self._audit_in_multi, self._push, self._pop]
        self._actions += [self._by_script_in_halves, self._audit_by_script, self._move]

    def node_started(self, process):
        self._processes.append(process)

    def start(self):
        if not self._is_stopped:
            self._act()
            self.sim.after(self.sim.random.expovariate(8 / self.sim.timeout), self.start)

    def disturb(self):
        for _ in range(5):
            self.sim.after(self.sim.random.uniform(0, 0.003), self._act)

    def stop(self):
        self._is_stopped = True
        for session in list(self._sessions):
            session.hang_up()

    def check(self):
        sim = self.sim
        sim.wait(self._is_at_rest, "every transaction to end", step=0.01)
        self._check_books()
        self._check_queues()
        self._unwind_the_dead()

    def _unwind_the_dead(self):
        """A greenlet that stands still is never collected, and would keep the whole run alive."""
        for process in self._processes:
            for attempt in list(process.cluster.transactions.coordinator.attempts.values()):
                attempt.fail(AttemptFailed(AttemptStatus.REFUSED))
                attempt._switch()

    def _check_books(self):
        sim = self.sim
        for account in ACCOUNTS:
            book = Counter(sim.read(account, "LRANGE", account + b":book", 0, -1))
            its = [each for each in self.transfers if account in (each.source, each.target)]
            for transfer in its:
                if transfer.outcome == _UNKNOWN:
                    transfer.outcome = _DONE if book[transfer.name] else _REFUSED
            self._check_outcomes(book, {each.name: each.outcome for each in its})
            amounts = [e.amount * book[e.name] * (1 if e.target == account else -1) for e in its]
            assert int(sim.read(account, "GET", account) or 0) == sum(amounts), account

    def _check_queues(self):
        left = [item for queue in QUEUES for item in self.sim.read(queue, "LRANGE", queue, 0, -1)]
        found = Counter(self._popped + left)
        gone = [
            item for item, pushed in self._pushed.items() if pushed == _DONE and not found[item]
        ]
        found.update(gone[: self._unknown_pops])
        self._check_outcomes(found, self._pushed)

    def _check_outcomes(self, found, outcomes):
        for name, outcome in outcomes.items():
            allowed = {_DONE: [1], _REFUSED: [0], _UNKNOWN: [0, 1]}[outcome]
            assert found[name] in allowed, f"{name} was {outcome}, and is there {found[name]} times"

    def _is_at_rest(self):
        nodes = [machine.process for machine in self.sim.machines if machine.process]
        return all(map(_is_at_rest, nodes))

    def _act(self):
        if not self._is_stopped and self.sim.map and len(self._sessions) < 12:
            self.sim.random.choice(self._actions)()

    def _connect(self, key):
        sim = self.sim
        is_astray = sim.random.random() < 0.1 and key not in QUEUES
        session = Session(sim.random.choice(sim.machines) if is_astray else sim.primary_of(key))
        self._sessions[session] = None
        session.request(["CLIENT WHOLE-CLUSTER ON"], _ignore)
        return session

    def _finish(self, session, requests, answered):
        def finished(reply):
            session.hang_up()
            del self._sessions[session]
            answered(reply)

        for request in requests[:-1]:
            session.request(request, _ignore)
        session.request(requests[-1], finished)

    def _new_transfer(self):
        random = self.sim.random
        transfer = _Transfer(next(self._names), *random.sample(ACCOUNTS, 2), random.randint(1, 99))
        self.transfers.append(transfer)
        return transfer, self._connect(transfer.source)

    def _submit(self, session, transfer, requests):
        self._finish(session, requests, lambda reply: setattr(transfer, "outcome", _outcome(reply)))

    def _by_multi(self):
        transfer, session = self._new_transfer()
        debit = ["DECRBY", transfer.source, transfer.amount]
        credit = ["INCRBY", transfer.target, transfer.amount]
        self._submit(session, transfer, [["MULTI"], debit, credit, *transfer.entries(), ["EXEC"]])

    def _by_script(self):
        transfer, session = self._new_transfer()
        values = transfer.source, transfer.target, transfer.amount, transfer.name
        keys = self.sim.random.choice([[0], [2, transfer.source, transfer.target]])
        self._submit(session, transfer, [["EVAL", _TRANSFER, *keys, *values]])

    def _by_script_in_halves(self):
        transfer, session = self._new_transfer()
        values = transfer.source, transfer.target, transfer.amount, transfer.name
        self._submit(session, transfer, [["EVAL", _TRANSFER_IN_HALVES, 2, *values[:2], *values]])

    def _by_watch(self):
        def write(balances):
            if watched != [b"OK"] or not isinstance(balances, list):
                self._finish(session, [["PING"]], _ignore)
                return
            source, target = (int(balance or 0) for balance in balances)
            mset = ["MSET", accounts[0], source - amount, accounts[1], target + amount]
            self._submit(session, transfer, [["MULTI"], mset, *transfer.entries(), ["EXEC"]])

        transfer, session = self._new_transfer()
        accounts, amount, watched = (transfer.source, transfer.target), transfer.amount, []
        session.request(["WATCH", *accounts], watched.append)
        session.request(["MGET", *accounts], write)

    def _audit(self):
        session = self._connect(self.sim.random.choice(ACCOUNTS))
        self._finish(session, [["MGET", *ACCOUNTS]], self._check_total)

    def _audit_by_script(self):
        session = self._connect(self.sim.random.choice(ACCOUNTS))
        self._finish(session, [["EVAL", _AUDIT, len(ACCOUNTS), *ACCOUNTS]], self._check_total)

    def _audit_in_multi(self):
        """The books must show every transfer that was answered before they were asked for."""
        done = [each for each in self.transfers if each.outcome == _DONE]

        def check(books):
            if isinstance(books, list):
                names = Counter(name for book in books for name in book)
                assert set(names.values()) <= {2}, "a reader saw half of a transfer"
                assert all(each.name in names for each in done), "a reader missed a transfer"

        reads = [["LRANGE", account + b":book", 0, -1] for account in ACCOUNTS]
        session = self._connect(self.sim.random.choice(ACCOUNTS))
        self._finish(session, [["MULTI"], *reads, ["EXEC"]], check)

    def _check_total(self, balances):
        if isinstance(balances, list):
            assert sum(int(balance or 0) for balance in balances) == 0, balances

    def _push(self):
        item, queue = next(self._names), self.sim.random.choice(QUEUES)
        self._pushed[item] = _UNKNOWN

        def record(reply):
            self._pushed[item] = _outcome(reply)

        self._finish(self._connect(queue), [["RPUSH", queue, item]], record)

    def _move(self):
        source, target = self.sim.random.sample(QUEUES, 2)
        request = ["BRPOPLPUSH", source, target, self.sim.timeout]
        self._finish(self._connect(source), [request], _ignore)

    def _pop(self):
        session = self._connect(self.sim.random.choice(QUEUES))
        self._finish(session, [["BLPOP", *QUEUES, self.sim.timeout]], self._record_pop)

    def _record_pop(self, reply):
        if isinstance(reply, list):
            self._popped.append(reply[1])
        else:
            self._unknown_pops += _outcome(reply) == _UNKNOWN
