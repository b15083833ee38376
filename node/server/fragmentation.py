"""Keeps a node's resident size near `maxmemory` when what it frees does not fit what it adds.

Records are compacted, but an allocator cannot move an object, and a few that stay keep a whole
page of freed ones in memory. So whenever the process grows past its ceiling, free pages go back to
the system. If that is not enough, keys are evicted early, by the policy, until it shrinks again.
No write is refused for this.
"""

from contextlib import suppress
from typing import Final

from slotwise.node.engine.eviction import used_memory
from slotwise.node.engine.memory_limit import MAXMEMORY, MemoryLimit, anonymous_bytes, client_bytes
from slotwise.node.system import heap

# Of `maxmemory`.
_CEILING: Final = 1.25
_STEP: Final = 0.02
_LOWEST_TARGET: Final = 0.4
# Below this, what a node takes beside its data says nothing of fragmentation.
_LEAST_SLACK: Final = 32 * 2**20
_WATCH_SECONDS: Final = 0.05
# While the process does not grow, this often it is trimmed, or gets a step of its data back.
_CALM_SECONDS: Final = 1.0
# Trimming a large heap is slow, so the calm after it lasts at least this many times as long.
_CALM_PER_TRIM: Final = 50


class FragmentationLimit:
    """Make it before any data is loaded. It is idle without `maxmemory`."""

    def __init__(self, memory: MemoryLimit) -> None:
        self._memory = memory
        self._engine = memory.engine
        self._empty = anonymous_bytes()
        self._limit = self._target = self._ceiling = 0
        # The size of the process at the last adjustment, or the ceiling if that is more.
        self._mark = 0
        self._calm_until = 0.0
        self._engine.config.watch(MAXMEMORY, self._set_limit)
        self._watch()

    def _set_limit(self, limit: int) -> None:
        self._limit = self._target = limit
        # What it took under an earlier limit is no reason to evict more than the new one asks.
        with suppress(OSError):
            self._ceiling = self._mark = anonymous_bytes() + _LEAST_SLACK

    def _watch(self) -> None:
        self._engine.scheduler.after(_WATCH_SECONDS, self._watch)
        if self._limit:
            with suppress(OSError):  # It may be out of descriptors.
                self._adjust()

    def _adjust(self) -> None:
        clock, step = self._engine.clock, int(self._limit * _STEP)
        taken, used = anonymous_bytes(), int(used_memory(self._engine.space))
        data = max(self._limit, used)
        usual = self._empty + max(int(data * _CEILING), data + _LEAST_SLACK)
        self._ceiling = max(usual, min(self._ceiling, taken + _LEAST_SLACK))
        self._mark = max(self._ceiling, min(self._mark, taken))
        has_grown, started = taken > self._mark + step, clock.steady()
        if not has_grown and (self._target == self._limit or started < self._calm_until):
            return
        if taken > self._ceiling:
            heap.trim()
        self._mark, now = anonymous_bytes(), clock.steady()
        self._calm_until = now + max(_CALM_SECONDS, _CALM_PER_TRIM * (now - started))
        excess = self._mark - client_bytes(self._engine) - self._ceiling
        if excess <= 0:
            self._target = min(self._target + max(-excess, step), self._limit)
        elif has_grown:
            self._target = max(min(self._target, used - excess), int(self._limit * _LOWEST_TARGET))
        self._memory.evict_to(self._target)
