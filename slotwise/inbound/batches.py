"""What an import does for each key of an RDB file. It is compiled."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from slotwise.cluster.slots import key_slot
from slotwise.node.rdb.parser import Sink
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.value import Stored

_BATCH_KEYS: Final = 8192
_BATCH_BYTES: Final = 4 * 2**20


class Write:
    def __init__(self, database: int, args: list[bytes], keys: int = 1) -> None:
        self.database = database
        # The first argument is a key.
        self.args = args
        self.keys = keys


class Survey(Sink):
    def __init__(self, on_module_key: Callable[[int, bytes, str], None]) -> None:
        self.databases: set[int] = set()
        self._last: i64 = -1
        self._on_module_key = on_module_key

    def key(self, database: i64, key: bytes, value: Stored, deadline: i64) -> None:
        if database != self._last:
            self._last = database
            self.databases.add(database)

    def module_key(self, database: i64, key: bytes, type_name: str) -> None:
        self._on_module_key(database, key, type_name)


class Batcher(Sink):
    """Turns keys into writes. A shard's strings that never expire become one write."""

    def __init__(self, replace: bool, now: int, send: Callable[[list[Write]], None]) -> None:
        """Keys that expire before `now` are only counted."""
        self.expired = 0
        self._replace = replace
        self._now: i64 = now
        self._send = send
        self._shards: list[int] = []
        self._writes: list[Write] = []
        self._keys: i64 = 0
        self._bytes: i64 = 0
        # For each shard, keys and values, alternating.
        self._pairs: list[list[bytes]] = []
        self._database: i64 = 0

    def group_by(self, shards: list[int]) -> None:
        """The number of each slot's shard, or none if a request may not span slots."""
        self._close_pairs()
        self._shards = shards
        self._pairs = [[] for _ in set(shards)]

    def key(self, database: i64, key: bytes, value: Stored, deadline: i64) -> None:
        if 0 < deadline < self._now:
            self.expired += 1
            return
        if not isinstance(value, bytes):
            value = dump_value(value, True)
            args = [b"RESTORE", key, b"%d" % deadline, value, b"ABSTTL"]
            self._writes.append(Write(database, [*args, b"REPLACE"] if self._replace else args))
        elif deadline or len(self._shards) == 0:
            self._writes.append(self.set_string(database, key, value, deadline))
        else:
            if database != self._database:
                self._close_pairs()
                self._database = database
            pairs = self._pairs[self._shards[key_slot(key)]]
            pairs.append(key)
            pairs.append(value)
        self._keys += 1
        self._bytes += len(key) + len(value)
        if self._keys >= _BATCH_KEYS or self._bytes >= _BATCH_BYTES:
            self.flush()

    def module_key(self, database: i64, key: bytes, type_name: str) -> None:
        """The survey has named it."""

    def set_string(self, database: int, key: bytes, value: bytes, deadline: int) -> Write:
        args = [b"SET", key, value] if self._replace else [b"SET", key, value, b"NX"]
        return Write(database, [*args, b"PXAT", b"%d" % deadline] if deadline else args)

    def flush(self) -> None:
        self._close_pairs()
        writes, self._writes = self._writes, []
        self._keys = self._bytes = 0
        self._send(writes)

    def _close_pairs(self) -> None:
        for pairs in self._pairs:
            if pairs:
                name = b"MSET" if self._replace else b"MSETNX"
                self._writes.append(Write(self._database, [name] + pairs, len(pairs) // 2))
                pairs.clear()
