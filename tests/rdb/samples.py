"""A data set that makes Redis use every encoding, and a way to compare data sets.

`python -m tests.rdb.samples PATH/redis-server NAME` saves it as tests/rdb/files/NAME.rdb.
"""

import sys
import tempfile
from pathlib import Path

from slotwise.node.rdb import format
from slotwise.node.rdb.loader import Loader
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.store.buffer import Buffer
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.store.stream import Stream
from slotwise.node.wire.errors import CommandError
from tests.support.local import LocalNode
from tests.support.processes import ServerProcess

FILES = Path(__file__).parent / "files"
FAR = 4_102_444_800_000
NUMBERS = [0, 12, 13, 127, 128, -1, -4096, 4096, -32768, 2**23 - 1, -(2**31), 2**31, -(2**63)]
TEXTS = [b"", b"a", b"007", b"\0\xff", b"x" * 63, b"y" * 64]
WIDE = [b"w" * 300, b"v" * 5000, b"u" * 16378, b"t" * 16379]
LIBRARY = "#!lua name=sample\nredis.register_function('answer', function() return 42 end)"


def pairs(items):
    return [part for number, item in enumerate(items) for part in (number, item)]


COMMON = [
    *[("SET", f"string:{number}", item) for number, item in enumerate(NUMBERS + TEXTS + WIDE)],
    ("SET", "expiring", "v"),
    ("PEXPIREAT", "expiring", FAR),
    ("APPEND", "string:1", "more"),
    ("RPUSH", "list:small", *NUMBERS, *TEXTS),
    ("RPUSH", "list:wide", *WIDE, *NUMBERS),
    ("PEXPIREAT", "list:wide", FAR + 1),
    ("SADD", "set:16", 1, -2, 300),
    ("SADD", "set:32", 1, 70000),
    ("SADD", "set:64", *NUMBERS),
    ("SADD", "set:small", *NUMBERS, *TEXTS),
    ("SADD", "set:wide", *NUMBERS, *WIDE),
    ("HSET", "hash:small", *pairs(NUMBERS + TEXTS)),
    ("HSET", "hash:wide", *pairs(WIDE + NUMBERS)),
    ("ZADD", "zset:small", *pairs(TEXTS), "-inf", "low", "inf", "high", 0.1, 7, 1e300, "big"),
    ("ZADD", "zset:wide", *pairs(WIDE), "-inf", "low", -0.25, 7),
    *[("XADD", "stream", f"{n}-{5000 - n}", "a", n, "b", "text") for n in range(1, 120)],
    ("XADD", "stream", f"{2**64 - 2}-{2**64 - 1}", *pairs(WIDE)),
    ("XADD", "stream:plain", "1-1", "f", "v"),
    ("XGROUP", "CREATE", "stream", "readers", 0),
    ("XGROUP", "CREATE", "stream", "idle", "$"),
    ("XREADGROUP", "GROUP", "readers", "ann", "COUNT", 2, "STREAMS", "stream", ">"),
    ("XCLAIM", "stream", "readers", "ann", 0, "1-4999", "TIME", 1000, "RETRYCOUNT", 3),
    ("XCLAIM", "stream", "readers", "bob", 0, "2-4998", "TIME", 2000),
    ("XDEL", "stream", "1-4999", "50-4950"),
    ("XGROUP", "CREATE", "stream:empty", "g", "$", "MKSTREAM"),
    ("SELECT", 3),
    ("SET", "elsewhere", "v"),
    ("SELECT", 0),
]
FIELD_EXPIRY = [
    ("HSET", "hash:expiring", "a", 1, "b", 2, "c", 3),
    ("HPEXPIREAT", "hash:expiring", FAR, "FIELDS", 1, "a"),
    ("HPEXPIREAT", "hash:expiring", FAR + 70000, "FIELDS", 1, "c"),
    ("HSET", "hash:wide-expiring", *pairs(WIDE)),
    ("HPEXPIREAT", "hash:wide-expiring", FAR, "FIELDS", 1, 2),
    ("HPEXPIREAT", "hash:wide-expiring", FAR + 9, "FIELDS", 1, 0),
]
ARRAYS = [
    ("ARSET", "array", 60, *NUMBERS, *TEXTS, *WIDE, 2.5, "-3.0", 0.1, "1.50"),
    ("ARMSET", "array", 2**32, "far", 2**63, "farther", 2**64 - 2, "last"),
    ("ARRING", "array:long", 300, *range(450)),
    ("ARSET", "array:full", 0, "a"),
    ("ARSEEK", "array:full", 2**64 - 1),
]
MEMBER_EXPIRY = [
    ("PEXPIREMEMBERAT", "set:small", "a", FAR),
    ("PEXPIREMEMBERAT", "zset:wide", "low", FAR + 5),
]


def fill(run, *scripts):
    for script in scripts:
        for command in script:
            reply = run(*command)
            assert not isinstance(reply, CommandError), (command[:2], reply)


def filled(*scripts, **settings):
    node = LocalNode(**settings)
    fill(node.connect(), *scripts)
    return node


def content(value, exact=True):
    """If not `exact`, without what depends on the time or is missing from old stream formats."""
    if isinstance(value, bytes | Buffer):
        return value if isinstance(value, bytes) else bytes(value.content)
    if isinstance(value, ItemList):
        return value.items()
    if isinstance(value, SparseArray):
        return entries_of(value), value.cursor
    if isinstance(value, Stream):
        entries = [(each.id(), each.fields) for block in value.blocks for each in block.entries()]
        groups = {name: _group(group, exact) for name, group in value.groups.items()}
        return entries, value.last_id, groups, exact and (value.entries_added, value.max_deleted_id)
    is_set = value.type_name() == b"set"
    return {name: (is_set or value.payload(name), value.deadline(name)) for name in value.names()}


def entries_of(array):
    return [entry for block in array.scan(0, MAX_INDEX) for entry in zip(*block, strict=True)]


def _group(group, exact):
    pending = [(each.id, each.owner, each.time, each.count) for each in group.pending.deliveries()]
    consumers = {
        name: (each.pending.count, exact and (each.seen_at, each.active_at))
        for name, each in group.consumers.items()
    }
    return group.last_id, pending, consumers, exact and group.entries_read


def contents(node, exact=True):
    return {
        (db.index, key): (content(slot.value(position), exact), slot.deadline(position))
        for db in node.engine.space.databases
        for slot in db.table.occupied
        for position, key in enumerate(slot.all_keys())
    }


def drained(snapshot):
    pieces = []
    while not snapshot.done:
        pieces.append(snapshot.step())
    return b"".join(pieces)


def saved(node):
    return drained(Snapshot(node.engine))


def loaded(data, chunk_size=2**16):
    node = LocalNode()
    loader = Loader(node.engine)
    for start in range(0, len(data), chunk_size):
        loader.feed(data[start : start + chunk_size])
        loader.step()
    loader.finish()
    return node


def sealed(body, version=9):
    """A DUMP payload with a right checksum."""
    body += version.to_bytes(2, "little")
    return body + format.checksum(body).to_bytes(8, "little")


def _save_sample(program, name):
    with tempfile.TemporaryDirectory() as folder, ServerProcess([program], Path(folder)) as server:
        run = server.connect()
        fill(run, COMMON)
        if run("COMMAND INFO HPEXPIREAT") != [None]:
            fill(run, FIELD_EXPIRY)
        run("SAVE")
        (FILES / f"{name}.rdb").write_bytes(Path(folder, "dump.rdb").read_bytes())


if __name__ == "__main__":
    _save_sample(*sys.argv[1:])
