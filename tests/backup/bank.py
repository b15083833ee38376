"""Transfers across shards, and what any restored moment of them must show."""

import bisect
import itertools
import random
import threading
from collections import Counter
from contextlib import contextmanager

from slotwise.backup.times import now
from slotwise.node.wire.errors import CommandError
from tests.inbound.support import run_all
from tests.support.processes import Connection, wait_until

ACCOUNTS = [f"account{number}" for number in range(12)]
SCRIPT = """
redis.call('DECRBY', KEYS[1], ARGV[1]) redis.call('INCRBY', KEYS[2], ARGV[1])
return redis.call('RPUSH', KEYS[3], ARGV[2])
"""


class Teller(threading.Thread):
    """Lists each transfer in its ledger, and once that is answered, counts it in another key."""

    def __init__(self, port, number, done):
        super().__init__()
        self.port, self.done, self.chance = port, done, random.Random(number)
        self.ledger, self.receipts = f"ledger{number}", f"receipts{number}"
        self.sent, self.answered, self.entries = [], [], []

    def run(self):
        with Connection(self.port) as run:
            while not self.done.wait(0.002):
                (payer, payee), amount = self.chance.sample(ACCOUNTS, 2), self.chance.randrange(99)
                entry = f"{payer}/{payee}/{amount}"
                self.entries.append(entry.encode())
                self.sent.append(now())
                if amount % 2:
                    reply = run("EVAL", SCRIPT, 3, payer, payee, self.ledger, amount, entry)
                else:
                    steps = [f"DECRBY {payer} {amount}", f"INCRBY {payee} {amount}"]
                    run_all(run, ["MULTI", *steps, f"RPUSH {self.ledger} {entry}"])
                    reply = run("EXEC")
                assert not isinstance(reply, CommandError), reply.message
                self.answered.append(now())
                assert run("INCR", self.receipts) == len(self.answered)


class Bank:
    def __init__(self, port):
        self._done = threading.Event()
        self.tellers = [Teller(port, number, self._done) for number in range(3)]

    @contextmanager
    def running(self):
        for teller in self.tellers:
            teller.start()
        try:
            yield
        finally:
            self._done.set()
            for teller in self.tellers:
                teller.join()

    def await_transfers(self, count=10):
        for teller, before in [(each, len(each.answered)) for each in self.tellers]:
            wait_until(lambda t=teller, goal=before + count: len(t.answered) >= goal, "transfers")

    def check(self, run, moment):
        """`run` reaches the restored data."""
        balances = Counter()
        for teller in self.tellers:
            entries = run("LRANGE", teller.ledger, 0, -1)
            assert entries == teller.entries[: len(entries)]
            assert len(entries) - int(run("GET", teller.receipts) or 0) in (0, 1)
            assert bisect.bisect(teller.answered, moment) <= len(entries) + 1
            assert len(entries) <= bisect.bisect(teller.sent, moment)
            for payer, payee, amount in (entry.decode().split("/") for entry in entries):
                balances.update({payer: -int(amount), payee: int(amount)})
        found = [int(each or 0) for each in run("MGET", *ACCOUNTS)]
        assert found == [balances[account] for account in ACCOUNTS]

    def random_moments(self, count, since):
        """Each falls during a transfer, or just after it."""
        spans = itertools.chain(*(zip(t.sent, t.answered, strict=False) for t in self.tellers))
        chosen = random.choices([span for span in spans if span[0] >= since], k=count)
        return [random.randint(*span) for span in chosen]
