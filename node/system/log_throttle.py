"""Logs a repeated warning at most once a minute, as for a refused peer that keeps reconnecting."""

import logging
import time

log = logging.getLogger(__name__)

_MOST_LINES = 100
_MEMORY_SECONDS = 60.0


class ThrottledLog:
    def __init__(self) -> None:
        self._lines: set[str] = set()
        self._forget_at = 0.0

    def log(self, line: str) -> None:
        if time.monotonic() > self._forget_at:
            self._forget_at = time.monotonic() + _MEMORY_SECONDS
            self._lines.clear()
        if line not in self._lines and len(self._lines) < _MOST_LINES:
            self._lines.add(line)
            log.warning("%s", line)
