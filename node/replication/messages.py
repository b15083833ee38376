"""The messages between a primary and a replica. The replica dials, for one term at a time."""

from typing import Annotated

from msgspec import Meta, Struct

from slotwise.cluster.map import Count, NodeId, Shard
from slotwise.node.storage.history import History

Mark = Annotated[int, Meta(ge=0)]


def mark_of(shard: Shard) -> int:
    """The term as the log records it, combined with the shard's id. A directory may have served
    another shard or cluster before, and those frames must never match this shard's."""
    return int(shard.id[:7], 16) << 32 | 1 << 60 | shard.term


def is_of_shard(mark: int, shard: Shard) -> bool:
    return mark >> 32 == mark_of(shard) >> 32


def position_in(shard: Shard, history: History, offset: int) -> tuple[int, int]:
    """The mark of the frame that ends at `offset`, and that offset. Later positions are greater. A
    frame of another shard gives (0, 0)."""
    mark = next((mark for mark, end in history if end >= offset), 0)
    return (mark, offset) if is_of_shard(mark, shard) else (0, 0)


class _ReplicationMessage(Struct, frozen=True, array_like=True, gc=False):
    pass


class ReplicaHello(_ReplicationMessage, frozen=True, tag=0):
    shard: NodeId
    term: Count
    history: Annotated[list[tuple[Mark, Count]], Meta(min_length=1)]
    # The offset of the replica's snapshot, before which it cannot cut its log.
    floor: Count
    durable: Count
    # The offset of the snapshot that it has taken from this primary, if any.
    copied: Count
    # See `comparison`.
    is_verified: bool
    # If its disk is full: it cannot take the log, but a snapshot of up to this size.
    room: Count | None = None


class Resume(_ReplicationMessage, frozen=True, tag=1):
    """The logs agree up to here. A replica that has more cuts it off and dials again."""

    offset: Count


class Copy(_ReplicationMessage, frozen=True, tag=2):
    """A snapshot of `size` bytes follows in pieces. The replica installs it and dials again."""

    offset: Count
    mark: Mark
    size: Count
    # The logs are known to agree up to here. The replica saves what it has beyond.
    common: Count


class SnapshotPiece(_ReplicationMessage, frozen=True, tag=3):
    data: bytes


class PieceWritten(_ReplicationMessage, frozen=True, tag=4):
    total: Count


class Entries(_ReplicationMessage, frozen=True, tag=5):
    """The next bytes of the log. Without any it is a heartbeat, or asks for a lease."""

    data: bytes
    # The primary's clock as it sent this.
    stamp: float
    committed: Count
    # Whether the primary waits for the disk, which then overrides the replica's `appendfsync`.
    is_urgent: bool


class Ack(_ReplicationMessage, frozen=True, tag=6):
    # The primary may send one window beyond this offset.
    taken: Count
    logged: Count
    durable: Count
    # The latest stamp received. The replica will not lead for one lease after receiving it.
    stamp: float
    # Replies on the replica wait to hear that this offset is committed.
    wanted: Count
    # Whether its disk is full, so that it logs into its reserve.
    is_short: bool = False


class RequestHandover(_ReplicationMessage, frozen=True, tag=7):
    """CLUSTER FAILOVER on a replica: it asks the primary for a handover."""


Message = (
    ReplicaHello | Resume | Copy | SnapshotPiece | PieceWritten | Entries | Ack | RequestHandover
)
