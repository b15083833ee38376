"""Gives the memory of a burst back to the system, which the C allocator would keep for good."""

from contextlib import suppress
from typing import Final

from slotwise.node.engine.memory_limit import anonymous_bytes
from slotwise.node.system import heap
from slotwise.node.system.scheduler import Scheduler

# Under steady load, what is given back is taken again, so this must not happen often.
_SECONDS: Final = 2.0
_SLACK: Final = 8 * 2**20


def trim_regularly(scheduler: Scheduler) -> None:
    """Call it while the process is idle."""
    idle = anonymous_bytes()

    def trim() -> None:
        scheduler.after(_SECONDS, trim)
        with suppress(OSError):  # It may be out of descriptors.
            if anonymous_bytes() > idle + _SLACK:
                heap.trim()

    scheduler.after(_SECONDS, trim)
