"""What an import does for each key of an RDB file. It is compiled.

Most of a node's time for a new key goes to cache misses in the key's slot. So strings are held back
and grouped by slot, which halves that time, and each group is one request.
"""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from slotwise.cluster.slots import key_slot
from slotwise.node.rdb.parser import Sink
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.value import Stored
from slotwise.node.wire.numbers import format_int
from slotwise.node.wire.reply import Reply, encode_request
from slotwise.node.wire.requests import RequestParser

_BATCH_KEYS: Final = 16_384
_BATCH_BYTES: Final = 4 * 2**20
_GROUP_KEYS: Final = 4096
_GROUP_BYTES: Final = 256 * 2**10
_HELD_BYTES: Final = 32 * 2**20
# A standalone node keeps the slots together that agree in these bits.
_LOW_BITS: Final = 255


class Write:
    def __init__(self, database: int, key: bytes, request: bytes, keys: int = 1) -> None:
        self.database = database
        # Its first.
        self.key = key
        self.request = request
        self.keys = keys


class _Group:
    def __init__(self) -> None:
        self.first = b""
        self.keys: i64 = 0
        # Keys and values, alternating.
        self.pairs = Reply()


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
    """Turns keys into batches of writes."""

    def __init__(
        self, shards: list[int], replace: bool, now: int, send: Callable[[list[Write]], None]
    ) -> None:
        """`shards` numbers each slot's shard, or is empty if a request may not span slots. Keys
        that expire before `now` are only counted."""
        self.expired = 0
        self._replace = replace
        self._now: i64 = now
        self._send = send
        count = len(set(shards))
        # The shards take turns, so that every batch keeps them all busy.
        self._groups = [_Group() for _ in range((_LOW_BITS + 1) * count)]
        self._group_of = [
            self._groups[(slot & _LOW_BITS) * count + shard] for slot, shard in enumerate(shards)
        ]
        self._database: i64 = 0
        self._held: i64 = 0
        self._batch: list[Write] = []
        self._keys: i64 = 0
        self._bytes: i64 = 0

    def key(self, database: i64, key: bytes, value: Stored, deadline: i64) -> None:
        if 0 < deadline < self._now:
            self.expired += 1
        elif not isinstance(value, bytes):
            args = [b"RESTORE", key, format_int(deadline), dump_value(value, True), b"ABSTTL"]
            if self._replace:
                args.append(b"REPLACE")
            self._add(Write(database, key, encode_request(args)))
        elif deadline or len(self._groups) == 0 or len(value) >= _GROUP_BYTES:
            self._add(self._set(database, key, value, deadline))
        else:
            self._hold(database, key, value)

    def module_key(self, database: i64, key: bytes, type_name: str) -> None:
        """The survey has named it."""

    def flush(self) -> None:
        self._close_groups()
        self._send_batch()

    def split(self, group: Write) -> list[Write]:
        """One write for each key."""
        parser = RequestParser()
        parser.feed(group.request)
        args = parser.next()
        assert args is not None
        return [self._set(group.database, args[n], args[n + 1], 0) for n in range(1, len(args), 2)]

    def _set(self, database: i64, key: bytes, value: bytes, deadline: i64) -> Write:
        args = [b"SET", key, value] if self._replace else [b"SET", key, value, b"NX"]
        if deadline:
            args += [b"PXAT", format_int(deadline)]
        return Write(database, key, encode_request(args))

    def _hold(self, database: i64, key: bytes, value: bytes) -> None:
        if database != self._database or self._held >= _HELD_BYTES:
            self._close_groups()
            self._database = database
        group = self._group_of[key_slot(key)]
        if group.keys == 0:
            group.first = key
        before = group.pairs.size()
        group.pairs.bulk(key)
        group.pairs.bulk(value)
        group.keys += 1
        self._held += group.pairs.size() - before
        if group.keys >= _GROUP_KEYS or group.pairs.size() >= _GROUP_BYTES:
            self._close(group)

    def _close_groups(self) -> None:
        for group in self._groups:
            if group.keys > 0:
                self._close(group)

    def _close(self, group: _Group) -> None:
        keys, group.keys = group.keys, 0
        self._held -= group.pairs.size()
        request = Reply()
        request.array(1 + 2 * keys)
        request.bulk(b"MSET" if self._replace else b"MSETNX")
        request.raw(group.pairs.take())
        self._add(Write(self._database, group.first, request.take(), keys))

    def _add(self, write: Write) -> None:
        self._batch.append(write)
        self._keys += write.keys
        self._bytes += len(write.request)
        if self._keys >= _BATCH_KEYS or self._bytes >= _BATCH_BYTES:
            self._send_batch()

    def _send_batch(self) -> None:
        batch, self._batch = self._batch, []
        self._keys = self._bytes = 0
        self._send(batch)
