"""Holds a request for the map while a dead primary's successor is about to be named.

Cluster-aware clients ask for the map as soon as their connection breaks, and then not again for a
second or more. A short wait gives them the new map instead of the old one.

    a shard's term   event                                            next
    answered         a client asks while its primary is lost, and     awaited
                     another in-sync copy is not
    awaited          the map moves on, or the primary is back         answered
    awaited          the wait has lasted `LONGEST_WAIT`               overdue: nobody waits for it
    overdue          the map moves on, or the primary is back         answered

Invariants:
- No request is held for longer than `LONGEST_WAIT`, so a cluster without a majority still answers.
- One timer serves all who wait.
"""

from collections.abc import Callable
from typing import Final

from slotwise.cluster.map import ClusterMap
from slotwise.node.engine.client import Client
from slotwise.node.system.scheduler import Action, Scheduler

# Several times as long as a failover takes.
LONGEST_WAIT: Final = 0.5
_REVIEW_SECONDS: Final = 0.004
_OVERDUE_REVIEW_SECONDS: Final = 0.1

_ShardTerm = tuple[str, int]


class SuccessorWaits:
    def __init__(
        self,
        scheduler: Scheduler,
        current_map: Callable[[], ClusterMap | None],
        is_lost: Callable[[str], bool],
    ) -> None:
        """`is_lost` says whether the connection to that node has just broken."""
        self._scheduler = scheduler
        self._current_map = current_map
        self._is_lost = is_lost
        self._answers: dict[Client, Action] = {}
        self._awaited: set[_ShardTerm] = set()
        self._overdue: set[_ShardTerm] = set()
        self._deadline = 0.0

    def hold(self, client: Client, answer: Action) -> None:
        """Calls `answer` once the map can be shown. That is at the end of this turn at the soonest,
        since news of a broken connection may have come in together with the request."""
        if not self._answers and not self._awaited:
            self._scheduler.after(0, self._review)
        self._answers[client] = answer

    def forget(self, client: Client) -> None:
        self._answers.pop(client, None)

    def _failing_over(self) -> set[_ShardTerm]:
        cluster = self._current_map()
        if cluster is None:
            return set()
        return {
            (shard.id, shard.term)
            for shard in cluster.shards
            if self._is_lost(shard.primary)
            and not all(cluster.members[n].failed or self._is_lost(n) for n in shard.in_sync)
        }

    def _review(self) -> None:
        now, failing_over = self._scheduler.now(), self._failing_over()
        if not self._awaited:
            self._deadline = now + LONGEST_WAIT
        elif now >= self._deadline:
            self._overdue |= self._awaited
        self._overdue &= failing_over
        may_wait = (self._answers or self._awaited) and now < self._deadline
        self._awaited = failing_over - self._overdue if may_wait else set()
        if self._awaited:
            self._scheduler.after(_REVIEW_SECONDS, self._review)
            return
        if self._overdue:
            self._scheduler.after(_OVERDUE_REVIEW_SECONDS, self._review)
        answers, self._answers = self._answers, {}
        for answer in answers.values():
            answer()
