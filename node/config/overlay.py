"""Applies the cluster-wide settings on top of one process's configuration.

A value set by CONFIG SET wins unless the local configuration is newer. It is newer if it was edited
after the command, or if it was first seen after the command and differs from the configuration that
the command replaced.
"""

import logging
from math import inf
from typing import Any, Final

from slotwise.cluster.config import SettingEntry
from slotwise.node.config.edits import Edits
from slotwise.node.config.settings import SETTINGS, UNSUPPORTED, Config, ConfigError, Setting
from slotwise.node.wire.errors import encoded, text

log = logging.getLogger(__name__)

EDITS_FILE: Final = "configured-settings.json"


class Overlay:
    def __init__(self, config: Config, edits: Edits, now: int) -> None:
        """Before anything else has changed `config`. Raises ConfigError."""
        self._config = config
        self._edits = edits
        self._applied: dict[str, SettingEntry] = {}
        self.note_start(config, now)

    def note_start(self, start: Config, now: int) -> None:
        """`start` has what this run started with, or after a rewrite what the next one will.
        Raises ConfigError."""
        self._own = {
            each.name: each.kind.show(start[each])
            for each in (UNSUPPORTED | SETTINGS).values()
            if each.mutable and not each.secret and each.name in start.stated
        }
        self._edits.record(self._edits.compare(self._own, now))

    def entries(self, values: dict[Setting[Any], object]) -> dict[str, SettingEntry]:
        """For a command that sets these. Secrets stay out of the map."""
        return {
            each.name: SettingEntry(encoded(each.kind.show(value)), self._edits[each.name].digest)
            for each, value in values.items()
            if not each.secret
        }

    def apply(self, entries: dict[str, SettingEntry]) -> None:
        """Applies only the entries that changed, so later local changes to the others stay."""
        applied, self._applied = self._applied, entries
        changed = {name: entry for name, entry in entries.items() if applied.get(name) != entry}
        for name, entry in changed.items():
            if not self._is_overridden(name, entry):
                self._assign(name, text(entry.value))
        # One setting may change another, as `durability` does `appendfsync`.
        newest = max((entry.changed_at for entry in changed.values()), default=inf)
        for name, value in self._own.items():
            if self._edits[name].id and self._edits[name].when > newest:
                self._assign(name, value)

    def _is_overridden(self, name: str, entry: SettingEntry) -> bool:
        edit = self._edits[name]
        differs = edit.digest not in ("", entry.configured)
        return edit.when > entry.changed_at and (bool(edit.id) or differs)

    def _assign(self, name: str, value: str) -> None:
        try:
            self._config.choose(*self._config.parse(name, value))
        except ConfigError as error:
            log.warning("Cannot use one of the cluster's settings: %s", error)
