"""The clients of an experiment: a group of writers and readers for each key.

A group talks to one process. When its key has a new primary, a new group starts there at once, so
no timeout adds to an outage. The old group still records the answers that it was waiting for.
"""

from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import trio

from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent, Request
from slotwise.chaos.history import ListAppend
from slotwise.chaos.interference import InterferenceWatch
from slotwise.chaos.jobs import Jobs
from slotwise.chaos.record import NO_ANSWER, NOT_SENT, Failure, Record, Route
from slotwise.chaos.watcher import TopologyWatcher
from slotwise.chaos.workloads import Lists
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.node.wire.errors import CommandError

_WRITE_SECONDS = 0.02
_READERS = 2
_READ_SECONDS = 0.04
_STALL_SECONDS = 0.03
_TICK_SECONDS = 0.005
# In an outage, clients back off by this fraction of its length so far, to leave the CPU free.
_BACKOFF_FRACTION = 0.02


@dataclass(eq=False)
class ClientGroup:
    key: bytes
    process: Process
    # It stays with its node, on that side of any partition, whoever is primary.
    is_pinned: bool = False
    is_stopped: bool = False


class Clients:
    def __init__(
        self,
        cluster: Testbed,
        proxy: Process | None,
        workload: Lists,
        jobs: Jobs | None,
        record: Record,
        interference: InterferenceWatch,
        tasks: trio.Nursery,
    ) -> None:
        self.workload = workload
        self.watcher = TopologyWatcher(cluster, record, interference, tasks, self._assign)
        # How many are at work, or still wait for an answer.
        self.count = 0
        self._cluster = cluster
        self._proxy = proxy
        self._record = record
        self._tasks = tasks
        self._groups: dict[bytes, ClientGroup] = {}
        self._pinned: list[ClientGroup] = []
        self._is_stopped = False
        self._latest = {key: ListAppend(key, b"", 0, 0) for key in workload.keys}
        self._assign()
        tasks.start_soon(self._watch_for_stalls)
        if jobs is not None and proxy is not None:
            for act in (jobs.produce, jobs.work) * 2:
                connection = ClientConnection(cluster, proxy, is_local=True)
                self._start_client(partial(act, connection, lambda: self._is_stopped))

    def unserved(self, since: float) -> list[bytes]:
        """The keys with no acknowledged write that began after that time."""
        return [key for key, write in self._latest.items() if write.start <= since]

    def pin_to(self, node: Process) -> None:
        self._pinned += [
            self._start(ClientGroup(key, node, True)) for key in self.workload.busy_keys
        ]

    def stop_pinned(self, node: Process) -> None:
        for group in self._pinned:
            group.is_stopped |= group.process is node

    def stop(self) -> None:
        self._is_stopped = True

    def _assign(self) -> None:
        for key in self.workload.keys:
            process = self._proxy or next(iter(self.watcher.shard(key)), None)
            group = self._groups.get(key)
            if process is not None and (group is None or group.process is not process):
                if group is not None:
                    group.is_stopped = True
                self._groups[key] = self._start(ClientGroup(key, process))

    def _start(self, group: ClientGroup) -> ClientGroup:
        writers = round(self.workload.rate(group.key) * _WRITE_SECONDS) or 1
        for act, count, period in (
            (self._write, writers, writers / self.workload.rate(group.key)),
            (self._read, _READERS, _READ_SECONDS),
        ):
            for index in range(count):
                self._start_client(partial(self._work, group, act, period, period * index / count))
        return group

    def _start_client(self, client: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            await client()
            self.count -= 1

        self.count += 1
        self._tasks.start_soon(run)

    async def _work(
        self,
        group: ClientGroup,
        act: Callable[[ClientGroup, ClientConnection], Awaitable[None]],
        period: float,
        phase: float,
    ) -> None:
        is_local = group.is_pinned or group.process is self._proxy
        with closing(ClientConnection(self._cluster, group.process, is_local)) as connection:
            await trio.sleep(phase)
            while not (group.is_stopped or self._is_stopped):
                await act(group, connection)
                step = max(period, self._seconds_unserved(group.key) * _BACKOFF_FRACTION)
                # A fixed schedule keeps a group's requests evenly spread, also after a stall.
                await trio.sleep(step - (self._record.now() - phase * step / period) % step)

    async def _write(self, group: ClientGroup, connection: ClientConnection) -> None:
        record = self._record
        value, requests = self.workload.write(group.key)
        write = ListAppend(group.key, value, record.now())
        record.history.append(write)
        match reply := await self._ask(group, connection, requests, is_write=True):
            case int(length) | [*_, int(length)]:
                write.end, write.length = record.now(), length
                if not group.is_pinned:
                    self._latest[group.key] = write
                    record.served.append(write)
            case Failure():
                write.is_refused = reply.is_refusal
                if reply.is_reply:
                    self.watcher.refresh(group.key)
            case _:
                record.findings.append(("misanswered", f"a write was answered with {reply!r}"))

    async def _read(self, group: ClientGroup, connection: ClientConnection) -> None:
        start = self._record.now()
        reply = await self._ask(group, connection, [self.workload.read(group.key)], is_write=False)
        if not isinstance(reply, Failure):
            self.workload.saw(group.key, reply, start)

    async def _ask(
        self,
        group: ClientGroup,
        connection: ClientConnection,
        requests: list[Request],
        is_write: bool,
    ) -> object:
        """The last reply, or the Failure that was recorded."""
        start = self._record.now()
        try:
            *earlier, reply = await connection.ask(*requests)
        except NotSent:
            message = NOT_SENT
        except NoAnswer:
            message = NO_ANSWER
        else:
            if not isinstance(reply, CommandError):
                return reply
            # EXECABORT alone does not say why.
            causes = [each.message for each in earlier if isinstance(each, CommandError)]
            message = " ".join([reply.message, *causes[:1]])
        route: Route = "pinned" if group.is_pinned else "proxy" if self._proxy else "direct"
        failure = Failure(start, self._record.now(), message, route, is_write)
        self._record.failures.append(failure)
        return failure

    async def _watch_for_stalls(self) -> None:
        record = self._record
        while True:
            stalled = [
                key for key in self.workload.keys if self._seconds_unserved(key) > _STALL_SECONDS
            ]
            for key in stalled if not self._is_stopped else ():
                self.watcher.refresh(key)
            pause = max(
                _TICK_SECONDS,
                min(map(self._seconds_unserved, stalled), default=0) * _BACKOFF_FRACTION / 2,
            )
            due = record.now() + pause
            await trio.sleep(pause)
            record.client_stall = max(record.client_stall, record.now() - due)

    def _seconds_unserved(self, key: bytes) -> float:
        return self._record.now() - self._latest[key].end
