"""BGREWRITEAOF, WAIT, WAITAOF and the log's part of INFO."""

from slotwise.node.commands.arguments import as_count, as_int, as_int_between
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import InfoSections, Job, Part, Wait
from slotwise.node.storage.disk import Disk, Worker
from slotwise.node.storage.segments import Sizes
from slotwise.node.storage.settings import APPENDONLY
from slotwise.node.storage.storage import Storage
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

generic = Family("generic")

_WAITING = "blocking @connection request_policy:all_shards response_policy:agg_min"


class Persistence(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # None in an engine that has no data directory.
        self.storage: Storage | None = None
        self.waits: dict[Client, _SyncWait] = {}

    def open(self, disk: Disk, commits: Worker, chores: Worker, sizes: Sizes) -> Storage:
        self.storage = storage = Storage(self.engine, disk, commits, chores, sizes)
        storage.writer.listeners.append(self.answer_waits)
        return storage

    def tick(self) -> None:
        if self.storage is not None:
            self.storage.tick()
            self.answer_waits()

    def report(self, sections: InfoSections) -> None:
        if self.storage is not None:
            sections["persistence"] |= self.storage.report()

    def answer_waits(self) -> None:
        for client, wait in list(self.waits.items()):
            if wait.is_met():
                self.engine.time_out(client)


class _SyncWait(Wait):
    def __init__(self, part: Persistence, local: int | None, replicas: int) -> None:
        """`local` is None for WAIT, which asks about no disk."""
        super().__init__(True)
        self._part = part
        self._local = local
        self._replicas = replicas
        # Where the client's writes end, which is known once their turn has been logged.
        self._offset: int | None = None

    def begin(self, client: Client, deadline: int) -> None:
        engine = client.engine
        if client.may_block:
            engine.park(client, self, deadline)
            self._part.waits[client] = self
            engine.start(_Aiming(self._part, self))
            return
        if not engine.space.journal.effects:
            self.aim()
        self.time_out(client)

    def aim(self) -> None:
        storage = self._part.storage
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
        del self._part.waits[client]

    def _copies(self) -> tuple[int, int]:
        storage, offset = self._part.storage, self._offset
        if storage is None or offset is None or not storage.is_recoverable:
            return 0, 0
        is_local = self._part.engine.config[APPENDONLY] and storage.writer.durable >= offset
        return int(is_local), storage.writer.gate.replicas_holding(offset, self._local is not None)


class _Aiming(Job):
    """Runs between commands, where the turn's effects can be logged as a whole."""

    def __init__(self, part: Persistence, wait: _SyncWait) -> None:
        self._part = part
        self._wait = wait

    def step(self) -> bool:
        self._part.engine.outbox.flush()
        self._wait.aim()
        self._part.answer_waits()
        return False


@Family("server").command(
    "bgrewriteaof",
    1,
    "admin noscript no_async_loading",
    summary="Start to compact the log into a snapshot.",
)
def bgrewriteaof(client: Client, args: list[bytes]) -> None:
    storage = client.engine.part(Persistence).storage
    if storage is None:
        raise CommandError("ERR there is no data directory")
    if not storage.compact():
        raise CommandError("ERR Background append only file rewriting already in progress")
    outcome = b"started" if client.may_block else b"scheduled"
    client.reply.status(b"Background append only file rewriting " + outcome)


@generic.command(
    "wait numreplicas milliseconds",
    3,
    _WAITING,
    summary="Wait until that many replicas have the earlier writes.",
)
def wait(client: Client, args: list[bytes]) -> None:
    _require_primary(client, "WAIT")
    replicas = as_int(args[1])
    deadline = _deadline(args[2], client.engine.space.now)
    _SyncWait(client.engine.part(Persistence), None, replicas).begin(client, deadline)


@generic.command(
    "waitaof numlocal numreplicas milliseconds",
    4,
    _WAITING,
    summary="Wait until the earlier writes are on disk here and on that many replicas.",
)
def waitaof(client: Client, args: list[bytes]) -> None:
    engine, part = client.engine, client.engine.part(Persistence)
    local, replicas = as_int_between(args[1], 0, 1), as_count(args[2])
    deadline = _deadline(args[3], engine.space.now)
    _require_primary(client, "WAITAOF")
    if local and (part.storage is None or not engine.config[APPENDONLY]):
        raise CommandError(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."
        )
    _SyncWait(part, local, replicas).begin(client, deadline)


def _require_primary(client: Client, name: str) -> None:
    if not client.engine.space.is_primary:
        raise CommandError(f"ERR {name} cannot be used with replica instances.")


def _deadline(arg: bytes, now: int) -> int:
    timeout = as_int(arg, "ERR timeout is not an integer or out of range")
    if timeout < 0:
        raise CommandError("ERR timeout is negative")
    if timeout > INT64_MAX - now:
        raise CommandError("ERR timeout is out of range")
    return now + timeout if timeout else 0
