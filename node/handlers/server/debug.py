"""DEBUG: tools for tests of applications, of clients and of the node."""

import hashlib
import logging
import time
from collections.abc import Callable

from slotwise.node.clients.inspection import is_local
from slotwise.node.commands import table
from slotwise.node.commands.arguments import as_count, as_double, as_int, as_int_between
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family
from slotwise.node.config.kinds import Choice
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.handlers.server.help import subcommand_error
from slotwise.node.handlers.server.object import encoding_of
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.database import Database
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.store.value import size_of, type_name_of
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.responses import decode

log = logging.getLogger(__name__)

family = Family("server")

ENABLE_DEBUG = Setting(
    "enable-debug-command",
    Choice("no", "yes", "local"),
    "no",
    "Who may run DEBUG: nobody, everybody, or clients on this machine.",
    mutable=False,
)

_DISABLED = (
    'ERR DEBUG command not allowed. Set enable-debug-command to "yes" or "local" in the'
    " configuration, and restart the server."
)
_LONGEST_SLEEP = 86_400.0
# By type: the command that reads a whole value, around its key.
_READERS = {
    b"string": [b"GET"],
    b"list": [b"LRANGE", b"0", b"-1"],
    b"array": [b"ARSCAN", b"0", b"%d" % MAX_INDEX],
    b"set": [b"SMEMBERS"],
    b"hash": [b"HGETALL"],
    b"zset": [b"ZRANGE", b"0", b"-1", b"WITHSCORES"],
    b"stream": [b"XRANGE", b"-", b"+"],
}


@family.command(
    "debug <DIGEST | HELP | LOG message | OBJECT key"
    " | POPULATE count [prefix [size]] | SET-ACTIVE-EXPIRE <0 | 1> | SLEEP seconds>",
    -2,
    "admin noscript loading stale",
    summary="Tools for testing. Needs `enable-debug-command`.",
    span=Span.THIS_SHARD,
)
def debug(client: Client, args: list[bytes]) -> None:
    allowed = client.engine.config[ENABLE_DEBUG]
    if allowed == "no" or (allowed == "local" and not is_local(client)):
        raise CommandError(_DISABLED)
    tool = _TOOLS.get(args[1].lower())
    if tool is None or not tool[1] <= len(args) - 2 <= tool[2]:
        raise subcommand_error(args)
    client.saw_data = True
    client.reply.status(tool[0](client, args[2:]) or b"OK")


def _sleep(client: Client, args: list[bytes]) -> None:
    time.sleep(min(max(0.0, as_double(args[0])), _LONGEST_SLEEP))


def _log(client: Client, args: list[bytes]) -> None:
    log.warning("DEBUG LOG: %r", text(args[0]))


def _set_active_expire(client: Client, args: list[bytes]) -> None:
    client.engine.space.active_expire = as_int(args[0]) != 0


def _object(client: Client, args: list[bytes]) -> bytes:
    value = client.db.inspect(args[0])
    if value is None:
        raise CommandError("ERR no such key")
    return b"refcount:1 encoding:%b serializedlength:%d lru:%d memory:%d" % (
        encoding_of(value, client.engine.config),
        len(dump_value(value, True)),
        client.db.stamp(args[0]),
        size_of(value),
    )


def _populate(client: Client, args: list[bytes]) -> None:
    """Through the guards, so that a replica refuses it as it would SET."""
    count, prefix = as_count(args[0]), args[1] if len(args) > 1 else b"key"
    size = as_int_between(args[2], 0, client.engine.bulk_limit) if len(args) > 2 else 0
    writer = client.engine.internal_client()
    writer.db, writer.caller = client.db, client
    for number in range(count):
        value = b"value:%d" % number
        request = [b"SET", b"%b:%d" % (prefix, number), value.ljust(size, b"\0")[: size or None]]
        request.append(b"NX")
        client.engine.dispatcher.call_nested(writer, table.lookup(request), request)
        if (reply := writer.reply.take()).startswith(b"-"):
            raise CommandError(text(reply[1:-2]))


def _digest(client: Client, args: list[bytes]) -> bytes:
    """Equal for equal data, whatever order it was written in."""
    total = 0
    for db in client.engine.space.databases:
        for key in db.table.all_keys():
            if db.contains(key):
                facts = (int(db.index), key, int(db.deadline(key)), _content(client, db, key))
                total ^= int(hashlib.sha1(repr(facts).encode()).hexdigest(), 16)
    return b"%040x" % total


def _content(client: Client, db: Database, key: bytes) -> object:
    value = db.inspect(key)
    assert value is not None
    kind = type_name_of(value)
    name, *rest = _READERS[kind]
    reader = client.engine.internal_client()
    reader.db, reader.touches_keys, reader.reply.resp3 = db, False, True
    handler = table.lookup([name]).handler
    assert handler is not None
    handler(reader, [name, key, *rest])
    content = decode(reader.reply.take())
    if isinstance(value, SparseArray):
        return kind, content, value.cursor
    if isinstance(content, dict):
        return kind, sorted(content.items())
    return kind, sorted(content) if kind == b"set" and isinstance(content, list) else content


def _help(client: Client, args: list[bytes]) -> bytes:
    return b"DEBUG " + table.lookup([b"debug"]).syntax.encode()


# Each with the least and the most arguments that it takes. It returns its status line, or None.
_TOOLS: dict[bytes, tuple[Callable[[Client, list[bytes]], bytes | None], int, int]] = {
    b"digest": (_digest, 0, 0),
    b"help": (_help, 0, 0),
    b"log": (_log, 1, 1),
    b"object": (_object, 1, 1),
    b"populate": (_populate, 1, 3),
    b"set-active-expire": (_set_active_expire, 1, 1),
    b"sleep": (_sleep, 1, 1),
}
