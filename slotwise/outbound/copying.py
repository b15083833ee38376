"""Copies a snapshot into a Redis."""

import tempfile
from collections.abc import Callable
from functools import partial
from types import TracebackType

from slotwise.inbound.files import read_rdb
from slotwise.node.changes.for_redis import Commands, restoring
from slotwise.node.changes.types import Start
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.store.collection import Collection
from slotwise.node.store.hash import Hash
from slotwise.node.store.value import Stored
from slotwise.outbound.deadlines import Deadlines
from slotwise.outbound.reader import ChangeReader
from slotwise.outbound.target import CHECKPOINT_KEY, Target
from slotwise.transfer import progress_bar, read_snapshot

_BATCH_KEYS = 4096
_BATCH_BYTES = 2 * 2**20


class Copy(Sink):
    """The snapshot waits in a nameless file, so that a slow target costs the source no memory."""

    def __init__(self, reader: ChangeReader, target: Target, follows: bool) -> None:
        self.keys = 0
        # Members with deadlines that the target cannot keep.
        self.timed_members = 0
        self._reader = reader
        self._target = target
        self._follows = follows
        self._file = tempfile.TemporaryFile(prefix="slotwise-export-")  # noqa: SIM115
        self._batch: Commands = []
        self._size = 0
        self._database = -1
        self._deadlines: Deadlines | None = None
        self._between_batches: Callable[[], None] = lambda: None

    def __enter__(self) -> "Copy":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._file.close()

    def fetch(self) -> Start:
        # This may outlast the `timeout` after which the target drops an idle connection.
        self._target.disconnect()
        return read_snapshot(self._reader, self._file.write, self._follows)

    def load(self) -> None:
        parser, size = Parser(self), self._file.tell()
        self._file.seek(0)
        self._target.require_none_evicted()
        with progress_bar() as progress:
            task = progress.add_task("Loading", total=size)
            read_rdb(self._file, parser, partial(progress.advance, task))
        parser.finish()
        self._batch += [[b"FUNCTION", b"LOAD", b"REPLACE", args[-1]] for args in parser.state]
        self._send()

    def load_held(self, deadlines: Deadlines, between_batches: Callable[[], None]) -> None:
        """For changes to follow: what seems to have expired is loaded too."""
        self._deadlines, self._between_batches = deadlines, between_batches
        deadlines.begin_batch()
        self.load()

    def key(self, database: int, key: bytes, value: Stored, deadline: int) -> None:
        if key == CHECKPOINT_KEY or (self._deadlines is None and self._is_gone(value, deadline)):
            return
        if database != self._database:
            self._target.require_database(database)
            self._database = database
            self._batch.append([b"SELECT", b"%d" % database])
        if isinstance(value, bytes):
            commands = [[b"SET", key, value, b"PXAT", b"%d" % deadline][: 5 if deadline else 3]]
            self._size += len(value)
        else:
            commands = self._target.fitted(restoring(key, b"%d" % deadline, value, [b"ABSTTL"]))
            self._size += len(commands[0][3])
        for args in commands:
            self._batch.append(
                self._deadlines.adjusted(database, args) if self._deadlines else args
            )
        self.keys += 1
        if len(self._batch) >= _BATCH_KEYS or self._size >= _BATCH_BYTES:
            self._send()

    def _is_gone(self, value: Stored, deadline: int) -> bool:
        """Also removes the members that have expired."""
        if 0 < deadline <= self._target.now():
            return True
        if not isinstance(value, Collection) or value.deadlines is None:
            return False
        now = self._target.now()
        for name, when in list(value.deadlines.times.items()):
            if when <= now:
                value.remove(name)
            elif not (isinstance(value, Hash) and self._target.knows(b"HPEXPIREAT")):
                self.timed_members += 1
        return value.length() == 0

    def _send(self) -> None:
        batch, self._batch, self._size, self._database = self._batch, [], 0, -1
        if batch:
            self._target.ask(*batch)
        self._target.require_none_evicted()
        self._between_batches()
        if self._deadlines is not None:
            self._deadlines.begin_batch()
