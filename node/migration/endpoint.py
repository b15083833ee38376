"""The base class of a round's source and target: the link, the timeout and the slot pause."""

import logging
from typing import Final

from slotwise.cluster.moves import Abandon, Round
from slotwise.node.clustering.channel import PeerLink
from slotwise.node.migration.fence import SlotPause
from slotwise.node.migration.messages import Message
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.replication.context import ShardContext
from slotwise.node.store.effects import Effect
from slotwise.node.txn.service import Transactions

log: Final = logging.getLogger(__name__)

_SILENT_TIMEOUTS: Final = 4


class RoundEndpoint:
    """One primary's part in one round. It lasts until the map has closed the round."""

    def __init__(
        self, context: ShardContext, transactions: Transactions, records: RoundLog, round: Round
    ) -> None:
        self.round = round
        self.is_working = True
        self._context = context
        self._engine = context.engine
        self._records = records
        self._pause = SlotPause(context.engine, transactions, self.review_soon)
        # Whether the slots may flip at any moment. Then only the map ends the pause.
        self._may_flip = False
        self._link: PeerLink[Message] | None = None
        context.gate.tap = self.note
        # Even with `durability async`, a crash must not lose more than the latest writes.
        context.storage.force_sync(True)
        self._restart_timeout()

    def note(self, effects: list[Effect]) -> None:
        """Called with each batch that is being logged."""
        raise NotImplementedError

    def receive(self, message: Message) -> None:
        raise NotImplementedError

    def review(self) -> None:
        """Check for progress: an acknowledgement, a commit, or the last lock's release."""
        raise NotImplementedError

    def review_soon(self) -> None:
        if self.is_working:
            self._context.scheduler.after(0.0, self.review)

    def abandon(self, why: str) -> None:
        if not self.is_working:
            return
        source, target = self.round.source[:8], self.round.target[:8]
        log.warning(
            "The move from shard %s to shard %s will be tried again: %s", source, target, why
        )
        self._stop()
        if not self._may_flip:
            self._pause.cover(())
        self._context.control.propose(Abandon(self.round), lambda _: None)

    def renew_pause(self) -> None:
        """Call on leading again, as slot holds are dropped when the node stops leading."""
        self._pause.cover(self._pause.slots)

    def close(self) -> None:
        self._stop()
        self._pause.close()

    def _attach(self, link: PeerLink[Message]) -> None:
        self._link = link
        link.on_message = self._on_message
        link.on_closed = self._lose_link

    def _lose_link(self) -> None:
        if self._may_flip:
            # The other side hangs up when it learns of the flip, which it may do first.
            self._context.scheduler.after(self._context.timeout / 4, self._time_out)
        else:
            self.abandon("the link broke")

    def _on_message(self, message: Message) -> None:
        self._restart_timeout()
        self.receive(message)

    def _restart_timeout(self) -> None:
        self._context.scheduler.after(_SILENT_TIMEOUTS * self._context.timeout, self._time_out)

    def _time_out(self) -> None:
        link = self._link
        if link is not None and link.is_open and self._context.control.is_busy(link.node):
            self._restart_timeout()
        else:
            self.abandon("the other primary is silent")

    def _logged_end(self) -> int:
        self._engine.outbox.flush()
        return self._context.writer.end

    def _is_committed(self, offset: int) -> bool:
        return self._context.writer.error is None and self._context.gate.commit >= offset

    def _stop(self) -> None:
        context = self._context
        self.is_working = False
        context.gate.tap = None
        context.storage.force_sync(False)
        context.scheduler.cancel(self.review)
        context.scheduler.cancel(self._time_out)
        if self._link is not None:
            self._link.close()
