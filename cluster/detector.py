"""Which peers seem dead. A wrong guess costs a needless failover, never a write.

| Verdict   | Evidence                                                                           |
|-----------|------------------------------------------------------------------------------------|
| answering | The peer spoke within the timeout.                                                 |
| busy      | Its companion process has just vouched for it, to this node or to one that says so. |
| absent    | It was silent for the timeout, or its connection was reset and a redial failed.    |
| suspected | It is absent, and for the timeout no vouch has reached this node itself.           |

A vouch does not excuse a reset and a refused redial, so a busy node that dies is suspected at once.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Final

# Heartbeats, check-ins with the companion, and its vouches all come at this rate.
BEATS_PER_TIMEOUT: Final = 5
# After this many in a row, a busy node is treated as a hung one.
MOST_VOUCHES: Final = 60 * BEATS_PER_TIMEOUT


@dataclass(slots=True)
class _Liveness:
    heard: float = -inf
    reset_at: float | None = None
    gone: bool = False


class Detector:
    """Silence counts only for watched peers, which are those expected to send heartbeats."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        # How long a peer counts as busy after a vouch. It covers one that comes late.
        self._busy_seconds = timeout / 2
        self._liveness: defaultdict[str, _Liveness] = defaultdict(_Liveness)
        self._watched_since: dict[str, float] = {}
        self._vouched_at: dict[str, float] = {}
        self._reported_at: dict[str, float] = {}

    def watch(self, nodes: Iterable[str], now: float) -> None:
        """Watch exactly these. For one that was already watched, its silence so far still
        counts."""
        self._watched_since = {node: self._watched_since.get(node, now) for node in nodes}

    def keep_only(self, nodes: Iterable[str]) -> None:
        kept = set(nodes)
        for records in (self._liveness, self._vouched_at, self._reported_at):
            for node in records.keys() - kept:
                del records[node]

    def heard(self, node: str, now: float) -> None:
        self._liveness[node] = _Liveness(heard=now)

    def vouched(self, node: str, now: float) -> None:
        self._vouched_at[node] = now

    def reported_busy(self, nodes: Iterable[str], now: float) -> None:
        """Another node has had vouches for these."""
        self._reported_at.update(dict.fromkeys(nodes, now))

    def reset(self, node: str, now: float) -> None:
        self._liveness[node].reset_at = now

    def redial_failed(self, node: str) -> None:
        liveness = self._liveness[node]
        # A peer that is vouched for well after the reset is only too busy to answer the dial.
        last_alive = self._vouched_at.get(node, -inf) - self._busy_seconds
        liveness.gone = liveness.reset_at is not None and last_alive < liveness.reset_at

    def discount(self, stall: float, now: float) -> None:
        """This node did not run for `stall` seconds, so it could not have heard anyone."""
        for node, since in self._watched_since.items():
            quiet_since = max(since, self._liveness[node].heard)
            self._watched_since[node] = min(now, quiet_since + stall)
        for node, vouched_at in self._vouched_at.items():
            self._vouched_at[node] = min(now, vouched_at + stall)

    def is_answering(self, node: str, now: float) -> bool:
        liveness = self._liveness[node]
        return liveness.reset_at is None and now < liveness.heard + self._timeout

    def heard_at(self, node: str) -> float:
        return self._liveness[node].heard

    def is_busy(self, node: str, now: float) -> bool:
        latest = max(self._vouched_at.get(node, -inf), self._reported_at.get(node, -inf))
        return now < latest + self._busy_seconds

    def vouched_for(self, now: float) -> tuple[str, ...]:
        """The peers that are busy by this node's own evidence. A report is never passed on."""
        since = now - self._busy_seconds
        return tuple(node for node, vouched_at in self._vouched_at.items() if vouched_at > since)

    def absence(self, node: str, now: float) -> str:
        """Why the peer is not answering, even if that is because it is busy; else empty."""
        if self._liveness[node].gone:
            return "its connection was reset and a redial failed"
        if now >= self._absent_at(node):
            return f"it was silent for {round(self._timeout * 1000)} ms"
        return ""

    def suspicion(self, node: str, now: float) -> str:
        """Why the peer seems dead; else ""."""
        is_excused = now < self._excused_until(node) and not self._liveness[node].gone
        return "" if is_excused else self.absence(node, now)

    def next_deadline(self, now: float) -> float:
        """When silence next changes a verdict."""
        times = [self._absent_at(node) for node in self._watched_since]
        times += map(self._excused_until, self._vouched_at)
        return min((time for time in times if time > now), default=inf)

    def _absent_at(self, node: str) -> float:
        return max(self._watched_since.get(node, inf), self._liveness[node].heard) + self._timeout

    def _excused_until(self, node: str) -> float:
        return self._vouched_at.get(node, -inf) + self._timeout
