"""BGREWRITEAOF, WAIT and WAITAOF."""

from slotwise.node.commands.arguments import as_count, as_int, as_int_between
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.storage.settings import APPENDONLY
from slotwise.node.storage.waits import SyncWait
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

generic = Family("generic")

_WAITING = "blocking @connection request_policy:all_shards response_policy:agg_min"


@Family("server").command(
    "bgrewriteaof",
    1,
    "admin noscript no_async_loading",
    summary="Start to compact the log into a snapshot.",
)
def bgrewriteaof(client: Client, args: list[bytes]) -> None:
    storage = node_of(client).storage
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
    SyncWait(node_of(client).sync_waits, None, replicas).begin(client, deadline)


@generic.command(
    "waitaof numlocal numreplicas milliseconds",
    4,
    _WAITING,
    summary="Wait until the earlier writes are on disk here and on that many replicas.",
)
def waitaof(client: Client, args: list[bytes]) -> None:
    engine, waits = client.engine, node_of(client).sync_waits
    local, replicas = as_int_between(args[1], 0, 1), as_count(args[2])
    deadline = _deadline(args[3], engine.space.now)
    _require_primary(client, "WAITAOF")
    if local and (waits.storage is None or not engine.config[APPENDONLY]):
        raise CommandError(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."
        )
    SyncWait(waits, local, replicas).begin(client, deadline)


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
