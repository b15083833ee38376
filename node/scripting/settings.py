"""Settings of scripts and functions."""

from slotwise.node.config.kinds import Integer, Memory
from slotwise.node.config.settings import Setting

BUSY_THRESHOLD = Setting(
    "busy-reply-threshold",
    Integer(),
    "5000",
    "After how many milliseconds of one script other clients get BUSY; 0 for never.",
    aliases=("lua-time-limit",),
)
MEMORY_LIMIT = Setting(
    "lua-memory-limit",
    Memory(4 * 2**20),
    "1gb",
    "How much memory Lua may hold for scripts, and as much again for functions.",
)
