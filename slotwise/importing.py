"""Sends keys to the primaries that own them, in pipelined batches."""

import time
from collections import Counter, defaultdict

from redis.exceptions import AskError, ClusterDownError, ResponseError, TryAgainError

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.rdb.format import quoted
from slotwise.node.rdb.parser import Sink
from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.value import Stored
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import Primaries, Server, TransferError, Unavailable

_BATCH_KEYS = 4096
_BATCH_BYTES = 4 * 2**20
_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 0.1

# A key's database, the key, and the request that stores it.
Write = tuple[int, bytes, bytes]


class Importer(Sink):
    """The servers work on one batch while the next is read."""

    def __init__(self, primaries: Primaries, replace: bool) -> None:
        # How many keys were "stored", had "expired", or were "kept" as the server had them.
        self.counts: Counter[str] = Counter()
        self._primaries = primaries
        self._replace = replace
        self._started = time.time() * 1000
        self._owners: list[Server] = []
        self._batch: list[Write] = []
        self._batch_bytes = 0
        # What each server has yet to answer; None stands for a SELECT.
        self._sent: dict[Server, list[Write | None]] = {}
        self._failed: list[Write] = []
        self._trouble = ""
        self._find_owners()

    def check_databases(self, databases: set[int]) -> None:
        for server in set(self._owners):
            for database in databases:
                reply = server.ask(b"SELECT", b"%d" % database)
                if isinstance(reply, ResponseError):
                    raise TransferError(f"{server.name} refuses database {database}: {reply}")

    def load_function(self, code: bytes) -> bool:
        """False if a library of that name was kept."""
        request = [b"FUNCTION", b"LOAD", *[b"REPLACE"] * self._replace, code]
        is_loaded = False
        for server in set(self._owners):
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
        if isinstance(value, bytes):
            args = [b"SET", key, value] if self._replace else [b"SET", key, value, b"NX"]
            if deadline:
                args += [b"PXAT", b"%d" % deadline]
        else:
            args = [b"RESTORE", key, b"%d" % deadline, dump_value(value, True), b"ABSTTL"]
            args += [b"REPLACE"] * self._replace
        request = encode_request(args)
        self._batch.append((database, key, request))
        self._batch_bytes += len(request)
        if len(self._batch) >= _BATCH_KEYS or self._batch_bytes >= _BATCH_BYTES:
            self._send_batch()

    def finish(self) -> None:
        self._send_batch()
        self._await_replies()

    def _send_batch(self) -> None:
        self._await_replies()
        self._send(self._batch)
        self._batch, self._batch_bytes = [], 0

    def _await_replies(self) -> None:
        """Wait for the replies, and resend what was refused because of a failover or slot move."""
        self._collect()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._failed:
            if time.monotonic() > deadline:
                raise TransferError(self._trouble)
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
        layout = self._primaries.layout
        self._owners = [self._primaries.server(next(iter(layout)))] * SLOT_COUNT
        for place, ranges in layout.items():
            for first, last in ranges:
                self._owners[first : last + 1] = [self._primaries.server(place)] * (
                    last - first + 1
                )

    def _send(self, writes: list[Write]) -> None:
        shares: dict[Server, list[Write]] = defaultdict(list)
        for write in writes:
            shares[self._owners[key_slot(write[1])]].append(write)
        for server, share in shares.items():
            requests: list[bytes] = []
            expected: list[Write | None] = []
            selected = None
            for write in share:
                if write[0] != selected:
                    selected = write[0]
                    requests.append(encode_request([b"SELECT", b"%d" % selected]))
                    expected.append(None)
                requests.append(write[2])
                expected.append(write)
            try:
                server.send(b"".join(requests))
                self._sent[server] = expected
            except Unavailable as error:
                self._fail(expected, error)

    def _collect(self) -> None:
        while self._sent:
            server, expected = self._sent.popitem()
            for position, write in enumerate(expected):
                try:
                    if write is None:
                        server.checked_reply()
                    else:
                        self._count(server, write, server.reply())
                except Unavailable as error:
                    self._fail(expected[position:], error)
                    break

    def _count(self, server: Server, write: Write, reply: object) -> None:
        if reply == b"OK":
            self.counts["stored"] += 1
        elif reply is None or str(reply).startswith("BUSYKEY"):
            self.counts["kept"] += 1
        elif isinstance(reply, (AskError, ClusterDownError, TryAgainError)):
            self._fail([write], f"{server.name} answered: {reply}")
        else:
            raise TransferError(f"{server.name} refuses key {quoted(write[1])}: {reply}")

    def _fail(self, writes: list[Write | None], trouble: object) -> None:
        self._failed += filter(None, writes)
        self._trouble = f"{trouble} (while sending key {quoted(self._failed[-1][1])})"
