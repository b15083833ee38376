"""The role of a node that has neither seeds nor a cluster yet."""

import contextlib
from math import inf

from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.gate import Role
from slotwise.node.wire.errors import CommandError


class UnclusteredRole(Role):
    """It serves no key, but keeps its own log, since tools load functions before it joins."""

    def __init__(self, context: ShardContext) -> None:
        self._context = context
        self._router = context.topology.router
        self.review()

    def review(self) -> None:
        context = self._context
        if context.storage.is_loading:
            return
        if not self._router.is_unclustered:
            # A full disk is reported by the writer, and `review` follows its recovery.
            with contextlib.suppress(CommandError):
                context.writer.lead(0)
                self._router.is_unclustered = True
        context.gate.advance(context.writer.settled, inf)

    def end(self) -> None:
        self._router.is_unclustered = False
        self._context.engine.outbox.flush()
        self._context.writer.follow()
