"""Divides a process's memory limit among the settings that the operator has left unset.

Past the limit the kernel kills the process without a word. So the data and the buffers get shares
that leave room for what is not counted: snapshots, full copies, and memory that is freed but kept.
The last has no bound, so a derived `maxmemory` also falls while the process grows near its limit.
"""

import logging
from contextlib import suppress
from typing import Final

from slotwise.node.clients.limits import MAXMEMORY_CLIENTS
from slotwise.node.config.general import BULK_LIMIT, MEMORY_LIMIT, QUERY_BUFFER_LIMIT
from slotwise.node.config.settings import Config, Setting
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.eviction import used_memory
from slotwise.node.engine.memory_limit import MAXMEMORY, anonymous_bytes, human_size
from slotwise.node.scripting.settings import MEMORY_LIMIT as LUA_MEMORY_LIMIT
from slotwise.node.system import cgroup, heap

log: Final = logging.getLogger(__name__)

# What an idle process takes, with a node's companion.
RESERVED: Final = 64 * 2**20
_LEAST_ROOM: Final = 32 * 2**20

# Each setting's share of the room beyond `RESERVED`. When small values give way to large ones, the
# data can take twice its count. A request is in memory several times while it is logged and sent.
Shares = dict[Setting[int], float]
NODE_SHARES: Final[Shares] = {
    MAXMEMORY: 0.4,
    MAXMEMORY_CLIENTS: 1 / 8,
    QUERY_BUFFER_LIMIT: 1 / 8,
    BULK_LIMIT: 1 / 16,
    LUA_MEMORY_LIMIT: 1 / 8,
}
PROXY_SHARES: Final[Shares] = {
    MAXMEMORY_CLIENTS: 1 / 4,
    QUERY_BUFFER_LIMIT: 1 / 4,
    BULK_LIMIT: 1 / 8,
}

# Of the room, the most that a stated `maxmemory` may take without a warning.
_MOST_FOR_DATA: Final = 0.75
_OVERSHOOT: Final = 1.1
# Of the limit.
_NEARLY_FULL: Final = 0.75
_RELIEVED: Final = 0.65
_STEP: Final = 0.01
_WATCH_SECONDS: Final = 0.05
_NEARLY_FULL_WARNING: Final = (
    "This process has taken %s of its memory limit of %s. If it dies without another word, its "
    "data does not fit: raise the limit"
)


class MemoryBudget:
    """Make it once the engine is built, and before its first turn. It is idle without a limit."""

    def __init__(self, engine: Engine, shares: Shares) -> None:
        self._engine = engine
        self._limit = engine.config[MEMORY_LIMIT] or cgroup.memory_limit()
        self._room = max(self._limit - RESERVED, _LEAST_ROOM)
        self._maxmemory = int(self._room * NODE_SHARES[MAXMEMORY])
        # The most that the process has taken since it was last relieved, if that is nearly all.
        self._mark = int(self._limit * _NEARLY_FULL)
        if self._limit:
            self._derive(engine.config, shares)
            if MAXMEMORY in shares:
                engine.config.watch(MAXMEMORY, self._check_maxmemory)
            self._watch()

    def check_loaded_data(self) -> None:
        used, maxmemory = int(used_memory(self._engine.space)), self._engine.config[MAXMEMORY]
        # A node that was full is over by its last write.
        if self._limit and used > maxmemory * _OVERSHOOT > 0:
            log.warning(
                "The data takes %s, and maxmemory is %s under the memory limit of %s. "
                "Delete keys, or raise the limit",
                *map(human_size, (used, maxmemory, self._limit)),
            )

    def _derive(self, config: Config, shares: Shares) -> None:
        derived = []
        for setting, fraction in shares.items():
            share = int(self._room * fraction)
            if not config.is_given(setting) and not 0 < config[setting] < share:
                config[setting] = share
                derived.append(f"{setting.name} {human_size(share)}")
        outcome = f", which gives {', '.join(derived)}" if derived else ""
        log.info("The memory limit is %s%s", human_size(self._limit), outcome)
        if self._limit < RESERVED + _LEAST_ROOM:
            least = human_size(RESERVED + _LEAST_ROOM)
            log.warning("That is too little: this process needs at least %s", least)

    def _check_maxmemory(self, maxmemory: int) -> None:
        if not 0 < maxmemory <= self._room * _MOST_FOR_DATA:
            log.warning(
                "maxmemory %s does not fit the memory limit of %s, so the kernel may kill this "
                "node. Leave maxmemory unset, which gives %s, or raise the limit",
                human_size(maxmemory) if maxmemory else "0",
                human_size(self._limit),
                human_size(self._maxmemory),
            )

    def _watch(self) -> None:
        self._engine.scheduler.after(_WATCH_SECONDS, self._watch)
        with suppress(OSError):  # It may be out of descriptors.
            if anonymous_bytes() > self._mark + self._limit * _STEP:
                heap.trim()
            taken, nearly_full = anonymous_bytes(), int(self._limit * _NEARLY_FULL)
            if taken > self._mark + self._limit * _STEP:
                if self._mark == nearly_full:
                    log.warning(_NEARLY_FULL_WARNING, human_size(taken), human_size(self._limit))
                used = int(used_memory(self._engine.space))
                self._adjust_maxmemory(max(used - (taken - self._mark), self._maxmemory // 8))
                self._mark = taken
            elif taken < self._limit * _RELIEVED and self._mark > nearly_full:
                self._adjust_maxmemory(self._maxmemory)
                self._mark = nearly_full

    def _adjust_maxmemory(self, size: int) -> None:
        """Never one that the operator has chosen."""
        config, size = self._engine.config, min(size, self._maxmemory)
        if config.is_derived(MAXMEMORY) and size != config[MAXMEMORY]:
            config[MAXMEMORY] = size
            log.warning("maxmemory is now %s, by the memory that is in use", human_size(size))
