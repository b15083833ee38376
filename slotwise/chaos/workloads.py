"""What the clients ask. Every write appends a unique value to a list, for `history` to judge."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from random import Random

from slotwise.chaos.connection import Request
from slotwise.chaos.history import Read
from slotwise.chaos.record import Record
from slotwise.local.view import NodeLine, View, slot_of

_ACCOUNTS_PER_SHARD = 10
# The list is not declared, as the keys of job queues' scripts often are not.
_TRANSFER = b"""
redis.call('DECRBY', KEYS[1], ARGV[1])
redis.call('INCRBY', KEYS[2], ARGV[1])
return redis.call('RPUSH', ARGV[2], ARGV[3])
"""


class Lists:
    """Most writes go to the busy keys, whose shard the faults are aimed at."""

    writes_per_second = 1000

    def __init__(self, view: View, record: Record, prefix: str) -> None:
        self._shards = sorted(filter(lambda e: e.slots, view.entries), key=lambda e: e.slots[0][0])
        self._prefix = prefix
        first, *others = self._shards
        self.busy_keys = list(islice(self._keys_of(first, "list"), 2))
        self.keys = self.busy_keys + [next(self._keys_of(shard, "list")) for shard in others]
        self.accounts: list[bytes] = []
        self.write_size = 0
        self._record = record
        self._numbers = count(1)

    def keys_for_jobs(self) -> tuple[bytes, bytes]:
        """A queue on the busy shard, and a counter on another."""
        first, last = self._shards[0], self._shards[-1]
        return next(self._keys_of(first, "queue")), next(self._keys_of(last, "counter"))

    def rate(self, key: bytes) -> float:
        tenth = self.writes_per_second / 10
        if key not in self.busy_keys:
            return tenth
        return max(10 - len(self.keys) + len(self.busy_keys), 4) * tenth / len(self.busy_keys)

    def write(self, key: bytes) -> tuple[bytes, list[Request]]:
        """A new value, and requests that append it. Their last reply ends with the new length."""
        value = b"%d" % next(self._numbers)
        return value, [[b"RPUSH", key, value.ljust(self.write_size)]]

    def read(self, key: bytes) -> Request:
        return [b"LINDEX", key, b"-1"]

    def saw(self, key: bytes, reply: object, start: float) -> None:
        value = reply.rstrip() if isinstance(reply, bytes) else None
        self._record.history.append(Read(key, value, start, self._record.now()))

    def audit(
        self, lists: Mapping[bytes, Sequence[bytes]], balances: Mapping[bytes, bytes | None]
    ) -> None:
        """Each balance must be what the listed transfers add up to."""
        due = Counter[bytes]()
        for values in lists.values() if self.accounts else ():
            for value in values:
                _, payer, payee, amount = value.split()
                due[payer] -= int(amount)
                due[payee] += int(amount)
        for account, balance in balances.items():
            if int(balance or 0) != due[account]:
                seen = f"{account.decode()} holds {int(balance or 0)}, not {due[account]}"
                self._record.wrong_data.append(("torn", seen))

    def _keys_of(self, shard: NodeLine, kind: str) -> Iterator[bytes]:
        names = (f"{self._prefix}:{kind}:{number}".encode() for number in count())
        return (name for name in names if shard.serves(slot_of(name)))


class Bank(Lists):
    """A write moves money between two accounts and lists the transfer. The total stays zero."""

    writes_per_second = 300

    def __init__(self, view: View, record: Record, prefix: str, random: Random) -> None:
        super().__init__(view, record, prefix)
        self._random = random
        for shard in self._shards:
            self.accounts += islice(self._keys_of(shard, "account"), _ACCOUNTS_PER_SHARD)

    def write(self, key: bytes) -> tuple[bytes, list[Request]]:
        payer, payee = self._random.sample(self.accounts, 2)
        amount = b"%d" % self._random.randint(1, 1000)
        value = b"%d %b %b %b" % (next(self._numbers), payer, payee, amount)
        padded = value.ljust(self.write_size)
        if self._random.random() < 0.5:
            return value, [[b"EVAL", _TRANSFER, b"2", payer, payee, amount, key, padded]]
        steps = [[b"DECRBY", payer, amount], [b"INCRBY", payee, amount], [b"RPUSH", key, padded]]
        return value, [[b"MULTI"], *steps, [b"EXEC"]]

    def read(self, key: bytes) -> Request:
        return [b"MGET", *self.accounts] if self._random.random() < 0.5 else super().read(key)

    def saw(self, key: bytes, reply: object, start: float) -> None:
        if not isinstance(reply, list):
            super().saw(key, reply, start)
        elif total := sum(int(balance or 0) for balance in reply):
            seen = f"the accounts added up to {total} at {start:.3f} s"
            self._record.wrong_data.append(("unbalanced", seen))
