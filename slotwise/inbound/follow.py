"""Keeps the target up to date with a running Redis.

| State | The target has | Next |
|---|---|---|
| copying | a checkpoint without positions | following, once every shard's snapshot is loaded |
| following | a checkpoint with positions | copying, after a gap; finishing, on SIGINT |
| finishing | the same | done, once all that the source had at the signal is applied |
| done | no checkpoint, and keys expire again | |

A run that is killed, or gets SIGTERM, leaves the target in its state, and the next starts there.
"""

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from slotwise.inbound.changes import Changes
from slotwise.inbound.files import Load, Options, Unsupported
from slotwise.inbound.link import Link, PsyncRefused
from slotwise.inbound.snapshots import attach, await_snapshots
from slotwise.inbound.source import CopyAgain, Flushed, Position, Source
from slotwise.inbound.target import Checkpoint, Target
from slotwise.node.config.general import HOLD_EXPIRY
from slotwise.node.rdb.format import RdbError
from slotwise.primaries import Primaries, TransferError, Unavailable
from slotwise.transfer import counted, how_to_go_on, say

_BATCH_BYTES = 128 * 1024
_IDLE_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_REPORT_SECONDS = 5.0
_IN_SYNC_SECONDS = 0.5
_BEHIND_SECONDS = 3.0
# How long finishing waits for a source that sends nothing.
_FINISH_SECONDS = 2.0
_FINISH_SECONDS_IF_ATTACHED = 8.0
# The links' threads need the interpreter after each read, which under TLS is 16 kB.
_SWITCH_SECONDS = 0.0002


class _Stopped(BaseException):
    pass


class Follower:
    def __init__(
        self, source: Source, primaries: Primaries, folder: Path, options: Options
    ) -> None:
        self._source = source
        self._primaries = primaries
        self._folder = folder
        self._options = options
        self._said = ""
        self._target = Target(primaries, lambda trouble: self._say(f"Waiting: {trouble}"))
        self._wake = threading.Event()
        self._is_following = False
        self._interrupted_at: float | None = None
        self._unsupported = Unsupported(options)

    def run(self, flush: bool, prepare: Callable[[], None]) -> None:
        """`prepare` is called once the source and the target have been found fit."""
        source, target = self._source, self._target
        found = target.checkpoint()
        if not flush and found is None and (count := target.key_count()):
            raise TransferError(f"the target has {counted(count, 'key')}; --flush deletes them")
        if not flush and found is not None and not self._is_same_source(found):
            raise TransferError(
                f"the target holds an unfinished import of {found.source}; --flush discards it"
            )
        if flush or found is None or not found.positions:
            source.shards()
        prepare()
        sys.setswitchinterval(_SWITCH_SECONDS)
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        try:
            target.take_over()
            self._run_to_end(flush)
        except _Stopped:
            raise TransferError(f"stopped before the end{self._what_is_left(flush)}") from None
        except PsyncRefused as error:
            raise TransferError(
                f"{error}. Without --follow it is copied by SCAN{self._what_is_left(flush)}"
            ) from None
        except (TransferError, RdbError, OSError) as error:
            raise TransferError(f"{error}{self._what_is_left(flush)}") from None

    def _what_is_left(self, flush: bool) -> str:
        if self._target.checkpoint() is None:
            return ""
        return (
            f". {how_to_go_on(flush)}. Until it finishes no key expires in the target, "
            f"unless you set {HOLD_EXPIRY.name} to no"
        )

    def _is_same_source(self, found: Checkpoint) -> bool:
        places = [place for position in found.positions for place in position.places]
        return self._source.name in [found.source, *(f"{host}:{port}" for host, port in places)]

    def _on_signal(self, number: int, _: object) -> None:
        if number != signal.SIGINT or not self._is_following or self._interrupted_at is not None:
            raise _Stopped
        self._interrupted_at = time.monotonic()

    def _run_to_end(self, flush: bool) -> None:
        found = self._target.checkpoint()
        positions = found.positions if found and not flush else []
        may_be_empty = flush
        while True:
            try:
                with ExitStack() as stack:
                    if positions:
                        links = self._resume(stack, positions)
                    else:
                        links, positions = self._copy(stack, flush, may_be_empty)
                        may_be_empty = False
                    self._is_following = True
                    self._follow(links, positions)
                break
            except (CopyAgain, Unavailable) as reason:
                self._is_following, positions = False, []
                if self._interrupted_at is not None:
                    raise TransferError(f"cannot finish, as {reason}") from None
                may_be_empty |= isinstance(reason, Flushed)
                self._say(f"Copying again: {reason}")
                time.sleep(_RETRY_SECONDS)
        self._target.commit([], None)
        self._target.hold_expiry(False)
        self._say("Finished. The target no longer follows the source")

    def _resume(self, stack: ExitStack, positions: list[Position]) -> list[Link]:
        self._source.resume(positions)
        self._target.confirm_hold()
        self._say("Resuming at offset " + ", ".join(f"{each.offset:,}" for each in positions))
        return attach(stack, self._source, positions, self._folder, self._wake, follows=True)

    def _copy(
        self, stack: ExitStack, flush: bool, may_be_empty: bool
    ) -> tuple[list[Link], list[Position]]:
        source, target = self._source, self._target
        links = attach(stack, source, source.shards(), self._folder, self._wake, follows=True)
        await_snapshots(links, self._wake)
        load = Load(
            [link.file for link in links], self._primaries, self._options, self._unsupported
        )
        if not (may_be_empty or load.keys) and target.key_count():
            raise TransferError(
                "the source has no keys any more, so the target keeps its own; --flush deletes them"
            )
        must_flush = flush or target.checkpoint() is not None
        target.commit([[b"FLUSHALL"]] * must_flush, Checkpoint(source.name, []))
        if must_flush:
            target.run([b"FUNCTION", b"FLUSH"])
        target.hold_expiry(True)
        load.run(is_followed=True)
        target.confirm_hold()
        positions = []
        for link, aux in zip(links, load.aux, strict=True):
            link.file.unlink()
            # A replica passes its primary's changes on, with no SELECT to start them.
            positions.append(
                link.position(link.applied, max(0, int(aux.get(b"repl-stream-db", 0))))
            )
        target.commit([], Checkpoint(source.name, positions))
        return links, positions

    def _follow(self, links: list[Link], positions: list[Position]) -> None:
        known, is_cluster = self._target.commands, self._source.is_cluster
        shards = {
            link: Changes(position.offset, position.database, known, is_cluster)
            for link, position in zip(links, positions, strict=True)
        }
        began_at = reported_at = busy_at = time.monotonic()
        is_in_sync = False
        while True:
            self._wake.clear()
            if is_busy := self._apply(shards, positions):
                busy_at = time.monotonic()
            now, matched_at = time.monotonic(), min(link.matched_at() for link in links)
            lag = now - max(matched_at, began_at)
            trouble = next((link.trouble for link in links if link.trouble), "")
            if self._interrupted_at is not None:
                if matched_at > self._interrupted_at:
                    return
                patience = _FINISH_SECONDS if trouble else _FINISH_SECONDS_IF_ATTACHED
                if now - max(busy_at, self._interrupted_at) > patience:
                    self._say("The source does not answer, and may have had later changes")
                    return
            if trouble or lag > _BEHIND_SECONDS:
                is_in_sync = False
            elif not is_in_sync and matched_at > began_at and lag < _IN_SYNC_SECONDS:
                is_in_sync, reported_at = True, now
                self._say("The target is in sync. Stop the source's writers, then press Ctrl-C")
            if trouble and now - began_at > _RETRY_SECONDS:
                self._say(f"Waiting: {trouble}")
            elif now - reported_at > _REPORT_SECONDS:
                waiting = sum(link.received.offset - link.applied for link in links)
                reported_at = now
                self._say(f"Lag: under {lag + 0.05:.1f} s, with {waiting:,} bytes to apply")
            if not is_busy:
                self._wake.wait(_IDLE_SECONDS)

    def _apply(self, shards: dict[Link, Changes], positions: list[Position]) -> bool:
        """One batch from all shards. False if none had anything."""
        commands: list[list[bytes]] = []
        is_busy = False
        for link, changes in shards.items():
            link.check()
            if data := link.spool.read(_BATCH_BYTES):
                is_busy, batch = True, changes.take(data)
                for database, args in batch.unsupported:
                    self._unsupported.command(database, args)
                for args in batch.library_commands:
                    self._target.run_library_command(args)
                commands += batch.commands
        reached = [link.position(each.offset, each.database) for link, each in shards.items()]
        if reached != positions:
            self._target.commit(commands, Checkpoint(self._source.name, reached))
            positions[:] = reached
            for link, changes in shards.items():
                link.applied = changes.offset
        return is_busy

    def _say(self, line: str) -> None:
        if line != self._said:
            self._said = line
            say(line)
