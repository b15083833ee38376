"""Manages a node's files: start-up, reloads, turning the log on and off, and shutdown."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.storage import layout, salvage
from slotwise.node.storage.barrier import Barrier
from slotwise.node.storage.compaction import Compactor
from slotwise.node.storage.directory import Directory, copy_file
from slotwise.node.storage.incoming import IncomingSnapshot
from slotwise.node.storage.layout import Damage, Manifest, UnknownVersion
from slotwise.node.storage.log import Log
from slotwise.node.storage.recovery import Recovery
from slotwise.node.storage.redis_directory import redis_log
from slotwise.node.storage.saver import DBFILENAME, Saver
from slotwise.node.storage.scan import LogScan
from slotwise.node.storage.segments import Sizes
from slotwise.node.storage.settings import APPENDFSYNC, APPENDONLY, let_durability_set_fsync
from slotwise.node.storage.snapshot_file import write_unchanging
from slotwise.node.storage.tasks import TaskQueue
from slotwise.node.storage.writer import Writer
from slotwise.node.system.disk import Disk, Done, File, Worker, size_of
from slotwise.node.system.errors import StartError
from slotwise.node.system.scheduler import Steps, Until

logger = logging.getLogger(__name__)

# Called with the reason for a failure, or None.
ResultCallback = Callable[[str | None], None]


class Files(NamedTuple):
    disk: Disk
    # The worker that syncs the log, and the one for all else that blocks.
    sync_worker: Worker
    io_worker: Worker
    sizes: Sizes = Sizes()


class Storage(Service):
    """Starts to load as it is made. If the files cannot be used, `Engine.finish_turn` raises
    StartError."""

    def __init__(self, engine: Engine, files: Files, saver: Saver) -> None:
        super().__init__(engine)
        disk, sync_worker, io_worker, sizes = files
        self._saver = saver
        self.directory = directory = Directory(
            disk, sync_worker, io_worker, sizes, engine.space.random
        )
        self.writer = writer = Writer(engine, directory, self._undo_unlogged)
        self._tasks = TaskQueue(engine.scheduler, io_worker)
        self._recovery = Recovery(engine, disk, saver)
        self._compactor = Compactor(directory, writer, self._tasks)
        self._closing = Barrier(engine, lambda command: True)
        self._is_clustered = engine.config[CLUSTER_ENABLED]
        # The log that was in use before the running reload.
        self._retired: Log | None = None
        self._is_sync_forced = False
        self._after_start: list[Callable[[], None]] = []
        writer.use_gate(writer.gate)
        writer.listeners.append(self._tasks.wake)
        self._recovery.begin()
        self._tasks.add(self._start())
        let_durability_set_fsync(engine.config)
        engine.config.watch(APPENDFSYNC, self._apply_settings)
        engine.config.watch(APPENDONLY, self._apply_settings)

    @property
    def is_loading(self) -> bool:
        return self._recovery.is_loading

    @property
    def is_logged(self) -> bool:
        return self._is_clustered or self.engine.config[APPENDONLY]

    @property
    def is_recoverable(self) -> bool:
        """Whether a restart would use the open log. Not so until its first snapshot is done."""
        log = self.writer.log
        return log is not None and log.generation == self.directory.manifest.generation

    def when_started(self, action: Callable[[], None]) -> None:
        """Before the first turn. `action` is called once the log is loaded and open."""
        self._after_start.append(action)

    def compact(self) -> bool:
        """Start a compaction, unless one is running."""
        if self._compactor.is_wanted:
            return False
        self._compactor.is_wanted = True
        self._start_due_task()
        return True

    def postpone_compaction_while(self, condition: Callable[[], bool]) -> None:
        """Applies only to automatic compactions."""
        self._compactor.is_postponed = condition

    def force_sync(self, is_forced: bool) -> None:
        """Sync every batch for a while, whatever `appendfsync` says."""
        self._is_sync_forced = is_forced
        self._apply_policy()

    def cut_back(self, offset: int, done: ResultCallback = lambda failure: None) -> None:
        """Save the frames after `offset`, which is not before the manifest's, drop them, and
        rebuild memory. If they cannot be saved, they stay. Not while loading."""
        assert not self.is_loading and self.directory.manifest.offset <= offset <= self.writer.end
        self.engine.outbox.abandon()
        self._begin_reload()
        self._tasks.add(self._cut_back(offset, done))

    def open_snapshot(self) -> tuple[Manifest, File | None]:
        """The file stays readable until it is closed. There is none if the log starts at 0."""
        manifest = self.directory.manifest
        has_file = manifest.snapshot_size > 0
        return manifest, self.directory.disk.open(manifest.snapshot) if has_file else None

    def install(self, snapshot: IncomingSnapshot, done: ResultCallback, common: int = 0) -> None:
        """Replace the data set and the log, after saving what they hold beyond the offset
        `common`. After a failure both are as they were. Not while loading."""
        assert not self.is_loading
        self.engine.outbox.abandon()
        self._begin_reload()
        self._tasks.add(self._install(snapshot, done, common))

    def close(self, done: Done) -> None:
        """Run no more commands, and make the log durable."""
        self._closing.delay()
        if self.is_loading:
            done(None)
            return
        if self.is_recoverable:
            self._compactor.cancel()
        self._tasks.add(self._close(done))

    def tick(self) -> None:
        self._recovery.tick()
        self.writer.tick()
        self._compactor.tick()
        self._tasks.wake()
        self._start_due_task()

    def report(self, sections: InfoSections) -> None:
        writer, manifest = self.writer, self.directory.manifest
        fields = self._recovery.report() | self._compactor.report()
        fields["aof_enabled"] = int(self.engine.config[APPENDONLY])
        fields["aof_last_write_status"] = "ok" if writer.takes_all_writes else "err"
        if self.is_recoverable:
            fields["aof_current_size"] = manifest.snapshot_size + writer.end - manifest.offset
            fields["aof_base_size"] = manifest.snapshot_size
            fields["aof_buffer_length"] = writer.end - writer.durable
        elif self.is_logged and not self.is_loading:
            fields["aof_rewrite_scheduled"] = int(not self._compactor.is_wanted)
        sections["persistence"] |= fields

    def saved_state(self) -> list[list[bytes]]:
        return self.writer.stream_records.saved_state()

    def clear_state(self) -> None:
        self.writer.stream_records.followed = None

    def _apply_policy(self) -> None:
        config = self.engine.config
        policy = config[APPENDFSYNC] if config[APPENDONLY] else "no"
        self.writer.set_policy("always" if self._is_sync_forced else policy)

    def _apply_settings(self, _: object) -> None:
        self._apply_policy()
        if not self.is_logged:
            self._compactor.cancel()
        self._start_due_task()

    def _start_due_task(self) -> None:
        """Start whichever procedure is due."""
        log, compactor = self.writer.log, self._compactor
        if log is not None:
            compactor.drop_old_segments(log)
        if not self._tasks.is_idle or self._closing.is_closed:
            return
        if log is None:
            if compactor.is_wanted or (self.is_logged and compactor.may_retry()):
                compactor.is_wanted = True
                self._tasks.add(self._start_logging())
        elif not (self.is_logged and self.is_recoverable):
            self._tasks.add(self._stop_logging())
        elif compactor.is_due(log):
            self._tasks.add(compactor.compact(log))

    def _start(self) -> Steps[None]:
        directory, is_logged = self.directory, self.is_logged
        with self._stopping_on_failure():
            if is_logged:
                directory.manifest = layout.read_manifest(directory.disk)
            if directory.manifest.generation:
                scan = LogScan(directory.disk, directory.manifest)
                yield from self._recovery.load(scan, None)
                yield from self._resume(scan, True)
            elif names := redis_log(directory.disk, self.engine.config):
                yield from self._start_from_redis_log(names)
            else:
                yield from self._start_from_dump(is_logged)
        self._saver.attach(directory.disk, directory.io_worker, is_logged)
        self._end_load()
        while self._after_start:
            self._after_start.pop(0)()

    def _start_from_redis_log(self, names: list[str]) -> Steps[None]:
        directory, disk = self.directory, self.directory.disk
        logger.warning(
            "Loading Redis's %s, and not its %s. Later starts will read neither",
            *(disk.describe(names[-1].partition("/")[0]), self.engine.config[DBFILENAME]),
        )
        try:
            yield from self._recovery.load_redis_log(names)
        except Damage as damage:
            raise StartError(damage.explain(disk)) from None
        except FileNotFoundError as error:
            raise StartError(f"{error.filename}: the file is missing") from None
        manifest = yield from directory.begin_generation(1, 0)
        size = yield from write_unchanging(self.engine, disk, manifest.snapshot)
        yield from directory.publish(replace(manifest, snapshot_size=size))
        yield from self._resume(_empty_scan(disk, manifest), True)

    def _start_from_dump(self, is_logged: bool) -> Steps[None]:
        directory, disk = self.directory, self.directory.disk
        dump = self.engine.config[DBFILENAME]
        size = size_of(disk, dump) if dump in disk.names() else None
        if size is not None:
            yield from self._recovery.load_snapshot(dump, size)
        if not is_logged:
            if layout.MANIFEST in disk.names():
                logger.warning("With appendonly no, the log in this directory is not loaded")
            return
        # Offset 0 means an empty data set, so an empty log must not seem to match this one.
        manifest = yield from directory.begin_generation(0 if size is None else 1, 0)
        if size is not None:
            yield partial(copy_file, disk, dump, manifest.snapshot)
        yield from directory.publish(replace(manifest, snapshot_size=size or 0))
        yield from self._resume(_empty_scan(disk, manifest), True)

    def _resume(self, scan: LogScan, is_start: bool = False) -> Steps[None]:
        """Make what was read durable, and go on writing after it."""
        if is_start and scan.has_tail:
            torn = scan.damage("cutting off an unfinished write")
            logger.warning("%s", torn.explain(self.directory.disk))
        with contextlib.suppress(OSError):
            if is_start:
                yield self.directory.remove_temporary_files
            yield from self.directory.tidy()
        log = self.writer.open_log(scan)
        while log.is_syncing:
            yield Until.WOKEN
        self.writer.attach(log)
        self._compactor.loaded(log)

    def _end_load(self) -> None:
        self._recovery.end()
        if not self.is_loading:
            self.writer.gate.loaded()

    def _undo_unlogged(self) -> None:
        if self.is_recoverable:
            self._begin_reload()
            self._tasks.add(self._reload(self.writer.end))
        else:
            self._retire()
            self._tasks.add(self._stop_logging())

    def _begin_reload(self) -> None:
        self._recovery.begin()
        self._retire()

    def _retire(self) -> None:
        self._compactor.cancel()
        self._retired = self.writer.detach() or self._retired

    def _close_retired(self) -> Steps[Log | None]:
        log, self._retired = self._retired, None
        if log is not None:
            while log.is_syncing:
                yield Until.WOKEN
            log.close()
        return log

    def _reload(self, stop: int) -> Steps[None]:
        old = yield from self._close_retired()
        yield from self._load_up_to(stop, old)
        self._end_load()

    def _cut_back(self, offset: int, done: ResultCallback) -> Steps[None]:
        old, failure = (yield from self._close_retired()), None
        try:
            yield from self._salvage(offset)
        except OSError as error:
            offset, failure = self.writer.end, str(error)
        yield from self._load_up_to(offset, old)
        self._end_load()
        done(failure)

    def _salvage(self, start: int) -> Steps[None]:
        disk, manifest, end = self.directory.disk, self.directory.manifest, self.writer.end
        if start < end:
            name = salvage.next_name(disk, manifest, start)
            floor = self.directory.reserve.snapshot_floor()
            yield partial(salvage.save, disk, manifest, start, end, name, floor)
            logger.warning(
                "Giving up the log from offset %d to %d, which the primary may never have had; "
                "it is saved as %s",
                *(start, end, disk.describe(name)),
            )

    def _load_up_to(self, stop: int, old: Log | None) -> Steps[None]:
        with self._stopping_on_failure():
            scan = LogScan(self.directory.disk, self.directory.manifest)
            yield from self._recovery.load(scan, stop)
            if old is not None:
                scan.synced = min(old.durable, stop)
            yield from self._resume(scan)

    def _install(
        self, snapshot: IncomingSnapshot, done: ResultCallback, common: int
    ) -> Steps[None]:
        disk, failure = self.directory.disk, None
        old = yield from self._close_retired()
        try:
            manifest = yield from self._load_incoming(snapshot, common)
        except (Damage, OSError) as error:
            failure = error.explain(disk) if isinstance(error, Damage) else str(error)
            snapshot.discard()
            yield from self._load_up_to(self.writer.end, old)
        else:
            # If this fails, it is not known which manifest counts.
            with self._stopping_on_failure():
                yield from self.directory.publish(manifest)
                yield from self._resume(_empty_scan(disk, manifest))
        self._end_load()
        done(failure)

    def _load_incoming(self, snapshot: IncomingSnapshot, common: int) -> Steps[Manifest]:
        disk = self.directory.disk
        # The worker keeps its order, so after this the file is whole.
        yield disk.sync_names
        if snapshot.error is not None:
            raise snapshot.error
        name = layout.INCOMING if snapshot.size else None
        yield from self._recovery.load_snapshot(name, snapshot.size)
        yield from self._salvage(common)
        manifest = yield from self.directory.begin_generation(snapshot.offset, snapshot.term)
        if name is not None:
            yield partial(disk.rename, name, manifest.snapshot)
            yield disk.sync_names
        return replace(manifest, snapshot_size=snapshot.size)

    def _start_logging(self) -> Steps[None]:
        try:
            manifest = yield from self.directory.begin_generation(self.writer.end + 1, 0)
            log = self.writer.open_log(_empty_scan(self.directory.disk, manifest))
        except (Damage, OSError) as error:
            self._compactor.ended(error)
            return
        self.writer.attach(log)
        self._compactor.loaded(log)
        yield from self._compactor.compact(log)

    def _stop_logging(self) -> Steps[None]:
        self._retire()
        if self._retired is not None:
            self._retired.sync()
        self.writer.stop_logging()
        yield from self._close_retired()

    def _close(self, done: Done) -> Steps[None]:
        self.engine.outbox.flush()
        log = self.writer.log
        if log is not None:
            log.sync()
            while log.is_syncing:
                yield Until.WOKEN
            log.seal()
            with contextlib.suppress(OSError):
                yield log.sync_seal
        done(log.error if log else None)

    @contextlib.contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        disk = self.directory.disk
        try:
            yield
        except UnknownVersion as damage:
            raise StartError(damage.explain(disk)) from None
        except Damage as damage:
            advice = f"`slotwise check {disk.describe('')}` explains"
            raise StartError(f"{damage.explain(disk)}; {advice}") from None
        except OSError as error:
            raise StartError(f"cannot use {disk.describe('')}: {error.strerror}") from None


def _empty_scan(disk: Disk, manifest: Manifest) -> LogScan:
    scan = LogScan(disk, manifest)
    next(scan.frames(), None)
    return scan
