"""Writes one chain from the change stream."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from slotwise.backup.writer import ChainWriter, NewChain
from slotwise.node.changes.types import Change, Position, Start
from slotwise.node.system.disk import Disk
from slotwise.outbound.reader import ChangeReader
from slotwise.primaries import Primaries, Unavailable

_RECORD_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.05


def write_snapshot(
    disk: Disk,
    reader: ChangeReader,
    report: Callable[[int, int], object],
    *,
    follows: bool,
    before_publishing: Callable[[Start], None] = lambda start: None,
) -> tuple[ChainWriter, int]:
    """Returns the new chain, and how many keys it starts with."""
    with closing(NewChain(disk)) as draft:
        start = reader.snapshot(draft.write, report, follow=follows)
        before_publishing(start)
        position = start.position.encode() if follows else b""
        chain = draft.publish(start.position.time, start.keys, start.configuration, position)
    return chain, start.keys


class _Stopped(Exception):
    pass


class Recorder(threading.Thread):
    """Each has a thread, so that one chain goes on while the next one's snapshot is taken. Other
    threads only read its fields."""

    def __init__(
        self, disk: Disk, address: str, chain: ChainWriter | None, previous: "Recorder | None"
    ) -> None:
        """Without a `chain` to resume it starts one, which counts once `previous` has got there."""
        super().__init__(daemon=True)
        self.chain = chain
        # Of its snapshot: the keys so far, and about how many there are.
        self.progress = 0, 0
        # By this machine's clock: every write that was answered before then is on disk.
        self.current_at = 0
        self.obstacle = ""
        # What ended it, if not `stop`.
        self.error: Exception | None = None
        self._disk = disk
        self._address = address
        self._previous = previous
        self._is_stopping = threading.Event()

    def stop(self) -> None:
        self._is_stopping.set()

    def run(self) -> None:
        try:
            with (
                closing(Primaries(self._address)) as primaries,
                closing(ChangeReader(primaries, with_configuration=True)) as reader,
            ):
                if self.chain is None:
                    self.chain = self._start_chain(reader)
                else:
                    reader.resume(Position.decode(self.chain.position))
                self._previous = None
                self._follow(reader, self.chain)
        except _Stopped:
            pass
        except Exception as error:
            self.error = error

    def _start_chain(self, reader: ChangeReader) -> ChainWriter:
        while True:
            try:
                chain, keys = write_snapshot(
                    self._disk, reader, self._report, follows=True, before_publishing=self._overlap
                )
            except Unavailable as error:
                self.obstacle = str(error)
                self._pause(_RETRY_SECONDS)
            else:
                self.progress, self.obstacle = (keys, keys), ""
                return chain

    def _report(self, keys: int, expected: int) -> None:
        self.progress, self.obstacle = (keys, expected), ""
        self._pause(0)

    def _overlap(self, start: Start) -> None:
        """A restart resumes only the last chain, so the one before must not end too early."""
        old = self._previous
        while old and old.is_alive() and old.chain and old.chain.end < start.position.time:
            self._pause(_POLL_SECONDS)

    def _pause(self, seconds: float) -> None:
        if self._is_stopping.wait(seconds):
            raise _Stopped

    def _follow(self, reader: ChangeReader, chain: ChainWriter) -> None:
        while not self._is_stopping.is_set():
            self._record(reader, chain)
        chain.finish_segment()

    def _record(self, reader: ChangeReader, chain: ChainWriter) -> None:
        changes: list[Change] = []
        batch, deadline = None, time.monotonic() + _RECORD_SECONDS
        try:
            # While a shard is down, a read may take seconds, and changes must not wait that long.
            while batch is None or (time.monotonic() < deadline and not batch.obstacle):
                batch = reader.read()
                changes += batch.changes
                self.obstacle = batch.obstacle
        finally:
            # What came before a gap is good.
            if batch is not None:
                if changes or batch.position.time > chain.end:
                    chain.append(changes, batch.position.time, batch.position.encode())
                self.current_at = batch.current_at
