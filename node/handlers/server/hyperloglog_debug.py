"""PFDEBUG and PFSELFTEST."""

from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.hyperloglogs import family, find_header
from slotwise.node.store import hyperloglog
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.database import KEEP_DEADLINE
from slotwise.node.store.hyperloglog import EMPTY, HEADER, Registers
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import INT64_MAX

_SELF_TEST_ELEMENTS = 1000
# Five times the standard error.
_SELF_TEST_TOLERANCE = 0.04


@family.command(
    "pfdebug <GETREG | DECODE | ENCODING | TODENSE> key",
    3,
    "write denyoom admin",
    [Keys("RW access", 2)],
    summary="Show a HyperLogLog's registers, runs or form, or make it dense.",
)
def pfdebug(client: Client, args: list[bytes]) -> None:
    action, key = args[1].lower(), args[2]
    if find_header(client.db, key) is None:
        raise CommandError("ERR The specified key does not exist")
    data = client.db.find_string(key) or EMPTY
    if action == b"encoding":
        client.reply.status(b"dense" if hyperloglog.is_dense(data) else b"sparse")
    elif action == b"decode":
        client.reply.bulk(_spelled_runs(data))
    elif action == b"todense":
        client.reply.flag(_make_dense(client, key, data))
    elif action == b"getreg":
        _make_dense(client, key, data)
        client.reply.value(list(_unpacked(data).ranks.getvalue()))
    else:
        raise CommandError(f"ERR Unknown PFDEBUG subcommand '{text(args[1])}'")


@family.command(
    "pfselftest",
    1,
    "admin",
    summary="Check that both forms of HyperLogLog agree and count well.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def pfselftest(client: Client, args: list[bytes]) -> None:
    sparse, dense = EMPTY, Buffer(hyperloglog.as_dense(EMPTY))
    for number in range(_SELF_TEST_ELEMENTS):
        index, rank = hyperloglog.observe(b"%d" % number)
        sparse = hyperloglog.raise_sparse(sparse, index, rank, INT64_MAX) or sparse
        hyperloglog.raise_dense(dense, index, rank)
    if hyperloglog.as_dense(sparse) != dense.content:
        raise CommandError("TESTFAILED dense/sparse disagree")
    if abs(_unpacked(sparse).estimate() / _SELF_TEST_ELEMENTS - 1) > _SELF_TEST_TOLERANCE:
        raise CommandError("TESTFAILED Too big error")
    client.reply.ok()


def _unpacked(data: bytes) -> Registers:
    registers = Registers()
    registers.merge(data)
    return registers


def _make_dense(client: Client, key: bytes, data: bytes) -> bool:
    if hyperloglog.is_dense(data):
        return False
    client.db.put(key, Buffer(hyperloglog.as_dense(data)), KEEP_DEADLINE)
    client.db.changed(key, 0, b"")
    return True


def _spelled_runs(data: bytes) -> bytes:
    if hyperloglog.is_dense(data):
        raise CommandError("ERR HLL encoding is not sparse")
    runs, position = [], HEADER
    while position < len(data):
        value, length, width = hyperloglog.run_at(data, position)
        runs.append(f"v:{value},{length}" if value else f"{'z' if width == 1 else 'Z'}:{length}")
        position += width
    return " ".join(runs).encode()
