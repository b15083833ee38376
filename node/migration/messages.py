"""What the two primaries of a round say to each other. The source dials."""

from enum import IntEnum

from msgspec import Struct

from slotwise.cluster.map import Count
from slotwise.cluster.moves import Round


class Content(IntEnum):
    SNAPSHOT = 0
    # Effects on the slots since the snapshot.
    TAIL = 1
    # Effects that are not on keys; see `Commons`.
    METADATA = 2


class _MoveMessage(Struct, frozen=True, array_like=True):
    pass


class Begin(_MoveMessage, frozen=True, tag=0):
    round: Round
    # The target may have yet to hear of this map.
    epoch: Count


class MovePiece(_MoveMessage, frozen=True, tag=1):
    content: Content
    data: bytes
    # Whether it ends a batch of effects.
    is_last: bool


class Seal(_MoveMessage, frozen=True, tag=2):
    """The slots are paused, and that was all. Once this is acknowledged, they may flip."""


class Unseal(_MoveMessage, frozen=True, tag=3):
    """That took too long, so the source serves the slots again."""


class MoveAck(_MoveMessage, frozen=True, tag=4):
    """The target's shard has committed this many of the link's messages."""

    count: Count


Message = Begin | MovePiece | Seal | Unseal | MoveAck
