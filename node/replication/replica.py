"""A replica under one term's primary: it dials, makes its log match, and then follows.

    dialling    It has no link. It dials once its log is usable and `Backup` has saved any keys
                that are not this shard's.
    greeting    It has sent ReplicaHello, and waits for Resume or Copy.
    truncating  Its log goes beyond the common prefix. It cuts that off, reloads and dials again.
    copying     It receives the primary's snapshot, installs it and dials again.
    streaming   It logs the primary's frames, syncs, acknowledges, and then applies them.

On a full disk it streams only while it is in sync and its reserve lasts, so that deletions commit.
After that it greets with the size of the snapshot that it could take in place of its files.

Invariants:
- While it streams, its log is a prefix of the primary's.
- It acknowledges as durable only what is synced. Unless `durability` is `async`, it shows only
  what is committed.
- It does not lead until the last lease that it granted has expired.
- What it cuts off or replaces is saved first, unless the primary is known to have had it.
"""

import logging
from math import inf
from typing import Final

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.clustering.channel import PeerLink
from slotwise.node.replication.backup import Backup
from slotwise.node.replication.context import BEATS_PER_TIMEOUT, ShardContext
from slotwise.node.replication.gate import Role
from slotwise.node.replication.messages import (
    Ack,
    Copy,
    Entries,
    Message,
    PieceWritten,
    ReplicaHello,
    RequestHandover,
    Resume,
    SnapshotPiece,
    is_of_shard,
    mark_of,
)
from slotwise.node.storage.frames import BadFrame, FrameParser
from slotwise.node.storage.incoming import IncomingSnapshot
from slotwise.node.system.errors import StartError
from slotwise.node.wire.errors import CommandError

log: Final = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS: Final = 0.01
# A broken link is often the first sign of a failover, which is over by then.
_FAILOVER_SECONDS: Final = 0.2
# After this long without a reader, the engine's thread may wait for the disk itself.
_IDLE_SECONDS: Final = 1.0


class Replica(Role):
    def __init__(self, context: ShardContext, cluster: ClusterMap, shard: Shard) -> None:
        self.shard = shard
        self.primary = cluster.members[shard.primary]
        # What the primary last said was committed.
        self.primary_commit = 0
        self.silence = 0
        self._context = context
        self._writer = context.writer
        self._gate = context.gate
        self._backup = Backup(context, shard)
        self._link: PeerLink[Message] | None = None
        # Set while the link carries the log.
        self._parser: FrameParser | None = None
        self._incoming: IncomingSnapshot | None = None
        self._incoming_size = 0
        self._common = 0
        self._copied = 0
        self._received = 0
        self._stamp = -inf
        self._last_ack: Ack | None = None
        # About the Entries that `_sync_entries` has yet to see.
        self._has_new_entries = self._has_new_frames = self._is_urgent = False
        # When a client was last shown data.
        self._read_at = -inf
        self._is_dialling = False
        self._dial_at = -inf
        self._pause = _FIRST_RETRY_SECONDS
        self._is_over = False

    @property
    def is_streaming(self) -> bool:
        return self._parser is not None

    @property
    def is_copying(self) -> bool:
        return self._incoming is not None

    @property
    def is_in_sync(self) -> bool:
        return self._context.control.me.id in self.shard.in_sync

    def request_handover(self) -> None:
        assert self._link is not None
        self._link.send(RequestHandover())

    def follow(self, cluster: ClusterMap, shard: Shard) -> None:
        self.shard, self.primary = shard, cluster.members[shard.primary]
        self.review()

    def review(self) -> None:
        if self._link is None:
            self._dial()
        elif self._writer.log is None or self._writer.error is not None:
            self._disconnect()
        elif self.is_streaming:
            self._acknowledge()
            if self._is_out_of_room():
                self._disconnect()

    def beat(self) -> None:
        if not self._context.control.is_busy(self.primary.id):
            self.silence += 1
        if self._link is not None and self.silence > 2 * BEATS_PER_TIMEOUT:
            self._disconnect()
        self.review()

    def end(self) -> None:
        self._is_over = True
        self._disconnect()
        self._backup.cancel()
        self._context.scheduler.cancel(self.review)

    def turn_ended(self, now: float) -> None:
        self._read_at = now
        if self._gate.held and self.is_streaming:
            self._send_ack()

    def _dial(self) -> None:
        context = self._context
        if self._is_over or self._is_dialling or not self._has_usable_log():
            return
        if context.scheduler.now() < self._dial_at:
            context.scheduler.at(self._dial_at, self.review)
        elif self._backup.is_done():
            self._is_dialling = True
            context.channel.dial(self.primary, self._send_hello, self._dial_later)

    def _has_usable_log(self) -> bool:
        return not self._context.storage.is_loading and self._writer.error is None

    def _is_out_of_room(self) -> bool:
        writer = self._writer
        return writer.is_short and (not self.is_in_sync or writer.reserve.is_nearly_spent())

    def _dial_later(self) -> None:
        self._is_dialling = False
        self._dial_at = self._context.scheduler.now() + self._pause
        self._pause = min(2 * self._pause, self._context.timeout / BEATS_PER_TIMEOUT)
        self._dial()

    def _send_hello(self, link: PeerLink[Message]) -> None:
        self._is_dialling = False
        open_log, shard = self._writer.log, self.shard
        if self._is_over or open_log is None or not self._has_usable_log():
            link.close()
            return
        self._link, self.silence = link, 0
        link.on_message, link.on_closed = self._receive, self._lose_link
        context, history, durable = self._context, open_log.history, open_log.durable
        floor = context.storage.directory.manifest.offset
        room = self._writer.reserve.snapshot_room() if self._is_out_of_room() else None
        link.send(
            ReplicaHello(
                shard.id,
                shard.term,
                history,
                floor,
                durable,
                self._copied,
                context.is_verified,
                room,
            )
        )

    def _lose_link(self) -> None:
        if self.is_streaming and self.is_in_sync:
            self._context.barriers.hold_until_settled(_FAILOVER_SECONDS)
        self._disconnect()
        self._dial_later()

    def _disconnect(self) -> None:
        if self._link is not None:
            self._link.close()
        if self._incoming is not None:
            self._incoming.discard()
        self._link = self._parser = self._incoming = self._last_ack = None
        self._apply()

    def _receive(self, message: Message) -> None:
        self.silence = 0
        stats = self._context.engine.dispatcher.stats
        try:
            if isinstance(message, Entries) and self._parser is not None:
                stats.replication_received += len(message.data)
                self._log_entries(message, self._parser)
            elif isinstance(message, SnapshotPiece) and self._incoming is not None:
                stats.replication_received += len(message.data)
                self._incoming.write(message.data)
            elif self.is_streaming or self.is_copying or not self._has_usable_log():
                self._lose_link()
            elif isinstance(message, Resume):
                self._resume(message.offset)
            elif isinstance(message, Copy):
                self._begin_copy(message)
        except (BadFrame, CommandError) as error:
            log.warning("Cannot take the primary's log: %s", error)
            self._lose_link()

    def _resume(self, offset: int) -> None:
        context = self._context
        context.barriers.settle()
        if offset == self._writer.end:
            self._parser, self._received = FrameParser(offset), offset
            self._pause = _FIRST_RETRY_SECONDS
        elif context.storage.directory.manifest.offset <= offset < self._writer.end:
            self._disconnect()
            context.storage.cut_back(offset, self._was_cut)
        else:
            self._lose_link()

    def _was_cut(self, failure: str | None) -> None:
        if failure is not None:
            log.error("The log is not cut, as its end cannot be saved: %s", failure)
            self._back_off()

    def _log_entries(self, entries: Entries, parser: FrameParser) -> None:
        self._context.promise()
        self._stamp, self.primary_commit = entries.stamp, entries.committed
        self._received += len(entries.data)
        parser.feed(entries.data)
        self._is_urgent = entries.is_urgent or not self.is_in_sync
        if not self._has_new_entries:
            # After the other messages that have arrived, so that one sync covers them all.
            self._has_new_entries = True
            self._context.scheduler.soon(self._sync_entries)
        writer = self._writer
        while (frame := parser.next()) is not None:
            self._has_new_frames = True
            writer.receive(frame)
        if not self._context.is_verified and writer.log is not None:
            self._context.is_verified = writer.log.term == mark_of(self.shard)
        self._gate.advance(min(entries.committed, writer.end), inf)

    def _sync_entries(self) -> None:
        has_frames, self._has_new_entries, self._has_new_frames = self._has_new_frames, False, False
        is_idle = self._context.scheduler.now() > self._read_at + _IDLE_SECONDS
        self._writer.sync_received(self._is_urgent, is_idle)
        # Otherwise it follows the sync. Applying holds the GIL, which the worker needs first.
        if not (has_frames and self._is_urgent):
            self.review()

    def _acknowledge(self) -> None:
        """No client runs between the Ack and the apply, so a read here shows every answered
        write."""
        self._send_ack()
        self._apply()

    def _send_ack(self) -> None:
        assert self._link is not None
        writer, held = self._writer, self._gate.held
        overflow = writer.end - writer.durable - self._context.storage.directory.sizes.backlog
        wanted = held[0].offset if held else 0
        ack = Ack(
            self._received - max(0, overflow),
            writer.end,
            writer.durable,
            self._stamp,
            wanted,
            writer.is_short,
        )
        if ack != self._last_ack:
            self._last_ack = ack
            self._link.send(ack)

    def _apply(self) -> None:
        try:
            self._writer.apply_received()
        except (BadFrame, CommandError, IndexError) as error:
            raise StartError(
                f"a batch from the primary cannot be replayed ({error}); "
                "the nodes of a shard need the same release and the same 'databases'"
            ) from None

    def _begin_copy(self, copy: Copy) -> None:
        log.info("Taking a full copy of %d bytes from %s", copy.size, self.primary)
        self._context.barriers.settle()
        self._incoming_size, self._common = copy.size, copy.common
        self._incoming = IncomingSnapshot(
            self._context.storage.directory, copy.offset, copy.mark, self._piece_written
        )
        self._pace_copy()

    def _piece_written(self) -> None:
        self._context.scheduler.soon(self._pace_copy)

    def _pace_copy(self) -> None:
        incoming = self._incoming
        if incoming is None or self._link is None:
            return
        written = incoming.size - incoming.unwritten
        if incoming.error is not None or not self._has_usable_log():
            self._installed(incoming.offset, str(incoming.error or "the log cannot be written"))
            self._lose_link()
        elif written < self._incoming_size:
            self._link.send(PieceWritten(written))
        else:
            self._incoming = None
            self._disconnect()
            open_log = self._writer.log
            # `Backup` has saved the keys of a log that is not this shard's.
            is_foreign = open_log is not None and not is_of_shard(open_log.term, self.shard)
            common = self._writer.end if is_foreign else self._common
            self._context.storage.install(
                incoming, lambda failure: self._installed(incoming.offset, failure), common
            )

    def _installed(self, offset: int, failure: str | None) -> None:
        if failure is None:
            self._copied = offset
        else:
            log.error("The full copy failed, and will be tried again: %s", failure)
            self._back_off()

    def _back_off(self) -> None:
        self._pause = self._context.timeout
        self._dial_at = self._context.scheduler.now() + self._pause
