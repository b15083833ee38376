"""What the change stream gives its sinks. All times are in Unix microseconds."""

from typing import Final

from msgspec import Struct, msgpack

from slotwise.cluster.map import Count, SlotRanges
from slotwise.node.store.effects import Effect

# `INSLOTS 0-99,200 FLUSHALL` stands for a FLUSHALL, FLUSHDB or SWAPDB that ran on one shard alone,
# and so concerns only the keys in those slots. Every other command is one that a node replays.
IN_SLOTS: Final = b"INSLOTS"


class Gap(Exception):
    """The changes after the last position are lost. The message is one line for the user."""


class Configuration(Struct, frozen=True):
    # By name, the rules for ACL SETUSER. Passwords appear only as hashes.
    users: dict[bytes, tuple[bytes, ...]]
    # What CONFIG SET has set for the whole cluster, oldest first.
    settings: dict[str, bytes]


class Change(Struct, array_like=True, gc=False):
    """Atomic. It may hold the writes of several clients. The state after each is consistent."""

    time: int
    effects: list[Effect]
    # The whole new value, if users or settings have changed.
    configuration: Configuration | None = None


class Cursor(Struct, frozen=True, array_like=True, gc=False):
    """A frame of a shard's log. The checksum tells it from any frame that has replaced it."""

    term: Count
    offset: Count
    end: Count
    checksum: Count


class PreparedPart(Struct, frozen=True, array_like=True):
    effects: list[Effect]
    # The other shards, if it is of a one-shot transaction.
    others: list[str]


class ShardPosition(Struct, frozen=True, omit_defaults=True):
    # The last frame that was taken. None for a new shard, until its first.
    cursor: Cursor | None = None
    slots: SlotRanges = ()
    # By transaction: the parts that are prepared and have not been delivered.
    prepared: dict[str, PreparedPart] = {}
    # The transactions that have been delivered, and that this shard's log has yet to apply.
    delivered: frozenset[str] = frozenset()


class Position(Struct, frozen=True):
    """A place between two changes. Sinks use only `time`: no later change has an earlier one."""

    time: int
    # Random. Nodes tell readers apart by it.
    stream: str
    # Empty for a standalone node, as is its shard's id.
    cluster: str
    # Of a map that has every shard here that has not left.
    epoch: int
    shards: dict[str, ShardPosition]
    # By name, a digest of each function library.
    libraries: dict[bytes, bytes]
    configuration_version: int = -1

    def encode(self) -> bytes:
        return msgpack.encode(self)

    @staticmethod
    def decode(data: bytes) -> "Position":
        """Raises ValueError."""
        return msgpack.decode(data, type=Position)


class Start(Struct, frozen=True):
    """What a snapshot shows."""

    position: Position
    keys: int
    configuration: Configuration | None


class Batch(Struct, frozen=True):
    # Empty for a heartbeat.
    changes: list[Change]
    position: Position
    # By the reader's clock: every write that was answered before then has been delivered.
    current_at: int
    # Why a shard cannot be read just now, if one cannot.
    obstacle: str
