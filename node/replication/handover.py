"""A primary's planned switch to a replica, which loses no write and fails none."""

import logging
from collections.abc import Callable
from typing import Final

from slotwise.cluster.changes import HandOver
from slotwise.cluster.map import ClusterMap
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.primary import Primary

log: Final = logging.getLogger(__name__)

_DEADLINE_TIMEOUTS: Final = 3
_POLL_SECONDS: Final = 0.001


class Handover:
    """The caller holds new requests back. Once the replies in flight have left, this proposes the
    switch to the map. The switch is safe at any moment, so giving up needs no agreement."""

    def __init__(
        self,
        context: ShardContext,
        primary: Primary,
        successor: str,
        cause: str,
        is_quiet: Callable[[], bool],
        given_up: Callable[[], None],
    ) -> None:
        self._context = context
        self._primary = primary
        self._successor = successor
        self._cause = cause
        self._is_quiet = is_quiet
        self._given_up = given_up
        self._is_proposing = False
        self._deadline = context.scheduler.now() + _DEADLINE_TIMEOUTS * context.timeout
        context.scheduler.after(0.0, self._step)

    def cancel(self) -> None:
        self._context.scheduler.cancel(self._step)

    def _step(self) -> None:
        context, shard = self._context, self._primary.shard
        feed = self._primary.feeds.get(self._successor)
        is_successor_ready = (
            feed is not None and feed.is_streaming and self._successor in shard.in_sync
        )
        # The successor disconnects when it learns of the switch, which may be before this node
        # does.
        if context.scheduler.now() > self._deadline or not (
            is_successor_ready or self._is_proposing
        ):
            log.warning("Giving up the handover to %s", self._successor[:8])
            self._given_up()
            return
        if not self._is_proposing and self._is_drained():
            self._is_proposing = True
            context.control.propose(HandOver.of(shard, self._successor, self._cause), self._settled)
        context.scheduler.after(_POLL_SECONDS, self._step)

    def _is_drained(self) -> bool:
        context = self._context
        context.engine.outbox.flush()
        is_committed = context.gate.commit == context.writer.end
        return is_committed and not context.gate.held and self._is_quiet()

    def _settled(self, cluster: ClusterMap) -> None:
        self._is_proposing = False
