"""Sends keys to the primaries that own them, in pipelined batches."""

import time
from collections import Counter, defaultdict

from redis.exceptions import ResponseError

from slotwise.cluster.slots import key_slot
from slotwise.inbound.batches import Batcher, Write
from slotwise.node.rdb.format import quoted
from slotwise.node.wire.errors import text
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import PASSING_ERRORS, Primaries, Server, TransferError, Unavailable

_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 0.1
_PASSING = (b"-MOVED", b"-ASK", *PASSING_ERRORS)


class Importer:
    """Give `sink` the keys. The servers work on one batch while the next is read."""

    def __init__(self, primaries: Primaries, replace: bool, keeps_expired: bool = False) -> None:
        # How many keys were "stored", or were "kept" as the server had them.
        self.counts: Counter[str] = Counter()
        self._primaries = primaries
        self._replace = replace
        self._owners: list[Server] = []
        # What each server has yet to answer; None stands for a SELECT.
        self._sent: dict[Server, list[Write | None]] = {}
        self._failed: list[Write] = []
        self._trouble = ""
        self._find_owners()
        numbers = {server: number for number, server in enumerate(set(self._owners))}
        shards = [] if self._owners[0].is_in_cluster() else [numbers[s] for s in self._owners]
        now = 0 if keeps_expired else int(time.time() * 1000)
        self.sink = Batcher(shards, replace, now, self._send_batch)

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

    def finish(self) -> None:
        self.sink.flush()
        self._await_replies()

    def _send_batch(self, writes: list[Write]) -> None:
        self._await_replies()
        self._send(writes)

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

    def _send(self, writes: list[Write]) -> None:
        shares: dict[Server, list[Write]] = defaultdict(list)
        for write in writes:
            shares[self._owners[key_slot(write.key)]].append(write)
        for server, share in shares.items():
            requests: list[bytes] = []
            expected: list[Write | None] = []
            selected = None
            for write in share:
                if write.database != selected:
                    selected = write.database
                    requests.append(encode_request([b"SELECT", b"%d" % selected]))
                    expected.append(None)
                requests.append(write.request)
                expected.append(write)
            try:
                server.send(b"".join(requests))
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
                    singles += self.sink.split(write)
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
            key = quoted(write.key)
            raise TransferError(f"{server.name} refuses {which} {key}: {text(reply[1:-2])}")

    def _fail(self, writes: list[Write | None], trouble: object) -> None:
        self._failed += filter(None, writes)
        self._trouble = f"{trouble} (while sending key {quoted(self._failed[-1].key)})"
