"""Writes dump.rdb: for SAVE and BGSAVE, by the `save` rules, and at shutdown."""

import errno
import logging

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.config.kinds import Kind, YesNo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import STATE, Guard, InfoSections, Service, Wait
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.storage.snapshot_file import SnapshotFile, write_at_once
from slotwise.node.system.disk import Disk, Worker
from slotwise.node.wire.errors import CommandError

log = logging.getLogger(__name__)


_REDIS_RULES = "3600 1 300 100 60 10000"
_RETRY_SECONDS = 5
_COMMIT_TIMEOUT_SECONDS = 30


class _Rules(Kind[list[tuple[int, int]]]):
    def parse(self, text: str) -> list[tuple[int, int]]:
        words = text.split()
        if len(words) % 2 or not all(word.isdecimal() for word in words):
            raise ValueError("Invalid save parameters")
        rules = list(zip(map(int, words[::2]), map(int, words[1::2]), strict=True))
        if any(seconds == 0 for seconds, _ in rules):
            raise ValueError("Invalid save parameters")
        return rules

    def show(self, value: list[tuple[int, int]]) -> str:
        return " ".join(f"{seconds} {changes}" for seconds, changes in value)


class _FileName(Kind[str]):
    def parse(self, text: str) -> str:
        if text in ("", ".", "..") or "/" in text or "\0" in text:
            raise ValueError("dbfilename can't be a path, just a filename")
        return text


SAVE = Setting(
    "save",
    _Rules(),
    "",
    "Pairs of seconds and changes: write dump.rdb when both have been reached, and at shutdown. "
    f"With `appendonly no` the default is `{_REDIS_RULES}`.",
)
DBFILENAME = Setting(
    "dbfilename", _FileName(), "dump.rdb", "The file that SAVE writes.", mutable=False
)
STOP_WRITES = Setting(
    "stop-writes-on-bgsave-error",
    YesNo(),
    "yes",
    "Whether writes are refused while the `save` rules cannot be kept.",
)


class _FailedSaveGuard(Guard):
    def __init__(self, engine: Engine) -> None:
        self._config = engine.config

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if command.flags & table.WRITE and self._config[STOP_WRITES] and self._config[SAVE]:
            raise CommandError(
                "MISCONF Writes are refused because the last snapshot could not be saved and "
                "stop-writes-on-bgsave-error is on. The log has the reason."
            )

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client.caller is not None:
            self.check(client, command, args)


class SaveWait(Wait):
    def __init__(self, saver: "Saver") -> None:
        super().__init__(False)
        self._saver = saver

    def forget(self, client: Client) -> None:
        self._saver.waiter = None


class Saver(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.saved_at = engine.clock.wall()
        # The client of a running SAVE.
        self.waiter: Client | None = None
        self._storage: tuple[Disk, Worker] | None = None
        self._is_suspended = False
        self._is_scheduled = False
        self._file: SnapshotFile | None = None
        self._refusal = _FailedSaveGuard(engine)
        self._saved_changes = 0
        self._started_at = 0.0
        self._written_at = 0.0
        self._last_seconds = -1
        self._saves = 0
        self._failures = 0
        self._shutdown_choice: bool | None = None

    def attach(self, disk: Disk, worker: Worker, is_logged: bool) -> None:
        """Call once the data set is loaded, so that a partial one never overwrites dump.rdb."""
        self._storage = disk, worker
        self._saved_changes = self.engine.space.changes
        if not (is_logged or self.engine.config.is_given(SAVE)):
            self.engine.config.assign(SAVE.name, _REDIS_RULES)

    def suspend(self) -> None:
        """Save nothing until `resume`, as the data set is being replaced."""
        self._is_suspended = True
        self._cancel("the data set is being reloaded")

    def resume(self) -> None:
        self._is_suspended = False

    def schedule(self) -> None:
        self._require_idle()
        self._is_scheduled = True

    def start(self) -> None:
        engine = self.engine
        disk, worker = self._require_idle()
        self._is_scheduled = False
        self._started_at = engine.clock.steady()
        changes = engine.space.changes
        self._file = SnapshotFile(
            engine,
            Snapshot(engine),
            disk,
            worker,
            engine.config[DBFILENAME],
            lambda error: self._ended(changes, error),
        )

    def before_shutdown(self, save: bool | None = None) -> bool:
        """Save at once if told to, or else if there are rules. False if that failed. A later
        call keeps to the earlier choice, and saves only what has changed since."""
        is_repeat = save is None and self._shutdown_choice is not None
        if save is None:
            save = self._shutdown_choice if is_repeat else bool(self.engine.config[SAVE])
        self._cancel("the node is shutting down")
        changes = self.engine.space.changes
        is_needed = save and not (is_repeat and changes == self._saved_changes)
        if is_needed and self._storage is not None and not self._is_suspended:
            self._started_at = self.engine.clock.steady()
            try:
                write_at_once(self.engine, self._storage[0], self.engine.config[DBFILENAME])
            except OSError as error:
                self._ended(changes, error)
                return False
            self._ended(changes, None)
        self._shutdown_choice = save
        return True

    def tick(self) -> None:
        steady = self.engine.clock.steady()
        if self._file is None:
            if self._storage is not None and not self._is_suspended and self._is_due(steady):
                self.start()
        elif not self._file.awaits_commit:
            self._written_at = steady
        elif steady - max(self._started_at, self._written_at) > _COMMIT_TIMEOUT_SECONDS:
            self._cancel("the writes that it holds were not committed")

    def report(self, sections: InfoSections) -> None:
        file, engine = self._file, self.engine
        running = -1 if file is None else int(engine.clock.steady() - self._started_at)
        sections["persistence"] |= {
            "current_save_keys_processed": 0 if file is None else file.snapshot.keys,
            "current_save_keys_total": 0 if file is None else file.snapshot.expected_keys,
            "rdb_changes_since_last_save": engine.space.changes - self._saved_changes,
            "rdb_bgsave_in_progress": int(file is not None),
            "rdb_last_save_time": int(self.saved_at),
            "rdb_last_bgsave_status": "err" if self._failures else "ok",
            "rdb_last_bgsave_time_sec": self._last_seconds,
            "rdb_current_bgsave_time_sec": running,
            "rdb_saves": self._saves,
            "rdb_saves_consecutive_failures": self._failures,
        }

    def _require_idle(self) -> tuple[Disk, Worker]:
        if self._file is not None:
            raise CommandError("ERR Background save already in progress")
        if self._storage is None or self._is_suspended:
            raise CommandError("ERR there is no complete data set to save yet")
        return self._storage

    def _is_due(self, steady: float) -> bool:
        if self._is_scheduled:
            return True
        rules = self.engine.config[SAVE]
        if self._failures:
            return bool(rules) and steady - self._started_at > _RETRY_SECONDS
        elapsed = self.engine.clock.wall() - self.saved_at
        changed = self.engine.space.changes - self._saved_changes
        return any(elapsed > seconds and changed >= changes for seconds, changes in rules)

    def _cancel(self, reason: str) -> None:
        if self._file is not None:
            self._file.cancel()
            self._answer(OSError(errno.ECANCELED, reason))

    def _ended(self, changes: int, error: OSError | None) -> None:
        engine = self.engine
        self._last_seconds = int(engine.clock.steady() - self._started_at)
        if error is None:
            self.saved_at = engine.clock.wall()
            self._saved_changes = changes
            self._saves += 1
            self._failures = 0
            engine.dispatcher.remove_guard(self._refusal)
        else:
            self._failures += 1
            engine.dispatcher.add_guard(self._refusal, STATE)
        self._answer(error)

    def _answer(self, error: OSError | None) -> None:
        self._file = None
        name = self.engine.config[DBFILENAME]
        failure = error and f"{name} was not saved: {error.strerror}"
        log.log(logging.WARNING if failure else logging.INFO, "%s", failure or f"Saved {name}")
        if (client := self.waiter) is not None:
            if failure:
                self.engine.dispatcher.reply_error(client, f"ERR {failure}")
            else:
                client.reply.ok()
            self.engine.resume(client)
