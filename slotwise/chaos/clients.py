"""The clients of an experiment: a crew of writers and readers for each key.

A crew talks to one process. When its key has a new primary, a new crew starts there at once, so
no timeout adds to an outage. The old crew still records the answers that it was waiting for.
"""

from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass

import trio

from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent
from slotwise.chaos.history import ListAppend
from slotwise.chaos.record import Record
from slotwise.chaos.watcher import TopologyWatcher
from slotwise.chaos.workloads import Lists
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.node.wire.errors import CommandError

# Errors that promise that nothing was done. After any other, the write may yet take effect.
_REFUSALS = {"CLUSTERDOWN", "EXECABORT", "LOADING", "MOVED", "NOREPLICAS", "READONLY", "TRYAGAIN"}
_WRITE_SECONDS = 0.02
_READERS = 2
_READ_SECONDS = 0.04
_WORRY_SECONDS = 0.03
_TICK_SECONDS = 0.005
# In a long outage, clients take up to this share of it to notice its end, and leave the CPU free.
_SLACK = 0.02


@dataclass(eq=False)
class Crew:
    key: bytes
    process: Process
    # It stays with its node, on that side of any partition, whoever is primary.
    is_loyal: bool = False
    is_dismissed: bool = False


class Clients:
    def __init__(
        self,
        cluster: Testbed,
        proxy: Process | None,
        workload: Lists,
        record: Record,
        tasks: trio.Nursery,
    ) -> None:
        self.workload = workload
        self.watcher = TopologyWatcher(cluster, record, tasks, self._assign)
        # How many are at work, or still wait for an answer.
        self.count = 0
        self._cluster = cluster
        self._proxy = proxy
        self._record = record
        self._tasks = tasks
        self._crews: dict[bytes, Crew] = {}
        self._loyal: list[Crew] = []
        self._is_stopped = False
        self._latest = {key: ListAppend(key, b"", 0, 0) for key in workload.keys}
        self._assign()
        tasks.start_soon(self._worry)

    def unserved(self, since: float) -> list[bytes]:
        """The keys that have answered no write which began after that time."""
        return [key for key, write in self._latest.items() if write.start <= since]

    def stay_with(self, node: Process) -> None:
        self._loyal += [self._hire(Crew(key, node, True)) for key in self.workload.busy_keys]

    def dismiss_loyal(self) -> None:
        while self._loyal:
            self._loyal.pop().is_dismissed = True

    def stop(self) -> None:
        self._is_stopped = True

    def _assign(self) -> None:
        for key in self.workload.keys:
            process = self._proxy or next(iter(self.watcher.shard(key)), None)
            crew = self._crews.get(key)
            if process is not None and (crew is None or crew.process is not process):
                if crew is not None:
                    crew.is_dismissed = True
                self._crews[key] = self._hire(Crew(key, process))

    def _hire(self, crew: Crew) -> Crew:
        writers = round(self.workload.rate(crew.key) * _WRITE_SECONDS) or 1
        for act, hands, period in (
            (self._write, writers, writers / self.workload.rate(crew.key)),
            (self._read, _READERS, _READ_SECONDS),
        ):
            for index in range(hands):
                self.count += 1
                self._tasks.start_soon(self._work, crew, act, period, period * index / hands)
        return crew

    async def _work(
        self,
        crew: Crew,
        act: Callable[[Crew, ClientConnection], Awaitable[None]],
        period: float,
        phase: float,
    ) -> None:
        is_local = crew.is_loyal or crew.process is self._proxy
        with closing(ClientConnection(self._cluster, crew.process, is_local)) as connection:
            await trio.sleep(phase)
            while not (crew.is_dismissed or self._is_stopped):
                await act(crew, connection)
                step = max(period, self._silence(crew.key) * _SLACK)
                # A fixed beat keeps a crew's requests evenly spread, also after a stall.
                await trio.sleep(step - (self._record.now() - phase * step / period) % step)
        self.count -= 1

    async def _write(self, crew: Crew, connection: ClientConnection) -> None:
        record = self._record
        value, requests = self.workload.write(crew.key)
        write = ListAppend(crew.key, value, record.now())
        record.history.append(write)
        try:
            reply = (await connection.ask(*requests))[-1]
        except (NotSent, NoAnswer) as error:
            write.is_refused = isinstance(error, NotSent)
            record.failures.append((record.now(), "not sent" if write.is_refused else "no answer"))
            return
        match reply:
            case int(length) | [*_, int(length)]:
                write.end, write.length = record.now(), length
                if not crew.is_loyal:
                    self._latest[crew.key] = write
                    record.served.append(write)
            case CommandError():
                code = reply.message.partition(" ")[0]
                write.is_refused = code in _REFUSALS
                record.failures.append((record.now(), code))
                record.errors.setdefault(code, reply.message)
                self.watcher.urge(crew.key)
            case _:
                record.findings.append(("misanswered", f"a write was answered with {reply!r}"))

    async def _read(self, crew: Crew, connection: ClientConnection) -> None:
        start = self._record.now()
        try:
            [reply] = await connection.ask(self.workload.read(crew.key))
        except (NotSent, NoAnswer):
            return
        if not isinstance(reply, CommandError):
            self.workload.saw(crew.key, reply, start)

    async def _worry(self) -> None:
        record = self._record
        while True:
            stalled = [key for key in self.workload.keys if self._silence(key) > _WORRY_SECONDS]
            for key in stalled if not self._is_stopped else ():
                self.watcher.urge(key)
            pause = max(_TICK_SECONDS, min(map(self._silence, stalled), default=0) * _SLACK / 2)
            due = record.now() + pause
            await trio.sleep(pause)
            record.client_stall = max(record.client_stall, record.now() - due)

    def _silence(self, key: bytes) -> float:
        return self._record.now() - self._latest[key].end
