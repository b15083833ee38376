"""Sends keys to the primaries that own them, in pipelined batches."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

from redis.exceptions import ResponseError

from slotwise.cluster.slots import key_slot
from slotwise.node.rdb.format import quoted
from slotwise.node.rdb.parser import Sink
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import text
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import PASSING_ERRORS, Primaries, Server, TransferError, Unavailable

_BATCH_KEYS = 4096
_BATCH_BYTES = 4 * 2**20
_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 0.1
_PASSING = (b"-MOVED", b"-ASK", *PASSING_ERRORS)


class Write(NamedTuple):
    database: int
    # The first argument is a key.
    args: list[bytes]
    keys: int = 1


class Importer(Sink):
    """The servers work on one batch while the next is read."""

    def __init__(self, primaries: Primaries, replace: bool, keeps_expired: bool = False) -> None:
        # How many keys were "stored", had "expired", or were "kept" as the server had them.
        self.counts: Counter[str] = Counter()
        self._primaries = primaries
        self._replace = replace
        self._started = 0 if keeps_expired else int(time.time() * 1000)
        self._owners: list[Server] = []
        self._batch: list[Write] = []
        self._batch_bytes = 0
        # Keys and values, alternating, of strings that never expire. A shard's are one request.
        self._pairs: dict[Server, list[bytes]] = defaultdict(list)
        self._pairs_database = 0
        self._takes_any_slots = False
        # What each server has yet to answer; None stands for a SELECT.
        self._sent: dict[Server, list[Write | None]] = {}
        self._failed: list[Write] = []
        self._trouble = ""
        self._find_owners()

    def check_databases(self, databases: set[int]) -> None:
        for server in map(self._primaries.server, self._primaries.layout):
            for database in databases:
                reply = server.ask(b"SELECT", b"%d" % database)
                if isinstance(reply, ResponseError):
                    raise TransferError(f"{server.name} refuses database {database}: {reply}")

    def load_function(self, code: bytes) -> bool:
        """False if a library of that name was kept."""
        request = [b"FUNCTION", b"LOAD", *[b"REPLACE"] * self._replace, code]
        is_loaded = False
        for server in map(self._primaries.server, self._primaries.layout):
            reply = server.ask(*request)
            if not isinstance(reply, ResponseError):
                is_loaded = True
            elif not (str(reply).startswith("Library") and "already exists" in str(reply)):
                raise TransferError(f"{server.name} refuses a function library: {reply}")
        return is_loaded

    def key(self, database: int, key: bytes, value: Stored, deadline: int) -> None:
        if 0 < deadline < self._started:
            self.counts["expired"] += 1
            return
        if not isinstance(value, bytes):
            value = dump_value(value, True)
            args = [b"RESTORE", key, b"%d" % deadline, value, b"ABSTTL"]
            self._batch.append(Write(database, args + [b"REPLACE"] * self._replace))
        elif deadline or not self._takes_any_slots:
            self._batch.append(self._set(database, key, value, deadline))
        else:
            if database != self._pairs_database:
                self._close_pairs()
                self._pairs_database = database
            pairs = self._pairs[self._owners[key_slot(key)]]
            pairs += key, value
            if len(pairs) >= 2 * _BATCH_KEYS:
                self._send_batch()
                return
        self._batch_bytes += len(key) + len(value)
        if len(self._batch) >= _BATCH_KEYS or self._batch_bytes >= _BATCH_BYTES:
            self._send_batch()

    def module_key(self, database: int, key: bytes, type_name: str) -> None:
        """The check before the import has named it."""

    def finish(self) -> None:
        self._send_batch()
        self._await_replies()

    def _set(self, database: int, key: bytes, value: bytes, deadline: int) -> Write:
        args = [b"SET", key, value] if self._replace else [b"SET", key, value, b"NX"]
        return Write(database, [*args, b"PXAT", b"%d" % deadline] if deadline else args)

    def _close_pairs(self) -> None:
        for pairs in self._pairs.values():
            args = [b"MSET" if self._replace else b"MSETNX", *pairs]
            self._batch.append(Write(self._pairs_database, args, len(pairs) // 2))
        self._pairs.clear()

    def _send_batch(self) -> None:
        self._close_pairs()
        self._await_replies()
        self._send(self._batch)
        self._batch, self._batch_bytes = [], 0

    def _await_replies(self) -> None:
        """Wait for the replies, and resend what was refused because of a failover or slot move."""
        self._collect()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._failed:
            if time.monotonic() > deadline:
                raise Unavailable(self._trouble)
            time.sleep(_RETRY_SECONDS)
            self._primaries.close()
            try:
                self._find_owners()
            except Unavailable:
                continue
            writes, self._failed = self._failed, []
            self._send(writes)
            self._collect()

    def _find_owners(self) -> None:
        self._primaries.discover([b"CLUSTER", b"SLOTS"])
        self._owners = self._primaries.owners()
        self._takes_any_slots = not self._owners[0].is_in_cluster()

    def _send(self, writes: list[Write]) -> None:
        shares: dict[Server, list[Write]] = defaultdict(list)
        for write in writes:
            shares[self._owners[key_slot(write.args[1])]].append(write)
        for server, share in shares.items():
            requests: list[list[bytes]] = []
            expected: list[Write | None] = []
            selected = None
            for write in share:
                if write.database != selected:
                    selected = write.database
                    requests.append([b"SELECT", b"%d" % selected])
                    expected.append(None)
                requests.append(write.args)
                expected.append(write)
            try:
                server.send(b"".join(map(encode_request, requests)))
                self._sent[server] = expected
            except Unavailable as error:
                self._fail(expected, error)

    def _collect(self) -> None:
        singles: list[Write] = []
        while self._sent:
            server, expected = self._sent.popitem()
            try:
                replies = server.raw_replies(len(expected))
            except Unavailable as error:
                self._fail(expected, error)
                continue
            for write, reply in zip(expected, replies, strict=True):
                if write is None:
                    if reply != b"+OK\r\n":
                        raise TransferError(f"{server.name} answered: {text(reply[1:-2])}")
                elif reply == b":0\r\n":
                    # MSETNX stores nothing if one of its keys exists.
                    pairs = zip(write.args[1::2], write.args[2::2], strict=True)
                    singles += [self._set(write.database, key, value, 0) for key, value in pairs]
                else:
                    self._count(server, write, reply)
        if singles:
            self._send(singles)
            self._collect()

    def _count(self, server: Server, write: Write, reply: bytes) -> None:
        if reply in (b"+OK\r\n", b":1\r\n"):
            self.counts["stored"] += write.keys
        elif reply.startswith((b"$-1", b"-BUSYKEY")):
            self.counts["kept"] += 1
        elif reply.startswith(_PASSING):
            self._fail([write], f"{server.name} answered: {text(reply[1:-2])}")
        else:
            which = "key" if write.keys == 1 else "a batch that starts with key"
            key = quoted(write.args[1])
            raise TransferError(f"{server.name} refuses {which} {key}: {text(reply[1:-2])}")

    def _fail(self, writes: list[Write | None], trouble: object) -> None:
        self._failed += filter(None, writes)
        self._trouble = f"{trouble} (while sending key {quoted(self._failed[-1].args[1])})"
