"""Injects a scenario's faults into the cluster, and records each of them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import trio
from trio.to_thread import run_sync as in_thread

from slotwise.chaos.clients import Clients
from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent
from slotwise.chaos.record import Fault, FaultKind, Record
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.local.view import NodeLine, slot_of

_TIMEOUT_SECONDS = 90.0
_LINGER_SECONDS = 0.5
_POLL_SECONDS = 0.01
# Asking every node how it is takes CPU time from the clients.
_READY_POLL_SECONDS = 0.25


class ExperimentAborted(Exception):
    """The experiment cannot go on. The arguments are the kind of violation, and what was seen."""


class FaultInjector:
    def __init__(self, cluster: Testbed, clients: Clients, record: Record) -> None:
        self.cluster = cluster
        self.clients = clients
        self._record = record

    @property
    def busy_shard(self) -> list[Process]:
        """The primary, then its replicas."""
        return self.clients.watcher.shard(self.clients.workload.busy_keys[0])

    async def kill(self, *processes: Process) -> None:
        self.check_for_crashes()
        self._begin("dead", processes)
        await in_thread(self.cluster.kill, *processes)

    async def restart(self, *processes: Process) -> None:
        """For those that have been killed."""
        await in_thread(self.cluster.restart, *processes)
        self._end({"dead"}, processes)

    def freeze(self, *processes: Process) -> None:
        self._begin("frozen", processes)
        self.cluster.freeze(*processes)

    def thaw(self, *processes: Process) -> None:
        self.cluster.thaw(*processes)
        self._end({"frozen"}, processes)

    async def partition(self, *side: Process) -> None:
        self._begin("cut off", side)
        await in_thread(self.cluster.partition, *side)

    async def delay(self, *side: Process, seconds: float) -> None:
        self._begin("delayed", side)
        await in_thread(partial(self.cluster.delay, *side, seconds=seconds))

    async def heal(self) -> None:
        await in_thread(self.cluster.heal)
        self._end({"cut off", "delayed"}, self.cluster.processes)

    async def ask_to_take_over(self, node: Process) -> None:
        """A planned failover. The node refuses unless it is a fit replica."""
        await self._run_command("handing over", node, "CLUSTER FAILOVER")

    def next_shard(self, key: bytes) -> NodeLine:
        """The primary to move the key to: that of the shard after its own."""
        primaries = [entry for entry in self.clients.watcher.view.entries if entry.slots]
        own = next(index for index, each in enumerate(primaries) if each.serves(slot_of(key)))
        return primaries[(own + 1) % len(primaries)]

    async def move(self, key: bytes, target: NodeLine) -> object:
        """Moves the key's slot. Returns the reply, which is None if the source did not give one."""
        source = self.clients.watcher.shard(key)[0]
        command = f"CLUSTER SETSLOT {slot_of(key)} NODE {target.id}"
        return await self._run_command("moving slots", source, command)

    async def until_served(self) -> None:
        """Until every key has an acknowledged write that began after this call."""
        since = self._record.now()

        async def unserved() -> str:
            keys = b", ".join(self.clients.unserved(since)).decode()
            return keys and f"no write to {keys} was answered"

        await self._until_none(unserved, _POLL_SECONDS)

    async def until_new_primary_is_ahead(self) -> None:
        """Until the outage is over, and a new primary has writes that the old one lacks."""
        await self.until_served()
        await trio.sleep(_LINGER_SECONDS)

    async def until_healthy(self) -> None:
        async def unready() -> str:
            is_ready = await in_thread(self.cluster.is_ready)
            return "" if is_ready else "the cluster did not become whole"

        await self._until_none(unready, _READY_POLL_SECONDS)

    async def until_clients_stop(self) -> None:
        async def waiting() -> str:
            return f"{self.clients.count} clients got no answer" if self.clients.count else ""

        self.clients.stop()
        await self._until_none(waiting, _POLL_SECONDS)

    def check_for_crashes(self) -> None:
        dead = {fault.process for fault in self._active({"dead"})}
        for process in self.cluster.processes:
            if not process.is_running and process.name not in dead:
                raise ExperimentAborted(
                    "crashed", f"{process.name} stopped by itself: {process.last_log_line()}"
                )

    @contextmanager
    def awaiting(self, kind: FaultKind, node: Process, order: str) -> Iterator[None]:
        """Records an admin command as a fault for as long as it runs."""
        fault = Fault(kind, node.name, self._record.now())
        self._record.faults.append(fault)
        with trio.move_on_after(_TIMEOUT_SECONDS) as scope:
            yield
        if scope.cancelled_caught:
            raise ExperimentAborted("stuck", f"{order} did not end in {_TIMEOUT_SECONDS:.0f} s")
        fault.end = self._record.now()

    async def _run_command(self, kind: FaultKind, node: Process, command: str) -> object:
        connection = ClientConnection(self.cluster, node, is_local=True)
        with closing(connection), self.awaiting(kind, node, command), suppress(NotSent, NoAnswer):
            return (await connection.ask(command.encode().split()))[0]
        return None

    def _begin(self, kind: FaultKind, processes: Iterable[Process]) -> None:
        self._record.faults += [Fault(kind, each.name, self._record.now()) for each in processes]

    def _active(self, kinds: set[FaultKind]) -> list[Fault]:
        return [each for each in self._record.faults if each.kind in kinds and each.end is None]

    def _end(self, kinds: set[FaultKind], processes: Iterable[Process]) -> None:
        names = {process.name for process in processes}
        for fault in self._active(kinds):
            if fault.process in names:
                fault.end = self._record.now()

    async def _until_none(self, trouble: Callable[[], Awaitable[str]], pause: float) -> None:
        deadline = trio.current_time() + _TIMEOUT_SECONDS
        while seen := await trouble():
            self.check_for_crashes()
            if trio.current_time() > deadline:
                raise ExperimentAborted("stuck", f"{seen} in {_TIMEOUT_SECONDS:.0f} s")
            await trio.sleep(pause)
