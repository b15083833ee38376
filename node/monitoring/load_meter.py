"""Measures the time and bytes of each command that names keys, while anyone listens.

A script counts as one command, for the keys that it declares. The commands of a MULTI, and the
steps of a transaction across shards, count singly where they run. Replaying the log does not count.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.commands.table import FAST, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import PAUSE, Clock, Guard, Observer
from slotwise.node.monitoring.top_keys import TopKeys

_AFTER_ALL_OTHERS: Final = PAUSE + 1000
# In microseconds: about what reading, logging and answering any request costs, and each byte.
_WORK_PER_COMMAND: Final = 20.0
_WORK_PER_BYTE: Final = 0.002
_QUICK_MICROSECONDS: Final = 50.0
_MOST_SPARE_MICROSECONDS: Final = 2000.0
_COMMANDS_PER_CPU_READING: Final = 16


@mypyc_attr(allow_interpreted_subclasses=True)
class LoadListener:
    def add_load(
        self, command: Command, keys: list[bytes], seconds: float, received: i64, sent: i64
    ) -> None:
        """One command. There is at least one key."""


class SlotLoads(LoadListener):
    """Totals by slot. A command's load is shared evenly among its keys."""

    def __init__(self) -> None:
        self.nanoseconds = vec[i64]([0] * SLOT_COUNT)
        self.received = vec[i64]([0] * SLOT_COUNT)
        self.sent = vec[i64]([0] * SLOT_COUNT)

    def add_load(
        self, command: Command, keys: list[bytes], seconds: float, received: i64, sent: i64
    ) -> None:
        shares: i64 = len(keys)
        nanoseconds = i64(seconds * 1e9) // shares
        for key in keys:
            slot = key_slot(key)
            self.nanoseconds[slot] += nanoseconds
            # A share that is rounded down leaves its remainder to the later keys.
            self.received[slot] += received // shares
            self.sent[slot] += sent // shares
            received -= received // shares
            sent -= sent // shares
            shares -= 1

    def clear(self, slot: i64) -> None:
        self.nanoseconds[slot] = 0
        self.received[slot] = 0
        self.sent[slot] = 0


class WorkMeter(LoadListener):
    """Estimates each slot's and key's work in microseconds, steadily enough to balance by.

    A quick command's time says more about the processor's caches than about its key, so all those
    count the same, as do all that take constant time. A slow one adds the further time for which
    its thread was running, less what its slot's quick ones have left to spare.
    """

    def __init__(self, clock: Clock) -> None:
        self.commands: i64 = 0
        self.by_key = TopKeys()
        self._by_slot = vec[float]([0.0] * SLOT_COUNT)
        self._spare = vec[float]([0.0] * SLOT_COUNT)
        self._clock = clock
        self._cpu = clock.cpu()

    def add_load(
        self, command: Command, keys: list[bytes], seconds: float, received: i64, sent: i64
    ) -> None:
        self.commands += 1
        time = 0.0 if command.flags & FAST or command.name == "set" else seconds * 1e6
        if time > _QUICK_MICROSECONDS or self.commands % _COMMANDS_PER_CPU_READING == 0:
            cpu = self._clock.cpu()
            time = min(time, (cpu - self._cpu) * 1e6)
            self._cpu = cpu
        least = (_WORK_PER_COMMAND + float(received + sent) * _WORK_PER_BYTE) / len(keys)
        saved = (_QUICK_MICROSECONDS - time) / len(keys)
        for key in keys:
            slot = key_slot(key)
            spare = self._spare[slot] + saved
            self._spare[slot] = min(max(spare, 0.0), _MOST_SPARE_MICROSECONDS)
            work = least - min(spare, 0.0)
            self._by_slot[slot] += work
            self.by_key.add(key, work)

    def by_slot(self) -> dict[int, float]:
        found: dict[int, float] = {}
        for slot in range(SLOT_COUNT):
            if self._by_slot[slot] > 0.0:
                found[slot] = self._by_slot[slot]
        return found


class _ReplyStart(Guard):
    """Notes where the reply of the command that is about to run will begin."""

    def __init__(self) -> None:
        self.client_id = 0
        self.offset: i64 = 0

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client.caller is None:
            self.client_id, self.offset = client.id, client.reply.size()

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        self.check(client, command, args)


class LoadMeter(Observer):
    def __init__(self, engine: Engine) -> None:
        self._dispatcher = engine.dispatcher
        self._space = engine.space
        self._start = _ReplyStart()
        self._listeners: list[LoadListener] = []

    def listen(self, listener: LoadListener) -> None:
        if listener not in self._listeners:
            self._listeners = self._listeners + [listener]
            self._dispatcher.add_guard(self._start, _AFTER_ALL_OTHERS)
            self._dispatcher.add_observer(self)

    def stop_listening(self, listener: LoadListener) -> None:
        self._listeners = [other for other in self._listeners if other is not listener]
        if len(self._listeners) == 0:
            self._dispatcher.remove_guard(self._start)
            self._dispatcher.remove_observer(self)

    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        if client.caller is not None or self._space.replaying or len(command.key_specs) == 0:
            return
        keys = [args[command.sole_key]] if command.sole_key > 0 else command.keys(args)
        if len(keys) == 0:
            return
        sent = client.reply.size()
        if self._start.client_id == client.id and self._start.offset <= sent:
            sent -= self._start.offset
        received = _header_size(len(args))
        for arg in args:
            received += _header_size(len(arg)) + len(arg) + 2
        for listener in self._listeners:
            listener.add_load(command, keys, max(seconds, 0.0), received, sent)


def _header_size(number: i64) -> i64:
    """Of a RESP line that gives a length."""
    size: i64 = 4
    while number >= 10:
        number //= 10
        size += 1
    return size
