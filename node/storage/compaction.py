"""Replaces the start of the log with a snapshot.

That is due when the log has outgrown the last snapshot, when the data has shrunk to half, and on a
full disk whenever it would free anything."""

import contextlib
import errno
import logging
from collections.abc import Callable
from functools import partial

from slotwise.node.rdb.writer import Snapshot
from slotwise.node.storage.directory import Directory
from slotwise.node.storage.layout import Manifest
from slotwise.node.storage.live_size import LiveSize
from slotwise.node.storage.log import Log
from slotwise.node.storage.segments import Segment
from slotwise.node.storage.settings import RESERVE_PERCENTAGE, REWRITE_MIN_SIZE, REWRITE_PERCENTAGE
from slotwise.node.storage.snapshot_file import SnapshotFile
from slotwise.node.storage.tasks import TaskQueue
from slotwise.node.storage.writer import Writer
from slotwise.node.system.disk import Disk
from slotwise.node.system.scheduler import Steps, Until

logger = logging.getLogger(__name__)

_COMMIT_TIMEOUT_SECONDS = 60.0
_LONGEST_BACKOFF_SECONDS = 60.0
# A queue that is drained and filled again has not shrunk.
_SHRUNK_SECONDS = 2.0
# In smallest segments: the least that is worth freeing, and the same on a full disk.
_LEAST_GAIN = 4
_LEAST_GAIN_WHEN_SHORT = 1


class Compactor:
    def __init__(self, directory: Directory, writer: Writer, tasks: TaskQueue) -> None:
        # True from when a compaction is requested until it has ended.
        self.is_wanted = False
        self.is_postponed: Callable[[], bool] = lambda: False
        self._engine = writer.engine
        self._directory = directory
        self._writer = writer
        self._tasks = tasks
        self._file: SnapshotFile | None = None
        self._outcome: list[OSError | None] = []
        self._is_cancelled = False
        self._started_at = self._ended_at = 0.0
        self._last_seconds = -1
        self._count = 0
        self._failures = 0
        self._live = LiveSize()
        # The live size at the last attempt, and when it was last above half of its peak.
        self._attempted_size = 0
        self._unshrunk_at = 0.0

    def loaded(self, log: Log) -> None:
        self._live.restart(self._engine.space.used_memory(), log.end, self._stored_size(log))

    def tick(self) -> None:
        if self._writer.log is None:
            return
        live = self._live
        live.update(self._engine.space.used_memory(), self._writer.applied)
        if 2 * live.size >= live.peak:
            self._unshrunk_at = self._engine.clock.steady()
        unwritten = live.size if self._file is None else max(live.size - self._file.size, 0)
        self._directory.reserve.hold(unwritten * self._engine.config[RESERVE_PERCENTAGE] // 100)

    def is_due(self, log: Log) -> bool:
        if self.is_wanted:
            return True
        return (
            self._engine.config[REWRITE_PERCENTAGE] > 0
            and (self._has_log_grown(log) or self._has_data_shrunk(log))
            and self._writer.error is None
            and (self.may_retry() or 2 * self._live.size < self._attempted_size)
            and not self.is_postponed()
        )

    def may_retry(self) -> bool:
        backoff = min(2.0 ** min(self._failures, 16) - 1, _LONGEST_BACKOFF_SECONDS)
        return self._engine.clock.steady() - self._ended_at >= backoff

    def compact(self, log: Log) -> Steps[None]:
        self.is_wanted = True
        self._started_at, self._attempted_size = self._engine.clock.steady(), self._live.size
        try:
            yield from self._compact(log)
        except OSError as error:
            self.ended(error)
        else:
            self.ended(None)

    def ended(self, error: Exception | None) -> None:
        was_cancelled = self._is_cancelled
        self.is_wanted = self._is_cancelled = False
        self._ended_at = self._engine.clock.steady()
        if error is None:
            self._last_seconds = int(self._ended_at - self._started_at)
            self._count += 1
            self._failures = 0
            logger.info("Compacted the log into %s", self._directory.manifest.snapshot)
        elif not was_cancelled:
            self._failures += 1
            logger.warning("The log was not compacted: %s", error)

    def cancel(self) -> None:
        """At once, as the data set is about to change under the snapshot."""
        self._is_cancelled = self.is_wanted
        if self._file is not None and not self._outcome:
            self._file.cancel()
        self._tasks.wake()

    def drop_old_segments(self, log: Log) -> None:
        directory = self._directory
        # Evict old segments from the page cache, so that the log does not crowd out other files.
        for segment in log.segments_to_uncache(self._writer.gate.oldest_needed()):
            directory.io_worker.run(segment.file.uncache, lambda error: None)
        if (
            log.start < directory.manifest.offset
            and log.generation == directory.manifest.generation
        ):
            reach = max(directory.sizes.retention, directory.manifest.snapshot_size)
            if self._writer.is_short:
                reach = 0
            is_followed = self._writer.stream_records.followed is not None
            needed = max(0 if is_followed else self._writer.gate.oldest_needed(), log.end - reach)
            if dropped := log.drop_before(min(needed, directory.manifest.offset)):
                directory.io_worker.run(
                    partial(_delete, directory.disk, dropped), lambda error: None
                )

    def report(self) -> dict[str, object]:
        running = int(self._engine.clock.steady() - self._started_at)
        return {
            "aof_rewrite_in_progress": int(self.is_wanted),
            "aof_last_rewrite_time_sec": self._last_seconds,
            "aof_current_rewrite_time_sec": -1 if self._file is None else running,
            "aof_last_bgrewrite_status": "err" if self._failures else "ok",
            "aof_rewrites": self._count,
            "aof_rewrites_consecutive_failures": self._failures,
        }

    def _stored_size(self, log: Log) -> int:
        manifest = self._directory.manifest
        return manifest.snapshot_size + log.end - manifest.offset

    def _has_log_grown(self, log: Log) -> bool:
        config, manifest = self._engine.config, self._directory.manifest
        return (
            self._stored_size(log) >= config[REWRITE_MIN_SIZE]
            and 100 * (log.end - manifest.offset)
            > config[REWRITE_PERCENTAGE] * manifest.snapshot_size
        )

    def _has_data_shrunk(self, log: Log) -> bool:
        if log.end == self._directory.manifest.offset:
            return False
        gain = (self._stored_size(log) - self._live.size) // self._directory.sizes.smallest_segment
        if self._writer.is_short:
            return gain >= _LEAST_GAIN_WHEN_SHORT
        has_lasted = self._engine.clock.steady() - self._unshrunk_at >= _SHRUNK_SECONDS
        return has_lasted and gain >= _LEAST_GAIN

    def _compact(self, log: Log) -> Steps[None]:
        directory, preallocator = self._directory, self._writer.preallocator
        # The log goes on in a small segment, so that the directory shrinks with its data.
        preallocator.replace(directory.sizes.smallest_segment)
        while preallocator.is_preparing:
            yield Until.WOKEN
        # The snapshot must show exactly the log up to its offset.
        self._engine.outbox.flush()
        self._writer.apply_received()
        self._require_open(log)
        place = partial(Manifest, generation=log.generation, offset=log.end, term=log.term)
        if place().snapshot == directory.manifest.snapshot:
            return
        log.end_segment()
        self._live.update(self._engine.space.used_memory(), log.end)
        expected = self._live.size
        try:
            size = yield from self._write_snapshot(log, place())
            yield from directory.publish(place(snapshot_size=size))
        except OSError:
            with contextlib.suppress(OSError):
                yield from directory.tidy(log.names())
            raise
        self._live.correct(expected, size)
        yield from directory.tidy(log.names())

    def _write_snapshot(self, log: Log, place: Manifest) -> Steps[int]:
        engine, directory = self._engine, self._directory
        self._outcome = []
        self._file = file = SnapshotFile(
            engine,
            Snapshot(engine),
            directory.disk,
            directory.io_worker,
            place.snapshot,
            self._file_ended,
            directory.reserve.snapshot_floor(),
        )
        log.sync()
        try:
            written_at = engine.clock.steady()
            while not self._is_committed(log, place.offset):
                if not file.snapshot.done:
                    written_at = engine.clock.steady()
                elif engine.clock.steady() - written_at > _COMMIT_TIMEOUT_SECONDS:
                    file.cancel()
                    raise _cancelled("the writes that it holds were not committed")
                yield Until.WOKEN
        finally:
            self._file = None
        return file.size

    def _is_committed(self, log: Log, offset: int) -> bool:
        self._require_open(log)
        if not self._outcome:
            return False
        if self._outcome[0] is not None:
            raise self._outcome[0]
        if log.error is not None:
            raise log.error
        return min(log.durable, self._writer.gate.committed()) >= offset

    def _require_open(self, log: Log) -> None:
        if self._is_cancelled or self._writer.log is not log:
            raise _cancelled("it was interrupted")

    def _file_ended(self, error: OSError | None) -> None:
        self._outcome = [error]
        self._tasks.wake()


def _cancelled(reason: str) -> OSError:
    return OSError(errno.ECANCELED, reason)


def _delete(disk: Disk, segments: list[Segment]) -> None:
    for segment in segments:
        segment.file.close()
    # The segment after these may be so new that its name is not durable.
    disk.sync_names()
    for segment in segments:
        disk.remove(segment.name)
