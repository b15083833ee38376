"""The commit gate, which tells the outbox when logged writes may be answered.

Replication subclasses it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mypy_extensions import i64, mypyc_attr

from slotwise.node.engine.interfaces import CommitGate
from slotwise.node.store.effects import Effect

if TYPE_CHECKING:
    from slotwise.node.storage.writer import Writer


@mypyc_attr(allow_interpreted_subclasses=True)
class LogGate(CommitGate):
    """The gate of a standalone node. Its tickets are log offsets."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def submit(self, effects: list[Effect]) -> i64:
        writer = self.writer
        writer.write(effects)
        if not writer.waits_for_disk:
            self.progressed()
        return writer.end

    def has_batch_in_flight(self) -> bool:
        log = self.writer.log
        return log is not None and log.is_syncing and self.writer.waits_for_disk

    def appended(self, header: bytes, payload: bytes) -> None:
        """This node has logged a frame of its own, which is not durable yet."""

    def progressed(self) -> None:
        """`writer.durable`, `writer.settled` or `writer.error` may have changed."""
        self.writer.engine.outbox.release(self.writer.settled)

    def loaded(self) -> None:
        """Memory has been rebuilt from the files, and `writer.log` is a new object."""

    def committed(self) -> int:
        """The log will never be cut before this offset, so a snapshot may replace that much."""
        return self.writer.end

    def oldest_needed(self) -> int:
        """The log is kept from this offset on, within bounds."""
        return self.writer.end

    def replicas_holding(self, offset: int, on_disk: bool) -> int:
        """How many have the log up to `offset`, for WAIT and WAITAOF."""
        return 0
