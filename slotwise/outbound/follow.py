"""Keeps one Redis up to date with the change stream.

| State | The target has | Next |
|---|---|---|
| copying | a checkpoint without a position | following, once the snapshot is loaded |
| following | a checkpoint with a position | copying, after a gap or a loss; finishing, on SIGINT |
| finishing | the same | releasing, once all that was answered before the signal is applied |
| releasing | a final checkpoint, and perhaps writes of its own | done, once no deadline is held |
| done | no checkpoint, and its true deadlines | |

After any trouble with the target, and at the start, the checkpoint decides the state.
"""

import signal
import time
from typing import Final

from slotwise.node.changes.for_redis import Commands, for_redis
from slotwise.node.changes.types import IN_SLOTS, Batch, Gap, Position, Start
from slotwise.outbound.copying import Copy
from slotwise.outbound.deadlines import NEVER, Deadlines
from slotwise.outbound.in_slots import in_slots
from slotwise.outbound.reader import ChangeReader, microseconds
from slotwise.outbound.target import CHECKPOINT_KEY, FLUSH, Checkpoint, Spoiled, Target
from slotwise.primaries import TransferError, Unavailable
from slotwise.transfer import counted, how_to_go_on, say

_SECOND: Final = 1_000_000
_RETRY_SECONDS: Final = 0.5
_SWEEP_MS: Final = 50
_REPORT_INTERVAL: Final = 5 * _SECOND
_IN_SYNC: Final = _SECOND // 2
_BEHIND: Final = 3 * _SECOND
# How long finishing waits for a shard that cannot be read.
_FINISH_PATIENCE: Final = 5 * _SECOND
_SILENT_SOURCE: Final = "The source does not answer, and may have had later changes"


class _Stopped(BaseException):
    pass


class _CopyAgain(Exception):
    pass


class RedisFollower:
    def __init__(self, reader: ChangeReader, target: Target, source: str | None) -> None:
        """`source` names the source's cluster. It is None if that does not answer."""
        self._reader = reader
        self._target = target
        self._source = source or ""
        self._run = 0
        self._position: Position | None = None
        self._deadlines = Deadlines(target.now, target.ask, target.census)
        self._saved: object = None
        self._has_checkpoint = self._may_flush = self._is_final = self._is_spoiled = False
        self._interrupted_at = 0
        self._said = ""

    def run(self, found: Checkpoint | None, flush: bool) -> None:
        """`found` is what the target's `connect` has returned."""
        target = self._target
        if not target.knows(b"PEXPIRETIME"):
            raise TransferError(f"--follow needs Redis 7 or later, or Valkey, at {target.name}")
        if found is not None and not flush:
            self._source = self._source or found.source
            if found.source != self._source:
                raise TransferError(
                    f"{target.name} holds an unfinished export of another source; "
                    "--flush discards it"
                )
        self._run, self._may_flush = max(target.now(), found.run + 1 if found else 0), flush
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        try:
            self._run_to_end(found)
        except _Stopped:
            raise TransferError(f"stopped before the end{self._what_is_left(flush)}") from None
        except (TransferError, OSError) as error:
            raise TransferError(f"{error}{self._what_is_left(flush)}") from None

    def _what_is_left(self, flush: bool) -> str:
        left = f". {how_to_go_on(flush)}. Until it finishes, some keys in the target do not expire"
        return left * self._has_checkpoint

    def _on_signal(self, number: int, _: object) -> None:
        if number != signal.SIGINT or self._position is None or self._interrupted_at:
            raise _Stopped
        self._interrupted_at = microseconds()

    def _run_to_end(self, found: Checkpoint | None) -> None:
        is_connected = True
        while True:
            try:
                found = found if is_connected else self._target.connect()
                self._run_from(found)
                return
            except Unavailable as error:
                is_connected = False
                self._say(f"Waiting: {error}")
                time.sleep(_RETRY_SECONDS)

    def _run_from(self, found: Checkpoint | None) -> None:
        try:
            self._start_from(found)
            if not self._is_final:
                self._copy_and_follow()
        except Spoiled:
            if self._position is not None:
                self._is_spoiled = True
                self._commit([])
            raise
        self._finish()

    def _start_from(self, found: Checkpoint | None) -> None:
        self._has_checkpoint, self._position = found is not None, None
        if found is not None and found.run > self._run:
            self._has_checkpoint = False
            raise TransferError("another export has taken over")
        if self._may_flush or self._is_final:
            return
        if found is None:
            # The checkpoint itself may have been evicted.
            self._target.require_none_evicted()
            self._target.require_no_keys()
        elif found.is_final:
            self._is_final = True
        elif found.position is not None:
            self._position = found.position
            self._is_spoiled |= found.is_spoiled
            self._target.require_none_evicted()
            self._deadlines.reset(found.earliest)
            # This also stops any earlier export, whose last batch may still be on its way.
            self._commit([])
            self._reader.resume(found.position)
            self._say("Resuming")

    def _copy_and_follow(self) -> None:
        needs_copy = self._position is None
        while not needs_copy or self._copy():
            try:
                return self._follow()
            except (Gap, _CopyAgain) as reason:
                self._say(f"Copying again: {reason}")
                needs_copy = True

    def _finish(self) -> None:
        self._target.commit([], Checkpoint(self._run, self._source, None, NEVER, is_final=True))
        self._is_final = True
        self._say("The target can take writes now")
        self._deadlines.release()
        self._target.commit([], None)
        self._say("Finished. The target no longer follows the source")

    def _copy(self) -> bool:
        """False if the user would rather finish with what the target has."""
        while True:
            with Copy(self._reader, self._target, follows=True) as copy:
                try:
                    start = copy.fetch()
                except Unavailable as error:
                    if self._interrupted_at and self._position is not None:
                        self._say(_SILENT_SOURCE)
                        return False
                    self._say(f"Waiting: {error}")
                    time.sleep(_RETRY_SECONDS)
                    continue
                self._make_room(start)
                copy.load_held(self._deadlines, self._sweep)
            self._position = start.position
            self._commit([])
            self._say(f"Exported {counted(copy.keys, 'key')}")
            return True

    def _make_room(self, start: Start) -> None:
        if not (self._may_flush or self._has_checkpoint):
            self._target.require_no_keys()
        elif not self._may_flush and start.position.cluster not in ("", self._source):
            raise TransferError("the address now leads to another cluster")
        elif not (self._may_flush or start.keys) and self._target.key_count() > 1:
            raise TransferError(
                "the source has no keys any more, so the target keeps its own; --flush deletes them"
            )
        self._position, self._is_spoiled = None, False
        self._deadlines.reset(NEVER)
        self._commit(FLUSH * (self._may_flush or self._has_checkpoint))
        self._may_flush = False

    def _follow(self) -> None:
        if self._is_spoiled:
            raise _CopyAgain("the target has refused a change or evicted keys")
        began_at = reported_at = readable_at = microseconds()
        is_in_sync = False
        while True:
            self._require_none_expired()
            self._sweep()
            batch = self._reader.read()
            self._apply(batch)
            now = microseconds()
            lag = now - (batch.current_at or began_at)
            readable_at = readable_at if batch.obstacle else now
            if 0 < self._interrupted_at <= batch.current_at:
                return
            if self._interrupted_at and now - readable_at > _FINISH_PATIENCE:
                self._say(_SILENT_SOURCE)
                return
            if lag > _BEHIND:
                is_in_sync = False
            elif not is_in_sync and batch.current_at and lag < _IN_SYNC:
                is_in_sync, reported_at = True, now
                self._say("The target is in sync. Stop the source's writers, then press Ctrl-C")
            if now - readable_at > _SECOND:
                is_in_sync = False
                self._say(f"Waiting: {batch.obstacle}")
            elif now - reported_at > _REPORT_INTERVAL:
                reported_at = now
                self._say(f"Lag: under {lag / _SECOND + 0.05:.1f} s")

    def _apply(self, batch: Batch) -> None:
        commands = self._commands_of(batch)
        self._require_none_expired()
        self._position = batch.position
        if commands or self._saved != (batch.position.shards, self._deadlines.earliest):
            self._commit(commands)
        else:
            self._target.verify()
        self._target.require_none_evicted()
        self._require_none_expired()

    def _commands_of(self, batch: Batch) -> Commands:
        commands: Commands = []
        deadlines, selected = self._deadlines, 0
        deadlines.begin_batch()
        for change in batch.changes:
            database = 0
            for effect in change.effects:
                if isinstance(effect, int):
                    database = effect
                    continue
                if database != selected:
                    self._target.require_database(selected := database)
                    commands.append([b"SELECT", b"%d" % database])
                for args in self._for_target(database, effect):
                    commands.append(deadlines.adjusted(database, args))
        return commands

    def _for_target(self, database: int, args: list[bytes]) -> Commands:
        if args[0] == IN_SLOTS:
            return self._in_slots(database, args)
        return self._target.fitted(for_redis(args))

    def _in_slots(self, database: int, args: list[bytes]) -> Commands:
        name = args[2].upper()
        databases = [] if name == b"FLUSHALL" else [database]
        if name == b"SWAPDB":
            databases = [int(args[3]), int(args[4])]
            self._deadlines.rescan(databases)
        return [in_slots(args[1], name == b"SWAPDB", databases, CHECKPOINT_KEY)]

    def _sweep(self) -> None:
        self._deadlines.sweep(_SWEEP_MS)

    def _require_none_expired(self) -> None:
        if not self._deadlines.is_intact():
            raise _CopyAgain("keys may have expired in the target before their changes arrived")

    def _commit(self, commands: Commands) -> None:
        position, earliest = self._position, self._deadlines.earliest
        saved = Checkpoint(self._run, self._source, position, earliest, is_spoiled=self._is_spoiled)
        self._target.commit(commands, saved)
        self._has_checkpoint, self._saved = True, position and (position.shards, earliest)

    def _say(self, line: str) -> None:
        if line != self._said:
            self._said = line
            say(line)
