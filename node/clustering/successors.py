"""Holds a request for the map until each primary in it is known to be alive, or has a successor.

Cluster-aware clients ask for the map as soon as their connection breaks, and then not again for a
second or more. The kernel closes a dead process's sockets one by one, the newest first, so the
server that is asked may not have noticed yet. It therefore pings the primaries, in rounds that each
serve all the requests that came in before. In a round, a primary is:

    state     when                                            the round waits
    silent    it has not spoken since the ping                up to `LONGEST_SILENCE`
    lost      there is no connection to it                    up to `LONGEST_WAIT`
    overdue   it has stayed silent, or lost, for that long    no, nor do later rounds
    settled   it has spoken, or its shard has a new term      no

Invariants:
- No request is held for longer than `LONGEST_WAIT`, so a cluster without a majority still answers.
- Nobody waits for a shard that has no other copy to take over.
- One timer, and one ping to each primary, serve all who wait.
"""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple, Protocol

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.engine.client import Client
from slotwise.node.system.scheduler import Action, Scheduler

# Several times as long as a failover takes.
LONGEST_WAIT: Final = 0.5
# A primary that keeps its connections for this long is busy or frozen, not dead.
LONGEST_SILENCE: Final = 0.2
_REVIEW_SECONDS: Final = 0.002


class PrimaryLinks(Protocol):
    def ping_primaries(self) -> None: ...

    def primary_heard_at(self, shard: Shard) -> float | None:
        """When it last spoke. None while there is no connection to it."""


class _Doubt(NamedTuple):
    shard: str
    term: int
    is_lost: bool


class SuccessorWaits:
    def __init__(
        self,
        scheduler: Scheduler,
        current_map: Callable[[], ClusterMap | None],
        links: PrimaryLinks,
    ) -> None:
        self._scheduler = scheduler
        self._current_map = current_map
        self._links = links
        self._this_round: dict[Client, Action] = {}
        self._next_round: dict[Client, Action] = {}
        self._is_running = False
        # When the first request of this round came in, and the first of the next.
        self._asked_at = self._next_asked_at = 0.0
        self._pinged_at = 0.0
        # Each shard's term when its primary was pinged.
        self._terms: dict[str, int] = {}
        # With the time from which a word of the primary ends the doubt.
        self._overdue: dict[_Doubt, float] = {}

    def hold(self, client: Client, answer: Action) -> None:
        """Calls `answer` once the map can be shown."""
        if not self._next_round:
            self._next_asked_at = self._scheduler.now()
        self._next_round[client] = answer
        if not self._is_running:
            self._is_running = True
            # Not before the end of the turn, whose input may be a primary's last words.
            self._scheduler.after(0, self._begin_round)

    def forget(self, client: Client) -> None:
        self._this_round.pop(client, None)
        self._next_round.pop(client, None)

    def _begin_round(self) -> None:
        cluster = self._current_map()
        self._this_round, self._next_round = self._next_round, {}
        self._asked_at, self._pinged_at = self._next_asked_at, self._scheduler.now()
        self._terms = {shard.id: shard.term for shard in cluster.shards} if cluster else {}
        self._overdue = {
            doubt: since for doubt, since in self._overdue.items() if doubt in self._doubts(since)
        }
        self._links.ping_primaries()
        self._review()

    def _review(self) -> None:
        now, must_wait = self._scheduler.now(), False
        deadline, silence_ends = self._asked_at + LONGEST_WAIT, self._pinged_at + LONGEST_SILENCE
        for doubt in self._doubts(self._pinged_at):
            if doubt in self._overdue:
                continue
            if now < (deadline if doubt.is_lost else min(deadline, silence_ends)):
                must_wait = True
            else:
                self._overdue[doubt] = self._pinged_at
        if must_wait:
            self._scheduler.after(_REVIEW_SECONDS, self._review)
            return
        answers, self._this_round = self._this_round, {}
        for answer in answers.values():
            answer()
        self._is_running = bool(self._next_round)
        if self._is_running:
            self._scheduler.after(0, self._begin_round)

    def _doubts(self, since: float) -> Iterator[_Doubt]:
        if (cluster := self._current_map()) is None:
            return
        for shard in cluster.shards:
            heirs = (cluster.members[node] for node in shard.in_sync if node != shard.primary)
            if shard.term != self._terms.get(shard.id) or all(heir.failed for heir in heirs):
                continue
            heard_at = self._links.primary_heard_at(shard)
            if heard_at is None or heard_at <= since:
                yield _Doubt(shard.id, shard.term, heard_at is None)
