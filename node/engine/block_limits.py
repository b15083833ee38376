"""The settings that limit the size of a stream's blocks (`stream-node-max-*`)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.config.kinds import Integer, Memory
from slotwise.node.config.settings import Setting
from slotwise.node.store.stream_entries import DEFAULT_BLOCK_BYTES, DEFAULT_BLOCK_ENTRIES

if TYPE_CHECKING:
    from slotwise.node.engine.engine import Engine


BLOCK_ENTRIES: Final = Setting(
    "stream-node-max-entries",
    Integer(),
    str(DEFAULT_BLOCK_ENTRIES),
    "How many entries a stream's block holds, or 0 for no limit. Trims with `~` take whole blocks.",
)
BLOCK_BYTES: Final = Setting(
    "stream-node-max-bytes",
    Memory(),
    str(DEFAULT_BLOCK_BYTES),
    "How large a stream's block grows, or 0 for the built-in limit of 64 kB.",
)


class BlockLimits:
    def __init__(self, engine: Engine) -> None:
        self.entries: i64 = 0
        self.size: i64 = 0
        engine.config.watch(BLOCK_ENTRIES, self._set_entries)
        engine.config.watch(BLOCK_BYTES, self._set_size)

    def _set_entries(self, entries: int) -> None:
        self.entries = entries

    def _set_size(self, size: int) -> None:
        self.size = size
