"""Rebuilds the data set in memory from files, while clients are told LOADING."""

import logging
from collections.abc import Iterator

from slotwise.node.commands.table import Command
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb.loader import Loader
from slotwise.node.storage.barrier import LOADING, Barrier, needs_known_users, needs_loaded_data
from slotwise.node.storage.frames import BadFrame
from slotwise.node.storage.redis_aof import AofReplay
from slotwise.node.storage.saver import Saver
from slotwise.node.storage.scan import LogScan, read_snapshot
from slotwise.node.system.disk import Disk, size_of
from slotwise.node.system.errors import OUT_OF_DESCRIPTORS
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.system.scheduler import Steps, Until
from slotwise.node.wire.errors import CommandError

log = logging.getLogger(__name__)

# Commands wait this long before they are refused, so that none notices a small load.
_DELAY_SECONDS = 0.25
_RETRY_SECONDS = 0.25
_REPLAY_STEP = 128 * 2**10


class Recovery:
    def __init__(self, engine: Engine, disk: Disk, saver: Saver) -> None:
        self._saver = saver
        self._engine = engine
        self._disk = disk
        self._barrier = Barrier(engine, self._must_wait)
        self._is_first_load = True
        # Loads that have begun and not ended. One may be asked for while another runs.
        self._depth = 0
        self._started_at = 0.0
        self._total = 0
        self._loaded = 0
        self._snapshot_keys = 0

    @property
    def is_loading(self) -> bool:
        return self._depth > 0

    def begin(self) -> None:
        """From now until `end`, what is in memory is not to be shown, saved or expired."""
        self._depth += 1
        if self._depth == 1:
            self._started_at = self._engine.clock.steady()
            self._engine.space.replaying = True
            self._saver.suspend()
            self._barrier.delay()

    def end(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            space = self._engine.space
            space.replaying = self._is_first_load = False
            self._saver.resume()
            self._barrier.lift()
            log.info("Loaded %d keys in %.2f s", self._key_count(), self._elapsed())

    def tick(self) -> None:
        if self.is_loading and self._elapsed() > _DELAY_SECONDS:
            self._barrier.refuse(LOADING)

    def report(self) -> dict[str, object]:
        fields: dict[str, object] = {"rdb_last_load_keys_loaded": self._snapshot_keys}
        if not self.is_loading:
            return fields | {"loading": 0}
        total = max(self._total, self._loaded, 1)
        return fields | {
            "loading": 1,
            "loading_start_time": int(self._engine.clock.wall() - self._elapsed()),
            "loading_total_bytes": total,
            "loading_loaded_bytes": self._loaded,
            "loading_loaded_perc": f"{100 * self._loaded / total:.2f}",
        }

    def load_snapshot(self, name: str | None, size: int) -> Steps[None]:
        """In place of all that is in memory. Raises Damage."""
        engine = self._engine
        self._total, self._loaded = size, 0
        engine.space.flush()
        for service in engine.services:
            service.clear_state()
        if name is not None:
            yield from self._run(read_snapshot(self._disk, name, Loader(engine)))
            self._snapshot_keys = self._key_count()

    def load_redis_log(self, names: list[str]) -> Steps[None]:
        """Into an empty data set. Raises Damage."""
        self._total = sum(size_of(self._disk, name) for name in names)
        replay = AofReplay(self._engine, self._disk)
        yield from self._run(replay.run(names))
        if replay.unfinished:
            place = self._disk.describe(names[-1])
            log.warning(
                "Left out an unfinished write, the last %d bytes of %s", replay.unfinished, place
            )

    def load(self, scan: LogScan, stop: int | None) -> Steps[None]:
        """The snapshot, and the log up to `stop` or its end. Raises Damage."""
        size = scan.manifest.snapshot_size
        name = scan.manifest.snapshot if size else None
        throttled_log = ThrottledLog()
        while True:
            try:
                yield from self.load_snapshot(name, size + scan.estimated_size())
                yield from self._run(self._replay(scan, stop))
                return
            except OSError as error:
                # A running node gets descriptors back as its clients leave.
                if self._is_first_load or error.errno not in OUT_OF_DESCRIPTORS:
                    raise
                throttled_log.log(f"Waiting to load the data again: {error.strerror}")
            scan.rewind()
            failed_at = self._elapsed()
            while self._elapsed() < failed_at + _RETRY_SECONDS:
                yield Until.WOKEN

    def _must_wait(self, command: Command) -> bool:
        return needs_loaded_data(command) or (self._is_first_load and needs_known_users(command))

    def _replay(self, scan: LogScan, stop: int | None) -> Iterator[int]:
        pause_at = scan.end + _REPLAY_STEP
        for frame in scan.frames(stop):
            try:
                self._engine.apply(frame.effects())
            except (BadFrame, CommandError, IndexError) as error:
                raise scan.unreplayable(error) from None
            if scan.end >= pause_at:
                pause_at = scan.end + _REPLAY_STEP
                yield scan.manifest.snapshot_size + scan.end - scan.manifest.offset

    def _run(self, progress: Iterator[int]) -> Steps[None]:
        """Old changes must not wake blocked clients or be announced again."""
        space = self._engine.space
        while True:
            listeners, space.listeners = space.listeners, []
            try:
                self._loaded = next(progress)
            except StopIteration:
                return
            finally:
                space.listeners = listeners
            yield Until.NEXT_TURN

    def _key_count(self) -> int:
        return sum(db.table.count for db in self._engine.space.databases)

    def _elapsed(self) -> float:
        return self._engine.clock.steady() - self._started_at
