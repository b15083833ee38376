"""Receives one shard of a Redis as its replica would, on threads of its own.

A link goes from attaching to receiving the snapshot to receiving changes. If it breaks among the
changes it attaches again, at the byte where it was, so the spool is one unbroken stream. Anything
else that goes wrong ends it, and `check` raises that.

It reads as fast as the source sends, whatever the target does, so the source buffers nothing for
it. It acknowledges only what the target has committed.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from slotwise.inbound.source import (
    CopyAgain,
    Position,
    Source,
    is_current,
    is_moving_slots,
    peers_in,
)
from slotwise.inbound.spool import Spool
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import Server, TransferError, Unavailable, ask_for_layout

_READ_SIZE = 2**20
_LONGEST_LINE = 2**16
_TICK_SECONDS = 0.1
# Redis's own repl-timeout. It sends newlines while it prepares a snapshot.
_SNAPSHOT_SILENCE_SECONDS = 60
# Of both the stream and INFO, after which the shard is looked for elsewhere.
_SILENCE_SECONDS = 5
_SAMPLES = 36_000
_PASSING_REFUSALS = (b"-NOMASTERLINK", b"-LOADING", b"-BUSY", b"-MASTERDOWN")


class PsyncRefused(TransferError):
    pass


class _Closed(Exception):
    pass


class _Wire:
    """A replica's connection. `on_idle` runs about every tick, and raises to end a wait."""

    def __init__(self, server: Server, on_idle: Callable[["_Wire"], None]) -> None:
        self.name = server.name
        self.heard_at = self._ticked_at = time.monotonic()
        self.unread = b""
        self._on_idle = on_idle
        self._socket = server.logged_in_socket()
        self._socket.settimeout(_TICK_SECONDS)

    def send(self, *args: bytes) -> None:
        try:
            self._socket.sendall(encode_request(list(args)))
        except OSError as error:
            raise Unavailable(f"{self.name}: {error}") from None

    def read(self) -> bytes:
        data, self.unread = self.unread, b""
        while not data:
            if time.monotonic() - self._ticked_at >= _TICK_SECONDS:
                self._ticked_at = time.monotonic()
                self._on_idle(self)
            try:
                if not (data := self._socket.recv(_READ_SIZE)):
                    raise ConnectionError("the connection was closed")
                self.heard_at = time.monotonic()
            except TimeoutError as error:
                if error.errno is not None:
                    raise Unavailable(f"{self.name}: {error}") from None
            except OSError as error:
                raise Unavailable(f"{self.name}: {error}") from None
        return data

    def line(self) -> bytes:
        data = b""
        while b"\r\n" not in data:
            if len(data) > _LONGEST_LINE:
                raise TransferError(f"{self.name} does not speak Redis's replication protocol")
            data = (data + self.read()).lstrip(b"\n")
        line, _, self.unread = data.partition(b"\r\n")
        return line


class Link:
    def __init__(
        self, source: Source, start: Position, file: Path, follows: bool, wake: threading.Event
    ) -> None:
        """Without a history in `start`, it first saves a snapshot as `file`."""
        self.file = file
        self.spool = Spool()
        self.snapshot_bytes = 0
        self.has_snapshot = bool(start.history)
        # Where the spool ends. Replaced whole, as other threads read it.
        self.received = start
        # Set by whoever applies the changes. It begins where the spool does.
        self.applied = start.offset
        # Why the link is down, if it is.
        self.trouble = "" if not start.history else "attaching"
        self._source = source
        self._follows = follows
        self._wake = wake
        self._peers = start.places
        # When the source's changes ended at which offset.
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)
        self._sampled_at = self._matched_at = float("-inf")
        self._error: Exception | None = None
        self._closed = threading.Event()
        for work in [self._receive, self._watch] if follows else [self._receive]:
            threading.Thread(target=self._run, args=[work], daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.spool.close()

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def position(self, offset: int, database: int) -> Position:
        """A promoted replica's history includes all that was received before."""
        places = list(dict.fromkeys([self.received.places[0], *self._peers]))
        return replace(self.received, places=places, offset=offset, database=database)

    def matched_at(self) -> float:
        """The latest time at which the source is known to have had no more than is applied."""
        while self._samples and self._samples[0][1] <= self.applied:
            self._matched_at = self._samples.popleft()[0]
        return self._matched_at

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except _Closed:
            pass
        except Exception as error:
            self._error = error
        self._wake.set()

    def _receive(self) -> None:
        while True:
            try:
                place = self._source.locate(self.position(0, 0))
                with self._source.connected(place) as server:
                    wire = self._attach(server)
                    while self._follows:
                        self._keep(wire.read())
                    return
            except Unavailable as error:
                if not self.has_snapshot:
                    raise
                self.trouble = str(error)
            if self._closed.wait(2 * _TICK_SECONDS):
                return

    def _attach(self, server: Server) -> _Wire:
        history, offset = self.received.history, self.received.offset
        wire = _Wire(server, self._tick)
        wire.send(b"REPLCONF", b"capa", b"eof", b"capa", b"psync2")
        wire.line()
        # Valkey 9 sends its own RDB version only to a replica that says it can read it.
        wire.send(b"REPLCONF", b"version", b"9.0.0")
        wire.line()
        wire.send(b"PSYNC", history.encode() or b"?", b"%d" % (offset + 1 if history else -1))
        answer = wire.line()
        word, *details = answer.decode(errors="replace").split()
        if word == "+CONTINUE" and history:
            history = details[0] if details else history
            self.received = replace(self.received, history=history, places=[server.place])
        elif word == "+FULLRESYNC" and history:
            raise CopyAgain(f"{server.name} cannot continue from offset {offset:,}")
        elif word == "+FULLRESYNC":
            self._save_snapshot(wire)
            self.applied = offset = int(details[1])
            self.received = replace(self.received, history=details[0], offset=offset)
            self.has_snapshot = True
        else:
            kind = Unavailable if answer.startswith(_PASSING_REFUSALS) else PsyncRefused
            raise kind(f"{server.name} refuses PSYNC: {answer[1:100].decode(errors='replace')}")
        self.trouble = ""
        self._wake.set()
        return wire

    def _save_snapshot(self, wire: _Wire) -> None:
        """It comes after its length or, if the source uses no disk, between two equal marks."""
        header = wire.line()
        mark = header[5:] if header.startswith(b"$EOF:") else b""
        if not mark and not (header[:1] == b"$" and header[1:].isdigit()):
            raise Unavailable(f"{wire.name} sent no snapshot: {header[:100]!r}")
        held = b""
        with self.file.open("wb") as file:
            while True:
                data = held + wire.read()
                end = data.find(mark) if mark else int(header[1:]) - self.snapshot_bytes
                if 0 <= end <= len(data):
                    self.snapshot_bytes += file.write(data[:end])
                    wire.unread = data[end + len(mark) :]
                    return
                cut = max(0, len(data) - len(mark))
                self.snapshot_bytes += file.write(data[:cut])
                held = data[cut:]

    def _keep(self, data: bytes) -> None:
        self.spool.write(data)
        self.received = replace(self.received, offset=self.received.offset + len(data))
        self._wake.set()

    def _tick(self, wire: _Wire) -> None:
        if self._closed.is_set():
            raise _Closed
        is_streaming = self.has_snapshot and not self.trouble
        heard_at = max(wire.heard_at, self._sampled_at) if is_streaming else wire.heard_at
        patience = _SILENCE_SECONDS if self.has_snapshot else _SNAPSHOT_SILENCE_SECONDS
        if time.monotonic() - heard_at > patience:
            raise Unavailable(f"{wire.name} is silent")
        if is_streaming:
            # After a snapshot without a disk, the changes start only once one of these arrives.
            wire.send(b"REPLCONF", b"ACK", b"%d" % self.applied)

    def _watch(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            with closing(self._source.server(self.received.places[0])) as server:
                while self.has_snapshot and server.place == self.received.places[0]:
                    if not self._sample(server) or self._closed.wait(_TICK_SECONDS):
                        break

    def _sample(self, server: Server) -> bool:
        asked_at = time.monotonic()
        try:
            info = server.info(b"replication")
            if self._source.is_cluster:
                self._check_slots(server)
        except Unavailable:
            return False
        if info["master_replid"] == self.received.history and is_current(info):
            # Replicas that are away for a moment may still be promoted.
            self._peers = list(dict.fromkeys(peers_in(info) + self._peers))[:32]
            self._source.remember(self._peers * self._source.is_cluster)
            self._samples.append((asked_at, int(info["master_repl_offset"])))
            self._sampled_at = asked_at
            self._wake.set()
        return True

    def _check_slots(self, server: Server) -> None:
        """A key that moves is in two shards' changes, and nothing orders those."""
        layout = ask_for_layout(server, [b"CLUSTER", b"SLOTS"])
        if is_moving_slots(server) or self.received.slots not in layout.values():
            raise CopyAgain("the source is moving slots")
