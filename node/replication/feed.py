"""A primary's stream to one replica, and what it knows of that replica."""

from collections.abc import Callable
from math import inf

from slotwise.node.clustering.channel import PeerLink
from slotwise.node.replication.context import LEASE_SECONDS, ShardContext
from slotwise.node.replication.messages import (
    Ack,
    Copy,
    Entries,
    Message,
    PieceWritten,
    ReplicaHello,
    Resume,
    SnapshotPiece,
)
from slotwise.node.system.disk import File
from slotwise.node.system.log_throttle import ThrottledLog

_log = ThrottledLog()


class Feed:
    """It reads the log from disk for a replica that lags, so a slow one costs no memory."""

    def __init__(self, context: ShardContext, node: str, lost: Callable[[], None]) -> None:
        self.node = node
        # What the replica has acknowledged in this term. It stays valid if the link breaks.
        self.logged = 0
        self.durable = 0
        self.lease_until = -inf
        # The log must be kept from here on, for the replica to resume.
        self.needed = 0
        # Where the primary's log ended when it last resumed.
        self.end_at_resume = 0
        # Beats since it last answered without falling behind.
        self.silence = 0
        self.link: PeerLink[Message] | None = None
        # The replica's hello, until it is answered.
        self.hello: ReplicaHello | None = None
        self.is_streaming = False
        self.is_short = False
        self._context = context
        self._writer = context.writer
        self._lost = lost
        self._sent = 0
        self._taken = 0
        self._wanted = 0
        self._announced_commit = 0
        self._stamped_at = -inf
        self._snapshot: File | None = None

    @property
    def settled(self) -> int:
        """The offset up to which this replica counts towards a commit."""
        return self.durable if self._writer.waits_for_disk else self.logged

    @property
    def beats_overdue(self) -> int:
        """Its silence, less the time that its disk may need."""
        return self.silence - self._context.beats_to_sync(self.logged - self.durable)

    @property
    def is_copying(self) -> bool:
        return self.link is not None and self.hello is None and not self.is_streaming

    def attach(self, link: PeerLink[Message], hello: ReplicaHello) -> None:
        self.detach()
        self.link, self.hello = link, hello
        link.on_closed = self._lose

    def detach(self) -> None:
        if self.link is not None:
            self.link.close()
        if self._snapshot is not None:
            self._snapshot.close()
        self.link = self.hello = self._snapshot = None
        self.is_streaming = False

    def resume(self, offset: int) -> None:
        assert self.link is not None
        self.hello, self.is_streaming = None, True
        self.logged, self.durable = min(self.logged, offset), min(self.durable, offset)
        self._sent = self._taken = self.needed = offset
        self._wanted = self._announced_commit = 0
        self.end_at_resume = self._writer.end
        self._context.engine.dispatcher.stats.resumes += 1
        self.link.send(Resume(offset))
        self.probe()
        self._send_log()

    def resume_or_copy(self, common: int, can_resume: bool) -> None:
        """For a replica that commits do not wait for: resume where the logs agree, or send a
        snapshot."""
        self.silence = 0
        if can_resume:
            self.resume(common)
        else:
            self._copy(common)

    def ship(self, header: bytes, payload: bytes) -> None:
        if not self.is_streaming:
            return
        pace, end = self._context.pace, self._writer.end
        size = len(header) + len(payload)
        if self._sent + size == end and size <= pace.piece and end - self._taken <= pace.window:
            self._send_entries(header + payload)
        else:
            self._send_log()

    def probe(self) -> None:
        if self.is_streaming:
            self._send_entries(b"")

    def renew_lease(self, now: float) -> None:
        """Send a probe unless one went recently, whose Ack will cover a read that is made now."""
        if now - self._stamped_at > LEASE_SECONDS / 2:
            self.probe()

    def announce(self, commit: int) -> None:
        if self._announced_commit < self._wanted <= commit:
            self.probe()

    def acknowledged(self, ack: Ack) -> None:
        settled, has_taken_more = self.settled, ack.taken > self._taken
        self.logged, self.durable, self.needed = ack.logged, ack.durable, ack.durable
        self._taken, self._wanted, self.is_short = ack.taken, ack.wanted, ack.is_short
        self.lease_until = ack.stamp + LEASE_SECONDS
        is_keeping_up = self.settled == self.logged and (has_taken_more or ack.taken == self._sent)
        if is_keeping_up or self.settled > settled:
            self.silence = 0
        if self._sent < self._writer.end:
            self._send_log()

    def piece_written(self, written: PieceWritten) -> None:
        self._taken, self.silence = written.total, 0
        self._send_snapshot()

    def _copy(self, common: int) -> None:
        assert self.link is not None
        try:
            manifest, self._snapshot = self._context.storage.open_snapshot()
        except OSError as error:
            # The replica dials again.
            _log.log(f"Cannot open the snapshot for a replica: {error.strerror}")
            self.detach()
            return
        stats = self._context.engine.dispatcher.stats
        stats.full_copies += 1
        if common > 0:
            stats.refused_resumes += 1
        self.hello, self.needed = None, manifest.offset
        self.logged = self.durable = self._sent = self._taken = 0
        self.link.send(Copy(manifest.offset, manifest.term, manifest.snapshot_size, common))
        self._send_snapshot()

    def _send_entries(self, data: bytes) -> None:
        assert self.link is not None
        context = self._context
        self._sent += len(data)
        context.engine.dispatcher.stats.replication_sent += len(data)
        self._stamped_at, self._announced_commit = context.scheduler.now(), context.gate.commit
        self.link.send(
            Entries(data, self._stamped_at, self._announced_commit, self._writer.waits_for_disk)
        )

    def _send_log(self) -> None:
        log, pace = self._writer.log, self._context.pace
        while log is not None and self._sent < min(log.end, self._taken + pace.window):
            if self._sent < log.start:
                self.detach()
                return
            self._send_entries(log.read(self._sent, pace.piece))

    def _send_snapshot(self) -> None:
        pace = self._context.pace
        while self.link and self._snapshot and self._sent < self._taken + pace.window:
            if not (data := self._snapshot.read(self._sent, pace.piece)):
                return
            self._sent += len(data)
            self._context.engine.dispatcher.stats.replication_sent += len(data)
            self.link.send(SnapshotPiece(data))

    def _lose(self) -> None:
        self.detach()
        self._lost()
