"""Clients that wait, in WAIT or WAITAOF, for copies of their writes."""

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service, Wait
from slotwise.node.storage.settings import APPENDONLY
from slotwise.node.storage.storage import Storage


class SyncWaits(Service):
    def __init__(self, engine: Engine, storage: Storage | None) -> None:
        super().__init__(engine)
        # None in an engine that has no data directory.
        self.storage = storage
        self.waits: dict[Client, SyncWait] = {}
        if storage is not None:
            storage.writer.listeners.append(self.answer_waits)

    def tick(self) -> None:
        self.answer_waits()

    def answer_waits(self) -> None:
        if len(self.waits) > 0:
            for client, wait in list(self.waits.items()):
                if wait.is_met():
                    self.engine.time_out(client)


class SyncWait(Wait):
    def __init__(self, waits: SyncWaits, local: int | None, replicas: int) -> None:
        """`local` is None for WAIT, which asks about no disk."""
        super().__init__(True)
        self._waits = waits
        self._local = local
        self._replicas = replicas
        # Where the client's writes end, which is known once their turn has been logged.
        self._offset: int | None = None

    def begin(self, client: Client, deadline: int) -> None:
        engine = client.engine
        if client.may_block:
            engine.park(client, self, deadline)
            self._waits.waits[client] = self
            engine.scheduler.soon(self._set_offset_after_flush)
            return
        if not engine.space.effect_buffer.effects:
            self.set_offset()
        self.time_out(client)

    def _set_offset_after_flush(self) -> None:
        """Between commands, where the turn's effects can be logged as a whole."""
        self._waits.engine.outbox.flush()
        self.set_offset()
        self._waits.answer_waits()

    def set_offset(self) -> None:
        storage = self._waits.storage
        self._offset = 0 if storage is None else storage.writer.end
        if storage is not None and storage.writer.log is not None and self._local:
            storage.writer.log.sync()

    def is_met(self) -> bool:
        local, replicas = self._copies()
        is_enough = local >= (self._local or 0) and replicas >= self._replicas
        return is_enough and self._offset is not None

    def time_out(self, client: Client) -> None:
        local, replicas = self._copies()
        if self._local is not None:
            client.reply.array(2)
            client.reply.integer(local)
        client.reply.integer(replicas)

    def forget(self, client: Client) -> None:
        del self._waits.waits[client]

    def _copies(self) -> tuple[int, int]:
        storage, offset = self._waits.storage, self._offset
        if storage is None or offset is None or not storage.is_recoverable:
            return 0, 0
        is_local = self._waits.engine.config[APPENDONLY] and storage.writer.durable >= offset
        return int(is_local), storage.writer.gate.replicas_holding(offset, self._local is not None)
