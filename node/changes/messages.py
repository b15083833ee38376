"""The values that the SNAPSHOT subcommands take and give, each as one msgpack string."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from slotwise.cluster.map import Address, ClusterMap, Count, SlotRanges
from slotwise.cluster.moves import is_vacant
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.changes.types import Configuration, Cursor

EVERY_SLOT: Final[SlotRanges] = ((0, SLOT_COUNT - 1),)
NO_LOG: Final = "NOLOG Changes can be followed only with 'appendonly yes'"

Name = Annotated[str, Meta(max_length=64)]


class ShardView(Struct, frozen=True, array_like=True):
    # None for a standalone node, which is wherever it was asked.
    primary: Address | None
    has_slots: bool
    # Whether it has no slots and is receiving none.
    is_vacant: bool


class Layout(Struct, frozen=True, array_like=True):
    """What a reader needs of the map."""

    cluster: str
    epoch: int
    shards: dict[str, ShardView]
    members: list[Address]

    @staticmethod
    def of(cluster: ClusterMap, listener: str) -> "Layout":
        places = {node: member.address(listener) for node, member in cluster.members.items()}
        shards = {
            shard.id: ShardView(places[shard.primary], bool(shard.slots), is_vacant(cluster, shard))
            for shard in cluster.shards
        }
        return Layout(cluster.cluster_id, cluster.epoch, shards, list(places.values()))


STANDALONE: Final = Layout("", 0, {"": ShardView(None, True, False)}, [])


class VersionedConfiguration(Struct, frozen=True, array_like=True):
    # In a cluster it rises. On a standalone node it is a checksum.
    version: int
    # In Unix microseconds, or 0 if that is not known.
    changed_at: int
    value: Configuration


class Mark(Struct, frozen=True, array_like=True):
    """The instant of one shard's snapshot."""

    shard: str
    slots: SlotRanges
    # With FOLLOW: the last frame that the snapshot shows.
    cursor: Cursor | None
    libraries: dict[bytes, bytes]
    layout: Layout
    # The file's first bytes, with its version.
    header: bytes


class Fetch(Struct, frozen=True, array_like=True):
    stream: Name
    shard: Name
    # The last whole frame that the reader has, and how many bytes it has beyond that.
    cursor: Cursor | None
    extra: Count
    epoch: int


class Fetched(Struct, frozen=True, array_like=True):
    # Committed bytes of the log. `start` is where they belong, less the request's `extra`.
    start: int
    data: bytes
    # Where the log ends, with what is not committed yet.
    end: int
    # If it is newer than the request's `epoch`.
    layout: Layout | None
    # Why the log does not continue from the cursor, if it does not.
    gap: str = ""
