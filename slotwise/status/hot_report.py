"""What `slotwise status --hot` adds to a report. Loads are parts of the whole, from 0 to 1."""

from msgspec import Struct


class ShardLoad(Struct):
    # As in `ShardStatus`. A standalone node is shard 1.
    shard: int
    load: float
    commands_per_second: int
    memory_bytes: int


class HotSlot(Struct):
    slot: int
    shard: int
    load: float
    memory_bytes: int
    hottest_key: str


class HotKeyStatus(Struct):
    key: str
    shard: int
    load: float


class LargeKeyStatus(Struct):
    key: str
    shard: int
    database: int
    type: str
    memory_bytes: int


class CrossShardPattern(Struct):
    keys: list[str]
    # The same with a hash tag. Empty if none suits.
    tagged: list[str]
    per_second: float


class HotSpots(Struct):
    seconds: float
    # The servers that could not be measured. The shares leave them out.
    problems: list[str]
    advice: list[str]
    shards: list[ShardLoad]
    slots: list[HotSlot]
    hot_keys: list[HotKeyStatus]
    large_keys: list[LargeKeyStatus]
    # None for a standalone node.
    cross_shard_per_second: float | None
    # Whether that includes what a proxy splits.
    has_proxy: bool
    cross_shard_patterns: list[CrossShardPattern]
