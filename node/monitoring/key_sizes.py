"""Takes a census of the keys when one is asked for, and shows it as INFO's keysizes.

A small keyspace is counted at once. A large one is walked between turns, and whoever needs current
figures waits for a walk that began after the request. Others get the latest walk's figures.
"""

from collections.abc import Callable
from math import inf

from slotwise.node.config.kinds import YesNo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Wait
from slotwise.node.store.census import Census
from slotwise.node.system.scheduler import Steps, Until

KEY_MEMORY_HISTOGRAMS = Setting(
    "key-memory-histograms", YesNo(), "no", "Whether INFO keysizes also counts by memory."
)

Answer = Callable[[Census], None]

KEYS_AT_ONCE = 2048
# The least number with each count of bits.
BIN_LABELS = ["0"] + [f"{1 << bits}{unit}" for unit in ["", *"KMGTPE"] for bits in range(10)]
_STEP_BUDGET = 4096
# A walk that nobody waits for may take this share of the node's time.
_BACKGROUND_SHARE = 0.01
_STALE_SECONDS = 600.0
_TYPES = {
    b"string": "strings",
    b"list": "lists",
    b"set": "sets",
    b"zset": "zsets",
    b"hash": "hashes",
}


class _CensusWait(Wait):
    def __init__(self, sizes: "KeySizes", client: Client, answer: Answer) -> None:
        super().__init__(False)
        self._sizes = sizes
        self._client = client
        self._answer = answer

    def take(self, census: Census) -> None:
        client = self._client
        self._answer(census)
        if client.last_command is not None:
            client.engine.dispatcher.stats.of(client.last_command).calls += 1
        client.engine.resume(client)

    def forget(self, client: Client) -> None:
        self._sizes.withdraw(self.take)


class KeySizes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._latest: Census | None = None
        self._ended_at = -inf
        # The work of the latest walk.
        self.walk_seconds = 0.0
        self._is_walking = False
        self._waiting: dict[Answer, None] = {}

    def recent(self) -> Census | None:
        """Without a wait. None if the keyspace is large and has not been walked lately."""
        if self._is_small():
            census = Census(self._engine.space)
            while not census.step(_STEP_BUDGET):
                pass
            self._latest = None
            return census
        return self._latest if self._age() < _STALE_SECONDS else None

    def refresh(self) -> None:
        """Begin a walk for later requests, unless the last one was too recent."""
        if not self._is_small() and self._age() >= self.walk_seconds / _BACKGROUND_SHARE:
            self._start()

    def answer_later(self, client: Client, answer: Answer) -> bool:
        """Park the client until `answer` has written its reply from a new walk. False if that is
        needless or the client cannot wait: the caller then goes by `recent`."""
        if self._is_small() or not client.may_block or client.muted:
            return False
        wait = _CensusWait(self, client, answer)
        self._engine.park(client, wait)
        self.count(wait.take)
        return True

    def count(self, answer: Answer) -> None:
        """Calls it later, with a walk that begins after now."""
        self._waiting[answer] = None
        self._start()

    def withdraw(self, answer: Answer) -> None:
        self._waiting.pop(answer, None)

    def _is_small(self) -> bool:
        return sum(db.table.count for db in self._engine.space.databases) <= KEYS_AT_ONCE

    def _age(self) -> float:
        return self._engine.clock.steady() - self._ended_at

    def _start(self) -> None:
        if not self._is_walking:
            self._is_walking = True
            self._engine.scheduler.spawn(self._walk())

    def _walk(self) -> Steps[None]:
        engine, now = self._engine, self._engine.clock.steady
        answers = list(self._waiting)
        census, worked, began = Census(engine.space), 0.0, now()
        while not census.step(_STEP_BUDGET):
            worked += now() - began
            yield Until.NEXT_TURN
            began = now()
        self._latest, self._ended_at, self._is_walking = census, now(), False
        self.walk_seconds = worked
        for answer in answers:
            if answer in self._waiting:
                self.withdraw(answer)
                answer(census)
        if self._waiting:
            self._start()


def keysizes_fields(census: Census, with_memory: bool) -> dict[str, object]:
    fields: dict[str, object] = {}
    for index, by_type in census.sizes.items():
        found = {name: by_type[kind] for kind, name in _TYPES.items() if kind in by_type}
        for name, sizes in found.items():
            unit = "sizes" if name == "strings" else "items"
            fields[f"db{index}_distrib_{name}_{unit}"] = _histogram(list(sizes.lengths))
        for name, sizes in found.items() if with_memory else ():
            fields.setdefault(f"db{index}_distrib_{name}_sizes", _histogram(list(sizes.memory)))
    return {name: histogram for name, histogram in fields.items() if histogram}


def _histogram(counts: list[int]) -> str:
    return ",".join(f"{BIN_LABELS[bits]}={count}" for bits, count in enumerate(counts) if count)
