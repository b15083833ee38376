"""Settings of the log."""

from slotwise.node.config.kinds import Choice, Integer, Memory, YesNo
from slotwise.node.config.settings import Config, Setting

DURABILITY = Setting(
    "durability",
    Choice("sync", "async"),
    "sync",
    "`sync` answers a write once it is on disk on every in-sync copy; `async` answers at once.",
)
APPENDFSYNC = Setting(
    "appendfsync",
    Choice("always", "everysec", "no"),
    "always",
    "When the log is synced. Unless given, `durability async` makes it `everysec`.",
)
APPENDONLY = Setting(
    "appendonly",
    YesNo(),
    "yes",
    "Whether writes are logged. In a cluster, whose copies need the log, `no` is `appendfsync no`.",
)
REWRITE_PERCENTAGE = Setting(
    "auto-aof-rewrite-percentage",
    Integer(0, 2**31 - 1),
    "100",
    "Compact once the log has this size, relative to its snapshot. 0 is never.",
)
REWRITE_MIN_SIZE = Setting(
    "auto-aof-rewrite-min-size", Memory(), "64mb", "A smaller snapshot and log are not compacted."
)
RESERVE_PERCENTAGE = Setting(
    "disk-reserve-percentage",
    Integer(0, 100),
    "100",
    "How much of the next snapshot's room is set aside on disk, so that deleting keys can free it.",
)


def let_durability_set_fsync(config: Config) -> None:
    """From now on. An `appendfsync` that was given stands until the next change."""
    given = config[APPENDFSYNC] if config.is_given(APPENDFSYNC) else None
    policies = {"sync": "always", "async": "everysec"}
    config.watch(DURABILITY, lambda mode: config.assign(APPENDFSYNC.name, policies[mode]))
    if given:
        config[APPENDFSYNC] = given
