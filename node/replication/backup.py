"""Saves a joining replica's own keys to a file, before a full sync replaces them."""

import logging
from math import inf
from typing import Final

from slotwise.cluster.map import Shard
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.messages import is_of_shard
from slotwise.node.storage.snapshot_file import SnapshotFile

log: Final = logging.getLogger(__name__)


class Backup:
    def __init__(self, context: ShardContext, shard: Shard) -> None:
        self._context = context
        self._shard = shard
        self._is_done = False
        self._name = f"before-shard-{shard.id[:8]}.rdb"
        self._file: SnapshotFile | None = None

    def is_done(self) -> bool:
        """Starts it, if it is needed and is not running. The log must be open."""
        if not self._is_done and self._file is None:
            self._is_done = not self._is_needed()
            if not self._is_done:
                self._start()
        return self._is_done

    def cancel(self) -> None:
        if self._file is not None:
            self._file.cancel()

    def _is_needed(self) -> bool:
        context, open_log = self._context, self._context.writer.log
        return (
            open_log is not None
            and not is_of_shard(open_log.term, self._shard)
            and any(db.table.count for db in context.engine.space.databases)
            and self._name not in context.storage.directory.disk.names()
        )

    def _start(self) -> None:
        context = self._context
        engine, directory = context.engine, context.storage.directory
        log.warning("This node has keys that its shard lacks; saving them as %s", self._name)
        # No primary will ever confirm this log.
        context.gate.advance(context.writer.end, inf)
        self._file = SnapshotFile(
            engine, Snapshot(engine), directory.disk, directory.io_worker, self._name, self._ended
        )

    def _ended(self, error: OSError | None) -> None:
        self._file = None
        if error is not None:
            log.error("Cannot save %s, so this node follows no primary yet: %s", self._name, error)
        else:
            self._context.gate.progressed()
