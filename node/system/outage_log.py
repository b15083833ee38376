"""Logs why something that is retried keeps failing: each reason once, and then the recovery."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

log: Final = logging.getLogger(__name__)

# Processes that start together miss each other for about this long.
GRACE_SECONDS: Final = 2.0
_MOST_SUBJECTS: Final = 1024
_MOST_REASONS: Final = 8
# A subject that was not tried for this long may have been well meanwhile.
_MEMORY_SECONDS: Final = 60.0


@dataclass
class _Outage:
    began: float
    latest: float
    logged: set[str] = field(default_factory=set)


class OutageLog:
    def __init__(self, now: Callable[[], float], action: str) -> None:
        """`action` stands between "Cannot" and a subject, such as an address."""
        self._now = now
        self._action = action
        self._outages: dict[str, _Outage] = {}

    def failed(self, subject: str, reason: str) -> None:
        now, outage = self._now(), self._outages.get(subject)
        if outage is None or now > outage.latest + _MEMORY_SECONDS:
            outage = self._outages[subject] = _Outage(now, now)
        outage.latest = now
        is_news = reason not in outage.logged and len(outage.logged) < _MOST_REASONS
        if is_news and now >= outage.began + GRACE_SECONDS:
            outage.logged.add(reason)
            log.warning("Cannot %s %s: %s", self._action, subject, reason)
        if len(self._outages) > _MOST_SUBJECTS:
            del self._outages[next(iter(self._outages))]

    def succeeded(self, subject: str) -> None:
        outage = self._outages.pop(subject, None)
        if outage is not None and outage.logged:
            log.info("Can %s %s now", self._action, subject)
